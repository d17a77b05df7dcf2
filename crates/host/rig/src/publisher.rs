//! Signs releases for simulated devices.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use hydra_files::{Package, Reference};
use hydra_protocol::Service;
pub use hydra_sim::Publisher;
use hydra_sim::{Card, Conduct, example_offers, example_release};

/// The one whose key the cards have.
pub static OWNER: LazyLock<Publisher> = LazyLock::new(Publisher::with_new_key);

/// A release that the owner has signed.
#[derive(Clone)]
pub struct Published {
    /// What its devices hold.
    pub reference: Arc<Reference>,
    /// Its image and signature.
    pub package: Package,
}

impl Published {
    /// A version of the example that offers all but the watchdog, with 16 KiB that stay the same.
    pub fn example(version: u64, conduct: Conduct) -> Self {
        let services = [Service::Reset, Service::Heal, Service::Erase, Service::Update];
        let reference = example_release(32, version).with_offers(example_offers(&services));
        Self::new(reference, &noise(16 << 10, 0), conduct, version)
    }

    /// See [`hydra_sim::image`].
    pub fn new(reference: Reference, padding: &[u8], conduct: Conduct, version: u64) -> Self {
        let package = OWNER.package(&reference, padding, conduct, version);
        Self { reference: reference.into(), package }
    }

    /// A new card that boots it.
    pub fn card(&self) -> Card {
        OWNER.card(&self.package)
    }

    /// Writes the files that `update` reads.
    pub fn write(&self, folder: &Path) -> Result<()> {
        hydra_sim::write_release(folder, &self.reference, &self.package)
    }
}

/// Bytes that cannot be deflated.
pub fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
