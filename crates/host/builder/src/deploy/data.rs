//! Finds a device's per-device bytes: in the files that the user names, or in those that it has.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_files::{PerDeviceRange, Reference};

use super::identity::MacAddress;
use crate::build::CLIENTS_MAC;

/// The files that the user has named for per-device parts.
#[derive(Args, Clone, Default)]
pub struct DataFiles {
    /// The file with the per-device bytes of PART. {id} in FILE stands for the device's id
    #[arg(long = "data", value_name = "PART=FILE", value_parser = pair)]
    pub files: Vec<(String, String)>,
}

impl DataFiles {
    /// Refuses a name that is no per-device part of the release.
    pub(super) fn check_names(&self, reference: &Reference) -> Result<()> {
        let known: Vec<_> = reference.parts().map(|part| part.name.as_str()).collect();
        for (name, _) in &self.files {
            let problem = format!("the release has no per-device part {name}; it has {known:?}");
            ensure!(known.contains(&name.as_str()), problem);
        }
        Ok(())
    }

    pub(super) fn has(&self, part: &PerDeviceRange) -> bool {
        self.files.iter().any(|(name, _)| *name == part.name)
    }

    /// Reads a part from the file that is named for it, or else from the one that `old_file` finds
    /// under the part's name. A client's MAC address follows from the id by default.
    pub(super) fn read(
        &self,
        part: &PerDeviceRange,
        id: &str,
        old_file: impl FnOnce(&str) -> Option<PathBuf>,
    ) -> Result<Vec<u8>> {
        let name = &part.name;
        let new_file = self.files.iter().rfind(|(given, _)| given == name);
        let new_file = new_file.map(|(_, file)| file.replace("{id}", id).into());
        let path = new_file.or_else(|| old_file(name));
        if path.is_none() && name.ends_with(&format!("/{CLIENTS_MAC}")) && !part.padded {
            return Ok(MacAddress::derived_from(format!("{id} {name}").as_bytes()).0.into());
        }
        let problem = format!("it needs its per-device bytes; add --data {name}=FILE");
        Ok(part.read(&path.context(problem)?)?)
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (part, file) =
        text.split_once('=').ok_or("write PART=FILE, as in pump/trim=trim/{id}.bin")?;
    Ok((part.trim().into(), file.into()))
}
