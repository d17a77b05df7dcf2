//! Reads and writes device files, which give a device's address, key and reference.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use hydra_identity::{ID_RULE, is_id};
use hydra_protocol::Platform;
use serde::{Deserialize, Serialize};
use toml_edit::{DocumentMut, Item, Value};

use crate::typed::Address;
use crate::{FileError, PerDeviceBytes, Reference, Visibility, key, part_files};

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
    /// The name of the device file in a folder from `provision`.
    pub const NAME: &str = "device.toml";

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

    /// Returns the device files that a path stands for: itself, a device's folder's own, or those of
    /// all the devices in a folder from `provision`.
    pub fn find(path: &Path) -> Result<Vec<PathBuf>, FileError> {
        if !path.is_dir() {
            return Ok(vec![path.into()]);
        } else if path.join(Self::NAME).exists() {
            return Ok(vec![path.join(Self::NAME)]);
        }
        let fix = "name a folder that `hydra-image provision` has written";
        let unreadable = |error| FileError::new(path, format!("cannot read it: {error}"), fix);
        let mut files = Vec::new();
        for entry in path.read_dir().map_err(unreadable)? {
            files.push(entry.map_err(unreadable)?.path().join(Self::NAME));
        }
        files.retain(|file| file.exists());
        files.sort();
        let problem = format!("neither it nor a folder in it has a {}", Self::NAME);
        if files.is_empty() { Err(FileError::new(path, problem, fix)) } else { Ok(files) }
    }

    /// Makes a device file name another reference and other per-device bytes, and saves those
    /// beside the present ones. The rest of the file stays as it was typed.
    pub fn point_at(
        path: &Path,
        reference: Option<&Reference>,
        data: Option<(&Reference, &PerDeviceBytes)>,
    ) -> Result<(), FileError> {
        let text = crate::read_text(path, FIX)?;
        let unreadable = || FileError::new(path, "it has changed meanwhile", FIX);
        let mut document: DocumentMut = text.parse().map_err(|_| unreadable())?;
        if let Some(reference) = reference {
            let old = document.get("reference").and_then(Item::as_str).ok_or_else(unreadable)?;
            let new = Path::new(old.trim())
                .with_file_name(format!("{}.bin", hex::encode(reference.release())));
            reference.save(&path.with_file_name(&new))?;
            set_path(&mut document["reference"], &new);
        }
        if let Some((reference, own)) = data {
            reference.write_per_device_bytes(own, &path.with_file_name(""))?;
            let table = document["data"].or_insert(toml_edit::table());
            part_files(own).iter().for_each(|(part, file)| set_path(&mut table[part], file));
        }
        let target = path.canonicalize().unwrap_or(path.into());
        crate::replace(&target, document.to_string().as_bytes(), Visibility::Public)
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

/// Gives a setting a new value, and keeps any comment after it.
fn set_path(setting: &mut Item, path: &Path) {
    let mut value = Value::from(path.display().to_string());
    if let Some(old) = setting.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *setting = value.into();
}
