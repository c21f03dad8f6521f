//! The `memlens` command.

use std::io;
use std::process::ExitCode;

use memlens::cli::Cli;

fn main() -> ExitCode {
    Cli::of_this_process().run().unwrap_or_else(|error| {
        // The reader, such as `head`, has all that it wants.
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        memlens::notice(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
