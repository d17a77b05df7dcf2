//! Derives from a reference the vault's settings, and the measurement that its evidence must have.

use std::collections::BTreeMap;

use hydra_manifest::List;
use hydra_manifest::vault::{self as manifest, ExcludedBytes, Expected};
use hydra_protocol::{PAGE, RegionSet};
use hydra_tree::{Node, Tree};
use sha2::{Digest, Sha256};
use zerocopy::FromZeros;

use crate::typed::printable;
use crate::{PerDeviceRange, Reference, Region, Unmeasured, VaultClient};

impl Region {
    fn is_all_per_device(&self) -> bool {
        self.per_device.iter().any(|part| (part.start, part.end) == (self.start, self.end))
    }

    fn self_loaded(&self) -> impl Iterator<Item = &PerDeviceRange> {
        self.per_device.iter().filter(|part| !part.placed)
    }

    fn has_self_loaded(&self) -> bool {
        self.self_loaded().next().is_some()
    }

    /// Returns whether the boot loader puts per-device bytes here. The vault then gets a copy.
    pub fn has_placed_bytes(&self) -> bool {
        self.per_device.iter().any(|part| part.placed)
    }

    /// Returns the region's digest without per-device bytes, which is the same on every device.
    fn common_digest(&self, tree: &Tree<Vec<Node>>) -> [u8; 32] {
        let pages = (0..self.bytes.len() / PAGE).map(|page| self.common_page(page));
        match self.per_device[..] {
            [] => tree.root().digest,
            _ if self.is_all_per_device() => [0; 32],
            _ => pages.fold(Sha256::new(), Digest::chain_update).finalize().into(),
        }
    }
}

impl Reference {
    pub fn has_vault_clients(&self) -> bool {
        self.vault().is_some_and(|vault| !vault.clients.is_empty())
    }

    /// Returns the measurement in the evidence of any unchanged device that runs this release.
    pub fn released_measurement(&self) -> [u8; 32] {
        let regions = self.regions().iter().zip(self.trees());
        let digests = regions.map(|(region, tree)| region.common_digest(tree));
        digests.fold(Sha256::new(), Digest::chain_update).finalize().into()
    }

    /// Returns the regions that a domain owns or maps. The domain is clean if they are unchanged.
    pub fn regions_used_by(&self, pd: &str) -> RegionSet {
        let shared = self.coverage().shared.get(pd).into_iter().flatten().copied();
        RegionSet(self.regions_where(|region| region.pd == pd).0 | RegionSet::from_iter(shared).0)
    }

    /// Returns the vault's copy of the regions that the boot loader puts per-device bytes in.
    pub fn booted_bytes(&self) -> Vec<u8> {
        let copy = |region: &Region| {
            let mut bytes = region.bytes.clone();
            for part in region.self_loaded() {
                bytes[region.offsets(part.start..part.end)].fill(0);
            }
            bytes
        };
        self.regions().iter().filter(|region| region.has_placed_bytes()).flat_map(copy).collect()
    }

    pub fn regions_where(&self, condition: impl Fn(&Region) -> bool) -> RegionSet {
        let regions = self.regions().iter().enumerate();
        regions.filter(|(_, region)| condition(region)).map(|(number, _)| number).collect()
    }

    /// Returns attest's settings for checking the vault's clients, or `None` if they do not fit.
    pub fn own_bytes(&self) -> Option<ExcludedBytes> {
        let self_loaded = (0..).zip(self.regions()).flat_map(|(number, region)| {
            region.self_loaded().map(move |part| region.span(number, part.start..part.end))
        });
        let is_all_self_loaded =
            |region: &Region| region.is_all_per_device() && region.has_self_loaded();
        Some(ExcludedBytes {
            spans: List::new(&Vec::from_iter(self.holes().into_iter().chain(self_loaded)))?,
            regions: self.regions_where(Region::has_self_loaded).0.into(),
            whole: self.regions_where(is_all_self_loaded).0.into(),
            never_written: self.regions_where(|region| !region.writes_expected).0.into(),
        })
    }

    /// Returns an entry for each of the vault's clients that has turned off the clean check.
    pub fn unchecked_clients(&self) -> impl Iterator<Item = Unmeasured> {
        let clients = self.vault().into_iter().flat_map(|vault| &vault.clients);
        let unchecked = clients.filter(|client| !client.clean).map(|client| client.pd.clone());
        unchecked.map(|pd| Unmeasured { pd, what: "the vault's clean check".into() })
    }

    /// Returns what signed evidence says nothing about, a line for each domain.
    pub fn left_out_of_evidence(&self) -> Vec<String> {
        let own = self.regions().iter().flat_map(|region| {
            region.per_device.iter().map(|part| {
                let name = part.name.rsplit('/').next().unwrap_or_default();
                let limit = match part.placed {
                    true => "per-device: compared only with what the device booted with",
                    false => "self-loaded",
                };
                Unmeasured { pd: region.pd.clone(), what: format!("{name} ({limit})") }
            })
        });
        let gaps = self.unmeasured().iter().chain(&self.coverage().opted_out).cloned();
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for Unmeasured { pd, what } in gaps.chain(own).chain(self.unchecked_clients()) {
            domains.entry(pd).or_default().push(what);
        }
        domains.iter().map(|(pd, all)| printable(&format!("{pd}: {}", all.join(", ")))).collect()
    }

    /// Returns the vault's settings, without the addresses, which the builder adds. Returns `None`
    /// if the release has no vault, or if a list does not fit.
    pub fn vault_settings(&self) -> Option<manifest::Vault> {
        let offer = self.vault()?;
        let client = |client: &VaultClient| {
            Some(manifest::Client {
                name: List::new(client.pd.as_bytes())?,
                items: client.items.into(),
                bytes: client.bytes.into(),
                is_always_checked: client.clean.into(),
                regions: self.regions_used_by(&client.pd).0.into(),
            })
        };
        let expected = self.regions().iter().zip(self.trees()).map(|(region, tree)| {
            let booted_pages = if region.has_placed_bytes() { tree.shape.pages as u32 } else { 0 };
            Expected {
                digest: region.common_digest(tree),
                booted_pages: booted_pages.into(),
                has_self_loaded: region.has_self_loaded().into(),
            }
        });
        Some(manifest::Vault {
            release: self.release(),
            has_card: offer.has_card.into(),
            rehash_s: offer.rehash_s.into(),
            regions: self.regions_where(|_| true).0.into(),
            expected: List::new(&Vec::from_iter(expected))?,
            measurement: self.released_measurement(),
            clients: List::new(&offer.clients.iter().map(client).collect::<Option<Vec<_>>>()?)?,
            left_out: List::new(self.left_out_of_evidence().join("\n").as_bytes())?,
            ..manifest::Vault::new_zeroed()
        })
    }
}
