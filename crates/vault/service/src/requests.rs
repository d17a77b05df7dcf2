//! Handles clients' requests.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use aes_gcm_siv::aead::{Aead, Payload};
use aes_gcm_siv::{Aes256GcmSiv, KeyInit};
use hkdf::Hkdf;
use hydra_manifest::vault::Client;
use hydra_rate::RateLimit;
use hydra_vault_client::{DATA_BYTES, Entry, Error, Flags, Kind, Operation, Request, is_name};
use rand_core::Rng;
use sha2::Sha256;

use crate::attestation::{self, Pass};
use crate::format::Item;
use crate::key_store::{KeyStore, is_persistent};
use crate::keys::{self, Bytes, Key};
use crate::machine::Machine;
use crate::primes::Search;

/// The rate limit on a domain's writes, so that no domain can hog the card or wear it out quickly.
const WRITE_INTERVAL_NS: u64 = 1_000_000_000;
const WRITE_BURST: u32 = 1024;

/// The first byte of sealed data. The second byte holds the flags.
const SEALED_VERSION: u8 = 1;

/// The state of one client in this boot.
pub struct Account {
    pub client: Client,
    /// The secrets that verifiers have delivered, by name.
    pub secrets: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The search for an RSA key that is under way, and the item that will hold the key.
    pub keygen: Option<Box<(Search, Item)>>,
    writes: RateLimit,
}

impl Account {
    pub fn new(client: Client) -> Self {
        let writes = RateLimit::new(WRITE_INTERVAL_NS, WRITE_BURST);
        Self { client, secrets: BTreeMap::new(), keygen: None, writes }
    }
}

/// Performs one step of one client's request.
pub struct RequestHandler<'a> {
    key_store: &'a mut KeyStore,
    account: &'a mut Account,
    machine: &'a mut dyn Machine,
    /// Whether the client has been found clean during this step.
    is_clean: bool,
}

impl<'a> RequestHandler<'a> {
    pub fn new(
        key_store: &'a mut KeyStore,
        account: &'a mut Account,
        machine: &'a mut dyn Machine,
    ) -> Self {
        Self { key_store, account, machine, is_clean: false }
    }

    /// Answers a request. For a new RSA key, [`Self::continue_keygen`] gives the real answer.
    pub fn serve(&mut self, request: &Request) -> Bytes {
        let Request { operation, number, flags, inputs: [name, first, second, third] } = *request;
        if !known_flags(operation).has(flags) {
            return Err(Error::BadRequest);
        }
        // Evidence is there to tell of a change, so a changed domain must be able to get it.
        if operation != Operation::Evidence {
            self.require_clean(self.default_flags())?;
        }
        let kind = || Kind::from_code(number).ok_or(Error::BadRequest);
        match operation {
            Operation::Random => self.random(number),
            Operation::Generate => self.generate(name, kind()?, flags),
            Operation::Import => {
                let item = self.new_item(name, kind()?, flags, first.len())?;
                self.add_key(Item { bytes: first.into(), ..item })
            }
            Operation::PublicKey => {
                let item = self.key_store.find(&self.account.client, name)?;
                self.key_store.key(&item)?.public_key()
            }
            Operation::List => self.list(),
            Operation::Delete => {
                let item = self.item(name)?;
                self.replace(Some(&item), None).map(|()| Vec::new())
            }
            Operation::Sign => self.key(name)?.sign(first, flags, &mut self.key_store.random),
            Operation::Verify => {
                let is_valid = self.named_or_given(request)?.verify(first, second, flags)?;
                if is_valid { Ok(Vec::new()) } else { Err(Error::BadSignature) }
            }
            Operation::Encrypt => {
                self.named_or_given(request)?.encrypt(first, second, &mut self.key_store.random)
            }
            Operation::Decrypt => {
                self.key(name)?.decrypt(first, second, &mut self.key_store.random)
            }
            Operation::Agree => self.key(name)?.agree(first),
            Operation::Derive => self.derive([name, first, second, third], kind()?, flags),
            Operation::Seal => self.seal(first, second, flags),
            Operation::Unseal => self.unseal(first, second),
            Operation::Put => self.put(name, first, flags).map(|()| Vec::new()),
            Operation::Get => {
                let item = self.item(name)?;
                if item.kind == Kind::Data { Ok(item.bytes.clone()) } else { Err(Error::WrongKind) }
            }
            Operation::Secret => {
                let secret = self.account.secrets.get(name).cloned().ok_or(Error::NotFound)?;
                self.require_clean(Flags::CLEAN).map(|()| secret)
            }
            Operation::CertificateRequest => {
                let key = self.key(name)?;
                attestation::certificate_request(&*key, first, &mut self.key_store.random)
            }
            Operation::Evidence => {
                let key = Some((&self.account.client, name)).filter(|_| !name.is_empty());
                attestation::evidence(self.key_store, first, key, Pass::Incremental, self.machine)
            }
            _ => Err(Error::BadRequest),
        }
    }

