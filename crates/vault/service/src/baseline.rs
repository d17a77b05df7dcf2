//! Compares measured memory with what the device booted with, and remembers each change until the
//! next boot. The check of a clean caller and signed evidence both rest on this.

use alloc::vec;
use alloc::vec::Vec;

use hydra_manifest::vault::{CheckRequest, Expected, Vault as Settings};
use hydra_protocol::PAGE;
use hydra_tree::{Digest, Node, Shape, Tree};
use hydra_vault_client::Error;
use sha2::{Digest as _, Sha256};

use crate::machine::Machine;

/// What memory should hold in this boot, and where it has been found not to.
pub struct Baseline {
    /// The digest that attest should give for each region.
    digests: Vec<Digest>,
    /// Bit `n` is set once region `n` has been found to differ.
    changed: u128,
}

pub struct Comparison {
    /// Attest's digest of the regions, if it differs from the expected digest.
    pub difference: Option<Digest>,
    /// The regions that have had an unexpected write, or have been found changed, since the boot.
    pub written: u128,
}

impl Baseline {
    /// Computes the expected digests. `booted` is the vault's own copy of the regions with
    /// per-device bytes. A first measurement would not do, as a domain may change them before the
    /// vault starts.
    pub fn new(settings: &Settings, mut booted: &[u8]) -> Self {
        let digest = |region: &Expected| {
            let length = region.booted_pages.get() as usize * PAGE;
            match booted.split_off(..length) {
                None | Some([]) => region.digest,
                Some(bytes) if region.has_self_loaded != 0 => Sha256::digest(bytes).into(),
                Some(bytes) => root_of(bytes),
            }
        };
        Self { digests: settings.expected.items().iter().map(digest).collect(), changed: 0 }
    }

    /// Has attest measure `regions`, and hash again any page whose digest is `max_age_s` old.
    pub fn compare(
        &mut self,
        regions: u128,
        max_age_s: u32,
        is_paced: bool,
        machine: &mut dyn Machine,
    ) -> Result<Comparison, Error> {
        let request =
            CheckRequest { is_paced: is_paced.into(), ..self.request(regions, max_age_s) };
        let result = machine.check_regions(request).ok_or(Error::CannotCheck)?;
        let difference = (result.digest != self.digest_of(regions)).then_some(result.digest);
        if difference.is_some() {
            self.record_change(regions, result.written.get(), machine);
        }
        Ok(Comparison { difference, written: result.written.get() | self.changed & regions })
    }

    /// Finds which of `regions` differ, so that one domain's change stops no other domain's keys.
    fn record_change(&mut self, regions: u128, written: u128, machine: &mut dyn Machine) {
        for region in members(regions & !self.changed).map(|number| 1 << number) {
            let result = machine.check_regions(self.request(region, u32::MAX));
            if result.is_some_and(|result| result.digest != self.digest_of(region)) {
                self.changed |= region;
            }
        }
        if self.changed & regions == 0 {
            // The bytes were restored meanwhile, so blame every region that may have been changed.
            self.changed |= if written != 0 { written } else { regions };
        }
        // Attest then records the change too, and its reports agree with the vault.
        machine.check_regions(self.request(self.changed & regions, u32::MAX));
    }

    fn request(&self, regions: u128, max_age_s: u32) -> CheckRequest {
        CheckRequest {
            regions: regions.into(),
            changed: self.changed.into(),
            max_age_s: max_age_s.into(),
            is_paced: 0,
        }
    }

    fn digest_of(&self, regions: u128) -> Digest {
        let digests = members(regions).filter_map(|number| self.digests.get(usize::from(number)));
        digests.fold(Sha256::new(), Sha256::chain_update).finalize().into()
    }
}

/// Returns the numbers of the regions in a set.
pub fn members(regions: u128) -> impl Iterator<Item = u8> {
    (0..u128::BITS as u8).filter(move |number| regions >> number & 1 == 1)
}

fn root_of(bytes: &[u8]) -> Digest {
    let shape = Shape { pages: bytes.len() / PAGE };
    let mut tree = Tree { shape, nodes: vec![Node::default(); shape.nodes()] };
    tree.hash_pages(0, bytes);
    tree.settle();
    tree.root().digest
}
