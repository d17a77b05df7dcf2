//! Checks the officer's and the user's PINs, and keeps track of logins.
//!
//! A try is counted on the card before its PIN is compared, so no reset can undo a wrong try. To
//! save writes, a right PIN leaves one try counted, which the next login in the same boot reuses.

use hydra_vault_client::{Error, Request};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::messages::{
    Credential, Description, PIN_BYTES, PIN_TRIES, PinState, Refusal, Result, Role, VERSION,
};
use crate::vault::Vault;

/// The name of the record in the vault.
const ITEM: &str = "token";

hydra_layout::layouts! {
    /// The record that the vault stores for a token that has been set up.
    struct Record {
        version: u8,
        label: [u8; 32],
        serial: [u8; 8],
        pins: [Pin; 2],
    }

    struct Pin {
        is_set: u8,
        /// The tries that have been counted since the last right one.
        tries: u8,
        salt: [u8; 16],
        digest: [u8; 32],
    }
}

/// The login state of each [`Role`] in this boot.
#[derive(Clone, Default)]
pub struct Pins([LoginState; 2]);

#[derive(Clone, Copy, Default)]
struct LoginState {
    credential: Option<Credential>,
    /// Whether the last PIN was right, or `None` if none has been tried in this boot.
    was_right: Option<bool>,
}

impl Pins {
    /// Fails unless the credential comes from a login in one of `roles`.
    pub fn require_login(&self, credential: &Credential, roles: &[Role]) -> Result<()> {
        let mut credentials = roles.iter().filter_map(|role| self.0[*role as usize].credential);
        credentials
            .any(|own| own.ct_eq(credential).into())
            .then_some(())
            .ok_or(Refusal::NotLoggedIn)
    }

    pub fn describe(&self, vault: &mut dyn Vault) -> Result<Description> {
        let Record { label, serial, pins, .. } = Record::load(vault)?;
        let state = |role: usize| {
            let Pin { is_set, tries, .. } = pins[role];
            let was_right = self.0[role].was_right;
            let spent = tries.saturating_sub((was_right == Some(true)).into());
            let had_wrong_try = (tries > 1 || was_right == Some(false)).into();
            PinState { is_set, had_wrong_try, tries_left: PIN_TRIES.saturating_sub(spent) }
        };
        Ok(Description { label, serial, pins: [0, 1].map(state) })
    }

    /// Fails if the token is not set up, as after an erase.
    pub fn require_set_up(vault: &mut dyn Vault) -> Result<()> {
        Record::load(vault)?.pin(Role::Officer).map(drop)
    }

    pub fn login(&mut self, role: Role, pin: &[u8], vault: &mut dyn Vault) -> Result<Credential> {
        let mut record = Record::load(vault)?;
        let login = &mut self.0[role as usize];
        let stored = record.pin(role)?;
        if login.was_right != Some(true) {
            if stored.tries >= PIN_TRIES {
                return Err(Refusal::PinLocked);
            }
            record.count(role, stored.tries + 1, vault)?;
        }
        login.was_right = Some(false);
        if !bool::from(digest(&stored.salt, pin).ct_eq(&stored.digest)) {
            return Err(Refusal::WrongPin);
        }
        record.count(role, 1, vault)?;
        login.was_right = Some(true);
        Ok(*login.credential.insert(login.credential.map_or_else(|| vault.random(), Ok)?))
    }

    /// Sets a role's PIN, which ends that role's logins. Returns the credential of a new login.
    pub fn set(&mut self, role: Role, pin: &[u8], vault: &mut dyn Vault) -> Result<Credential> {
        let record = Record::load(vault)?;
        record.pin(Role::Officer)?;
        self.save_with(record, role, pin, vault)
    }

    /// Sets the token up with a new label and serial number, and with only the officer's PIN.
    pub fn start(&mut self, pin: &[u8], label: [u8; 32], vault: &mut dyn Vault) -> Result<()> {
        let record = Record { label, serial: vault.random()?, ..Record::blank() };
        self.save_with(record, Role::Officer, pin, vault)?;
        self.0[Role::User as usize] = LoginState::default();
        Ok(())
    }

    fn save_with(
        &mut self,
        mut record: Record,
        role: Role,
        pin: &[u8],
        vault: &mut dyn Vault,
    ) -> Result<Credential> {
        let salt = vault.random()?;
        let credential = vault.random()?;
        record.pins[role as usize] = Pin { is_set: 1, tries: 1, salt, digest: digest(&salt, pin) };
        record.save(vault)?;
        self.0[role as usize] = LoginState { credential: Some(credential), was_right: Some(true) };
        Ok(credential)
    }
}

pub fn check_length(pin: &[u8]) -> Result<()> {
    PIN_BYTES.contains(&pin.len()).then_some(()).ok_or(Refusal::PinLength)
}

/// Hashes a PIN. A slow hash would add nothing: whoever can read the record can read the keys too.
fn digest(salt: &[u8], pin: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(pin).finalize().into()
}

impl Record {
    fn blank() -> Self {
        Self { version: VERSION, label: [b' '; _], ..Self::new_zeroed() }
    }

    /// Reads the record. An unreadable record is an error, or anyone could set the token up anew.
    fn load(vault: &mut dyn Vault) -> Result<Self, Error> {
        let record = match vault.ask(Request::get(ITEM)) {
            Err(Error::NotFound) => return Ok(Self::blank()),
            bytes => Self::read_from_bytes(&bytes?).ok(),
        };
        record.filter(|record| record.version == VERSION).ok_or(Error::StoreLocked)
    }

    fn save(&self, vault: &mut dyn Vault) -> Result<(), Error> {
        vault.perform(Request::put(ITEM, self.as_bytes()))
    }

    fn pin(&self, role: Role) -> Result<Pin> {
        Some(self.pins[role as usize]).filter(|pin| pin.is_set != 0).ok_or(Refusal::NoPin)
    }

    fn count(&mut self, role: Role, tries: u8, vault: &mut dyn Vault) -> Result<(), Error> {
        let before = core::mem::replace(&mut self.pins[role as usize].tries, tries);
        if before == tries { Ok(()) } else { self.save(vault) }
    }
}
