//! `secret`: bytes for a domain on a device that is trusted.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use hydra_verifier::fleet::model::SecretStatus;
use hydra_verifier::fleet::{Edit, Fleet};
use hydra_verifier::recovery::Patience;
use hydra_verifier::text::count;
use hydra_verifier::vault::{Item, SECRET_BYTES, Secret};

use crate::targets::{NO_TARGET, OpenDatabase, Targets, load};

pub const EXIT_CODES: &str = "Exit codes: 0 delivered, 1 compromised, 2 bad arguments or files, 3 unreachable, \
    4 refused or not trusted";

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["file", "remove", "list"]))]
pub struct Arguments {
    /// The domain that is to get it
    #[arg(long, value_name = "NAME", required_unless_present = "list")]
    pd: Option<String>,
    /// The name by which that domain asks the vault for it
    #[arg(long, value_name = "NAME", required_unless_present = "list")]
    name: Option<String>,
    /// Its exact bytes, up to 8 KiB. In a fleet, {id} in the path stands for each device's id
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Have the fleet forget it. A device keeps it until its next reboot
    #[arg(long, conflicts_with = "device")]
    remove: bool,
    /// Show the fleet's secrets, without their bytes
    #[arg(long, conflicts_with_all = ["device", "pd", "name"])]
    list: bool,
    #[command(flatten)]
    targets: Targets,
}

impl Arguments {
    pub fn run(self, db: OpenDatabase) -> Result<u8> {
        let Self { pd, name, file, targets, .. } = self;
        let Some((pd, name)) = pd.zip(name) else { return list(&mut db()?.open()?, &targets) };
        let (item, patience) = (Item::new(&pd, &name)?, Patience::from(targets.how.patience));
        if let Some((device, file)) = targets.device.as_ref().zip(file.as_ref()) {
            let device = load(device, &targets.address, None)?;
            return targets.how.report(&device.deliver(&read(file, &item)?, patience)?);
        }

        let (selection, mut fleet) = (targets.selection().context(NO_TARGET)?, db()?.open()?);
        // A pipe can be read only once.
        let is_common = |file: &&PathBuf| !file.to_string_lossy().contains("{id}");
        let common = file.as_ref().filter(is_common).map(|file| read(file, &item)).transpose()?;
        let change = |edit: &mut Edit| match &file {
            Some(file) => edit.set_secret(&selection, &item, |id| match &common {
                Some(secret) => Ok(secret.clone()),
                None => read(file.to_string_lossy().replace("{id}", id).as_ref(), &item),
            }),
            None => edit.remove_secret(&selection, &item),
        };
        let mut acted =
            if targets.dry_run { fleet.rehearse(change)? } else { fleet.change(change)? };
        acted.dry_run = targets.dry_run;
        if file.is_some() && !targets.dry_run {
            return targets.how.report_all(
                &fleet.wait_for_secret(&acted.devices, &item, patience.silence)?,
                None,
            );
        }
        targets.how.format.print(&acted, |table, acted| {
            acted.devices.iter().for_each(|id| table.row(&[id]));
            let whom = count(acted.devices.len() as u64, "device");
            table.row(&[&match acted.dry_run {
                true => {
                    format!("That would change the secrets of {whom}. Nothing was changed.")
                }
                false => format!("The secret {item} is no longer kept for {whom}."),
            }]);
        })?;
        Ok(0)
    }
}

fn read(path: &Path, item: &Item) -> Result<Secret> {
    let bytes = hydra_files::read(path, SECRET_BYTES as u64, "give a file with the secret alone")?;
    ensure!(!bytes.is_empty(), "{}: it is empty", path.display());
    Ok(Secret::new(item.clone(), bytes)?)
}

fn list(fleet: &mut Fleet, targets: &Targets) -> Result<u8> {
    let statuses = fleet.read(|view| view.secret_statuses(targets.selection().as_ref()))?;
    targets.how.format.print(&statuses, |table, statuses| {
        table.headings("DEVICE, DOMAIN, NAME, IN ITS LATEST BOOT");
        for SecretStatus { id, pd, name, delivered, refusal } in statuses {
            let state = if *delivered { "delivered" } else { "not yet delivered" };
            table.row(&[id, pd, name, &refusal.as_deref().unwrap_or(state)]);
        }
    })?;
    Ok(0)
}
