//! The `backup`, `restore` and `migrate` commands, which copy a fleet's database.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use hydra_verifier::fleet::model::KeyStorage;
use hydra_verifier::fleet::{Database, Migrated, Restored};
use hydra_verifier::text::count;

use crate::output::{say, warn};

pub fn backup(db: &Database, file: &Path) -> Result<()> {
    let mut fleet = db.open()?;
    fleet.backup(file)?;
    let name = file.display();
    let Some(key_file) = fleet.key_file()? else {
        return say(format!(
            "Wrote {name}. It holds every key in the clear, so keep it as safe as the original."
        ));
    };
    let is_on_same_disk = file.metadata()?.dev() == key_file.metadata()?.dev();
    let key_file = key_file.display();
    say(format!(
        "Wrote {name}. It cannot be opened without the key file {key_file}, which it does not hold."
    ))?;
    if fleet.key_storage()? == KeyStorage::KeyFileNotCopied {
        let problem = format!(
            "{key_file} has no copy. If its disk is lost, so are the fleet and every backup; \
             save it on another disk with `keys copy FILE`"
        );
        // A backup on another disk is meant to outlast this one, so success would be a false claim.
        ensure!(is_on_same_disk, problem);
        warn(problem);
    }
    Ok(())
}

pub fn migrate(from: &Database, to: &Database) -> Result<()> {
    let Migrated { devices, rows, original_is_clear } = from.migrate(to)?;
    let devices = count(devices as u64, "device");
    say(format!(
        "Copied {devices} to {to}, and checked all {rows} rows there. {from} is unchanged."
    ))?;
    if original_is_clear {
        warn(format!(
            "{from} and its backups have the keys in the clear; destroy them once you have moved"
        ));
    }
    Ok(())
}

pub fn restore(db: &Database, file: &Path, deliver_secrets: bool) -> Result<()> {
    let Restored { devices, mut kept, old, old_schema, unreadable, incomplete_ledger } =
        db.restore(file)?;
    if deliver_secrets {
        db.open()?.release_held_secrets()?;
        kept.held_secrets = 0;
    }
    say(format!("Restored {} from {}.", count(devices as u64, "device"), file.display()))?;
    let report = |number: usize, noun: &str, text: &str| match number {
        0 => Ok(()),
        _ => say(format!("  {} {text}.", count(number as u64, noun))),
    };
    let revoked = "lost a key after the backup, which stays revoked; see `device rekey`";
    report(kept.revoked, "device", revoked)?;
    report(kept.removed, "device", "left the fleet after the backup, and did not come back")?;
    report(kept.with_findings, "device", "had a finding after the backup, which stays open")?;
    report(kept.retired, "release", "went out of use after the backup, and cannot pass")?;
    let withdrawn = "went out of use after the backup, and did not come back";
    report(kept.withdrawn_secrets, "secret", withdrawn)?;
    let held = "may have been withdrawn, and will not be delivered; use `secret --resume`, or \
        restore with --deliver-secrets";
    report(kept.held_secrets, "secret", held)?;
    let ended = "had not finished, and will not be carried out; see `history`";
    report(kept.ended_jobs, "command", ended)?;
    let paused = "had not finished, and will wait for `rollout resume`";
    report(kept.paused_rollouts, "roll-out", paused)?;
    for id in &kept.missing_with_findings {
        warn(format!(
            "{id} had an open finding, and is not in the backup; check it before you add it again"
        ));
    }
    if let Some(problem) = unreadable {
        warn(format!("the old database could not be read: {problem}"));
    }
    if let Some(ledger) = incomplete_ledger {
        warn(format!(
            "neither the old database nor {} is known to have every change since the backup; \
             check which devices were revoked or removed since",
            ledger.display()
        ));
    }
    match (old, old_schema) {
        (Some(old), _) => {
            say(format!("The old database is now {}. It holds keys too.", old.display()))
        }
        (_, Some(schema)) => say(format!("The old database is now the schema {schema}.")),
        _ => Ok(()),
    }
}
