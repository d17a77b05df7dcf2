//! Keeps a device's per-device bytes as files in its folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hydra_files::{DeviceFile, PerDeviceRange, Reference, Visibility};
use sha2::{Digest, Sha256};

use super::identity::MacAddress;
use crate::build::CLIENTS_MAC;

pub struct PerDeviceData {
    parts: Vec<(PerDeviceRange, Vec<u8>)>,
    placed_file: Option<String>,
}

impl PerDeviceData {
    /// Reads each per-device byte range from the file that is `given` for it, or otherwise from the
    /// file that the device already has. A client's MAC address follows from the id by default.
    pub fn gather(
        reference: &Reference,
        given: &[(String, String)],
        folder: &Path,
        old: Option<&DeviceFile>,
    ) -> Result<Self> {
        let known: Vec<_> = reference.parts().map(|part| part.name.as_str()).collect();
        for (name, _) in given {
            let problem = format!("the release has no per-device part {name}; it has {known:?}");
            ensure!(known.contains(&name.as_str()), problem);
        }
        let id = folder.file_name().unwrap_or_default().to_string_lossy();
        let read = |part: &PerDeviceRange| {
            let new = given.iter().rfind(|(name, _)| *name == part.name);
            let new = new.map(|(_, file)| file.replace("{id}", &id).into());
            let path = new.or_else(|| Some(folder.join(old?.data.get(&part.name)?)));
            if path.is_none() && part.name.ends_with(&format!("/{CLIENTS_MAC}")) && !part.padded {
                let mac = MacAddress::derived_from(format!("{id} {}", part.name).as_bytes());
                return Ok((part.clone(), mac.0.into()));
            }
            let problem = format!("it needs its per-device bytes; add --data {}=FILE", part.name);
            let path = path.context(problem)?;
            Ok((part.clone(), part.read(&path)?))
        };
        let parts = reference.parts().map(read).collect::<Result<_>>()?;
        Ok(Self { parts, placed_file: reference.placed_file().map(|(name, _)| name) })
    }

    /// Returns each range's file, which is named after its bytes so that an update overwrites none.
    pub fn names(&self) -> BTreeMap<String, PathBuf> {
        self.parts.iter().map(|(part, bytes)| (part.name.clone(), name_for(bytes))).collect()
    }

    /// Writes each range's file, and the file for the card. Returns whether the latter has changed.
    pub fn write(&self, folder: &Path) -> Result<bool> {
        for (_, bytes) in &self.parts {
            hydra_files::replace(&folder.join(name_for(bytes)), bytes, Visibility::Public)?;
        }
        let Some(path) = self.placed_file.as_ref().map(|name| folder.join(name)) else {
            return Ok(false);
        };
        let placed = self.parts.iter().filter(|(part, _)| part.placed);
        let bytes: Vec<u8> = placed.flat_map(|(_, bytes)| bytes).copied().collect();
        let changed = std::fs::read(&path).ok().is_none_or(|old| old != bytes);
        hydra_files::replace(&path, &bytes, Visibility::Public)?;
        Ok(changed)
    }
}

fn name_for(bytes: &[u8]) -> PathBuf {
    format!("part-{}.bin", hex::encode(&Sha256::digest(bytes)[..8])).into()
}
