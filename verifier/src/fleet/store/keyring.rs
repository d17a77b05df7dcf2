//! Encrypts the keys in a database, under a key from a file that is kept elsewhere.
//!
//! `docs/formats.md` has the bytes.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use hydra_files::key;
use hydra_protocol::DeviceKey;

use super::StoreError;

const VERSION: u8 = 1;
const SALT: usize = 16;

/// What a key is looked up by, and all that is kept of one that was revoked or replaced.
pub type KeyDigest = [u8; 32];

/// Its SHA-256.
pub fn key_digest(key: &[u8]) -> KeyDigest {
    let digest = digest(&SHA256, key);
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// The key file, if there is one. It is read again whenever the database turns out to have another key.
#[derive(Clone, Default)]
pub struct Keyring {
    path: Option<PathBuf>,
    /// Whether a database whose keys are in the clear will do, though there is a key file.
    takes_clear: bool,
    latest: RefCell<Option<Arc<Cipher>>>,
}

/// Encrypts one database's keys, or leaves them in the clear.
pub struct Cipher {
    /// What the database keeps, so that its key can be told from any other.
    pub check: Option<Vec<u8>>,
    key: Option<LessSafeKey>,
}

impl Keyring {
    /// One that reads this file, or has no keys.
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, ..Self::default() }
    }

    /// The same, for a database that is about to be encrypted.
    pub fn taking_clear(&self) -> Self {
        Self { takes_clear: true, ..Self::new(self.path.clone()) }
    }

    /// A new cipher, under the file's first key.
    pub(super) fn new_cipher(&self) -> Result<Cipher> {
        let Some(path) = &self.path else { return Ok(Cipher { check: None, key: None }) };
        let mut salt = [0; SALT];
        getrandom::fill(&mut salt).ok().context("the host gave no randomness")?;
        Ok(Cipher::derive(&read(path).map_err(wrong_key)?[0], &salt))
    }

    /// The cipher of the database that has this check.
    pub(super) fn cipher(&self, check: Option<&[u8]>) -> Result<Arc<Cipher>> {
        let mut latest = self.latest.borrow_mut();
        let cipher = match latest.as_ref().filter(|cipher| cipher.check.as_deref() == check) {
            Some(cipher) => cipher.clone(),
            None => Arc::new(self.find(check).map_err(wrong_key)?),
        };
        Ok(latest.insert(cipher).clone())
    }

    fn find(&self, check: Option<&[u8]>) -> Result<Cipher> {
        let keys = self.path.as_deref().map(|path| Ok::<_, anyhow::Error>((path, read(path)?)));
        match (keys.transpose()?, check) {
            (None, Some(_)) => {
                bail!("the fleet's keys are encrypted; give --key-file or HYDRA_KEY_FILE")
            }
            // Else whoever can write the database could put in keys of their own.
            (Some(_), None) if !self.takes_clear => {
                bail!(
                    "the fleet's keys are not encrypted; run `keys encrypt`, or leave out --key-file"
                )
            }
            (_, None) => Ok(Cipher { check: None, key: None }),
            (Some((path, keys)), Some(check)) => {
                let salt = check.get(1..=SALT).unwrap_or_default();
                let mut ciphers = keys.iter().map(|key| Cipher::derive(key, salt));
                ciphers.find(|cipher| cipher.check.as_deref() == Some(check)).with_context(|| {
                    format!(
                        "{}: it lacks the key that the fleet is encrypted with; was that rotated?",
                        path.display()
                    )
                })
            }
        }
    }
}

fn wrong_key(error: anyhow::Error) -> anyhow::Error {
    StoreError::WrongKey(format!("{error:#}")).into()
}

/// There is at least one.
fn read(path: &Path) -> Result<Vec<DeviceKey>> {
    const FIX: &str = "restore the fleet's key file, or make one for a new fleet with `keys new`";
    let (text, name) = (hydra_files::read_text(path, FIX)?, path.display());
    let lines = (1..).zip(text.lines().map(str::trim));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(number, line): (usize, &str)| {
        key::parse(line, path).ok().with_context(|| {
            format!("{name}: line {number} is not `hydra-key-v1:` and 64 random hex digits; {FIX}")
        })
    };
    let keys: Vec<_> = lines.map(parse).collect::<Result<_>>()?;
    anyhow::ensure!(!keys.is_empty(), "{name}: it has no key; {FIX}");
    Ok(keys)
}

impl Cipher {
    fn derive(key: &DeviceKey, salt: &[u8]) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose());
        let derive = |label: &str| hmac::sign(&key, &[label.as_bytes(), salt].concat());
        let check = [&[VERSION], salt, derive("hydra fleet check").as_ref()].concat();
        let key = UnboundKey::new(&AES_256_GCM, derive("hydra fleet keys").as_ref());
        Self { check: Some(check), key: Some(LessSafeKey::new(key.expect("it has 32 bytes"))) }
    }

    /// What is stored for a secret. It opens only for the same `row`.
    pub fn seal(&self, row: &str, secret: &[u8]) -> Result<Vec<u8>> {
        let (mut bytes, mut nonce) = (secret.to_vec(), [0; NONCE_LEN]);
        let Some(key) = &self.key else { return Ok(bytes) };
        getrandom::fill(&mut nonce).ok().context("the host gave no randomness")?;
        key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(row),
            &mut bytes,
        )
        .ok()
        .context("a key could not be encrypted")?;
        Ok([&nonce[..], &bytes].concat())
    }

    /// `None` if it was changed, or belongs to another row.
    pub fn open(&self, row: &str, mut stored: Vec<u8>) -> Option<Vec<u8>> {
        let Some(key) = &self.key else { return Some(stored) };
        let (nonce, bytes) = stored.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(key.open_in_place(nonce, Aad::from(row), bytes).ok()?.into())
    }
}
