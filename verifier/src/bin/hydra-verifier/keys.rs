//! The `keys` commands, which manage the encryption of the keys in a fleet's database.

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
    /// Copy the fleet's key file, without which neither the fleet nor a backup can be opened
    Copy {
        /// A new file, on another disk than the database and apart from its backups
        file: PathBuf,
    },
    /// Encrypt the fleet's keys under --key-file, or else under a key file beside the database
    Encrypt,
    /// Keep an SQLite fleet's keys and secrets in the clear. `status` then says so
    Decrypt,
    /// Encrypt the fleet's keys again, under another key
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
            Self::Copy { file } => format!(
                "Copied {} to {}. Keep the copy apart from the database and its backups.",
                db()?.copy_key_file(&file)?.display(),
                file.display()
            ),
            Self::Encrypt => {
                let db = db()?;
                match db.encrypt()?.zip(db.open()?.key_file()?) {
                    None => "The keys are encrypted already.".into(),
                    Some((number, file)) => format!(
                        "Encrypted the keys of {}, and the signing key, under {}. \
                         Earlier backups are as they were.",
                        devices(number),
                        file.display()
                    ),
                }
            }
            Self::Decrypt => {
                db()?.decrypt()?;
                "The keys are now in the clear, in the database and in every new backup. \
                 Earlier backups still need the key file."
                    .into()
            }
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
