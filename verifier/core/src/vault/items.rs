//! What is fetched from a vault, and what is delivered to it.

use hydra_evidence::claims::NONCE_BYTES;
use hydra_evidence::commands::{Arguments, SUBJECT_BYTES};
use hydra_evidence::envelope::SECRET_BYTES;
use hydra_manifest::List;
use hydra_manifest::vault::CLIENT_NAME_BYTES;
use hydra_vault_client::{NAME_BYTES, is_name};
use x509_cert::name::Name;
use zerocopy::FromZeros;

use crate::Error;

/// The name of a key or a secret in a vault, with the domain that owns it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pd: String,
    name: String,
}

/// What to fetch from a vault.
#[derive(Clone, Copy)]
pub enum VaultQuery<'a> {
    /// The key that signs evidence, as a `SubjectPublicKeyInfo` in DER.
    PublicKey,
    /// Signed evidence of the device's state, as a COSE-signed EAT.
    Evidence {
        /// Fresh bytes that were chosen by the party who will appraise the evidence.
        nonce: &'a [u8],
        /// A key in the vault for the evidence to describe.
        key: Option<&'a Item>,
    },
    /// A PKCS #10 request, in DER.
    CertificateRequest {
        /// The key in the vault that is to be certified.
        key: &'a Item,
        /// The subject's distinguished name, such as `CN=pump-7,O=Acme`.
        subject: &'a str,
    },
}

/// A secret, and whom it is for.
#[derive(Clone)]
pub struct Secret {
    /// The domain that gets the secret, and the name by which it asks for it.
    pub item: Item,
    bytes: Vec<u8>,
    allows_unsigned_key: bool,
}

fn demand(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Query(problem())) }
}

impl Item {
    /// Names an item of the domain `pd`. Fails if either name is one that no vault accepts.
    pub fn new(pd: &str, name: &str) -> Result<Self, Error> {
        demand((1..=CLIENT_NAME_BYTES).contains(&pd.len()), || {
            format!("a domain's name has 1 to {CLIENT_NAME_BYTES} bytes")
        })?;
        demand(is_name(name.as_bytes()), || {
            format!(
                "{name:?} is no name; give 1 to {NAME_BYTES} ASCII letters, digits, `.`, `_` and `-`"
            )
        })?;
        Ok(Self { pd: pd.into(), name: name.into() })
    }

    /// Returns the protection domain that owns the item.
    pub fn pd(&self) -> &str {
        &self.pd
    }

    /// Returns the name by which that domain asks for the item.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn arguments(&self) -> Arguments {
        let domain = List::new(self.pd.as_bytes());
        let name = List::new(self.name.as_bytes());
        let (domain, name) = domain.zip(name).expect("`new` has checked their lengths");
        Arguments { domain, name, ..Arguments::new_zeroed() }
    }
}

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.name, self.pd)
    }
}

impl<'a> VaultQuery<'a> {
    pub(super) fn key(&self) -> Option<&'a Item> {
        match *self {
            Self::PublicKey => None,
            Self::Evidence { key, .. } => key,
            Self::CertificateRequest { key, .. } => Some(key),
        }
    }

    /// Builds the command's arguments. Fails if the nonce or the subject is invalid.
    pub(super) fn arguments(&self) -> Result<Arguments, Error> {
        let input = match *self {
            Self::PublicKey => Vec::new(),
            Self::Evidence { nonce, .. } => check_nonce(nonce).map(|()| nonce.into())?,
            Self::CertificateRequest { subject, .. } => {
                let subject = without_spacing(subject);
                demand(subject.len() <= SUBJECT_BYTES && subject.parse::<Name>().is_ok(), || {
                    format!(
                        "give a subject such as CN=pump-7,O=Acme, of at most {SUBJECT_BYTES} bytes"
                    )
                })?;
                subject.into()
            }
        };
        let input = List::new(&input).expect("its length has been checked");
        Ok(Arguments { input, ..self.key().map_or_else(Arguments::new_zeroed, Item::arguments) })
    }
}

/// Removes the spaces in `CN = pump 7, O = Acme`, which OpenSSL writes and RFC 4514 forbids.
fn without_spacing(subject: &str) -> String {
    let mut tidy = String::new();
    let mut characters = subject.trim_start().chars();
    // Spaces are held back, and kept only if more of the same value follows.
    let mut spaces = 0;
    let mut is_inside = false;
    while let Some(character) = characters.next() {
        match character {
            ' ' => spaces += usize::from(is_inside),
            ',' | '+' | '=' => {
                spaces = 0;
                is_inside = false;
                tidy.push(character);
            }
            _ => {
                tidy += &" ".repeat(std::mem::take(&mut spaces));
                is_inside = true;
                tidy.push(character);
                tidy.extend((character == '\\').then(|| characters.next()).flatten());
            }
        }
    }
    tidy
}

pub(super) fn check_nonce(nonce: &[u8]) -> Result<(), Error> {
    demand(NONCE_BYTES.contains(&nonce.len()), || {
        let (least, most) = NONCE_BYTES.into_inner();
        format!("a nonce has {least} to {most} bytes, and this one has {}", nonce.len())
    })
}

impl Secret {
    /// Creates a secret for `item`. Fails if `bytes` is empty or longer than [`SECRET_BYTES`].
    pub fn new(item: Item, bytes: Vec<u8>) -> Result<Self, Error> {
        demand((1..=SECRET_BYTES).contains(&bytes.len()), || {
            format!("a secret has 1 to {SECRET_BYTES} bytes, and this one has {}", bytes.len())
        })?;
        Ok(Self { item, bytes, allows_unsigned_key: false })
    }

    /// Chooses whether the secret may go to a vault of release 0.1.1, which cannot sign the key
    /// that secrets are encrypted to. By default it may not.
    pub fn allowing_unsigned_key(self, allows_unsigned_key: bool) -> Self {
        Self { allows_unsigned_key, ..self }
    }

    /// Returns the choice that was made with [`Self::allowing_unsigned_key`].
    pub fn allows_unsigned_key(&self) -> bool {
        self.allows_unsigned_key
    }

    /// Returns the secret's bytes, which must not be logged.
    pub fn expose(&self) -> &[u8] {
        &self.bytes
    }
}

#[test]
fn a_subject_loses_only_the_spaces_around_its_separators() {
    assert_eq!(without_spacing(" CN = pump  7 , O=Acme "), "CN=pump  7,O=Acme");
    assert_eq!(without_spacing(r"O=Acme\, Inc.\ , C=NZ"), r"O=Acme\, Inc.\ ,C=NZ");
}
