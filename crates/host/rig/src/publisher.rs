//! Signs releases for simulated devices.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use hydra_files::{Package, Reference};
use hydra_protocol::Service;
pub use hydra_sim::Publisher;
use hydra_sim::{Behaviour, Card, example_offers, example_release};

/// The publisher whose release key the simulated cards trust.
pub static OWNER: LazyLock<Publisher> = LazyLock::new(Publisher::with_new_key);

/// A release that the owner has signed.
#[derive(Clone)]
pub struct Published {
    pub reference: Arc<Reference>,
    pub package: Package,
}

impl Published {
    /// Signs a version of the example that offers every recovery service but the watchdog. The
    /// image has 16 KiB of padding that is the same in each version.
    pub fn example(version: u64, conduct: Behaviour) -> Self {
        let services = [Service::Reset, Service::Heal, Service::Erase, Service::Update];
        let reference = example_release(32, version).with_offers(example_offers(&services));
        Self::new(reference, &noise(16 << 10, 0), conduct, version)
    }

    /// Signs a release. [`hydra_sim::image`] explains the arguments.
    pub fn new(reference: Reference, padding: &[u8], conduct: Behaviour, version: u64) -> Self {
        let package = OWNER.package(&reference, padding, conduct, version);
        Self { reference: reference.into(), package }
    }

    /// Signs a version of the example that has one page of table and offers only updates.
    pub fn minimal(version: u64, padding: &[u8], conduct: Behaviour) -> Self {
        let reference = example_release(1, version).with_offers(example_offers(&[Service::Update]));
        Self::new(reference, padding, conduct, version)
    }

    /// Returns a new card that boots this release.
    pub fn card(&self) -> Card {
        OWNER.card(&self.package)
    }

    /// Writes the files that `update` reads.
    pub fn write(&self, folder: &Path) -> Result<()> {
        hydra_sim::write_release(folder, &self.reference, &self.package)
    }
}

/// Returns seeded random bytes, which cannot be compressed.
pub fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
