//! Stores each object in the vault as one item, with a second item for any private key.
//!
//! The key is created first and destroyed last. A power cut can therefore leave a key without an
//! object, which [`destroy_orphan_keys`] cleans up, but never an object without its key.

use core::fmt::Write;

use hydra_vault_client::{Entry, Error, Flags, Kind, NAME_BYTES, Request};
use zerocopy::IntoBytes;

use crate::messages::{
    ALL_CLIENTS, INPUT_BYTES, KeyName, Object, ObjectHeader, Refusal, Result, traits,
};
use crate::vault::{Bytes, Vault, concat};

const PREFIX: &str = "object-";

type Name = heapless::String<NAME_BYTES>;

/// An object's id. Ids are random, so a stale handle is unlikely to name a later object.
#[derive(Clone, Copy, PartialEq)]
pub struct Id(pub u32);

impl Id {
    pub fn key(self) -> Name {
        self.name(KeyName::PREFIX)
    }

    fn name(self, prefix: &str) -> Name {
        let mut name = Name::new();
        write!(name, "{prefix}{:08x}", self.0).expect("it fits");
        name
    }

    /// Returns the ids of the items in the vault's `list` whose names start with `prefix`.
    fn among<'a>(list: &'a [u8], prefix: &'a str) -> impl Iterator<Item = Self> + 'a {
        let id = move |entry: Entry| u32::from_str_radix(entry.name.strip_prefix(prefix)?, 16).ok();
        Entry::all(list).filter_map(id).map(Self)
    }

    /// Returns the object's stored bytes, for [`Object::parse`].
    pub fn load(self, vault: &mut dyn Vault) -> Result<Bytes> {
        vault.ask(Request::get(&self.name(PREFIX))).map_err(|error| match error {
            Error::NotFound => Refusal::NoObject,
            _ => error.into(),
        })
    }

    pub fn save(self, object: &Object, vault: &mut dyn Vault) -> Result<(), Error> {
        if object.attributes.len() > INPUT_BYTES {
            return Err(Error::TooLong);
        }
        let header =
            ObjectHeader { public_key: (object.public_key.len() as u16).into(), ..object.header };
        let bytes = concat(&[header.as_bytes(), object.public_key, object.attributes])?;
        vault.perform(Request::put(&self.name(PREFIX), &bytes).with(flags(object)))
    }

    pub fn destroy(self, vault: &mut dyn Vault) -> Result<(), Error> {
        for prefix in [PREFIX, KeyName::PREFIX] {
            match vault.perform(Request::delete(&self.name(prefix))) {
                Ok(()) | Err(Error::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn flags(object: &Object) -> Flags {
    if object.is(traits::PERSISTENT) { Flags::NONE } else { Flags::VOLATILE }
}

/// Creates an object. If it has a kind, `key` is imported, or a key is generated if `key` is empty.
pub fn create(object: Object, key: &[u8], vault: &mut dyn Vault) -> Result<Id> {
    let id = unused_id(vault)?;
    let Some(kind) = Kind::from_code(object.header.kind.into()) else {
        return Ok(id.save(&object, vault).map(|()| id)?);
    };
    let name = id.key();
    let request = match key {
        [] => Request::generate(&name, kind),
        _ => Request::import(&name, kind, key),
    };
    let public_key = &vault.ask(request.with(flags(&object)))?;
    let saved = id.save(&Object { public_key, ..object }, vault);
    Ok(saved.map(|()| id).inspect_err(|_| _ = id.destroy(vault))?)
}

/// Picks an unused id. Ids are also handles, so they are nonzero, and fit a signed 32-bit integer.
fn unused_id(vault: &mut dyn Vault) -> Result<Id> {
    loop {
        let id = Id(u32::from_le_bytes(vault.random()?) >> 1 | 1);
        match id.load(vault) {
            Err(Refusal::NoObject) => return Ok(id),
            taken => taken.map(drop)?,
        }
    }
}

/// Returns every object's id, in four bytes each.
pub fn list(vault: &mut dyn Vault) -> Result<Bytes, Error> {
    let list = vault.ask(Request::list())?;
    Ok(Id::among(&list, PREFIX).flat_map(|id| id.0.to_le_bytes()).collect())
}

/// Destroys the session objects of one client, or of all if `client` is [`ALL_CLIENTS`].
pub fn destroy_session_objects(client: u64, vault: &mut dyn Vault) -> Result<()> {
    let list = vault.ask(Request::list())?;
    let entries = list.chunks(Entry::BYTES);
    let volatile =
        entries.filter(|entry| Entry::all(entry).any(|entry| entry.flags.has(Flags::VOLATILE)));
    for id in volatile.flat_map(|entry| Id::among(entry, PREFIX)) {
        let is_selected =
            |object: Object| [ALL_CLIENTS, object.header.client.get()].contains(&client);
        if Object::parse(&id.load(vault)?).is_some_and(is_selected) {
            id.destroy(vault)?;
        }
    }
    Ok(())
}

/// Destroys the keys that have no object.
pub fn destroy_orphan_keys(vault: &mut dyn Vault) -> Result<(), Error> {
    let list = vault.ask(Request::list())?;
    let is_orphan = |key: &Id| Id::among(&list, PREFIX).all(|object| object != *key);
    Id::among(&list, KeyName::PREFIX).filter(is_orphan).try_for_each(|id| id.destroy(vault))
}

pub fn destroy_all(vault: &mut dyn Vault) -> Result<(), Error> {
    Id::among(&vault.ask(Request::list())?, PREFIX).try_for_each(|id| id.destroy(vault))?;
    destroy_orphan_keys(vault)
}
