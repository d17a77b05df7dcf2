//! Adds one device to the store, or brings it up to date.

use anyhow::{Result, bail, ensure};
use hydra_files::PerDeviceBytes;
use hydra_files::typed::Address;
use hydra_protocol::DeviceKey;

use crate::model::{DEFAULT_GROUP, DeviceState, EnrolledVault};
use crate::store::KeyUse;
use crate::transaction::Edit;
use hydra_verifier_core::Platform;
use hydra_verifier_core::vault::Fingerprint;

const SPENT: &str =
    "its key was revoked or replaced; `hydra-image provision --rotate` makes a new one";

/// A device as its files describe it.
pub struct NewDevice {
    pub id: String,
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

/// Adds a device, or updates the one with this id and key. Also returns whether it is new.
pub fn enrol(edit: &mut Edit, new: &NewDevice) -> Result<(DeviceState, bool)> {
    let id = &new.id;
    let Some(known) = edit.find_device(id)? else {
        let added = add(edit, new)?;
        return Ok((update(edit, &added, new)?, true));
    };
    let key_use = edit.store.key_use(&new.key)?;
    ensure!(!matches!(key_use, KeyUse::Spent), SPENT);
    let is_same = matches!(key_use, KeyUse::Held(holder) if holder == known.id);
    ensure!(is_same, "{id} is enrolled with another key; use `device rekey` for its next one");
    let platform = known.platform;
    ensure!(platform == new.platform, "{id} is enrolled as {platform}; remove it first");
    Ok((update(edit, &known, new)?, false))
}

/// Replaces a device's key with one of a later generation.
pub fn rekey(edit: &mut Edit, new: &NewDevice) -> Result<DeviceState> {
    let device =
        edit.apply(&edit.device(&new.id)?, |device, _| device.rekey(new.generation))?.device;
    refuse_known(edit, &new.key)?;
    edit.store.replace_key(&device, Some(&new.key))?;
    update(edit, &device, new)
}

fn add(edit: &mut Edit, new: &NewDevice) -> Result<DeviceState> {
    refuse_known(edit, &new.key)?;
    let group = edit.group(new.group.as_deref().unwrap_or(DEFAULT_GROUP))?;
    let mut device = DeviceState::new(new.id.clone(), group, new.platform, new.generation);
    device.address = new.address.clone();
    device.number = edit.store.add_device(&device, &new.key)?;
    Ok(edit.update(&device, |device, _| device.enrol())?.device)
}

/// Updates a device from its files. Whatever the files leave out stays as it is.
fn update(edit: &mut Edit, device: &DeviceState, new: &NewDevice) -> Result<DeviceState> {
    let group = new.group.as_deref().map(|group| edit.group(group)).transpose()?;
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
        if let Some(group) = &group {
            transition.set_group(group);
        }
        if new.address.is_some() {
            transition.set_address(new.address.as_ref());
        }
        transition.device.edits += edits;
    });
    Ok(updated?.device)
}

/// Fails if the key is spent or in use. Two devices with one key could answer for each other.
fn refuse_known(edit: &Edit, key: &DeviceKey) -> Result<()> {
    match edit.store.key_use(key)? {
        KeyUse::Unknown => Ok(()),
        KeyUse::Held(other) => bail!("{other} has that key already; each device needs its own"),
        KeyUse::Spent => bail!(SPENT),
    }
}
