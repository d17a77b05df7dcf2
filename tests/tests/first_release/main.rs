//! The two promises: what the first release stored still opens, and what talked to it still works.
//!
//! `tests/first-release/README.md` describes the files.

mod files;
mod fleet;
mod wire;

use std::path::PathBuf;

use hydra_files::{Reference, Visibility, key};
use hydra_protocol::DeviceKey;

fn stored(name: &str) -> PathBuf {
    hydra_tests::in_checkout("tests/first-release").join(name)
}

/// A copy of all the files, with `pump-1`'s key file as the first release spelled it.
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

/// A folder with a copy of what `name` holds, for commands that write.
fn copy_of(name: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-R").arg(stored(name).join(".")).arg(folder.path()).status().unwrap().success()
    );
    folder
}