    /// Takes one step in generating the client's RSA key. Returns the answer once the key is done.
    pub fn continue_keygen(&mut self) -> Option<Bytes> {
        let key = self.account.keygen.as_mut()?.0.step(&mut self.key_store.random)?;
        let (_, item) = *self.account.keygen.take()?;
        Some(keys::stored_form(&key).and_then(|bytes| self.add_key(Item { bytes, ..item })))
    }

    /// Returns the flags that every new item of this client gets. They are stored with the item, so
    /// it still needs a clean caller after a fallback to a release that checks only flagged items.
    fn default_flags(&self) -> Flags {
        if self.account.client.is_always_checked != 0 { Flags::CLEAN } else { Flags::NONE }
    }

    /// Fails if `flags` include [`Flags::CLEAN`] and the client is not clean.
    fn require_clean(&mut self, flags: Flags) -> Result<(), Error> {
        if flags.has(Flags::CLEAN) && !self.is_clean {
            self.key_store.check(&self.account.client, self.machine)?;
            self.is_clean = true;
        }
        Ok(())
    }

    /// Returns one of the client's items, if the client may use it now.
    fn item(&mut self, name: &[u8]) -> Result<Arc<Item>, Error> {
        let item = self.key_store.find(&self.account.client, name)?;
        self.require_clean(item.flags).map(|()| item)
    }

    fn key(&mut self, name: &[u8]) -> Result<Arc<dyn Key>, Error> {
        let item = self.item(name)?;
        self.key_store.key(&item)
    }

    /// Returns the stored key that a request names, or else the public key that it carries.
    fn named_or_given(&mut self, request: &Request) -> Result<Arc<dyn Key>, Error> {
        match (request.inputs, Kind::from_code(request.number)) {
            ([[], .., given], Some(kind)) => Ok(keys::parse(kind, given)?.into()),
            ([name, ..], _) => self.key(name),
        }
    }

    /// Returns a new item without its bytes, if the name is free and the quota has room.
    fn new_item(
        &mut self,
        name: &[u8],
        kind: Kind,
        flags: Flags,
        size: usize,
    ) -> Result<Item, Error> {
        match self.key_store.find(&self.account.client, name) {
            Ok(_) => Err(Error::Exists),
            Err(_) => self.item_replacing(None, name, kind, flags, size),
        }
    }

    fn item_replacing(
        &mut self,
        old: Option<&Arc<Item>>,
        name: &[u8],
        kind: Kind,
        flags: Flags,
        size: usize,
    ) -> Result<Item, Error> {
        if !is_name(name) {
            return Err(Error::BadRequest);
        }
        self.key_store.check_room(&self.account.client, old, flags, size)?;
        let flags = flags | self.default_flags();
        // Without this check, malware could plant a key that the clean domain would later trust.
        self.require_clean(flags)?;
        let owner = self.account.client.name.text().into();
        let name = String::from_utf8_lossy(name).into();
        Ok(Item { owner, name, kind, flags, bytes: Vec::new() })
    }

    /// Stores a new key. Returns its public half, or no bytes if the key has none.
    fn add_key(&mut self, mut item: Item) -> Bytes {
        let key: Arc<dyn Key> = keys::parse(item.kind, &item.bytes)?.into();
        self.key_store.check_room(&self.account.client, None, item.flags, item.bytes.len())?;
        if !key.is_private() {
            item.flags = item.flags | Flags::PUBLIC;
        }
        let item = Arc::new(item);
        self.replace(None, Some(item.clone()))?;
        self.key_store.cache_key(&item, &key);
        Ok(key.public_key().unwrap_or_default())
    }

    fn replace(&mut self, old: Option<&Arc<Item>>, new: Option<Arc<Item>>) -> Result<(), Error> {
        if old.into_iter().chain(&new).any(is_persistent)
            && !self.account.writes.admit(self.machine.now_ns())
        {
            return Err(Error::TooOften);
        }
        self.key_store.replace(old, new, self.machine)
    }

    fn random(&mut self, length: u64) -> Bytes {
        self.key_store.random.require_entropy()?;
        if length as usize > DATA_BYTES {
            return Err(Error::TooLong);
        }
        let mut bytes = vec![0; length as usize];
        self.key_store.random.fill_bytes(&mut bytes);
        Ok(bytes)
    }

