//! Holds the items, and enforces their owners, their quotas and the check of a clean caller.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hydra_evidence::envelope::BootKey;
use hydra_manifest::vault::{Client, Vault as Settings};
use hydra_vault_client::{Error, Flags};
use p256::ecdsa::SigningKey;
use sha2::Sha256;
use zerocopy::{FromZeros, IntoBytes};

use crate::baseline::Baseline;
use crate::format::{Item, Seeds};
use crate::keys::{self, Key};
use crate::machine::{Boot, Machine};
use crate::random::Random;
use crate::store::Store;

/// The number of parsed keys that are cached. Parsing a key can cost as much as using it.
const CACHED_KEYS: usize = 8;

pub struct KeyStore {
    pub settings: Box<Settings>,
    pub boot: Boot,
    pub random: Random,
    pub baseline: Baseline,
    /// The key that this boot's secrets are encrypted to.
    pub boot_key: BootKey,
    store: Store,
    /// The seeds, or the error that kept the card's store from opening. See [`seeds_without_card`].
    seeds: Result<Seeds, Error>,
    items: Vec<Arc<Item>>,
    /// The parsed keys, with the most recently used first.
    key_cache: VecDeque<(Arc<Item>, Arc<dyn Key>)>,
}

impl KeyStore {
    /// Reads the store from the card, or creates one on a blank card.
    pub fn new(settings: Box<Settings>, boot: Boot, machine: &mut dyn Machine) -> Self {
        let mut random = Random::new(&boot);
        random.add_time(machine.now_ns());
        let mut key_store = Self {
            baseline: Baseline::new(&settings, machine.booted_bytes()),
            boot_key: BootKey::new(&mut random),
            store: Store::new(&boot),
            seeds: Ok(seeds_without_card(&boot)),
            items: Vec::new(),
            key_cache: VecDeque::new(),
            settings,
            boot,
            random,
        };
        if key_store.settings.has_card != 0 {
            key_store.seeds = key_store.open_store(machine);
        }
        key_store
    }

    fn open_store(&mut self, machine: &mut dyn Machine) -> Result<Seeds, Error> {
        if let Some((seeds, items)) = self.store.load(&mut self.random, machine)? {
            self.items = items.into_iter().map(Arc::new).collect();
            return Ok(seeds);
        }
        let seeds = self.new_seeds();
        self.store.create(&seeds, &mut self.random, machine).map(|()| seeds)
    }

    fn new_seeds(&mut self) -> Seeds {
        Seeds {
            writes: 1.into(),
            is_generated: self.random.require_entropy().is_ok().into(),
            signer: self.random.bytes(),
            sealing: self.random.bytes(),
        }
    }

    /// Destroys every item, and the seed of the sealing keys. Returns the digest of `proof` and the
    /// erased sectors, or `None` if there is no card.
    ///
    /// Third parties know the device by the key that signs evidence, so that key stays unless there
    /// is cause to doubt it: the device key has been replaced, as it is after a leak, or the key
    /// was made without the entropy that there is now.
    pub fn erase(
        &mut self,
        proof: Sha256,
        machine: &mut dyn Machine,
    ) -> Result<Option<[u8; 32]>, Error> {
        self.items.clear();
        self.key_cache.clear();
        if self.settings.has_card == 0 {
            return Ok(None);
        }
        let mut seeds = self.new_seeds();
        if let Ok(old) = self.seeds {
            seeds.writes += old.writes;
            if !self.boot.is_rotated() && old.is_generated >= seeds.is_generated {
                seeds = Seeds { is_generated: old.is_generated, signer: old.signer, ..seeds };
            }
        }
        let erased = self.store.erase(&seeds, proof, &mut self.random, machine);
        self.seeds = erased.map(|_| seeds);
        erased.map(Some)
    }

    pub fn seeds(&self) -> Result<Seeds, Error> {
        self.seeds
    }

    /// Derives the key that signs evidence.
    pub fn signer(&self) -> Result<SigningKey, Error> {
        let scalar = self.boot.derive(&self.seeds?.signer, &[b"evidence"]);
        // About one scalar in 2³² is out of range. Dropping a byte makes it small enough.
        let shorter = || SigningKey::from_slice(&scalar[1..]).map_err(|_| Error::BadKey);
        SigningKey::from_slice(&scalar).or_else(|_| shorter())
    }

