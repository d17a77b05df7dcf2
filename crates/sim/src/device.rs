//! A simulated device.

use std::cell::RefCell;
use std::sync::Arc;

use hydra_attest::{Attester, Buffer, nodes_for};
use hydra_boot_id::{Record, Salt, Sector};
use hydra_files::Reference;
use hydra_manifest::{List, Profile, Targets};
use hydra_protocol::{Datagram, DeviceKey};
use hydra_tree::Node;

use crate::machine::{Byte, Model};

/// A simulated device. Its clock is what the caller says, plus the model's time for measuring.
pub struct Device {
    key: DeviceKey,
    reference: Arc<Reference>,
    profile: Profile,
    counter: [Sector; 2],
    attester: Attester<Targets, Vec<Node>>,
    model: Model,
}

impl Device {
    /// Boots a device that holds what `reference` says, with a new counter in `epoch`.
    pub fn new(key: DeviceKey, reference: Arc<Reference>, profile: Profile, epoch: Salt) -> Self {
        Self::boot(key, reference, profile, [Record { epoch, count: 0 }.encode(); 2])
    }

    fn boot(
        key: DeviceKey,
        reference: Arc<Reference>,
        profile: Profile,
        mut counter: [Sector; 2],
    ) -> Self {
        let model = Model::new(reference.clone());
        let holes =
            List::new(&reference.holes()).expect("an image has room for a reference's holes");
        let targets =
            Targets { release: reference.release(), profile, regions: model.locks.regions, holes };
        let nodes = vec![Node::default(); nodes_for(targets.regions.items())];
        let attester = Attester::new(&key, hydra_boot_id::next(&mut counter, None), targets, nodes);
        Self { key, reference, profile, counter, attester, model }
    }

    /// Cuts the power and boots again. Only the counter survives.
    pub fn reboot(&mut self) {
        *self = Self::boot(self.key.clone(), self.reference.clone(), self.profile, self.counter);
    }

    /// Takes a datagram at `now_ns`, and returns the reply if there is one.
    pub fn handle(&mut self, datagram: &[u8], now_ns: u64) -> Option<Datagram> {
        self.model.advance_to(now_ns);
        thread_local!(static BUFFER: RefCell<Buffer> = const { RefCell::new(Buffer::NEW) });
        BUFFER.with_borrow_mut(|buffer| self.attester.handle(datagram, &mut self.model, buffer))
    }

    /// Flips the lowest bit of a byte behind the MMU's back, as DMA or a cosmic ray would.
    ///
    /// `None` if `pd` has no attestable byte at `address`.
    pub fn flip(&mut self, pd: &str, address: u64) -> Option<()> {
        self.model.memory.flip(self.byte(pd, address)?);
        Some(())
    }

    /// Has the workload flip these bytes in turn, once attest has read so many more pages. It is
    /// subject to the locks. `None` if it cannot write one of them.
    pub fn write(&mut self, pd: &str, addresses: &[u64], after_pages: usize) -> Option<()> {
        let writable = |byte: &Byte| self.reference.regions()[byte.region].writable;
        let bytes = addresses.iter().map(|address| self.byte(pd, *address).filter(writable));
        self.model.schedule(bytes.collect::<Option<_>>()?, after_pages);
        Some(())
    }

    fn byte(&self, pd: &str, address: u64) -> Option<Byte> {
        let mut regions = self.reference.regions().iter().enumerate();
        let (region, found) =
            regions.find(|(_, r)| r.pd == pd && (r.start..r.end).contains(&address))?;
        Some(Byte { region, offset: (address - found.start) as usize })
    }
}
