//! Writes the files that a verifier needs to attest simulated devices.

use std::net::SocketAddr;
use std::path::Path;

use hydra_files::{DeviceFile, FileError, Reference, Visibility, key};
use hydra_protocol::{DeviceKey, Platform};

use crate::Release;

const HEADING: &str = "id,platform,address,reference,key\n";
const OTHER_FOLDER: &str = "give the simulator another folder";

/// Returns the id of the fleet's device with this number.
pub fn id(number: usize) -> String {
    format!("sim-{number:05}")
}

/// Writes a key, a reference and `device.toml` into `folder`, and returns the key.
///
/// An existing key is reused. Its file is `simulator.key`, so a real device's key is never loaded.
pub fn enrol(
    folder: &Path,
    address: SocketAddr,
    reference: &Reference,
) -> Result<DeviceKey, FileError> {
    make(folder)?;
    let path = folder.join("device.toml");
    if DeviceFile::load(&path).is_ok_and(|old| old.platform != Platform::Simulator) {
        return Err(FileError::new(&path, "it is a real device's", OTHER_FOLDER));
    }
    let device = DeviceFile {
        id: Some("simulator".into()),
        generation: 1,
        platform: Platform::Simulator,
        address: Some(address.into()),
        key: "simulator.key".into(),
        reference: "reference.bin".into(),
        data: Default::default(),
    };
    let key = key::load_or_create(&folder.join(&device.key))?;
    reference.save(&folder.join(&device.reference))?;
    device.save(&path)?;
    Ok(key)
}

/// Writes the references and `devices.csv` into `folder`, and returns a new key for each address.
/// The devices are numbered from `first`, and are given the `releases` in rotation.
pub fn enrol_fleet(
    folder: &Path,
    first: usize,
    addresses: &[SocketAddr],
    releases: &[Release],
) -> Result<Vec<DeviceKey>, FileError> {
    make(folder)?;
    let path = folder.join("devices.csv");
    let is_ours = |old: &str| {
        old.strip_prefix(HEADING)
            .is_some_and(|rows| rows.lines().all(|r| r.contains(",simulator,")))
    };
    if path.exists() && !std::fs::read_to_string(&path).is_ok_and(|old| is_ours(&old)) {
        return Err(FileError::new(&path, "it is not a simulator's", OTHER_FOLDER));
    }
    let file = |release: usize| format!("release-{release}.bin");
    for (number, release) in releases.iter().enumerate() {
        release.reference().save(&folder.join(file(number)))?;
    }
    let keys: Vec<_> = addresses.iter().map(|_| key::random(&path)).collect::<Result<_, _>>()?;
    let rows = addresses.iter().zip(&keys).enumerate().map(|(number, (address, key))| {
        let reference = file(number % releases.len());
        let key = hex::encode(key.expose());
        format!("{},simulator,{address},{reference},{key}\n", id(first + number))
    });
    let text: String = [HEADING.into()].into_iter().chain(rows).collect();
    hydra_files::replace(&path, text.as_bytes(), Visibility::Secret)?;
    Ok(keys)
}

fn make(folder: &Path) -> Result<(), FileError> {
    std::fs::create_dir_all(folder).map_err(|error| {
        FileError::new(folder, format!("cannot make it: {error}"), "choose another folder")
    })
}
