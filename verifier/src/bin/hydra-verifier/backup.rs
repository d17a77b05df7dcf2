//! `backup`, `restore` and `migrate`.

use std::path::Path;

use anyhow::Result;
use hydra_verifier::fleet::model::KeyStorage;
use hydra_verifier::fleet::{Database, Migrated};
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
    let key_file = key_file.display();
    say(format!(
        "Wrote {name}. It cannot be opened without the key file {key_file}, which it does not hold."
    ))?;
    if fleet.key_storage()? == KeyStorage::KeyFileNotCopied {
        warn(format!(
            "{key_file} has no copy. If its disk is lost, so are the fleet and every backup; \
             save it on another disk with `keys copy FILE`"
        ));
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

pub fn restore(db: &Database, file: &Path) -> Result<()> {
    let done = db.restore(file)?;
    say(format!("Restored {} from {}.", count(done.devices as u64, "device"), file.display()))?;
    for (number, noun, text) in [
        (
            done.revoked,
            "device",
            "lost a key after the backup, which stays revoked; see `device rekey`",
        ),
        (done.with_findings, "device", "had a finding after the backup, which stays open"),
        (done.retired, "release", "went out of use after the backup, and cannot pass"),
    ] {
        if number > 0 {
            say(format!("  {} {text}.", count(number as u64, noun)))?;
        }
    }
    if let Some(problem) = done.unreadable {
        warn(format!("only revocations were kept from the old database: {problem}"));
    }
    match done.old {
        Some(old) => say(format!("The old database is now {}. It holds keys too.", old.display())),
        None => Ok(()),
    }
}
