//! Signs simulated releases, and writes the folders that `update` and `rollout` read.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use hydra_files::{DataPackage, Package, Reference, Visibility};
use hydra_recovery::signed::{DATA_HEADER, DataManifest, Manifest, Number, Signed, SignedData};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::card::{Behaviour, Card, image, layout};

/// The holder of a release key, which lives only in memory.
pub struct Publisher(KeyPair);

impl Publisher {
    /// Creates a publisher with a new key, which no existing card trusts.
    pub fn with_new_key() -> Self {
        Self(KeyPair::generate(KeySize::Rsa2048).expect("the host gives random numbers"))
    }

    /// Signs a manifest without checking it, so that tests can sign bad ones.
    pub fn sign(&self, manifest: Manifest) -> Signed {
        Signed { manifest, signature: self.signature(manifest.as_bytes()) }
    }

    /// Signs per-device bytes for the device with this id, as `hydra-image sign-data` does.
    pub fn data(&self, reference: &Reference, id: &str, bytes: &[u8], version: u64) -> DataPackage {
        let manifest = DataManifest {
            header: DATA_HEADER,
            device: hydra_identity::id_field(id).expect("the id is valid"),
            layout: layout(reference),
            bare_layout: [0; _],
            version: version.into(),
            size: (bytes.len() as u32).into(),
            digest: Sha256::digest(bytes).into(),
        };
        let signed = SignedData { manifest, signature: self.signature(manifest.as_bytes()) };
        let is_given = vec![true; reference.placed_parts().count()];
        DataPackage { signed, bytes: bytes.into(), is_given }
    }

    fn signature(&self, message: &[u8]) -> Number {
        let mut signature = [0; _];
        let signed = self.0.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature);
        signed.map(|()| signature).expect("the key has 2,048 bits")
    }

    /// Makes a release's [`image`], and signs it.
    pub fn package(
        &self,
        reference: &Reference,
        padding: &[u8],
        behaviour: Behaviour,
        version: u64,
    ) -> Package {
        let (image, manifest) = image(reference, padding, behaviour, version);
        Package { signed: self.sign(manifest), image }
    }

    /// Creates a card that boots `package`, and takes updates from this publisher.
    pub fn card(&self, package: &Package) -> Card {
        // In DER the modulus is followed by the five bytes of the exponent.
        let key = self.0.public_key().as_ref();
        Card::new(package, *key[..key.len() - 5].last_chunk().expect("it is RSA-2048"))
    }
}

/// Writes a simulated release's folder, unless that holds a real release.
pub fn write_release(folder: &Path, reference: &Reference, package: &Package) -> Result<()> {
    let name = folder.display();
    let is_real = folder.join("loader.img").exists();
    ensure!(!is_real, "{name} is a real release; give the simulator another folder");
    fs::create_dir_all(folder).with_context(|| format!("cannot make {name}"))?;
    let files = [
        (folder.join("reference.bin"), reference.encode()),
        (folder.join(Package::IMAGE), package.image.clone()),
        (folder.join(Package::SIGNATURE), package.signed.as_bytes().to_vec()),
    ];
    Ok(hydra_files::replace_all(&files, Visibility::Public)?)
}
