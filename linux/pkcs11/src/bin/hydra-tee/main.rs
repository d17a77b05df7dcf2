//! The `hydra-tee` command for Linux, which serves the link or uses the token from a shell.

mod link;
mod services;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use hydra_pkcs11::Token;
use hydra_token_socket::{DEFAULT_SOCKET, Relay, SOCKET_VARIABLE};

use link::Link;
use services::Service;

/// Uses HYDRA's vault from the Linux beside it. PKCS #11 applications see the same keys.
#[derive(Parser)]
#[command(name = "hydra-tee", version)]
#[command(after_help = "The PIN comes from HYDRA_PIN, and the officer's from HYDRA_SO_PIN.")]
struct Arguments {
    /// The Unix socket on which `serve` listens
    #[arg(long, global = true, env = SOCKET_VARIABLE, default_value = DEFAULT_SOCKET, value_name = "FILE")]
    socket: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Relays all processes' messages to the TEE. Needs root, and runs until it is stopped
    Serve,
    #[command(flatten)]
    Service(Service),
}

fn main() -> ExitCode {
    if let Err(error) = run(Arguments::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}

fn run(Arguments { socket, command }: Arguments) -> Result<()> {
    match command {
        Command::Serve => {
            let link = Link::open()?;
            let relay = Relay::bind(&socket)
                .with_context(|| format!("cannot listen at {}", socket.display()))?;
            Ok(relay.serve(|message| link.exchange(message))?)
        }
        Command::Service(service) => service.run(&mut Token::at(socket)),
    }
}
