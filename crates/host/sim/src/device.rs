//! A simulated device: the real attester, recovery service and vault on a model of the machine.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::mem::swap;
use std::sync::{Arc, Mutex};

use hydra_attest::{Attester, Buffer, Machine, nodes_for};
use hydra_block::Sector;
use hydra_boot_id::{Record, Salt};
use hydra_files::Reference;
use hydra_manifest::vault::IdentitySecrets;
use hydra_manifest::{List, Profile, Targets};
use hydra_protocol::{Datagram, DeviceKey, Divergence, Platform, Remedy, Symptom};
use hydra_tree::Node;
use hydra_vault::Boot;
use hydra_vault_client::{DATA_BYTES, Error, Mailbox, Request};

use crate::card::{Behaviour, Card};
use crate::lock;
use crate::machine::{Byte, Model};
use crate::recovery::{Service, WithService};
use crate::vault::{Running, VaultHardware, View};

thread_local!(static BUFFER: RefCell<Buffer> = const { RefCell::new(Buffer::NEW) });

/// What a simulated device boots.
#[derive(Clone)]
pub struct Release {
    reference: Arc<Reference>,
    /// The hash trees that all devices of the release share while their memory is unchanged.
    shared: Option<Arc<Mutex<Vec<Node>>>>,
}

impl Release {
    /// Creates a release whose devices share their trees, and so boot with every page hashed.
    pub fn shared(reference: Reference) -> Self {
        let nodes = reference.trees().iter().flat_map(|tree| tree.nodes.clone()).collect();
        Self { reference: Arc::new(reference), shared: Some(Arc::new(Mutex::new(nodes))) }
    }

    pub fn reference(&self) -> &Reference {
        &self.reference
    }
}

impl From<Arc<Reference>> for Release {
    fn from(reference: Arc<Reference>) -> Self {
        Self { reference, shared: None }
    }
}

/// A simulated device. Its clock is the caller's time, plus the model's time for measuring.
#[derive(Clone)]
pub struct Device {
    key: DeviceKey,
    release: Release,
    profile: Profile,
    counter: [Sector; 2],
    attester: Attester<Targets, Vec<Node>>,
    /// The release's trees, until the device needs its own.
    borrowed: Option<Arc<Mutex<Vec<Node>>>>,
    model: Model,
    /// A device that has a card boots the release that the card selects.
    card: Option<Card>,
    service: Option<Box<Service>>,
    vault: Option<Box<Running>>,
    /// The PKCS #11 token, once Linux has sent it a message in this boot.
    pub(crate) token: Option<Box<hydra_token::Token>>,
    /// The vault's card and entropy source, which are created on first use.
    vault_hardware: Option<Box<VaultHardware>>,
    /// The vault's root key from before a rekey, which a real identity would carry over.
    vault_root: Option<Box<[u8; 32]>>,
    powered: bool,
    /// How far the device's clock is ahead of the caller's.
    head_start_ns: u64,
    /// The caller's time, when it last gave one.
    now_ns: u64,
}

/// Hashes what the answers to full measurements depend on, so that a model can compare states.
impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.attester, &self.model.memory).hash(state);
    }
}

impl Device {
    /// Boots a device, with a new counter in `epoch`.
    pub fn new(key: DeviceKey, release: impl Into<Release>, profile: Profile, epoch: Salt) -> Self {
        Self::boot(key, release.into(), profile, [Record { epoch, count: 0 }.encode(); 2], None, 0)
    }

    fn boot(
        key: DeviceKey,
        release: Release,
        profile: Profile,
        mut counter: [Sector; 2],
        mut card: Option<Card>,
        now_ns: u64,
    ) -> Self {
        let reference = &release.reference;
        let borrowed = release.shared.clone();
        let mut model = Model::new(reference.clone());
        // A deadline counts from the boot, and the caller's clock goes on through that.
        model.advance_to(if reference.offers().is_empty() { 0 } else { now_ns });
        let service = Service::start(reference, &mut model, &mut card);
        let holes =
            List::new(&reference.holes()).expect("an image has room for a reference's holes");
        let targets = Targets {
            release: reference.release(),
            profile,
            regions: model.locks.regions,
            holes,
            unlocked: reference.unlocked().0.into(),
            stack_bottom: 0.into(),
            inspected: 0.into(),
        };
        let nodes = if borrowed.is_some() { 0 } else { nodes_for(targets.regions.items()) };
        let boot_id = hydra_boot_id::next(&mut counter, None);
        let mut attester = Attester::new(&key, boot_id, targets, vec![Node::default(); nodes]);
        if borrowed.is_some() {
            attester.forest().renewed_ns.fill(0);
        }
        Self {
            vault: Running::new(reference).map(Box::new),
            token: None,
            vault_hardware: None,
            vault_root: None,
            key,
            release,
            profile,
            counter,
            attester,
            borrowed,
            model,
            card,
            service,
            powered: true,
            head_start_ns: 0,
            now_ns,
        }
    }