    fn generate(&mut self, name: &[u8], kind: Kind, flags: Flags) -> Bytes {
        self.key_store.random.require_entropy()?;
        let flags = flags | Flags::GENERATED;
        if let Some(bits) = keys::modulus_bits(kind) {
            let item = self.new_item(name, kind, flags, bits as usize / 2)?;
            self.account.keygen = Some(Box::new((Search::new(bits), item)));
            return Ok(Vec::new());
        }
        let seed: [u8; 32] = self.key_store.random.bytes();
        let seed = if kind == Kind::Aes128 { &seed[..16] } else { &seed };
        let item = self.new_item(name, kind, flags, seed.len())?;
        self.add_key(Item { bytes: seed.into(), ..item })
    }

    fn derive(&mut self, [name, peer, info, new]: [&[u8]; 4], kind: Kind, flags: Flags) -> Bytes {
        let mut bytes = match kind {
            Kind::Aes128 => vec![0; 16],
            Kind::Aes256 => vec![0; 32],
            _ => return Err(Error::WrongKind),
        };
        let base = self.item(name)?;
        let hkdf = Hkdf::<Sha256>::new(None, &self.key_store.key(&base)?.material(peer)?);
        hkdf.expand(info, &mut bytes).map_err(|_| Error::TooLong)?;
        let item = self.new_item(new, kind, flags | inherited_flags(&base), bytes.len())?;
        self.add_key(Item { bytes, ..item })
    }

    fn list(&self) -> Bytes {
        // Fail if the store did not open, because the list would then omit the items on the card.
        self.key_store.seeds()?;
        let entry = |item: &Arc<Item>| {
            let Item { name, kind, flags, bytes, .. } = &**item;
            Entry { name, kind: *kind, flags: *flags, bytes: bytes.len() as u16 }.encode()
        };
        Ok(self.key_store.items_of(&self.account.client).flat_map(entry).collect())
    }

    fn put(&mut self, name: &[u8], data: &[u8], mut flags: Flags) -> Result<(), Error> {
        let old = self.key_store.find(&self.account.client, name).ok();
        if let Some(old) = &old {
            if old.kind != Kind::Data {
                return Err(Error::Exists);
            }
            self.require_clean(old.flags)?;
            flags = flags | inherited_flags(old);
        }
        let item = self.item_replacing(old.as_ref(), name, Kind::Data, flags, data.len())?;
        self.replace(old.as_ref(), Some(Item { bytes: data.into(), ..item }.into()))
    }

    fn seal(&mut self, msg: &[u8], context: &[u8], flags: Flags) -> Bytes {
        let flags = flags | self.default_flags();
        self.require_clean(flags)?;
        let header = [SEALED_VERSION, flags.0 as u8];
        let nonce = self.key_store.random.bytes::<12>();
        let payload = Payload { msg, aad: &[&header, context].concat() };
        let sealed = self.sealer()?.encrypt(&nonce.into(), payload).map_err(|_| Error::TooLong)?;
        // To be unsealed later, the bytes and their context must fit in one request.
        let all = [&header, &nonce[..], &sealed].concat();
        if all.len() + context.len() <= DATA_BYTES { Ok(all) } else { Err(Error::TooLong) }
    }

    fn unseal(&mut self, sealed: &[u8], context: &[u8]) -> Bytes {
        let ([version, flags, nonce @ ..], msg) =
            sealed.split_first_chunk::<14>().ok_or(Error::BadCiphertext)?;
        let payload = Payload { msg, aad: &[&[*version, *flags], context].concat() };
        let data =
            self.sealer()?.decrypt(nonce.into(), payload).map_err(|_| Error::BadCiphertext)?;
        self.require_clean(Flags((*flags).into())).map(|()| data)
    }

    fn sealer(&self) -> Result<Aes256GcmSiv, Error> {
        let purpose = [b"seal ", self.account.client.name.items()];
        let key = self.key_store.boot.derive(&self.key_store.seeds()?.sealing, &purpose);
        Ok(Aes256GcmSiv::new(&key.into()))
    }
}

/// Returns the flags that an item passes on to an item that replaces it or is derived from it.
fn inherited_flags(item: &Item) -> Flags {
    Flags(item.flags.0 & Flags::CLEAN.0)
}

/// Returns the flags that an operation accepts. Others are refused, to leave them for future use.
fn known_flags(operation: Operation) -> Flags {
    match operation {
        Operation::Generate | Operation::Import | Operation::Derive | Operation::Put => {
            Flags::CLEAN | Flags::VOLATILE
        }
        Operation::Sign | Operation::Verify => {
            Flags::DIGEST | Flags::DIGEST_INFO | Flags::PSS | Flags::FIXED
        }
        Operation::Seal => Flags::CLEAN,
        _ => Flags::NONE,
    }
}
