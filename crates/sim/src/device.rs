//! A simulated device.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::mem::swap;
use std::sync::{Arc, Mutex};

use hydra_attest::{Attester, Buffer, nodes_for};
use hydra_block::Sector;
use hydra_boot_id::{Record, Salt};
use hydra_files::Reference;
use hydra_manifest::{List, Profile, Targets};
use hydra_protocol::{Datagram, DeviceKey};
use hydra_tree::Node;

use crate::lock;
use crate::machine::{Byte, Model};

/// What a simulated device boots.
#[derive(Clone)]
pub struct Release {
    reference: Arc<Reference>,
    /// The trees that all its devices use, for as long as their memory is as shipped.
    shared: Option<Arc<Mutex<Vec<Node>>>>,
}

impl Release {
    /// One whose devices share their trees, and so boot with every page hashed.
    pub fn shared(reference: Reference) -> Self {
        let nodes = reference.trees().iter().flat_map(|tree| tree.nodes.clone()).collect();
        Self { reference: Arc::new(reference), shared: Some(Arc::new(Mutex::new(nodes))) }
    }

    /// What its devices hold.
    pub fn reference(&self) -> &Reference {
        &self.reference
    }
}

impl From<Arc<Reference>> for Release {
    fn from(reference: Arc<Reference>) -> Self {
        Self { reference, shared: None }
    }
}

/// A simulated device. Its clock is what the caller says, plus the model's time for measuring.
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
    powered: bool,
    /// What its clock is ahead of the caller's.
    head_start_ns: u64,
}

/// By what its answers to full measurements depend on, for a search of its states.
impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.attester, &self.model.memory).hash(state);
    }
}

impl Device {
    /// Boots a device, with a new counter in `epoch`.
    pub fn new(key: DeviceKey, release: impl Into<Release>, profile: Profile, epoch: Salt) -> Self {
        Self::boot(key, release.into(), profile, [Record { epoch, count: 0 }.encode(); 2])
    }

    fn boot(key: DeviceKey, release: Release, profile: Profile, mut counter: [Sector; 2]) -> Self {
        let (reference, borrowed) = (&release.reference, release.shared.clone());
        let model = Model::new(reference.clone());
        let holes =
            List::new(&reference.holes()).expect("an image has room for a reference's holes");
        let targets = Targets {
            release: reference.release(),
            profile,
            regions: model.locks.regions,
            holes,
            unlocked: reference.unlocked().0.into(),
            stack_bottom: 0.into(),
        };
        let nodes = if borrowed.is_some() { 0 } else { nodes_for(targets.regions.items()) };
        let boot_id = hydra_boot_id::next(&mut counter, None);
        let mut attester = Attester::new(&key, boot_id, targets, vec![Node::default(); nodes]);
        attester.forest().renewed_ns.fill(borrowed.is_some().then_some(0));
        Self {
            key,
            release,
            profile,
            counter,
            attester,
            borrowed,
            model,
            powered: true,
            head_start_ns: 0,
        }
    }

    /// Cuts the power and boots again. Only the counter survives.
    pub fn reboot(&mut self) {
        self.update(self.release.clone());
    }

    /// Boots another release.
    pub fn update(&mut self, release: Release) {
        *self = Self::boot(self.key.clone(), release, self.profile, self.counter);
    }

    /// Boots with another key.
    pub fn rekey(&mut self, key: DeviceKey) {
        self.key = key;
        self.reboot();
    }

    /// Makes it, and its digests, so much older.
    pub fn age(&mut self, ns: u64) {
        self.head_start_ns += ns;
    }

    /// Cuts the power, until the next boot.
    pub fn switch_off(&mut self) {
        self.powered = false;
    }

    /// Takes a datagram at `now_ns`, and returns the reply if there is one.
    pub fn handle(&mut self, datagram: &[u8], now_ns: u64) -> Option<Datagram> {
        self.powered.then_some(())?;
        self.model.advance_to(now_ns + self.head_start_ns);
        thread_local!(static BUFFER: RefCell<Buffer> = const { RefCell::new(Buffer::NEW) });
        let mut lent = self.borrowed.as_deref().map(lock);
        let mut exchange = |attester: &mut Attester<_, _>| {
            lent.iter_mut().for_each(|lent| swap(&mut **lent, &mut attester.forest().nodes));
        };
        exchange(&mut self.attester);
        let reply = BUFFER
            .with_borrow_mut(|buffer| self.attester.handle(datagram, &mut self.model, buffer));
        exchange(&mut self.attester);
        reply
    }

    /// Flips the lowest bit of a byte behind the MMU's back, as DMA or a cosmic ray would.
    ///
    /// `None` if `pd` has no attestable byte at `address`.
    pub fn flip(&mut self, pd: &str, address: u64) -> Option<()> {
        self.stop_sharing();
        self.model.memory.flip(self.byte(pd, address)?);
        Some(())
    }

    /// Has the workload flip these bytes in turn, once attest has read so many more pages. It is
    /// subject to the locks. `None` if it cannot write one of them.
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
