//! Reads and copies a fleet's key file, and makes one for a user who names none.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hydra_files::{Visibility, key};
use hydra_protocol::DeviceKey;

use super::files::{cannot_write, sync_folder};
use crate::model::KeySource;

const FIX: &str = "restore the fleet's key file, or make one for a new fleet with `keys new`";

/// Returns the file's keys, the newest first. There is at least one.
pub fn read(path: &Path) -> Result<Vec<DeviceKey>> {
    let text = hydra_files::read_text(path, FIX)?;
    let name = path.display();
    let lines = (1..).zip(text.lines().map(str::trim));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(number, line): (usize, &str)| {
        key::parse(line, path).ok().with_context(|| {
            format!("{name}: line {number} is not `hydra-key-v1:` and 64 random hex digits; {FIX}")
        })
    };
    let keys: Vec<_> = lines.map(parse).collect::<Result<_>>()?;
    ensure!(!keys.is_empty(), "{name}: it has no key; {FIX}");
    Ok(keys)
}

/// Copies a key file to a new file, or checks that the file there has the same keys.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let keys = read(from)?;
    hydra_files::create(to, text_of(&keys).as_bytes(), Visibility::Secret)?;
    ensure!(
        read(to).is_ok_and(|copied| text_of(&copied) == text_of(&keys)),
        "{} exists already, and a key is never overwritten",
        to.display()
    );
    sync_folder(to).with_context(|| cannot_write(to))
}

fn text_of(keys: &[DeviceKey]) -> String {
    const HEADING: &str =
        "# This file opens a HYDRA fleet's database and its backups. Keep a copy elsewhere.\n";
    let lines = keys.iter().map(|key| format!("hydra-key-v1:{}\n", hex::encode(key.expose())));
    String::from(HEADING) + &lines.collect::<String>()
}

/// The key file beside an SQLite database, which is used unless the user names another.
#[derive(Clone)]
pub struct OwnKeyFile {
    /// The file's absolute path. The file may not exist yet.
    pub path: PathBuf,
    database: PathBuf,
}

impl OwnKeyFile {
    /// Returns the key file of a database: `fleet-db.key` for `fleet.db`. The pattern `fleet.db*`,
    /// with which people copy or delete a database and its log, must not match the key file.
    pub fn beside(database: &Path) -> Result<Self> {
        let database = database.canonicalize().or_else(|_| std::path::absolute(database))?;
        let name = database.file_name().unwrap_or_default().to_string_lossy().replace('.', "-");
        Ok(Self { path: database.with_file_name(format!("{name}.key")), database })
    }

    /// Returns what the database records about the file.
    pub fn source(&self, is_copied: bool) -> KeySource {
        KeySource::OwnFile {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            path: self.path.display().to_string(),
            is_copied,
        }
    }

    /// Makes the file unless it exists: as a copy of `original`, or else with a random key.
    pub fn make(&self, original: Option<&Path>) -> Result<()> {
        if !self.path.exists() {
            let keys = match original {
                Some(original) => read(original)?,
                None => vec![key::random(&self.path)?],
            };
            hydra_files::create(&self.path, text_of(&keys).as_bytes(), Visibility::Secret)?;
        }
        self.secure()
    }

    /// Puts a key first in the file. The older keys stay, because earlier backups need them.
    pub fn add(&self, key: DeviceKey) -> Result<()> {
        let mut keys = read(&self.path)?;
        keys.retain(|old| old.expose() != key.expose());
        keys.insert(0, key);
        hydra_files::replace(&self.path, text_of(&keys).as_bytes(), Visibility::Secret)?;
        self.secure()
    }

    /// Makes the file private, because a copy that was made by hand may be readable by others.
    pub fn hide_from_others(&self) {
        if key::is_exposed(&self.path) {
            // Changing the mode fails on a read-only disk, where the fleet must still be readable.
            let _ = fs::set_permissions(&self.path, Permissions::from_mode(0o600));
        }
    }

    /// Syncs the file's name. Under root, it also gives the file to the database's owner, so that a
    /// service can read a key that root has made for it.
    fn secure(&self) -> Result<()> {
        let folder = self.database.parent().unwrap_or(&self.database);
        let owner = self.database.metadata().or_else(|_| folder.metadata());
        if let Ok(owner) = owner
            && rustix::process::geteuid().is_root()
        {
            // A file system without owners refuses the change, and does not need it.
            let _ = std::os::unix::fs::lchown(&self.path, Some(owner.uid()), Some(owner.gid()));
        }
        // The file's name must be on the disk before anything is encrypted with its key.
        sync_folder(&self.path).with_context(|| cannot_write(&self.path))
    }
}