    /// Cuts the power and boots again. Only the counter and any card survive.
    pub fn reboot(&mut self) {
        let Some(card) = &mut self.card else { return self.update(self.release.clone()) };
        card.restore_power();
        let Some((reference, behaviour)) = card.boot() else {
            return if card.is_cut() { self.reboot() } else { self.switch_off() };
        };
        let first = reference.regions().first().map(|region| (region.pd.clone(), region.start));
        self.update(Arc::new(reference).into());
        self.model.crashes = (behaviour == Behaviour::Crashes).into();
        if let Some((pd, address)) = first.filter(|_| behaviour == Behaviour::Infected) {
            self.flip(&pd, address);
        }
    }

    /// Boots another release.
    pub fn update(&mut self, release: Release) {
        let key = self.key.clone();
        let card = self.card.take();
        let mut vault_hardware = self.vault_hardware.take();
        let vault_root = self.vault_root.take();
        vault_hardware.iter_mut().for_each(|hardware| hardware.card.restore_power());
        let booted = Self::boot(key, release, self.profile, self.counter, card, self.now_ns);
        *self = Self { vault_hardware, vault_root, ..booted };
    }

    /// Inserts a card, and boots from it now and at each later reboot.
    pub fn insert(&mut self, card: Card) {
        self.card = Some(card);
        self.reboot();
    }

    pub fn card(&mut self) -> Option<&mut Card> {
        self.card.as_mut()
    }

    /// Returns the reference of the release that the device has booted.
    pub fn reference(&self) -> &Reference {
        &self.release.reference
    }

    /// Returns how often healing or erasing has restarted the workload in this boot.
    pub fn restarts(&self) -> u32 {
        self.service.as_ref().map_or(0, |service| service.state.restarts)
    }

    /// Returns the erasable memory, in whole pages. No byte of it starts as zero.
    pub fn erasable(&self) -> &[u8] {
        self.service.as_ref().map_or(&[], |service| &service.state.erasable)
    }

    /// Boots with another key.
    pub fn rekey(&mut self, key: DeviceKey) {
        self.vault_root = Some(self.root().into());
        self.key = key;
        self.reboot();
    }

    fn root(&self) -> [u8; 32] {
        self.attester.vault_root(self.vault_root.as_deref().unwrap_or(&[0; _]))
    }

    pub fn vault_hardware(&mut self) -> &mut VaultHardware {
        self.vault_hardware.get_or_insert_default()
    }

    pub fn mailbox(&self, client: usize) -> &Mailbox {
        &self.vault.as_ref().expect("its release has a vault").mailboxes[client]
    }

    /// Makes a request as the client with this number, and runs the vault until it has answered.
    pub fn ask_vault(&mut self, client: usize, request: &Request) -> Result<Vec<u8>, Error> {
        self.mailbox(client).ask(request)?;
        while self.mailbox(client).waiting().is_some() && self.step_vault() {}
        let mut buffer = vec![0; DATA_BYTES];
        self.mailbox(client).collect(&mut buffer).unwrap_or(Err(Error::Busy)).map(Vec::from)
    }

    /// Lets the vault take one step. Returns false if nobody is waiting for it.
    pub fn step_vault(&mut self) -> bool {
        self.stop_sharing();
        let root = self.root();
        let id = self.attester.boot_id();
        let now_ns = self.model.now_ns();
        let key_root = self.attester.vault_root(&[0; _]);
        let Some(running) = &mut self.vault else { return false };
        let VaultHardware { card, lacks_entropy, seed } =
            &mut **self.vault_hardware.get_or_insert_default();
        let boot = || {
            let mut entropy = [0; _];
            let entropy =
                getrandom::fill(&mut entropy).ok().filter(|()| !*lacks_entropy).map(|()| entropy);
            let identity = IdentitySecrets { key_root, vault_seed: *seed };
            Some(Boot { root, identity, id: id?, entropy, platform: Platform::Simulator })
        };
        let own = running.own_bytes.clone();
        let check = &mut |request| {
            BUFFER.with_borrow_mut(|buffer| {
                self.attester.check_regions(&request, &own, &mut self.model, buffer)
            })
        };
        View { running, card, now_ns, check }.work(&self.release.reference, boot)
    }

    /// Moves the device's clock forward, which also ages its digests.
    pub fn age(&mut self, ns: u64) {
        self.head_start_ns += ns;
    }

    /// Cuts the power, until the next boot.
    pub fn switch_off(&mut self) {
        self.powered = false;
    }

