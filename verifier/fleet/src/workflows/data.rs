//! Stores devices' per-device bytes, and the signed packages in which updates send them.

use anyhow::{Result, bail};
use hydra_files::{DataPackage, PerDeviceBytes};

use super::jobs::SignedRelease;
use crate::model::{DeviceState, GivenBytes};
use crate::transaction::Edit;

impl Edit<'_, '_> {
    /// Sets what each device gets beside `release`: its package in the release's folder of data, or
    /// nothing if there is no such folder. Returns the devices whose package is a new one.
    ///
    /// The new bytes pass from now on. They are tentative until an update is done, since a trial may
    /// fall back, and so the old bytes go on passing until then.
    pub(super) fn set_data<'d>(
        &mut self,
        release: &SignedRelease,
        devices: &[&'d DeviceState],
    ) -> Result<Vec<&'d DeviceState>> {
        let id = release.reference.id();
        let reference = release.contents();
        let numbers = Vec::from_iter(devices.iter().map(|device| device.number));
        let Some(folder) = &release.data else {
            return self.store.remove_data_packages(&numbers, &id).map(|()| Vec::new());
        };
        let mut all_given = self.store.given_bytes(&numbers)?;
        let mut changed = Vec::new();
        for &device in devices {
            let package = DataPackage::load(folder, &device.id, reference, &release.package)?;
            let given = all_given.remove(&device.number).unwrap_or_default();
            let seen = device.observations.data.as_ref().map_or(0, |seen| seen.number);
            let is_current = |part: &str, bytes: &[u8]| is_current(&given, seen, part, bytes);
            if let Some(part) = package.outdated_part(reference, is_current) {
                bail!(
                    "nothing was changed: the package of {} would take {part} back to earlier \
                     bytes; sign it again with --data {part}=FILE",
                    device.id
                );
            }
            let old = self.store.data_package(device.number, &id)?;
            if old.is_none_or(|old| old.signed.manifest != package.signed.manifest) {
                self.store.set_data_package(device.number, &id, &package)?;
                changed.push(device);
            }
            let edits = self.give_bytes(device.number, &id, &package.parts(reference), true)?;
            self.update(device, |transition, _| transition.device.edits += edits)?;
        }
        Ok(changed)
    }

    /// Makes these the latest bytes of a device's parts. Returns how many parts that has changed.
    pub(crate) fn give_bytes(
        &self,
        device: i64,
        release: &str,
        own: &PerDeviceBytes,
        is_tentative: bool,
    ) -> Result<i64> {
        let given = self.store.given_bytes(&[device])?.remove(&device).unwrap_or_default();
        let mut edits = 0;
        for (part, bytes) in own {
            let latest = given.iter().rev().filter(|old| old.part == *part);
            let mut same = latest.take_while(|old| old.bytes == *bytes);
            if !same.any(|old| old.release == release && (is_tentative || !old.is_tentative)) {
                self.store.give_bytes(device, part, release, bytes, is_tentative)?;
                edits += 1;
            }
        }
        Ok(edits)
    }
}

/// Returns whether these bytes have not been replaced on a device that was last seen with the value
/// whose number is `seen`.
fn is_current(given: &[GivenBytes], seen: i64, part: &str, bytes: &[u8]) -> bool {
    let values = Vec::from_iter(
        given.iter().filter(|old| old.part == part && old.bytes.len() == bytes.len()),
    );
    let held = values.iter().rposition(|old| old.number <= seen).unwrap_or(0);
    values.is_empty() || values[held..].iter().any(|old| old.bytes == bytes)
}
