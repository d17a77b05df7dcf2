//! `backup` and `restore`.

use std::path::Path;

use anyhow::Result;
use hydra_verifier::fleet::{self, Fleet};
use hydra_verifier::text::count;

use crate::output::{say, warn};

pub fn backup(db: &Path, file: &Path) -> Result<()> {
    Fleet::open(db)?.backup(file)?;
    say(format!(
        "Wrote {}. It holds every key, so keep it as safe as the original.",
        file.display()
    ))
}

pub fn restore(db: &Path, file: &Path) -> Result<()> {
    let done = fleet::restore(file, db)?;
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