    /// Takes a datagram at `now_ns`, and returns the reply if there is one.
    pub fn handle(&mut self, datagram: &[u8], now_ns: u64) -> Option<Datagram> {
        self.now_ns = now_ns;
        self.catch_up()?;
        let mut lent = self.borrowed.as_deref().map(lock);
        let mut exchange = |attester: &mut Attester<_, _>| {
            lent.iter_mut().for_each(|lent| swap(&mut **lent, &mut attester.forest().nodes));
        };
        exchange(&mut self.attester);
        let model = &mut self.model;
        let card = &mut self.card;
        let service = self.service.as_deref_mut();
        let for_vault = self.vault.as_mut().map(|vault| &mut vault.commands);
        let mut machine = WithService { model, card, service, for_vault };
        let reply =
            BUFFER.with_borrow_mut(|buffer| self.attester.handle(datagram, &mut machine, buffer));
        exchange(&mut self.attester);
        drop(lent);
        reply.or_else(|| self.vault_response()).filter(|_| !self.is_cut())
    }

    /// Runs the vault until it has answered the command that waits for it, if there is one.
    fn vault_response(&mut self) -> Option<Datagram> {
        self.vault.as_ref()?.commands.front()?;
        while self.vault.as_ref()?.responses.is_empty() && self.step_vault() {}
        Some(self.attester.seal_response(self.vault.as_mut()?.responses.pop_front()?))
    }

    fn is_cut(&self) -> bool {
        let vault_card = self.vault_hardware.as_ref().map(|hardware| &hardware.card);
        self.card.iter().chain(vault_card).any(Card::is_cut)
    }

    /// Does what would have happened since the last datagram. Returns `None` if the device is off.
    fn catch_up(&mut self) -> Option<()> {
        self.powered.then_some(())?;
        self.model.advance_to(self.now_ns + self.head_start_ns);
        let is_reset = self.service.as_mut().is_some_and(|service| {
            service.tick(&mut self.model, &mut self.card);
            service.state.is_reset
        });
        if is_reset || self.is_cut() {
            self.reboot();
            return self.catch_up();
        }
        Some(())
    }

    /// Flips the lowest bit of a byte behind the MMU's back, as DMA or a cosmic ray would.
    ///
    /// Returns `None` if `pd` has no attestable byte at `address`.
    pub fn flip(&mut self, pd: &str, address: u64) -> Option<()> {
        self.stop_sharing();
        self.model.memory.flip(self.byte(pd, address)?);
        Some(())
    }

    /// Records that the first copy of the first replicated domain has differed at an address. No
    /// copies really run here. Returns `None` if the release has no such domain.
    pub fn diverge(&mut self, address: u64, remedy: Remedy) -> Option<()> {
        let domain = self.release.reference.replicated().first()?;
        let serving = if remedy == Remedy::Stopped { 0 } else { domain.copies.len() as u8 };
        let byte = self.byte(domain.name(), address);
        let time_ns = self.model.now_ns().into();
        let faults = self.model.faults.get_or_insert_default();
        faults.count += 1;
        faults.serving = serving;
        let found = Divergence {
            number: faults.count,
            copy: 1,
            symptom: Symptom::Memory as u8,
            remedy: remedy as u8,
            is_measured: byte.is_some().into(),
            address: address.into(),
            time_ns,
        };
        faults.latest.rotate_right(1);
        faults.latest[0] = found;
        if let Some(Byte { region, .. }) = byte {
            faults.changes += 1;
            faults.changed[0] = found;
            faults.changed_regions |= 1 << region;
        }
        Some(())
    }

    /// Has the workload flip these bytes one by one, subject to the locks, once attest has read
    /// `after_pages` more pages. Returns `None` if one of the bytes is not writable.
    pub fn write(&mut self, pd: &str, addresses: &[u64], after_pages: usize) -> Option<()> {
        self.stop_sharing();
        let writable = |byte: &Byte| self.release.reference.regions()[byte.region].writable;
        let bytes = addresses.iter().map(|address| self.byte(pd, *address).filter(writable));
        self.model.schedule(bytes.collect::<Option<_>>()?, after_pages);
        Some(())
    }

    fn stop_sharing(&mut self) {
        if let Some(shared) = self.borrowed.take() {
            self.attester.forest().nodes = lock(&shared).clone();
        }
    }

    fn byte(&self, pd: &str, address: u64) -> Option<Byte> {
        let mut regions = self.release.reference.regions().iter().enumerate();
        let (region, found) =
            regions.find(|(_, r)| r.pd == pd && (r.start..r.end).contains(&address))?;
        Some(Byte { region, offset: (address - found.start) as usize })
    }
}
