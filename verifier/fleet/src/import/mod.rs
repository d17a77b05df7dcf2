//! Enrols devices from their files. If one device is bad, none is enrolled.

mod enrol;
mod sources;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hydra_files::typed::Address;
use hydra_files::{PerDeviceBytes, Reference};
use hydra_identity::{ID_RULE, is_id};

pub use sources::{Entry, Sources, Warning};

use crate::model::{NameIndex, Policy};
use crate::rules::{Admitted, Running};
use crate::transaction::{Edit, ReferenceFile};
use enrol::{NewDevice, blame};

/// How many devices are stored together.
const BATCH: usize = 1024;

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
        let mut references = References::new(self.policy()?);
        let mut groups = NameIndex::new(self.policy()?.groups.iter().map(|g| (&**g, g.clone())));
        let mut origins = HashMap::new();
        let devices = entries.len() as u64;
        let mut new = 0;
        let mut running = Vec::new();
        let mut entries = entries.into_iter().peekable();
        while entries.peek().is_some() {
            let mut batch = Vec::new();
            for entry in entries.by_ref().take(BATCH) {
                let origin = entry.origin.clone();
                let read = new_device(self, entry, overrides, &mut references, &mut groups);
                let device = read.with_context(|| blame(&origin))?;
                if let Some(first) = origins.insert(device.id.to_ascii_lowercase(), origin) {
                    let twice = anyhow!("{} is listed twice, first in {first}", device.id);
                    return Err(twice.context(blame(&device.origin)));
                }
                batch.push(device);
            }
            let mut rekey = |device: &NewDevice| {
                Ok((enrol::rekey(self, device).with_context(|| blame(&device.origin))?, false))
            };
            let stored: Vec<_> = match mode {
                Mode::Rekey => batch.iter().map(&mut rekey).collect::<Result<_>>()?,
                Mode::Enrol => enrol::enrol(self, &batch)?,
            };
            for (NewDevice { release, .. }, (device, is_new)) in batch.into_iter().zip(stored) {
                new += u64::from(is_new);
                running.extend(release.map(|(release, _)| Running { device, is_new, release }));
            }
        }
        Ok(Imported { devices, new, admitted: self.edit_policy(|policy| policy.admit(&running))? })
    }
}

/// Reads what an entry names, and adds its release and its group to the fleet.
fn new_device(
    edit: &mut Edit,
    entry: Entry,
    overrides: &Overrides,
    references: &mut References,
    groups: &mut NameIndex,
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
    let mut group = entry.group.or(overrides.group.clone());
    if let Some(typed) = &mut group {
        if groups.find(typed).is_none() {
            edit.add_group(typed)?;
            groups.add(typed, typed.clone());
        }
        *typed = groups.find(typed).expect("the group is there now").into();
    }
    Ok(NewDevice {
        origin: entry.origin,
        id,
        group,
        platform: entry.platform,
        address: overrides.address.clone().or(entry.address),
        generation: entry.generation,
        key: entry.key,
        vault: entry.vault,
        release: found.map(|reference| (hex::encode(reference.release()), own)),
    })
}

/// Reads each reference once, however many devices name it.
struct References {
    /// The ids of the releases that the fleet had before the import.
    by_name: NameIndex,
    by_path: HashMap<PathBuf, Rc<Reference>>,
    by_release: HashMap<String, Rc<Reference>>,
}

impl References {
    fn new(policy: &Policy) -> Self {
        let names = policy.releases.values().map(|release| (&*release.name, release.id.clone()));
        Self { by_name: NameIndex::new(names), by_path: HashMap::new(), by_release: HashMap::new() }
    }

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
                let policy = edit.policy()?;
                let by_id = || policy.find_release(&typed).map(|release| &*release.id);
                let id = self.by_name.find(&typed).or_else(by_id).with_context(unknown)?.to_owned();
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
