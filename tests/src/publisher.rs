//! Signs releases for simulated devices.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use hydra_files::{Package, Reference};
use hydra_protocol::Service;
use hydra_recovery::signed::{Manifest, Signed};
use hydra_sim::{Card, Conduct, example_offers, example_release};
use zerocopy::IntoBytes;

/// The one whose key the cards have.
pub static OWNER: LazyLock<Publisher> = LazyLock::new(Publisher::with_new_key);

/// The holder of a release key.
pub struct Publisher(KeyPair);

/// A release that the owner has signed.
#[derive(Clone)]
pub struct Published {
    /// What its devices hold.
    pub reference: Arc<Reference>,
    /// Its image and signature.
    pub package: Package,
}

impl Publisher {
    /// One that no card knows.
    pub fn with_new_key() -> Self {
        Self(KeyPair::generate(KeySize::Rsa2048).expect("the host gives random numbers"))
    }

    /// Signs whatever it is given.
    pub fn sign(&self, manifest: Manifest) -> Signed {
        let mut signature = [0; _];
        let (padding, random) = (&RSA_PKCS1_SHA256, &SystemRandom::new());
        let signed = self.0.sign(padding, random, manifest.as_bytes(), &mut signature);
        signed.map(|()| Signed { manifest, signature }).expect("the key has 2,048 bits")
    }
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
        let (image, manifest) = hydra_sim::image(&reference, padding, conduct, version);
        let package = Package { signed: OWNER.sign(manifest), image };
        Self { reference: reference.into(), package }
    }

    /// A new card that boots it.
    pub fn card(&self) -> Card {
        // In DER the modulus is followed by the five bytes of the exponent.
        let key = OWNER.0.public_key().as_ref();
        Card::new(&self.package, *key[..key.len() - 5].last_chunk().expect("it is RSA-2048"))
    }

    /// Writes the files that `update` reads.
    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        self.reference.save(&folder.join("reference.bin"))?;
        fs::write(folder.join(Package::IMAGE), &self.package.image)?;
        Ok(fs::write(folder.join(Package::SIGNATURE), self.package.signed.as_bytes())?)
    }
}

/// Bytes that cannot be deflated.
pub fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
