//! Development chores: `cargo xtask --help` lists them.

mod bench;
mod cross;
mod dist;
mod ebpf;
mod fuzz;
mod run;
mod setup;
#[path = "../../collector/ebpf/sources_hash.rs"]
mod sources_hash;
mod test;
mod vm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use memlens_tests::paths;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Bench(bench::Bench),
    Dist(dist::Dist),
    Run(run::Run),
    BuildEbpf(ebpf::BuildEbpf),
    Fuzz(fuzz::Fuzz),
    Test(test::Test),
    Vm(vm::Vm),
}

impl Task {
    fn run(self) -> Result<()> {
        let shell = Shell::new()?;
        shell.change_dir(paths::workspace());
        match self {
            Self::Dist(task) => task.run(&shell),
            Self::Bench(task) => task.run(&shell),
            Self::Run(task) => task.run(&shell),
            Self::BuildEbpf(task) => task.run(&shell),
            Self::Fuzz(task) => task.run(&shell),
            Self::Test(task) => task.run(&shell),
            Self::Vm(task) => task.run(&shell),
        }
    }
}

fn main() -> ExitCode {
    match Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
