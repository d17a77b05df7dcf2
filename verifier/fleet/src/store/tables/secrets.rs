//! The rows of `secrets`, which are encrypted as the keys are, and of the `vaults` that they go to.

use std::collections::HashMap;

use anyhow::Result;

use super::Tables;
use super::keys::damaged;
use crate::model::{Change, DeviceState, EnrolledVault, Offer, StoredSecret};
use crate::store::keyring::Cipher;
use crate::store::sql::{malformed, values};
use hydra_verifier_core::vault::{Item, Secret};

/// Returns the associated data with which a secret is encrypted. The domain's name comes last,
/// because only that can contain a space.
fn row_of(id: &str, item: &Item) -> String {
    format!("secret {id} {} {}", item.name(), item.pd())
}

impl Tables<'_> {
    pub fn devices_with_secrets(&self) -> Result<Vec<i64>> {
        self.sql.column("SELECT DISTINCT device FROM secrets ORDER BY device", &[])
    }

    /// Returns the secrets of these devices. A damaged secret is listed without its value.
    pub fn secrets(&self, devices: &[i64]) -> Result<HashMap<i64, Vec<StoredSecret>>> {
        let query = format!(
            "SELECT device, id, pd, name, secret, allows_unsigned_key, boot_id, refusal, held,
                    for_group, only_in_group
             FROM secrets JOIN devices ON device = number WHERE device {} ORDER BY pd, name",
            self.sql.among(1)
        );
        let cipher = self.cipher()?;
        let mut all = HashMap::<i64, Vec<_>>::new();
        self.sql.each(&query, values![devices], &mut |mut row| {
            let device = row.get()?;
            let id = row.get::<String>()?;
            let item =
                Item::new(&row.get::<String>()?, &row.get::<String>()?).map_err(|_| malformed())?;
            let bytes = cipher.open(&row_of(&id, &item), row.get()?);
            let allows_unsigned_key = row.get()?;
            let secret = bytes
                .and_then(|bytes| Secret::new(item.clone(), bytes).ok())
                .map(|secret| secret.allowing_unsigned_key(allows_unsigned_key));
            let boot_id = row.get::<Option<String>>()?;
            let refusal = row.get()?;
            let offer = boot_id.map(|boot_id| Offer { boot_id, refusal });
            all.entry(device).or_default().push(StoredSecret {
                item,
                secret,
                offer,
                is_held: row.get()?,
                is_for_group: row.get()?,
                only_in_group: row.get()?,
            });
            Ok(())
        })?;
        Ok(all)
    }

    pub fn secrets_of(&self, device: &DeviceState) -> Result<Vec<StoredSecret>> {
        Ok(self.secrets(&[device.number])?.remove(&device.number).unwrap_or_default())
    }

    /// Stores or replaces a secret, and marks it as not yet offered to the vault.
    pub fn set_secret(
        &self,
        device: &DeviceState,
        secret: &Secret,
        is_for_group: bool,
    ) -> Result<()> {
        let item = &secret.item;
        if let Some(old) = self.secrets_of(device)?.iter().find(|old| old.item == *item)
            && old.secret.as_ref().map(Secret::expose) != Some(secret.expose())
        {
            self.note_withdrawal(device.number, item)?;
        }
        let sealed = self.cipher()?.seal(&row_of(&device.id, item), secret.expose())?;
        let allows_unsigned = secret.allows_unsigned_key();
        self.sql.run(
            "INSERT INTO secrets (device, pd, name, secret, for_group, allows_unsigned_key)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (device, pd, name) DO UPDATE
             SET secret = $4, for_group = $5, allows_unsigned_key = $6, only_in_group = NULL,
                 boot_id = NULL, refusal = NULL, held = 0",
            values![device.number, item.pd(), item.name(), sealed, is_for_group, allows_unsigned],
        )
    }

    /// Lets a secret that is held back be delivered again, whichever group the device is in.
    pub fn resume_secret(&self, device: i64, item: &Item) -> Result<()> {
        self.sql.run(
            "UPDATE secrets SET only_in_group = NULL, held = 0, boot_id = NULL, refusal = NULL
             WHERE device = $1 AND pd = $2 AND name = $3",
            values![device, item.pd(), item.name()],
        )
    }

    /// Records whether a vault took a secret, and in which boot.
    pub fn set_offer(&self, device: i64, item: &Item, offer: &Offer) -> Result<()> {
        self.sql.run(
            "UPDATE secrets SET boot_id = $1, refusal = $2 WHERE device = $3 AND pd = $4 AND name = $5",
            values![&offer.boot_id, offer.refusal.clone(), device, item.pd(), item.name()],
        )
    }

    /// Marks all of a device's secrets as not yet offered.
    pub fn forget_offers(&self, device: i64) -> Result<()> {
        let statement = "UPDATE secrets SET boot_id = NULL, refusal = NULL WHERE device = $1";
        self.sql.run(statement, values![device])
    }

    pub fn enrolled_vault(&self, device: i64) -> Result<Option<EnrolledVault>> {
        let query = "SELECT fingerprint, doubt, proof_limit FROM vaults WHERE device = $1";
        let mut found = None;
        self.sql.each(query, values![device], &mut |mut row| {
            let fingerprint = row.get::<String>()?.parse().map_err(|_| malformed())?;
            found = Some(EnrolledVault { fingerprint, doubt: row.get()?, limit: row.get()? });
            Ok(())
        })?;
        Ok(found)
    }

    /// Enrols a vault for a device, in place of any other.
    pub fn set_enrolled_vault(&self, device: i64, vault: &EnrolledVault) -> Result<()> {
        let fingerprint = vault.fingerprint.to_string();
        if self.enrolled_vault(device)?.is_none_or(|old| old.fingerprint != vault.fingerprint) {
            let device = self.device_id(device)?;
            self.note(Change::VaultEnrolled { device, vault: fingerprint.clone() })?;
        }
        self.sql.run(
            "INSERT INTO vaults (device, fingerprint, doubt, proof_limit) VALUES ($1, $2, $3, $4)
             ON CONFLICT (device) DO UPDATE SET fingerprint = $2, doubt = $3, proof_limit = $4",
            values![device, fingerprint, vault.doubt.clone(), vault.limit.clone()],
        )
    }

    pub fn remove_secret(&self, device: i64, item: &Item) -> Result<()> {
        self.note_withdrawal(device, item)?;
        let statement = "DELETE FROM secrets WHERE device = $1 AND pd = $2 AND name = $3";
        self.sql.run(statement, values![device, item.pd(), item.name()])
    }

    fn note_withdrawal(&self, device: i64, item: &Item) -> Result<()> {
        let device = self.device_id(device)?;
        self.note(Change::SecretWithdrawn {
            device,
            pd: item.pd().into(),
            name: item.name().into(),
        })
    }

    /// Holds all secrets back from delivery, or releases them. Returns how many secrets changed.
    pub fn hold_secrets(&self, is_held: bool) -> Result<usize> {
        let statement = "UPDATE secrets SET held = $1, boot_id = NULL, refusal = NULL
                         WHERE held <> $1 RETURNING device";
        Ok(self.sql.column::<i64>(statement, values![is_held])?.len())
    }

    pub(super) fn encrypt_secrets(&self, new: &Cipher) -> Result<()> {
        self.for_devices(&self.devices_with_secrets()?, |devices| {
            let mut all = self.secrets(&Vec::from_iter(devices.iter().map(|device| device.number)))?;
            for DeviceState { number, id, .. } in devices {
                for StoredSecret { item, secret, .. } in all.remove(&number).unwrap_or_default() {
                    let secret = secret.ok_or_else(|| damaged(&format!("{id}'s secret {item}")))?;
                    self.sql.run(
                        "UPDATE secrets SET secret = $1 WHERE device = $2 AND pd = $3 AND name = $4",
                        values![new.seal(&row_of(&id, &item), secret.expose())?, number, item.pd(), item.name()],
                    )?;
                }
            }
            Ok(())
        })
    }
}
