//! Where a fleet is stored, and the key file that goes with it.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::handle::Fleet;
use super::store::postgres::{self, Postgres, Server};
use super::store::sqlite::{self, Purpose, Sqlite};
use super::store::{Fill, Keyring, Sql, Store, Tables};
use super::token::Signer;

/// All that it takes to open a fleet. It is shown without any password.
#[derive(Clone)]
pub struct Database {
    pub(super) place: Place,
    pub(super) key_file: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) enum Place {
    File(PathBuf),
    Server(Server),
}

impl Database {
    /// `place` is an SQLite file, or a URL that starts with `postgres://`.
    pub fn new(place: impl AsRef<Path>, key_file: Option<PathBuf>) -> Result<Self> {
        let place = place.as_ref();
        let place = match place.to_str().and_then(Server::parse) {
            Some(server) => Place::Server(server?),
            None => {
                // Else a slip in a URL would make a folder's name, and show its password.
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
        Ok(Self { place, key_file })
    }

    /// The fleet that is there.
    pub fn open(&self) -> Result<Fleet> {
        self.open_with(self.keyring())
    }

    /// The same, after making an empty fleet if there is none.
    pub fn create(&self) -> Result<Fleet> {
        self.make(&mut |sql: &dyn Sql| Tables::start(sql, &self.keyring(), &Signer::generate()?))?;
        self.open()
    }

    /// Its key file.
    pub fn key_file(&self) -> Option<&Path> {
        self.key_file.as_deref()
    }

    /// The arguments that name it in a command, wherever that is typed on this host.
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

    /// Another SQLite file, which goes with this database's key file.
    pub(super) fn with_file(&self, path: PathBuf) -> Self {
        Self { place: Place::File(path), ..self.clone() }
    }

    pub(super) fn keyring(&self) -> Keyring {
        Keyring::new(self.key_file.clone())
    }

    pub(super) fn open_with(&self, keyring: Keyring) -> Result<Fleet> {
        let store: Box<dyn Store> = match &self.place {
            Place::File(path) => Box::new(Sqlite::open(path)?),
            Place::Server(server) => Box::new(Postgres::open(server)?),
        };
        Fleet::new(store, keyring, self.to_string())
    }

    /// Makes a fleet with these rows, or returns false if something is there.
    pub(super) fn make(&self, fill: Fill) -> Result<bool> {
        match &self.place {
            Place::File(path) => sqlite::create(path, Purpose::Database, fill),
            Place::Server(server) => postgres::create(server, fill),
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
