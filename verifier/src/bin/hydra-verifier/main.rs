//! The `hydra-verifier` command: its arguments and its output. The library does the work.

mod alert;
mod arguments;
mod attest;
mod backup;
mod bench;
mod device;
mod evidence;
mod history;
mod keys;
mod log;
mod operate;
mod output;
mod progress;
mod recover;
mod reference;
mod report;
mod rollout;
mod secret;
mod targets;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use hydra_files::terminal;
use hydra_files::typed::printable;
use hydra_verifier::fleet::Database;
use rustix::process::{Resource, Rlimit, setrlimit};

/// A watcher makes and frees millions of small objects. mimalloc packs them more tightly than the C
/// library's allocator, and gives back what a thread has stopped using. SQLite uses it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXIT_CODES: &str =
    "Exit codes: 0 trusted, 1 compromised, 2 bad arguments or files, 3 unreachable, 4 inconclusive";

/// Asks HYDRA devices whether they run the code and tables that were shipped.
#[derive(Parser)]
#[command(name = "hydra-verifier", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The fleet's database: an SQLite file, or postgres://USER@HOST/NAME
    #[arg(long, global = true, value_name = "FILE|URL", default_value = "fleet.db")]
    #[arg(env = "HYDRA_DB", hide_env_values = true)]
    db: PathBuf,
    /// The file with the key that encrypts the keys in the database. PostgreSQL needs one [default:
    /// for fleet.db, fleet-db.key beside it, which is made for you]
    #[arg(long, global = true, value_name = "FILE", env = "HYDRA_KEY_FILE")]
    key_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Measure one device's memory and compare it with the reference
    #[command(after_help = EXIT_CODES)]
    Attest(attest::Attest),
    /// Time each MAC and each lock by the device's own clock
    ///
    /// Only the locks that let every write go ahead are timed, unless you give --disruptive.
    #[command(after_help = EXIT_CODES)]
    Bench(bench::Bench),
    /// Reboot devices, and show a new boot id and a clean measurement
    #[command(after_help = recover::EXIT_CODES)]
    Reset(targets::Targets),
    /// Send back the pages that differ, and restart their domains, without a reboot
    #[command(after_help = recover::EXIT_CODES)]
    Heal(recover::Heal),
    /// Wipe the vault and what the image declares erasable, and measure that they are gone
    #[command(after_help = recover::EXIT_CODES)]
    Erase(recover::Erase),
    /// Send a signed release, boot it on trial, and keep it only if it is trusted
    #[command(after_help = recover::EXIT_CODES)]
    Update(recover::Update),
    /// Attest one device and, if it is trusted, give its watchdog a ticket, as `watch` does
    #[command(after_help = recover::EXIT_CODES)]
    Feed(recover::Feed),
    /// Fetch evidence that anyone can check, or the key that signs it
    #[command(after_help = evidence::EXIT_CODES)]
    Evidence(evidence::Evidence),
    /// Appraise a device's signed evidence, with no secret and no device
    #[command(after_help = EXIT_CODES)]
    Appraise(evidence::Appraise),
    /// Deliver a secret to a domain of a trusted device. `watch` repeats this after each reboot
    #[command(after_help = secret::EXIT_CODES)]
    Secret(secret::Arguments),
    /// Update a group, through canaries and waves
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Enrol a fleet's devices, and look after their keys
    #[command(subcommand)]
    Device(device::Command),
    /// Add a fleet's releases, and say which devices may run them
    #[command(subcommand)]
    Reference(reference::Command),
    /// Attest the whole fleet until stopped, and serve its page
    Watch(watch::Options),
    /// Show each device's verdict, and how far each roll-out is
    Status(report::Status),
    /// Show the fleet's history of events
    History(history::History),
    /// List the alerts, and send them again
    #[command(subcommand)]
    Alert(alert::Command),
    /// Clear devices' findings
    Ack(operate::Ack),
    /// Have the running watcher make a full pass over devices, and wait for the worst verdict
    #[command(after_help = EXIT_CODES)]
    Recheck(operate::Recheck),
    /// Print a device's verdict as a signed attestation result (an EAR)
    Token(report::Token),
    /// Copy the database, even while it is being watched
    Backup {
        /// A new file. The backup cannot be opened without the fleet's key file
        file: PathBuf,
    },
    /// Go back to a backup, but keep later revocations, retirements and findings
    Restore {
        /// A file from `backup`, which is left unchanged
        file: PathBuf,
        /// Deliver the backup's secrets, even if nothing can tell which were withdrawn since
        #[arg(long)]
        deliver_secrets: bool,
    },
    /// Copy the whole fleet to a new database, and check the copy
    Migrate {
        /// The present database. No watcher may be running on it
        #[arg(long, value_name = "FILE|URL")]
        from: PathBuf,
        /// The new database, which must not hold a fleet yet
        #[arg(long, value_name = "FILE|URL")]
        to: PathBuf,
    },
    /// Encrypt the keys in the database, and change the key that protects them
    #[command(subcommand)]
    Keys(keys::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    // A core dump would hold the keys in the clear. Lowering a limit cannot fail.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    ExitCode::from(run(Arguments::parse()).unwrap_or_else(|error| {
        terminal::err(format_args!("error: {}", printable(&format!("{error:#}"))));
        2
    }))
}

/// Runs the chosen command, and returns the exit code.
fn run(Arguments { command, db, key_file }: Arguments) -> Result<u8> {
    let at = |place: &PathBuf| {
        Database::new(place, key_file.clone())
            .map(|db| db.with_notices(|notice| output::complain(format!("note: {notice}"))))
    };
    let db = || {
        key_file.iter().for_each(|file| arguments::warn_if_exposed(file));
        at(&db)
    };
    match command {
        Command::Attest(arguments) => return Ok(attest::run(arguments)?.exit_code()),
        Command::Bench(arguments) => return Ok(bench::run(&arguments)?.exit_code()),
        Command::Reset(targets) => return targets.reset(&db),
        Command::Heal(arguments) => return arguments.run(&db),
        Command::Erase(arguments) => return arguments.run(&db),
        Command::Update(arguments) => return arguments.run(&db),
        Command::Feed(arguments) => return arguments.run(),
        Command::Evidence(arguments) => return arguments.run(),
        Command::Appraise(arguments) => return arguments.run(),
        Command::Secret(arguments) => return arguments.run(&db),
        Command::Rollout(command) => return command.run(&db()?),
        Command::Recheck(arguments) => return arguments.run(&db()?),
        Command::Device(command) => command.run(&db()?),
        Command::Reference(command) => command.run(&db()?),
        Command::Watch(options) => options.run(&db()?),
        Command::Status(arguments) => return arguments.run(&db()?),
        Command::Alert(command) => command.run(&db()?),
        Command::History(arguments) => arguments.run(&db()?),
        Command::Ack(arguments) => arguments.run(&db()?),
        Command::Token(arguments) => arguments.run(&db()?),
        Command::Backup { file } => backup::backup(&db()?, &file),
        Command::Restore { file, deliver_secrets } => {
            backup::restore(&db()?, &file, deliver_secrets)
        }
        Command::Migrate { from, to } => backup::migrate(&at(&from)?, &at(&to)?),
        Command::Keys(command) => command.run(db),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            let mut command = Arguments::command();
            clap_complete::generate(shell, &mut command, "hydra-verifier", &mut script);
            output::write(&script)
        }
    }
    .map(|()| 0)
}
