//! Compatibility with release 0.1.0: its files still open, and its datagrams still work.
//!
//! `tests/first-release/README.md` describes the stored files.

mod files;
mod fleet;
mod wire;

use std::path::PathBuf;

use hydra_files::{Reference, Visibility, key};
use hydra_protocol::DeviceKey;
use hydra_tests::succeeds;

fn stored(name: &str) -> PathBuf {
    hydra_tests::in_checkout("tests/first-release").join(name)
}

/// Copies all the stored files, and adds `pump-1`'s key file as release 0.1.0 wrote it.
fn copy_with_key_file() -> tempfile::TempDir {
    let folder = copy_of("");
    let path = folder.path().join("devices/pump-1/device.key");
    hydra_files::replace(&path, pump_key_file().as_bytes(), Visibility::Secret).unwrap();
    folder
}

fn pump_key_file() -> String {
    let identity = std::fs::read(stored("devices/pump-1/identity.bin")).unwrap();
    format!("hydra-key-v1:{}\n", hex::encode(&identity[12..44]))
}

fn pump_key() -> DeviceKey {
    key::load(&copy_with_key_file().path().join("devices/pump-1/device.key")).unwrap()
}

fn reference() -> Reference {
    Reference::load(&stored("release/reference.bin")).unwrap()
}

/// Copies one of the stored folders, for commands that write.
fn copy_of(name: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut copy = std::process::Command::new("cp");
    succeeds(copy.arg("-R").arg(stored(name).join(".")).arg(folder.path()));
    folder
}
