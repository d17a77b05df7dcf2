//! What a release's vault is told, and what its measurements come to.

use hydra_manifest::List;
use hydra_manifest::vault::{self as manifest, OwnBytes};
use hydra_protocol::{PAGE, RegionSet};
use sha2::{Digest, Sha256};
use zerocopy::FromZeros;

use crate::{Reference, Region, VaultClient};

impl Region {
    fn is_all_own(&self) -> bool {
        self.per_device.iter().any(|part| (part.start, part.end) == (self.start, self.end))
    }
}

impl Reference {
    /// Whether it has a vault that any domain uses.
    pub fn has_vault_clients(&self) -> bool {
        self.vault().is_some_and(|vault| !vault.clients.is_empty())
    }

    /// The digest that the vault gets for these regions, on any device that runs this release.
    pub fn released_digest(&self, regions: RegionSet) -> [u8; 32] {
        let mut all = Sha256::new();
        let numbered = self.regions().iter().zip(self.trees()).enumerate();
        for (_, (region, tree)) in numbered.filter(|(number, _)| regions.0 >> number & 1 == 1) {
            let pages = (0..region.bytes.len() / PAGE).map(|page| region.common_page(page));
            all.update(match region.per_device[..] {
                [] => tree.root().digest,
                _ if region.is_all_own() => [0; 32],
                _ => pages.fold(Sha256::new(), Digest::chain_update).finalize().into(),
            });
        }
        all.finalize().into()
    }

    /// The same for all regions, as evidence has it.
    pub fn released_measurement(&self) -> [u8; 32] {
        self.released_digest(self.regions_where(|_| true))
    }

    /// The regions that meet a condition.
    pub fn regions_where(&self, condition: impl Fn(&Region) -> bool) -> RegionSet {
        self.regions()
            .iter()
            .enumerate()
            .filter(|(_, region)| condition(region))
            .map(|(number, _)| number)
            .collect()
    }

    /// For attest. `None` if there are too many.
    pub fn own_bytes(&self) -> Option<OwnBytes> {
        Some(OwnBytes {
            spans: List::new(&self.kept_in_healing())?,
            regions: self.regions_where(|region| !region.per_device.is_empty()).0.into(),
            whole: self.regions_where(Region::is_all_own).0.into(),
        })
    }

    /// What evidence says nothing about, a line for each domain.
    pub fn left_out_of_evidence(&self) -> Vec<String> {
        let own = self.regions().iter().flat_map(|region| {
            let name =
                |part: &crate::Part| part.name.rsplit('/').next().unwrap_or_default().to_owned();
            region
                .per_device
                .iter()
                .map(move |part| (&region.pd, format!("{} (per-device)", name(part))))
        });
        let mut domains = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (pd, what) in self.unmeasured().iter().map(|gap| (&gap.pd, gap.what.clone())).chain(own)
        {
            domains.entry(pd).or_default().push(what);
        }
        let line = |(pd, all): (&String, Vec<String>)| {
            crate::typed::printable(&format!("{pd}: {}", all.join(", ")))
        };
        domains.into_iter().map(line).collect()
    }

    /// For the vault, but for the addresses. `None` without one, or if something does not fit.
    pub fn vault_settings(&self) -> Option<manifest::Vault> {
        let offer = self.vault()?;
        let client = |client: &VaultClient| {
            let regions = self.regions_where(|region| region.pd == client.pd);
            Some(manifest::Client {
                name: List::new(client.pd.as_bytes())?,
                items: client.items.into(),
                bytes: client.bytes.into(),
                is_always_checked: client.clean.into(),
                regions: regions.0.into(),
                digest: self.released_digest(regions),
            })
        };
        Some(manifest::Vault {
            release: self.release(),
            has_card: offer.has_card.into(),
            rehash_s: offer.rehash_s.into(),
            regions: self.regions_where(|_| true).0.into(),
            never_written: self.regions_where(|region| !region.writes_expected).0.into(),
            clients: List::new(&offer.clients.iter().map(client).collect::<Option<Vec<_>>>()?)?,
            left_out: List::new(self.left_out_of_evidence().join("\n").as_bytes())?,
            ..manifest::Vault::new_zeroed()
        })
    }
}
