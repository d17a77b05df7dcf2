//! Device files: where a device is, and what to check it with.

use std::path::{Path, PathBuf};

use hydra_protocol::Platform;
use serde::{Deserialize, Serialize};

use crate::typed::Address;
use crate::{FileError, Visibility};

const FIX: &str = "a device file sets version, platform, address, key and reference, \
    and `make image` writes one as build/<board>/device.toml";

/// A device as its verifier knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceFile {
    /// What it is enrolled as.
    pub platform: Platform,
    /// Where it listens.
    pub address: Address,
    /// Its key file. In the file, paths are relative to the file's folder.
    pub key: PathBuf,
    /// Its reference.
    pub reference: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    version: u32,
    platform: String,
    address: String,
    key: String,
    reference: String,
}

impl DeviceFile {
    /// Reads a device file. The paths in the result can be opened as they are.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let fields: Fields = crate::read_toml(path, FIX)?;
        let name = fields.platform.trim();
        let platform = Platform::ALL.iter().find(|known| known.text().eq_ignore_ascii_case(name));
        let platform = *platform.ok_or_else(|| {
            FileError::new(path, format!("platform {name:?} is unknown"), "write sel4 or simulator")
        })?;
        let address =
            fields.address.parse().map_err(|error| FileError::new(path, error, "fix `address`"))?;
        let beside = |field: &str, name: &str| match name.trim() {
            "" => Err(FileError::new(path, format!("`{field}` is empty"), "give a file's name")),
            // A key pasted in place of its file's name must not be echoed as a missing file.
            name if name.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() == 64)
                && !path.with_file_name(name).exists() =>
            {
                let problem = format!("`{field}` looks like a key, and no file has that name");
                Err(FileError::new(
                    path,
                    problem,
                    "put the key in a file and give that file's name",
                ))
            }
            name => Ok(path.with_file_name(name)),
        };
        let (key, reference) =
            (beside("key", &fields.key)?, beside("reference", &fields.reference)?);
        Ok(Self { platform, address, key, reference })
    }

    /// Writes a device file, with its paths as given.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let fields = Fields {
            version: 1,
            platform: self.platform.to_string(),
            address: self.address.to_string(),
            key: self.key.display().to_string(),
            reference: self.reference.display().to_string(),
        };
        let text = toml::to_string(&fields).expect("strings and a number are valid TOML");
        crate::replace(path, text.as_bytes(), Visibility::Public)
    }
}