    /// Fails unless a client's measured memory is as released, and has been ever since boot.
    pub fn check(&mut self, client: &Client, machine: &mut dyn Machine) -> Result<(), Error> {
        let max_age_s = self.settings.rehash_s.get();
        let comparison = self.baseline.compare(client.regions.get(), max_age_s, false, machine)?;
        if comparison.difference.is_some() {
            Err(Error::Changed)
        } else if comparison.written != 0 {
            Err(Error::Written)
        } else {
            Ok(())
        }
    }

    pub fn items_of<'a>(&'a self, client: &'a Client) -> impl Iterator<Item = &'a Arc<Item>> {
        self.items.iter().filter(|item| item.owner == client.name.text())
    }

    /// Finds a client's item. If the store did not open, returns that error, as the item may exist.
    pub fn find(&self, client: &Client, name: &[u8]) -> Result<Arc<Item>, Error> {
        let found = self.items_of(client).find(|item| item.name.as_bytes() == name);
        found.cloned().ok_or(self.seeds.err().unwrap_or(Error::NotFound))
    }

    /// Returns an item as a parsed key, from the cache if possible.
    pub fn key(&mut self, item: &Arc<Item>) -> Result<Arc<dyn Key>, Error> {
        let place = self.key_cache.iter().position(|(other, _)| Arc::ptr_eq(item, other));
        let key = match place.and_then(|place| self.key_cache.remove(place)) {
            Some((_, key)) => key,
            None => keys::parse(item.kind, &item.bytes)?.into(),
        };
        self.cache_key(item, &key);
        Ok(key)
    }

    pub fn cache_key(&mut self, item: &Arc<Item>, key: &Arc<dyn Key>) {
        self.key_cache.push_front((item.clone(), key.clone()));
        self.key_cache.truncate(CACHED_KEYS);
    }

    /// Fails unless there is room for a new item of `size` bytes, once `old` has been removed.
    pub fn check_room(
        &self,
        client: &Client,
        old: Option<&Arc<Item>>,
        flags: Flags,
        size: usize,
    ) -> Result<(), Error> {
        let mut count = 1;
        let mut bytes = size;
        for item in self.items_of(client) {
            if old.is_none_or(|old| !Arc::ptr_eq(item, old)) {
                count += 1;
                bytes += item.bytes.len();
            }
        }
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

    /// Removes `old` and adds `new`. Memory changes only after any write to the card has succeeded.
    pub fn replace(
        &mut self,
        old: Option<&Arc<Item>>,
        new: Option<Arc<Item>>,
        machine: &mut dyn Machine,
    ) -> Result<(), Error> {
        let stays = |item: &Arc<Item>| old.is_none_or(|old| !Arc::ptr_eq(item, old));
        if old.into_iter().chain(&new).any(is_persistent) {
            // Count the write even if it fails, since one copy may have received it.
            let seeds = self.seeds.as_mut().map_err(|error| *error)?;
            seeds.writes += 1;
            let remaining = self.items.iter().filter(|item| stays(item));
            let items = remaining.chain(&new).filter(|item| is_persistent(item));
            self.store.save(seeds, items.map(|item| &**item), &mut self.random, machine)?;
        }
        self.key_cache.retain(|(item, _)| stays(item));
        self.items.retain(stays);
        self.items.extend(new);
        Ok(())
    }
}

pub fn is_persistent(item: &Arc<Item>) -> bool {
    !item.flags.has(Flags::VOLATILE)
}

/// Returns the seeds of a system without a card. The evidence key is derived from the identity, so
/// that a revoked key cannot sign. An identity with only its first key keeps its old evidence key.
fn seeds_without_card(boot: &Boot) -> Seeds {
    let mut seeds = Seeds::new_zeroed();
    if boot.is_rotated() || boot.identity.vault_seed != [0; 16] {
        seeds.signer = boot.derive(boot.identity.as_bytes(), &[b"signer"]);
    }
    seeds
}
