//! The test rig: builds images, boots them in QEMU, and starts watchers and database servers.
//!
//! This crate runs on the host. The tests, the demos and the benchmarks use it.

mod arch;
#[cfg(feature = "full")]
mod cuttable_link;
mod dump;
#[cfg(feature = "full")]
mod fleet;
pub mod gateway;
mod gdb;
mod hijack;
pub mod intruder;
mod latency;
pub mod malware;
mod park;
#[cfg(feature = "full")]
mod postgres;
mod probe;
mod process;
#[cfg(feature = "full")]
pub mod publisher;
mod qemu;
#[cfg(feature = "full")]
mod relay;
pub mod scripted_client;
mod setup;
mod shortcuts;
pub mod tee;
pub mod third_party;
mod trace;
mod udp;
mod update_rig;
mod variant;

pub use arch::MACHINE;
#[cfg(feature = "full")]
pub use cuttable_link::CuttableLink;
pub use dump::Dump;
#[cfg(feature = "full")]
pub use fleet::{Fleet, Watcher, http};
pub use gdb::Gdb;
pub use hijack::VALVE_MARK;
pub use park::Parked;
#[cfg(feature = "full")]
pub use postgres::Postgres;
pub use probe::Probe;
pub use process::{guarded, image_script, kill, stdout_of, words};
pub use qemu::Qemu;
#[cfg(feature = "full")]
pub use relay::{Relay, command_in, opcode_of, response_in};
pub use setup::{COUNTING, Setup};
pub use udp::{free_udp_address, receive, udp_socket};
pub use update_rig::{UpdateRig, recent_u_boot, stock_u_boot};
pub use variant::{Variant, identity, kernel_elf, programs, provision, sdk};

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// How long to wait for an event that must come. Only a failure takes this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Chooses between the short form of a test, for `make test`, and the long one, for `make soak`.
pub fn short_or_long<T>(short: T, long: T) -> T {
    if std::env::var_os("HYDRA_SOAK").is_some() { long } else { short }
}

/// Calls `done` until it returns true. Fails if `done` does, or after [`TIMEOUT`].
pub fn poll(mut done: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let start = Instant::now();
    let mut asked = start;
    while !done()? {
        anyhow::ensure!(start.elapsed() < TIMEOUT, "timed out waiting for a condition");
        // `done` often pauses the guest or starts a program, so most of the time is left to others.
        let pause = 4 * asked.elapsed();
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(250)));
        asked = Instant::now();
    }
    Ok(())
}

/// Gives the QEMU monitor at `socket` a command, and waits until it is done.
pub fn monitor(socket: &Path, command: &str) -> anyhow::Result<()> {
    let mut stream = BufReader::new(UnixStream::connect(socket)?);
    stream.get_ref().set_read_timeout(Some(TIMEOUT))?;
    writeln!(stream.get_mut(), "{command}")?;
    // One prompt comes on connecting, and the next after the command.
    let mut said = Vec::new();
    while String::from_utf8_lossy(&said).matches("(qemu)").count() < 2 {
        anyhow::ensure!(stream.read_until(b')', &mut said)? > 0, "QEMU has gone");
    }
    Ok(())
}

/// Resolves a path that is relative to the top of the repository.
pub fn in_checkout(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(3)
        .expect("this crate is three folders down")
        .join(path)
}

/// Lists every file under a folder of the repository, except for cargo's output.
pub fn files_under(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = in_checkout(&folder).read_dir().expect("the folder is there").flatten();
    let paths = entries.map(|entry| folder.as_ref().join(entry.file_name()));
    let within =
        |path: PathBuf| if in_checkout(&path).is_dir() { files_under(path) } else { vec![path] };
    paths.filter(|path| !path.ends_with("target")).flat_map(within).collect()
}

/// Prepares to run one of the workspace's programs, which must have been built.
pub fn tool(name: &str) -> Command {
    let this = std::env::current_exe().expect("a program knows its own path");
    let mut built = this.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    Command::new(built.find(|path| path.exists()).expect("run `cargo build --workspace` first"))
}

/// Prepares a subcommand of `hydra-verifier` for the device whose files are in `folder`.
pub fn verifier_command(name: &str, folder: &Path) -> Command {
    let mut command = tool("hydra-verifier");
    command.arg(name).arg("--device").arg(folder.join("device.toml"));
    command
}
