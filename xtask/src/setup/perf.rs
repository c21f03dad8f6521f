//! perf 6.12, built from Debian's source. Debian's own perf is older: it has no `--filter` and
//! cannot read newer recordings.

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::apt::{self, Archive};
use super::{cached, packages};
use crate::paths;

const SOURCE: &str = "linux-source-6.12";

const OPTIONS: &str = "BUILD_BPF_SKEL=1 CLANG=clang-22 LLVM_STRIP=llvm-strip-22 WERROR=0 \
    EXTRA_CFLAGS=-g0 NO_CAPSTONE=1 NO_DEMANGLE=1 NO_DWARF=1 NO_JEVENTS=1 NO_JVMTI=1 NO_LIBAUDIT=1 \
    NO_LIBBABELTRACE=1 NO_LIBCAP=1 NO_LIBCRYPTO=1 NO_LIBDEBUGINFOD=1 NO_LIBLLVM=1 NO_LIBPERL=1 \
    NO_LIBPFM4=1 NO_LIBPYTHON=1 NO_LIBUNWIND=1 NO_LZMA=1 NO_SDT=1 NO_SHELLCHECK=1 NO_SLANG=1";

/// Returns the path of the binary.
pub fn ensure(shell: &Shell) -> Result<PathBuf> {
    let perf = paths::perf();
    let directory = perf.parent().context("perf has a directory")?;
    cached(directory, "perf 6.12", |directory| {
        apt::install(shell, packages::PERF)?;
        let build = shell.create_dir(directory.join("build"))?;
        let architecture = cmd!(shell, "dpkg --print-architecture").read()?;
        Archive::open(shell, &architecture)?.unpack(&[SOURCE.to_owned()], &build)?;

        let _inside = shell.push_dir(&build);
        let unpack = cmd!(shell, "tar -I 'xz -T0' -xf usr/src/{SOURCE}.tar.xz");
        unpack.quiet().run()?;
        let jobs = thread::available_parallelism()?.to_string();
        let options = OPTIONS.split_whitespace();
        let make = cmd!(
            shell,
            "make -s -j{jobs} -C {SOURCE}/tools/perf {options...} perf"
        );
        make.quiet().ignore_stdout().run()?;
        shell.copy_file(format!("{SOURCE}/tools/perf/perf"), directory)?;
        Ok(shell.remove_path(build)?)
    })?;
    Ok(perf)
}
