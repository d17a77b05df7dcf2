//! The `secret` command, which delivers a secret to a domain on a trusted device.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use hydra_files::{DeviceFile, WriteCursor};
use hydra_verifier::fleet::model::SecretStatus;
use hydra_verifier::fleet::{Acted, Edit, Fleet};
use hydra_verifier::recovery::{Outcome, Timeouts};
use hydra_verifier::text::count;
use hydra_verifier::vault::{EnrolmentFile, Fingerprint, Item, SECRET_BYTES, Secret, VaultQuery};

use crate::arguments::load;
use crate::targets::{NO_TARGET, OpenDatabase, Targets};

pub const EXIT_CODES: &str = "Exit codes: 0 delivered, 1 compromised, 2 bad arguments or files, \
    3 unreachable, 4 refused or not trusted";

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["file", "remove", "resume", "list", "accept_vault"]))]
pub struct Arguments {
    /// The domain that gets the secret
    #[arg(long, value_name = "NAME", required_unless_present_any = ["list", "accept_vault"])]
    pd: Option<String>,
    /// The name by which that domain asks the vault for the secret
    #[arg(long, value_name = "NAME", required_unless_present_any = ["list", "accept_vault"])]
    name: Option<String>,
    /// The secret's exact bytes, up to 8 KiB. In a fleet, {id} in the path is each device's id
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Deliver even to a vault of release 0.1.1, which cannot sign the key that encrypts secrets
    #[arg(long, conflicts_with_all = ["remove", "resume", "list", "accept_vault"])]
    allow_unsigned_key: bool,
    /// Deliver the secret again, after a restore or a move to another group has held it back
    #[arg(long, conflicts_with = "device")]
    resume: bool,
    /// Have the fleet forget the secret. A device keeps it until its next reboot
    #[arg(long, conflicts_with = "device")]
    remove: bool,
    /// Show the fleet's secrets, without their bytes
    #[arg(long, conflicts_with_all = ["device", "pd", "name"])]
    list: bool,
    /// From now on, give one device's secrets to the vault with this fingerprint, and to no other
    #[arg(long, value_name = "FINGERPRINT", conflicts_with_all = ["pd", "name"])]
    accept_vault: Option<Fingerprint>,
    #[command(flatten)]
    targets: Targets,
}

impl Arguments {
    pub fn run(self, db: OpenDatabase) -> Result<u8> {
        let Self { pd, name, file, targets, .. } = self;
        if let Some(vault) = self.accept_vault {
            return accept(vault, &targets, db);
        }
        let Some((pd, name)) = pd.zip(name) else { return list(&mut db()?.open()?, &targets) };
        let item = Item::new(&pd, &name)?;
        let timeouts = Timeouts::from(targets.options.timeouts);
        let read = |path: &Path, item: &Item| {
            read(path, item).map(|secret| secret.allowing_unsigned_key(self.allow_unsigned_key))
        };
        if let Some((device, file)) = targets.device.as_ref().zip(file.as_ref()) {
            return targets.options.report(&deliver(device, &targets, &read(file, &item)?)?);
        }

        let selection = targets.fleet.selection().context(NO_TARGET)?;
        let mut fleet = db()?.open()?;
        // A file for all devices is read only once, because it may be a pipe.
        let is_common = |file: &&PathBuf| !file.to_string_lossy().contains("{id}");
        let common = file.as_ref().filter(is_common).map(|file| read(file, &item)).transpose()?;
        let change = |edit: &mut Edit| match &file {
            Some(file) => edit.set_secret(&selection, &item, |id| match &common {
                Some(secret) => Ok(secret.clone()),
                None => read(file.to_string_lossy().replace("{id}", id).as_ref(), &item),
            }),
            None if self.resume => edit.resume_secret(&selection, &item),
            None => edit.remove_secret(&selection, &item),
        };
        let dry_run = targets.fleet.dry_run;
        let mut acted = if dry_run { fleet.dry_run(change)? } else { fleet.change(change)? };
        acted.dry_run = dry_run;
        if !self.remove && !dry_run {
            let results = fleet.wait_for_secret(&acted.devices, &item, timeouts.silence)?;
            return targets.options.report_all(&results, None);
        }
        targets.options.format.print(&acted, |table, acted| {
            acted.devices.iter().for_each(|id| table.row(&[id]));
            let whom = count(acted.devices.len() as u64, "device");
            table.row(&[&match acted.dry_run {
                true => format!("That would change the secrets of {whom}. Nothing was changed."),
                false => format!("The secret {item} is no longer kept for {whom}."),
            }]);
        })?;
        Ok(0)
    }
}

/// Delivers to the device with this file. The first vault that answers for it is enrolled.
fn deliver(path: &Path, targets: &Targets, secret: &Secret) -> Result<Outcome> {
    let device = load(path, &targets.address)?;
    let timeouts = targets.options.timeouts.into();
    let file = EnrolmentFile::beside(path);
    let cursor = WriteCursor::load(&targets.appraisal.cursor_file(path))?;
    let deliver =
        |vault| device.deliver(secret, vault, timeouts, cursor, targets.appraisal.load_time);
    if let Some(enrolled) = file.load()? {
        return Ok(deliver(enrolled)?);
    }
    let vault = match device.fetch(&VaultQuery::PublicKey, timeouts)? {
        Ok(key) => Fingerprint::of(&key),
        Err(outcome) => return Ok(outcome),
    };
    file.save(vault).context("cannot enrol the device's vault")?;
    let mut outcome = deliver(vault)?;
    outcome.reason += &format!("; its vault, {vault}, is now enrolled");
    Ok(outcome)
}

fn accept(vault: Fingerprint, targets: &Targets, db: OpenDatabase) -> Result<u8> {
    let mut acted = match &targets.device {
        Some(path) => {
            let id = DeviceFile::load(path)?.id.unwrap_or_else(|| path.display().to_string());
            EnrolmentFile::beside(path).save(vault)?;
            let mut acted = Acted::default();
            acted.devices.push(id);
            acted
        }
        None => {
            let selection = targets.fleet.selection().context(NO_TARGET)?;
            let change = |edit: &mut Edit| edit.accept_vault(&selection, vault);
            let mut fleet = db()?.open()?;
            if targets.fleet.dry_run { fleet.dry_run(change)? } else { fleet.change(change)? }
        }
    };
    acted.dry_run = targets.fleet.dry_run;
    targets.options.format.print(&acted, |table, acted| {
        let id = acted.devices.concat();
        table.row(&[&match acted.dry_run {
            true => format!("That would enrol the vault {vault} for {id}. Nothing was changed."),
            false => format!("The secrets of {id} now go only to the vault {vault}."),
        }]);
    })?;
    Ok(0)
}

fn read(path: &Path, item: &Item) -> Result<Secret> {
    let bytes = hydra_files::read(path, SECRET_BYTES as u64, "give a file with the secret alone")?;
    ensure!(!bytes.is_empty(), "{}: it is empty", path.display());
    Ok(Secret::new(item.clone(), bytes)?)
}

fn list(fleet: &mut Fleet, targets: &Targets) -> Result<u8> {
    let statuses = fleet.read(|view| view.secret_statuses(targets.fleet.selection().as_ref()))?;
    targets.options.format.print(&statuses, |table, statuses| {
        table.headings("DEVICE, DOMAIN, NAME, IN ITS LATEST BOOT");
        for SecretStatus { id, pd, name, delivered, refusal, .. } in statuses {
            let state = if *delivered { "delivered" } else { "not yet delivered" };
            table.row(&[id, pd, name, &refusal.as_deref().unwrap_or(state)]);
        }
    })?;
    Ok(0)
}
