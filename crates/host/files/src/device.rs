//! Reads and writes device files, which give a device's address, key and reference.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use hydra_identity::{ID_RULE, is_id};
use hydra_protocol::Platform;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::typed::Address;
use crate::{FileError, Reference, Visibility, key};

const FIX: &str = "a device file sets version, platform, address, key and reference, \
    and `make image` writes one as build/<board>/device.toml";

/// The contents of a device file. In the file, paths are relative to the file's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceFile {
    /// The device's name in a fleet.
    pub id: Option<String>,
    /// The generation of the device's key, from 1.
    pub generation: u32,
    pub platform: Platform,
    /// A device that checks in with the watcher needs no address.
    pub address: Option<Address>,
    pub key: PathBuf,
    pub reference: PathBuf,
    /// The files with the device's per-device bytes, by the name of their [`crate::PerDeviceRange`].
    pub data: BTreeMap<String, PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    version: u32,
    id: Option<String>,
    generation: Option<NonZeroU32>,
    platform: String,
    address: Option<String>,
    key: String,
    reference: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    data: BTreeMap<String, String>,
}

impl DeviceFile {
    /// Reads a device file. The paths in the result can be opened as they are.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let fields: Fields = crate::read_toml(path, FIX)?;
        let name = fields.platform.trim();
        let platform = Platform::from_text(name).ok_or_else(|| {
            FileError::new(path, format!("platform {name:?} is unknown"), "write sel4 or simulator")
        })?;
        let address = fields.address.map(|address| address.parse()).transpose();
        let address = address.map_err(|error| FileError::new(path, error, "fix `address`"))?;
        let id = fields.id.map(|id| id.trim().to_owned());
        if id.as_ref().is_some_and(|id| !is_id(id)) {
            return Err(FileError::new(path, ID_RULE, "fix `id`"));
        }
        let generation = fields.generation.map_or(1, NonZeroU32::get);
        let beside = |field: &str, name: &str| match name.trim() {
            "" => Err(FileError::new(path, format!("`{field}` is empty"), "give a file's name")),
            // A key pasted in place of its file's name must not be echoed as a missing file.
            name if key::could_be_in(name) && !path.with_file_name(name).exists() => {
                let problem = format!("`{field}` looks like a key, and no file has that name");
                let fix = "put the key in a file and give that file's name";
                Err(FileError::new(path, problem, fix))
            }
            name => Ok(path.with_file_name(name)),
        };
        let key = beside("key", &fields.key)?;
        let reference = beside("reference", &fields.reference)?;
        let data = fields.data.iter().map(|(part, name)| Ok((part.clone(), beside(part, name)?)));
        let data = data.collect::<Result<_, FileError>>()?;
        Ok(Self { id, generation, platform, address, key, reference, data })
    }

    /// Saves `reference` beside the device file's present one, and makes the file name it. The rest
    /// of the file stays as it was typed.
    pub fn point_at(path: &Path, reference: &Reference) -> Result<(), FileError> {
        #[derive(Deserialize)]
        struct Named {
            reference: Spanned<String>,
        }
        let Named { reference: old } = crate::read_toml(path, FIX)?;
        let new = Path::new(old.get_ref().trim())
            .with_file_name(format!("{}.bin", hex::encode(reference.release())));
        reference.save(&path.with_file_name(&new))?;
        let mut text = crate::read_text(path, FIX)?;
        text.replace_range(old.span(), &toml::Value::from(new.display().to_string()).to_string());
        let target = path.canonicalize().unwrap_or(path.into());
        crate::replace(&target, text.as_bytes(), Visibility::Public)
    }

    /// Writes a device file, with its paths as given.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let data = self.data.iter().map(|(part, path)| (part.clone(), path.display().to_string()));
        let fields = Fields {
            version: 1,
            id: self.id.clone(),
            generation: NonZeroU32::new(self.generation),
            platform: self.platform.to_string(),
            address: self.address.as_ref().map(Address::to_string),
            key: self.key.display().to_string(),
            reference: self.reference.display().to_string(),
            data: data.collect(),
        };
        let text = toml::to_string(&fields).expect("strings and a number are valid TOML");
        crate::replace(path, text.as_bytes(), Visibility::Public)
    }
}
