//! Enrols devices from their files. If one device is bad, none is enrolled.

mod enrol;
mod sources;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use hydra_files::typed::Address;
use hydra_files::{PerDeviceBytes, Reference};
use hydra_identity::{ID_RULE, is_id};

pub use sources::{Entry, Sources, Warning};

use crate::rules::{Admitted, Running};
use crate::transaction::{Edit, ReferenceFile};
use enrol::NewDevice;

/// Values from the command line, which override the files. Only a sheet's group takes precedence.
#[derive(Default)]
pub struct Overrides {
    pub id: Option<String>,
    pub group: Option<String>,
    pub address: Option<Address>,
}

#[derive(Clone, Copy)]
pub enum Mode {
    /// Adds the device, or updates the one with the same id and key.
    Enrol,
    /// Accepts the key as the next generation for the device with the same id.
    Rekey,
}

pub struct Imported {
    pub devices: u64,
    /// How many of the devices were new to the fleet.
    pub new: u64,
    /// The assignments that were made, so that each device may run its release.
    pub admitted: Admitted,
}

impl Edit<'_, '_> {
    /// Stores the devices, and the releases that they name.
    pub fn import(
        &mut self,
        entries: Vec<Entry>,
        overrides: &Overrides,
        mode: Mode,
    ) -> Result<Imported> {
        let mut references = References::default();
        let mut origins = HashMap::new();
        let devices = entries.len() as u64;
        let mut new = 0;
        let mut running = Vec::new();
        for entry in entries {
            let origin = entry.origin.clone();
            let take = || {
                let device = new_device(self, entry, overrides, &mut references)?;
                if let Some(first) = origins.insert(device.id.to_ascii_lowercase(), origin.clone())
                {
                    bail!("{} is listed twice, first in {first}", device.id);
                }
                let (state, is_new) = match mode {
                    Mode::Enrol => enrol::enrol(self, &device)?,
                    Mode::Rekey => (enrol::rekey(self, &device)?, false),
                };
                new += u64::from(is_new);
                if let Some((release, _)) = device.release {
                    running.push(Running { device: state, is_new, release });
                }
                Ok(())
            };
            take().with_context(|| format!("nothing was changed: {origin}"))?;
        }
        Ok(Imported { devices, new, admitted: self.edit_policy(|policy| policy.admit(&running))? })
    }
}

fn new_device(
    edit: &mut Edit,
    entry: Entry,
    overrides: &Overrides,
    references: &mut References,
) -> Result<NewDevice> {
    let id = overrides.id.clone().or(entry.id);
    let id = id.context("it has no id; add one, or use `device add --id`")?;
    ensure!(is_id(&id), "{ID_RULE}");
    let found =
        entry.reference.map(|(path, typed)| references.find(edit, path, typed)).transpose()?;
    let own = match (&found, &entry.data) {
        (Some(reference), Some((file, data))) => {
            reference.read_per_device_bytes(data, file, &PerDeviceBytes::new())?
        }
        (Some(reference), None) if reference.parts().next().is_some() => {
            bail!(
                "its release has per-device bytes, so leave `key` out and let its device file be read"
            )
        }
        _ => PerDeviceBytes::new(),
    };
    Ok(NewDevice {
        id,
        group: entry.group.or(overrides.group.clone()),
        platform: entry.platform,
        address: overrides.address.clone().or(entry.address),
        generation: entry.generation,
        key: entry.key,
        vault: entry.vault,
        release: found.map(|reference| (hex::encode(reference.release()), own)),
    })
}

/// Reads each reference once, however many devices name it.
#[derive(Default)]
struct References {
    by_path: HashMap<PathBuf, Rc<Reference>>,
    by_release: HashMap<String, Rc<Reference>>,
}

impl References {
    /// Returns the reference at `path`, and adds its release to the fleet. If there is no such
    /// file, `typed` may name a release that the fleet has.
    fn find(
        &mut self,
        edit: &mut Edit,
        path: PathBuf,
        typed: Option<String>,
    ) -> Result<Rc<Reference>> {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        if let Some(known) = self.by_path.get(&real) {
            return Ok(known.clone());
        }
        let (id, reference) = match typed.filter(|_| !path.is_file()) {
            Some(typed) => {
                let unknown =
                    || format!("{typed:?} is neither a file nor a release in `reference list`");
                let id = edit.policy()?.find_release(&typed).with_context(unknown)?.id.clone();
                (id.clone(), edit.store.reference(&id)?.with_context(unknown)?)
            }
            None => {
                let file = ReferenceFile::load(&path)?;
                edit.add_release(&file)?;
                (file.id(), file.reference)
            }
        };
        let shared = self.by_release.entry(id).or_insert_with(|| Rc::new(reference));
        Ok(self.by_path.entry(real).or_insert(shared.clone()).clone())
    }
}
