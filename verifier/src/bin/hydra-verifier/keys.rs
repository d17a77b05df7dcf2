//! `keys …`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Subcommand;
use hydra_files::key;
use hydra_verifier::fleet::Database;
use hydra_verifier::text::count;

use crate::arguments::warn_if_exposed;
use crate::output::say;

#[derive(Subcommand)]
pub enum Command {
    /// Make a key file
    New {
        /// A new file. Keep a copy of it, apart from the database and its backups
        file: PathBuf,
    },
    /// Encrypt the keys of a fleet that has them in the clear, under --key-file
    Encrypt,
    /// Encrypt them again, under another key
    Rotate {
        /// The key file whose first key takes over
        #[arg(value_name = "NEW_FILE")]
        new: PathBuf,
    },
}

impl Command {
    pub fn run(self, db: impl FnOnce() -> Result<Database>) -> Result<()> {
        let devices = |number: usize| count(number as u64, "device");
        say(match self {
            Self::New { file } => {
                let name = file.display();
                ensure!(!file.exists(), "{name} exists already, and a key is never overwritten");
                key::load_or_create(&file)?;
                format!(
                    "Wrote {name}. Keep a copy elsewhere: a fleet cannot be opened without its key."
                )
            }
            Self::Encrypt => match db()?.encrypt()? {
                None => "The keys are encrypted already.".into(),
                Some(number) => format!(
                    "Encrypted the keys of {}, and the signing key. Earlier backups have them in the clear.",
                    devices(number)
                ),
            },
            Self::Rotate { new } => {
                warn_if_exposed(&new);
                format!(
                    "Encrypted the keys of {} under {}. Earlier backups still need the old key.",
                    devices(db()?.rotate(&new)?),
                    new.display()
                )
            }
        })
    }
}
