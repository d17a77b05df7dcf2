//! The two promises: what the first release stored still opens, and what talked to it still works.
//!
//! `tests/first-release/README.md` describes the files.

mod files;
mod fleet;
mod library;
mod wire;

use std::path::PathBuf;

use hydra_files::{Reference, key};
use hydra_protocol::DeviceKey;

fn stored(name: &str) -> PathBuf {
    hydra_tests::in_checkout("tests/first-release").join(name)
}

fn pump_key() -> DeviceKey {
    key::load(&stored("devices/pump-1/device.key")).unwrap()
}

fn reference() -> Reference {
    Reference::load(&stored("release/reference.bin")).unwrap()
}

/// A folder with a copy of what `name` holds, for commands that write.
fn copy_of(name: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-R").arg(stored(name).join(".")).arg(folder.path()).status().unwrap().success()
    );
    folder
}
