//! A simulated device.

use std::collections::HashMap;
use std::sync::Arc;

use hydra_attest::{Attester, Machine, Page};
use hydra_boot_id::{Record, Salt, Sector};
use hydra_files::Reference;
use hydra_manifest::{List, Profile, Region, Targets};
use hydra_protocol::{Datagram, DeviceKey, Health, PAGE, Platform};

/// What measuring a page takes in the model, whatever the MAC. It is a round number, not a result.
const NS_PER_PAGE: u64 = 1000;

/// A simulated device. Its clock is what the caller says, plus the model's time for measuring.
pub struct Device {
    key: DeviceKey,
    targets: Targets,
    counter: [Sector; 2],
    attester: Attester<Targets>,
    model: Model,
}

struct Model {
    now_ns: u64,
    shipped: Arc<Reference>,
    /// The pages that differ from those shipped, by region and page.
    changed: HashMap<(usize, usize), Page>,
}

impl Device {
    /// Boots a device that holds what `reference` says, with a new counter in `epoch`.
    pub fn new(key: DeviceKey, reference: Arc<Reference>, profile: Profile, epoch: Salt) -> Self {
        let regions = reference.regions().iter().map(|region| Region {
            start: region.start.into(),
            size: (region.end - region.start).into(),
            window: 0.into(),
        });
        let regions = List::new(&regions.collect::<Vec<_>>()).expect("a reference's regions fit");
        let targets = Targets { release: reference.release(), profile, regions };
        let mut counter = [Record { epoch, count: 0 }.encode(); 2];
        let attester = Attester::new(&key, hydra_boot_id::next(&mut counter, None), targets);
        let model = Model { now_ns: 0, shipped: reference, changed: HashMap::new() };
        Self { key, targets, counter, attester, model }
    }

    /// Cuts the power and boots again. Only the counter survives.
    pub fn reboot(&mut self) {
        let boot_id = hydra_boot_id::next(&mut self.counter, None);
        self.attester = Attester::new(&self.key, boot_id, self.targets);
        self.model.changed.clear();
    }

    /// Takes a datagram at `now_ns`, and returns the reply if there is one.
    pub fn handle(&mut self, datagram: &[u8], now_ns: u64) -> Option<Datagram> {
        self.model.now_ns = self.model.now_ns.max(now_ns);
        self.attester.handle(datagram, &mut self.model)
    }

    /// Flips the lowest bit of the byte that `pd` has at `address`. `None` if it has none there.
    pub fn flip(&mut self, pd: &str, address: u64) -> Option<()> {
        let mut regions = self.model.shipped.regions().iter().enumerate();
        let (number, region) =
            regions.find(|(_, r)| r.pd == pd && (r.start..r.end).contains(&address))?;
        let offset = (address - region.start) as usize;
        let shipped = region.bytes.as_chunks().0[offset / PAGE];
        self.model.changed.entry((number, offset / PAGE)).or_insert(shipped)[offset % PAGE] ^= 1;
        Some(())
    }
}

impl Machine for Model {
    const PLATFORM: Platform = Platform::Simulator;

    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn read(&mut self, region: usize, first_page: usize, pages: &mut [Page]) {
        self.now_ns += NS_PER_PAGE * pages.len() as u64;
        let shipped = self.shipped.regions()[region].bytes.as_chunks().0;
        for (index, page) in (first_page..).zip(pages) {
            *page = *self.changed.get(&(region, index)).unwrap_or(&shipped[index]);
        }
    }

    fn health(&mut self) -> Health {
        Health::default()
    }
}
