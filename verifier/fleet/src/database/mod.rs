//! Finds, creates and opens a fleet's database, together with its key file.

mod encryption;
mod migration;
mod replay;
mod restore;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

pub use migration::Migrated;
pub use replay::Replayed;
pub use restore::Restored;

use crate::attestation_result::Signer;
use crate::store::key_file::OwnKeyFile;
use crate::store::postgres::{self, Postgres, Server};
use crate::store::sqlite::{self, Purpose, Sqlite};
use crate::store::{Fill, Keyring, LedgerFile, Sql, Store, Tables};
use crate::transaction::{Fleet, View};

/// The location of a fleet and of its key file. `Display` leaves out any password.
#[derive(Clone)]
pub struct Database {
    pub(crate) place: Place,
    /// The key file that the user has named.
    pub(crate) key_file: Option<PathBuf>,
    /// The default key file, which lies beside an SQLite database.
    own_key_file: Option<OwnKeyFile>,
    pub(crate) notify: fn(&str),
}

#[derive(Clone)]
pub(crate) enum Place {
    File(PathBuf),
    Server(Server),
}

impl Database {
    /// Names a database without opening it. `place` is an SQLite file or a `postgres://` URL.
    /// Without a `key_file`, an SQLite file is encrypted under a key file that is made beside it.
    pub fn new(place: impl AsRef<Path>, key_file: Option<PathBuf>) -> Result<Self> {
        let place = place.as_ref();
        let place = match place.to_str().and_then(Server::parse) {
            Some(server) => Place::Server(server?),
            None => {
                // A mistyped URL must not become a folder's name, which would show its password.
                let text = place.to_string_lossy();
                let is_url = text.contains("://") || text.contains("password=");
                ensure!(!is_url, "a database is a file, or a URL that starts with postgres://");
                Place::File(place.into())
            }
        };
        ensure!(
            key_file.is_some() || matches!(place, Place::File(_)),
            "PostgreSQL needs --key-file or HYDRA_KEY_FILE; `keys new FILE` makes one for a new fleet"
        );
        let own_key_file = match &place {
            Place::File(path) => Some(OwnKeyFile::beside(path)?),
            Place::Server(_) => None,
        };
        Ok(Self { place, key_file, own_key_file, notify: |notice| tracing::warn!("{notice}") })
    }

    /// Sets how the user is told of a key file that is made for them. The default is the log.
    pub fn with_notices(self, notify: fn(&str)) -> Self {
        Self { notify, ..self }
    }

    /// Opens the fleet, after encrypting any keys that an earlier release left in the clear.
    pub fn open(&self) -> Result<Fleet> {
        let mut fleet = self.open_with(self.keyring())?;
        self.encrypt_by_default(&mut fleet)?;
        Ok(fleet)
    }

    /// Opens the fleet, after creating an empty one if there is none.
    pub fn create(&self) -> Result<Fleet> {
        let mut start = |sql: &dyn Sql| Tables::start(sql, &self.keyring(), &Signer::generate()?);
        if self.make(&mut start)? {
            self.announce_key_file();
        }
        self.open()
    }

    /// Returns the default key file, unless the user has named another.
    pub(crate) fn own_key_file_in_use(&self) -> Option<&OwnKeyFile> {
        self.own_key_file.as_ref().filter(|_| self.key_file.is_none())
    }

    pub(crate) fn announce_key_file(&self) {
        if let Some(own) = self.own_key_file_in_use() {
            (self.notify)(&format!(
                "the keys in {self} are now encrypted under {}. Neither the fleet nor its backups \
                 can be opened without that file, so save it on another disk: `keys copy FILE`",
                own.path.display()
            ));
        }
    }

    pub(crate) fn check_unwatched(&self, view: &View) -> Result<()> {
        ensure!(!view.moment.is_watched(), "{self}: a watcher is running on it; stop that first");
        Ok(())
    }

    pub(crate) fn is_writable_file(&self) -> bool {
        let Place::File(path) = &self.place else { return false };
        path.canonicalize().is_ok_and(|path| sqlite::is_writable(&path))
    }

    /// Returns the CLI arguments that name this database from any folder on this host.
    pub fn arguments(&self) -> Result<Vec<String>> {
        let absolute = |path: &Path| std::path::absolute(path).map(|p| p.display().to_string());
        let mut arguments = vec!["--db".into()];
        arguments.push(match &self.place {
            Place::File(path) => absolute(path)?,
            Place::Server(server) => server.to_string(),
        });
        if let Some(path) = &self.key_file {
            arguments.extend(["--key-file".into(), absolute(path)?]);
        }
        Ok(arguments)
    }

    /// Returns this database without its standby servers. A watcher must read its own writes.
    pub(crate) fn on_primary(&self) -> Self {
        let Place::Server(server) = &self.place else { return self.clone() };
        Self { place: Place::Server(server.on_primary()), ..self.clone() }
    }

    /// Returns the SQLite database at `path`, with this database's key file.
    pub(crate) fn with_file(&self, path: PathBuf) -> Self {
        Self { place: Place::File(path), ..self.clone() }
    }

    /// Returns the ledger's file. A server has no folder on this host, so its ledger's file lies
    /// beside the key file.
    pub(crate) fn ledger_file(&self) -> LedgerFile {
        match &self.place {
            Place::File(path) => LedgerFile::beside(path, None),
            Place::Server(server) => {
                let key_file = self.key_file.as_ref().expect("a server needs a key file");
                LedgerFile::beside(key_file, Some(&server.to_string()))
            }
        }
    }

    pub(crate) fn keyring(&self) -> Keyring {
        Keyring::new(self.key_file.clone(), self.own_key_file.clone())
    }

    pub(crate) fn open_with(&self, keyring: Keyring) -> Result<Fleet> {
        let store: Box<dyn Store> = match &self.place {
            Place::File(path) => Box::new(Sqlite::open(path)?),
            Place::Server(server) => Box::new(Postgres::open(server)?),
        };
        Fleet::new(store, keyring, self.to_string(), self.ledger_file())
    }

    /// Creates the tables and has `fill` write their rows. Returns false if a database is there.
    pub(crate) fn make(&self, fill: Fill) -> Result<bool> {
        match &self.place {
            Place::File(path) => sqlite::create(path, Purpose::Database, fill),
            Place::Server(server) => postgres::create(&server.on_primary(), fill),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path) => path.display().fmt(f),
            Place::Server(server) => server.fmt(f),
        }
    }
}
