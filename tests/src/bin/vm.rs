//! Runs memlens with the given arguments in a guest, against `workload simulate`.

use std::io::{self, IsTerminal, Write};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use memlens_tests::Run;
use memlens_tests::guest::{Guest, Kernel};

const LABEL: &str = "SIMULATED: a QEMU guest with a made-up Intel PMU and workload. \
    Nothing below is a measurement.";

const SETUP: &str = "pmu graniterapids
    workload simulate &
    await test -e /run/simulating
    cd /out";

fn quoted(word: String) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn main() -> Result<ExitCode> {
    eprintln!("{LABEL}");
    let arguments: Vec<_> = env::args().skip(1).map(quoted).collect();
    let memlens = format!("memlens {}", arguments.join(" "));
    let guest = Guest::new(Kernel::Linux6_12)
        .cpus("4,sockets=2")
        .numa_nodes(&["0-1", "2-3"]);

    // A serial console is live, but mixes the two streams.
    let outputs = if io::stdin().is_terminal() && io::stdout().is_terminal() {
        let size = Command::new("stty")
            .arg("size")
            .stdin(Stdio::inherit())
            .run();
        let size = size.stdout.trim().replace(' ', " cols ");
        let terminal = quoted(env::var("TERM").unwrap_or_default());
        guest.attend(&format!(
            "{SETUP}\nstty rows {size}\nTERM={terminal} exec {memlens}"
        ))
    } else {
        guest
            .step(".vm", &format!("{SETUP}\nexec {memlens}"))
            .boot()
    };

    let mut status = 1;
    for (name, contents) in outputs.files() {
        match name {
            ".vm.status" => status = outputs.text(name).trim().parse()?,
            ".vm.stdout" => io::stdout().write_all(contents)?,
            ".vm.stderr" => io::stderr().write_all(contents)?,
            ".vm.stats" => {}
            _ => fs::write(name, contents).with_context(|| format!("cannot write {name}"))?,
        }
    }
    Ok(ExitCode::from(status))
}
