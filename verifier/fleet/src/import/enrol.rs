//! Adds devices to the store, or brings them up to date.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use hydra_files::PerDeviceBytes;
use hydra_files::typed::Address;
use hydra_protocol::DeviceKey;

use crate::model::{DEFAULT_GROUP, DeviceState, EnrolledVault};
use crate::rules::Transition;
use crate::store::KeyUse;
use crate::transaction::Edit;
use hydra_verifier_core::Platform;
use hydra_verifier_core::vault::Fingerprint;

const SPENT: &str =
    "its key was revoked or replaced; `hydra-image provision --rotate` makes a new one";

/// A device as its files describe it.
pub struct NewDevice {
    /// The file and the line that the device comes from.
    pub origin: String,
    pub id: String,
    /// The group's name, as the fleet spells it.
    pub group: Option<String>,
    pub platform: Platform,
    pub address: Option<Address>,
    pub generation: u32,
    pub key: DeviceKey,
    /// The id of a release that the fleet has, and the device's per-device bytes for it.
    pub release: Option<(String, PerDeviceBytes)>,
    /// The device's vault, if one was enrolled with its device file.
    pub vault: Option<Fingerprint>,
}

/// Names the entry that an error is about.
pub fn blame(origin: &str) -> String {
    format!("nothing was changed: {origin}")
}

/// Adds each device, or updates the one with its id and key. Also returns whether each is new.
///
/// The devices are looked up and added together, because PostgreSQL takes far longer for a statement
/// than for a row.
pub fn enrol(edit: &mut Edit, batch: &[NewDevice]) -> Result<Vec<(DeviceState, bool)>> {
    let known = edit.store.find_devices(&Vec::from_iter(batch.iter().map(|new| &*new.id)))?;
    let key_uses = edit.store.key_uses(&Vec::from_iter(batch.iter().map(|new| &new.key)))?;
    let mut holders = HashMap::new();
    let mut unknown = Vec::new();
    for ((new, known), key_use) in batch.iter().zip(&known).zip(key_uses) {
        let key_use = holders.get(new.key.expose()).cloned().map_or(key_use, KeyUse::Held);
        let checked = match known {
            Some(known) => check_is_same(new, known, key_use),
            None => check_is_unknown(key_use),
        };
        checked.with_context(|| blame(&new.origin))?;
        if known.is_none() {
            holders.insert(new.key.expose(), new.id.clone());
            unknown.push(new);
        }
    }

    let mut added = add(edit, &unknown)?.into_iter();
    let bring_up_to_date = |(new, known): (&NewDevice, Option<DeviceState>)| {
        let is_new = known.is_none();
        let device = known.or_else(|| added.next()).expect("each unknown device has been added");
        Ok((update(edit, &device, new).with_context(|| blame(&new.origin))?, is_new))
    };
    batch.iter().zip(known).map(bring_up_to_date).collect()
}

/// Replaces a device's key with one of a later generation.
pub fn rekey(edit: &mut Edit, new: &NewDevice) -> Result<DeviceState> {
    let device =
        edit.apply(&edit.device(&new.id)?, |device, _| device.rekey(new.generation))?.device;
    check_is_unknown(edit.store.key_use(&new.key)?)?;
    edit.store.replace_key(&device, Some(&new.key))?;
    update(edit, &device, new)
}

fn add(edit: &mut Edit, batch: &[&NewDevice]) -> Result<Vec<DeviceState>> {
    let is_ungrouped = batch.iter().any(|new| new.group.is_none());
    let default = if is_ungrouped { edit.group(DEFAULT_GROUP)? } else { String::new() };
    let rows = Vec::from_iter(batch.iter().map(|new| {
        let group = new.group.as_ref().unwrap_or(&default).clone();
        let mut device = DeviceState::new(new.id.clone(), group, new.platform, new.generation);
        device.address = new.address.clone();
        (device, &new.key)
    }));
    let enrolled = Vec::from_iter(edit.store.add_devices(rows)?.into_iter().map(|device| {
        let mut transition = Transition::new(device, edit.moment.clone());
        transition.enrol();
        transition
    }));
    let events = enrolled.iter().flat_map(|one| one.events.iter().map(|e| (one.device.number, e)));
    edit.store.add_events(events)?;
    Ok(enrolled.into_iter().map(|transition| transition.device).collect())
}

/// Updates a device from its files. Whatever the files leave out stays as it is.
fn update(edit: &mut Edit, device: &DeviceState, new: &NewDevice) -> Result<DeviceState> {
    // A file may be out of date, so it never replaces a vault that the fleet has enrolled.
    if let Some(vault) = new.vault
        && edit.store.enrolled_vault(device.number)?.is_none()
    {
        edit.note_vault(device.number, &EnrolledVault::new(vault))?;
    }
    let edits = match new.release.as_ref().filter(|(_, own)| !own.is_empty()) {
        Some((release, own)) => edit.give_bytes(device.number, release, own, false)?,
        None => 0,
    };
    let updated = edit.update(device, |transition, _| {
        if let Some(group) = &new.group {
            transition.set_group(group);
        }
        if new.address.is_some() {
            transition.set_address(new.address.as_ref());
        }
        transition.device.edits += edits;
    });
    Ok(updated?.device)
}

/// Fails unless the files describe the device that the fleet has under their id.
fn check_is_same(new: &NewDevice, known: &DeviceState, key_use: KeyUse) -> Result<()> {
    let id = &new.id;
    ensure!(!matches!(key_use, KeyUse::Spent), SPENT);
    let is_same = matches!(key_use, KeyUse::Held(holder) if holder == known.id);
    ensure!(is_same, "{id} is enrolled with another key; use `device rekey` for its next one");
    let platform = known.platform;
    ensure!(platform == new.platform, "{id} is enrolled as {platform}; remove it first");
    Ok(())
}

/// Fails if a key is spent or in use. Two devices with one key could answer for each other.
fn check_is_unknown(key_use: KeyUse) -> Result<()> {
    match key_use {
        KeyUse::Unknown => Ok(()),
        KeyUse::Held(other) => bail!("{other} has that key already; each device needs its own"),
        KeyUse::Spent => bail!(SPENT),
    }
}
