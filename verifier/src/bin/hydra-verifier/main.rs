//! The `hydra-verifier` command.

mod arguments;
mod attest;
mod bench;
mod explain;
mod summary;
mod text;

use std::process::ExitCode;

use clap::Parser;
use hydra_verifier::Verdict;

const EXIT_CODES: &str =
    "Exit codes: 0 trusted, 1 compromised, 2 bad arguments or files, 3 unreachable, 4 inconclusive";

/// Asks a HYDRA device whether it runs the code and tables that were shipped.
#[derive(Parser)]
#[command(name = "hydra-verifier", version)]
enum Command {
    /// Measure a device's memory and compare it with the reference
    #[command(after_help = EXIT_CODES)]
    Attest(attest::Attest),
    /// Time each MAC and each lock by the device's own clock
    ///
    /// It tries all that the device's profile allows. Under `research` that includes locks which
    /// pause the workload or discard its writes.
    #[command(after_help = EXIT_CODES)]
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let verdict = match Command::parse() {
        Command::Attest(arguments) => attest::run(arguments),
        Command::Bench(arguments) => bench::run(&arguments),
    };
    ExitCode::from(verdict.map(Verdict::exit_code).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        2
    }))
}
