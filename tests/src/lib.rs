//! The rig behind the end-to-end tests, the demo and the benchmark.

mod gdb;
pub mod malware;
mod park;
mod probe;
mod qemu;
mod relay;
pub mod second_verifier;
mod variant;

pub use park::Parked;
pub use probe::Probe;
pub use qemu::{Qemu, Setup};
pub use relay::Relay;
pub use variant::{Variant, identity, programs, provision};

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// How long to wait for an event that must come. Only a failure takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A path in the checkout.
pub fn in_checkout(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("").join(path)
}

/// `hydra-verifier attest` for the device whose files are in `folder`.
pub fn attest_command(folder: &Path) -> Command {
    let this = std::env::current_exe().expect("a program knows its own path");
    let mut built = this.ancestors().skip(1).take(2).map(|folder| folder.join("hydra-verifier"));
    let verifier = built.find(|path| path.exists()).expect("run `cargo build --workspace` first");
    let mut command = Command::new(verifier);
    command.arg("attest").arg("--device").arg(folder.join("device.toml"));
    command
}
