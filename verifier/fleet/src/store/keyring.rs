//! Encrypts the keys in a database, under a key from a file that is kept elsewhere.
//! `docs/reference/formats.md` gives the format.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use hydra_protocol::DeviceKey;

use super::StoreError;
use super::key_file::{self, OwnKeyFile};
use crate::model::KeySource;

const VERSION: u8 = 1;
const SALT_BYTES: usize = 16;

/// A key's SHA-256. Keys are looked up by it, and only it is kept of a revoked or replaced key.
pub type KeyDigest = [u8; 32];

pub fn key_digest(key: &[u8]) -> KeyDigest {
    let digest = digest(&SHA256, key);
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// The files in which to seek the database's key. They are read again whenever the database turns
/// out to have another key. The default keyring has no file, and leaves keys in the clear.
#[derive(Clone, Default)]
pub struct Keyring {
    /// The key file that the user has named.
    given: Option<PathBuf>,
    own: Option<OwnKeyFile>,
    /// Whether the database need not be under the given file, because it is about to be put there.
    takes_clear: bool,
    latest: RefCell<Option<Arc<Cipher>>>,
}

/// Encrypts one database's keys, or leaves them in the clear.
#[derive(Default)]
pub struct Cipher {
    /// A value that the database stores, by which its key can be told from any other.
    pub check: Option<Vec<u8>>,
    /// The file that has the key.
    pub file: Option<PathBuf>,
    key: Option<LessSafeKey>,
}

impl Keyring {
    pub(crate) fn new(given: Option<PathBuf>, own: Option<OwnKeyFile>) -> Self {
        Self { given, own, ..Self::default() }
    }

    /// Returns a keyring that also opens a database which is in the clear or under its own key
    /// file, so that the database can be encrypted under the given file.
    pub fn taking_clear(&self) -> Self {
        Self { takes_clear: true, ..Self::new(self.given.clone(), self.own.clone()) }
    }

    /// Returns a new cipher under the key file's first key, and what the database records about the
    /// file. `old` and `old_source` are the database's present ones. A missing own file is made.
    pub(super) fn new_cipher(
        &self,
        old: &Cipher,
        old_source: Option<&KeySource>,
    ) -> Result<(Cipher, Option<KeySource>)> {
        let mut salt = [0; SALT_BYTES];
        getrandom::fill(&mut salt).ok().context("the host gave no randomness")?;
        if let Some(path) = &self.given {
            let key = key_file::read(path).map_err(wrong_key)?.remove(0);
            return Ok((Cipher::derive(&key, &salt, path), None));
        }
        let Some(own) = &self.own else {
            return Ok((Cipher::default(), Some(KeySource::OptedOut)));
        };
        own.make(old.file.as_deref())?;
        let key = key_file::read(&own.path).map_err(wrong_key)?.remove(0);
        let is_same_key = old.check.as_deref().and_then(|c| Cipher::checked(&key, c, &own.path));
        let is_copied = is_same_key.is_some()
            && !matches!(old_source, Some(KeySource::OwnFile { is_copied: false, .. }));
        Ok((Cipher::derive(&key, &salt, &own.path), Some(own.source(is_copied))))
    }

    /// Returns the cipher of the database that has this check, and this record of its key file.
    pub(super) fn cipher(
        &self,
        check: Option<&[u8]>,
        source: Option<&KeySource>,
    ) -> Result<Arc<Cipher>> {
        let mut latest = self.latest.borrow_mut();
        let cipher = match latest.as_ref().filter(|cipher| cipher.check.as_deref() == check) {
            Some(cipher) => cipher.clone(),
            None => Arc::new(self.find(check, source).map_err(wrong_key)?),
        };
        Ok(latest.insert(cipher).clone())
    }

    fn find(&self, check: Option<&[u8]>, source: Option<&KeySource>) -> Result<Cipher> {
        let Some(check) = check else {
            if let Some(given) = &self.given {
                key_file::read(given)?;
                // Otherwise whoever can write the database could put in keys of their own.
                ensure!(
                    self.takes_clear,
                    "the fleet's keys are not encrypted; run `keys encrypt`, or leave out --key-file"
                );
            }
            return Ok(Cipher::default());
        };
        let mut files = Vec::from_iter(self.given.as_deref());
        if self.given.is_none() || self.takes_clear {
            let own = self.own.as_ref().map(|own| own.path.as_path());
            let recorded = match source {
                Some(KeySource::OwnFile { path, .. }) => Some(Path::new(path)),
                _ => None,
            };
            files.extend(own.into_iter().chain(recorded).filter(|path| path.is_file()));
        }
        for path in &files {
            let keys = key_file::read(path)?;
            if let Some(cipher) = keys.iter().find_map(|key| Cipher::checked(key, check, path)) {
                return Ok(cipher);
            }
        }
        bail!(self.explain_missing_key(files.first().copied(), source))
    }

    /// Returns the message for a key that was not found. `tried` is a key file that lacks the key.
    fn explain_missing_key(&self, tried: Option<&Path>, source: Option<&KeySource>) -> String {
        let mut message = match (tried, &self.own) {
            (Some(tried), _) => format!(
                "{}: it lacks the key that the fleet is encrypted with; was that rotated?",
                tried.display()
            ),
            (None, Some(own)) => format!(
                "the fleet's keys are encrypted; give --key-file or HYDRA_KEY_FILE, or copy the key file to {}.",
                own.path.display()
            ),
            (None, None) => {
                "the fleet's keys are encrypted; give --key-file or HYDRA_KEY_FILE.".into()
            }
        };
        if let Some(KeySource::OwnFile { host, path, .. }) = source {
            message += &format!(" The key file was made as {path} on the host {host}.");
            if self.given.is_some() && Path::new(path).is_file() {
                message += " Leave out --key-file, or change to your file with `keys encrypt`.";
            }
        }
        message
    }
}

fn wrong_key(error: anyhow::Error) -> anyhow::Error {
    StoreError::WrongKey(format!("{error:#}")).into()
}

impl Cipher {
    fn derive(key: &DeviceKey, salt: &[u8], file: &Path) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose());
        let derive = |label: &str| hmac::sign(&key, &[label.as_bytes(), salt].concat());
        let check = [&[VERSION], salt, derive("hydra fleet check").as_ref()].concat();
        let key = UnboundKey::new(&AES_256_GCM, derive("hydra fleet keys").as_ref());
        let key = LessSafeKey::new(key.expect("it has 32 bytes"));
        Self { check: Some(check), file: Some(file.into()), key: Some(key) }
    }

    /// Returns the cipher that has this check, if the check was derived from `key`.
    fn checked(key: &DeviceKey, check: &[u8], file: &Path) -> Option<Self> {
        let cipher = Self::derive(key, check.get(1..=SALT_BYTES)?, file);
        (cipher.check.as_deref() == Some(check)).then_some(cipher)
    }

    /// Encrypts a secret. The result opens only for the same `row`, so rows cannot be swapped.
    pub fn seal(&self, row: &str, secret: &[u8]) -> Result<Vec<u8>> {
        let mut bytes = secret.to_vec();
        let mut nonce = [0; NONCE_LEN];
        let Some(key) = &self.key else { return Ok(bytes) };
        getrandom::fill(&mut nonce).ok().context("the host gave no randomness")?;
        let unique = Nonce::assume_unique_for_key(nonce);
        let sealed = key.seal_in_place_append_tag(unique, Aad::from(row), &mut bytes);
        sealed.ok().context("a key could not be encrypted")?;
        Ok([&nonce[..], &bytes].concat())
    }

    /// Decrypts a secret. Returns `None` if the stored bytes were changed, or are another row's.
    pub fn open(&self, row: &str, mut stored: Vec<u8>) -> Option<Vec<u8>> {
        let Some(key) = &self.key else { return Some(stored) };
        let (nonce, bytes) = stored.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(key.open_in_place(nonce, Aad::from(row), bytes).ok()?.into())
    }
}
