//! libFuzzer's entry. `MEMLENS_FUZZ_TARGET` names the target, and its seeds are added to the
//! directory `MEMLENS_FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use memlens_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("MEMLENS_FUZZ_TARGET").expect("a target is named");
    let found = TARGETS.into_iter().find(|target| target.name == name);
    found.expect("the target exists")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = PathBuf::from(env::var_os("MEMLENS_FUZZ_CORPUS").expect("a corpus is named"));
        for (index, seed) in (TARGET.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus is writable");
        }
    },
    |input: &[u8]| {
        memlens::holding_notices(|| (TARGET.check)(input));
    }
);
