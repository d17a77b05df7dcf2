//! The items, and the rules for them: whose each is, how many a domain may have, and who must be clean.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hydra_manifest::vault::{Client, Glance, Vault as Settings};
use hydra_vault_client::{Error, Flags};
use p256::ecdsa::SigningKey;
use sha2::Sha256;
use zerocopy::FromZeros;

use crate::keys::{self, Key};
use crate::machine::{Boot, Machine};
use crate::random::Random;
use crate::store::{Item, Seeds, Store};

/// How many keys are kept ready. Reading one can cost as much as using it.
const READY_KEYS: usize = 8;

/// Everything that the vault holds.
pub struct Keeper {
    pub settings: Box<Settings>,
    pub boot: Boot,
    pub random: Random,
    store: Store,
    /// Or why the card's could not be had. They are zeros in a system without a card.
    seeds: Result<Seeds, Error>,
    items: Vec<Arc<Item>>,
    /// The latest first.
    ready: VecDeque<(Arc<Item>, Arc<dyn Key>)>,
}

impl Keeper {
    /// Reads the store, or starts one.
    pub fn new(settings: Box<Settings>, boot: Boot, machine: &mut dyn Machine) -> Self {
        let (random, store, seeds) =
            (Random::new(&boot), Store::new(&boot), Ok(Seeds::new_zeroed()));
        let (items, ready) = Default::default();
        let mut keeper = Self { settings, boot, random, store, seeds, items, ready };
        if keeper.settings.has_card != 0 {
            keeper.seeds = keeper.store.load(&mut keeper.random, machine).and_then(|found| {
                let Some((seeds, items)) = found else { return keeper.start_afresh(None, machine) };
                keeper.items = items.into_iter().map(Arc::new).collect();
                Ok(seeds)
            });
        }
        keeper
    }

    /// Saves a store without items. The key that signs evidence is the device's, and stays if it is known.
    fn start_afresh(
        &mut self,
        old: Option<Seeds>,
        machine: &mut dyn Machine,
    ) -> Result<Seeds, Error> {
        let is_generated = self.random.demand_entropy().is_ok().into();
        let new = Seeds { is_generated, signer: self.random.bytes(), ..Seeds::new_zeroed() };
        let old = old.unwrap_or(new);
        let seeds = Seeds { writes: old.writes + 1, sealing: self.random.bytes(), ..old };
        // Twice, because a copy that `save` could not write is the one that it must write next.
        (0..2).try_for_each(|_| self.store.save(&seeds, [].iter(), &mut self.random, machine))?;
        Ok(seeds)
    }

    /// Destroys every item, and what sealed data needs. Returns `proof` with the card's sectors in it.
    pub fn erase(
        &mut self,
        proof: Sha256,
        machine: &mut dyn Machine,
    ) -> Result<Option<[u8; 32]>, Error> {
        (self.items, self.ready) = Default::default();
        if self.settings.has_card == 0 {
            return Ok(None);
        }
        self.seeds = self.start_afresh(self.seeds.ok(), machine);
        self.seeds?;
        Store::wipe(proof, machine).map(Some).map_err(|_| Error::StoreFailed)
    }

    pub fn seeds(&self) -> Result<Seeds, Error> {
        self.seeds
    }

    /// The key that signs evidence.
    pub fn signer(&self) -> Result<SigningKey, Error> {
        let scalar = self.boot.derive(&self.seeds?.signer, &[b"evidence"]);
        // About one scalar in 2³² is out of range, and none that is a bit shorter.
        let shorter = || SigningKey::from_slice(&scalar[1..]).map_err(|_| Error::BadKey);
        SigningKey::from_slice(&scalar).or_else(|_| shorter())
    }

    /// Fails unless a client's measured memory is as released, and has been ever since boot.
    pub fn check(&self, client: &Client, machine: &mut dyn Machine) -> Result<(), Error> {
        let glance =
            Glance { regions: client.regions, max_age_s: self.settings.rehash_s, is_paced: 0 };
        match machine.glance(glance).ok_or(Error::CannotCheck)? {
            sight if sight.digest != client.digest => Err(Error::Changed),
            sight if sight.written & self.settings.never_written != 0 => Err(Error::Written),
            _ => Ok(()),
        }
    }

    pub fn items_of<'a>(&'a self, client: &'a Client) -> impl Iterator<Item = &'a Arc<Item>> {
        self.items.iter().filter(|item| item.owner == client.name.text())
    }

    /// If the card could not be read, the item may well be there, so that is the error.
    pub fn find(&self, client: &Client, name: &[u8]) -> Result<Arc<Item>, Error> {
        let found = self.items_of(client).find(|item| item.name.as_bytes() == name);
        found.cloned().ok_or(self.seeds.err().unwrap_or(Error::NotFound))
    }

    /// An item as a key.
    pub fn key(&mut self, item: &Arc<Item>) -> Result<Arc<dyn Key>, Error> {
        let place = self.ready.iter().position(|(other, _)| Arc::ptr_eq(item, other));
        let key = match place.and_then(|place| self.ready.remove(place)) {
            Some((_, key)) => key,
            None => keys::parse(item.kind, &item.bytes)?.into(),
        };
        self.keep_ready(item, &key);
        Ok(key)
    }

    pub fn keep_ready(&mut self, item: &Arc<Item>, key: &Arc<dyn Key>) {
        self.ready.push_front((item.clone(), key.clone()));
        self.ready.truncate(READY_KEYS);
    }

    /// Fails if a new item could not be kept, with `old` gone.
    pub fn check_room(
        &self,
        client: &Client,
        old: Option<&Arc<Item>>,
        flags: Flags,
        size: usize,
    ) -> Result<(), Error> {
        let others =
            self.items_of(client).filter(|item| old.is_none_or(|old| !Arc::ptr_eq(item, old)));
        let (count, bytes) =
            others.fold((1, size), |(count, bytes), item| (count + 1, bytes + item.bytes.len()));
        if count > client.items.get() || bytes > client.bytes.get() as usize {
            Err(Error::OverQuota)
        } else if flags.has(Flags::VOLATILE) {
            Ok(())
        } else if self.settings.has_card == 0 {
            Err(Error::NoStore)
        } else {
            self.seeds.map(drop)
        }
    }

    /// Takes one item out and puts one in, on the card first.
    pub fn replace(
        &mut self,
        old: Option<&Arc<Item>>,
        new: Option<Arc<Item>>,
        machine: &mut dyn Machine,
    ) -> Result<(), Error> {
        let stays = |item: &Arc<Item>| old.is_none_or(|old| !Arc::ptr_eq(item, old));
        if old.into_iter().chain(&new).any(is_lasting) {
            // It rises even if the write fails, since one copy may have got it.
            let seeds = self.seeds.as_mut().map_err(|error| *error)?;
            seeds.writes += 1;
            let items = self
                .items
                .iter()
                .filter(|item| stays(item))
                .chain(&new)
                .filter(|item| is_lasting(item));
            self.store.save(seeds, items.map(|item| &**item), &mut self.random, machine)?;
        }
        self.ready.retain(|(item, _)| stays(item));
        self.items.retain(stays);
        self.items.extend(new);
        Ok(())
    }
}

pub fn is_lasting(item: &Arc<Item>) -> bool {
    !item.flags.has(Flags::VOLATILE)
}
