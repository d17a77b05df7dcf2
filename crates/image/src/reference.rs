//! Reads the reference out of the edited image.

use anyhow::{Context, Result};
use hydra_files::{Part, Reference, Region, Unmeasured};
use sha2::{Digest, Sha256};

use crate::editor::Editor;
use crate::parts::{self, Kind};
use crate::target::Target;

impl Editor<'_> {
    /// The reference, read through each target's own page tables in the final image.
    pub fn reference(&self) -> Result<Reference> {
        let name = |domain: usize| self.system.domains[domain].name.to_owned();
        let supervised = self.plan.children.iter().map(|child| (child.id, name(child.domain)));
        let regions = self.plan.targets.iter().map(|target| self.region(target));
        let reference = Reference::new(supervised.collect(), regions.collect::<Result<_>>()?);
        Ok(reference
            .taken_from(hex::encode(Sha256::digest(self.image.bytes())), self.unmeasured()?))
    }

    fn region(&self, target: &Target) -> Result<Region> {
        let (pd, program) =
            (self.system.domains[target.domain].name, &self.plan.programs[target.domain]);
        let size = self.size_of(target);
        let (name, start, end) = (&target.name, target.start, target.start + size);
        let bytes = self.image.read(pd, start..end);
        let mut bytes = bytes.with_context(|| format!("{pd}/{name} cannot be attested"))?;
        for hole in &target.holes {
            bytes[(hole.start - start) as usize..(hole.end - start) as usize].fill(0);
        }
        let sized =
            |part: &Part| Part { end: if part.padded { end } else { part.end }, ..part.clone() };
        let symbols = program.symbols.iter().filter(|s| s.start < end && start < s.end).cloned();
        let symbols = symbols.collect();
        Ok(Region {
            pd: pd.into(),
            name: name.into(),
            start,
            end,
            page_size: self.image.mapping(pd, start)?.size as usize,
            writable: !target.writers.is_empty(),
            writes_expected: target.writes_expected,
            symbols,
            holes: target.holes.clone(),
            per_device: target.per_device.iter().map(sized).collect(),
            bytes,
        })
    }

    /// All the memory of every domain that is in no target.
    fn unmeasured(&self) -> Result<Vec<Unmeasured>> {
        let mut all = Vec::new();
        for (index, domain) in self.system.domains.iter().enumerate() {
            let own: Vec<_> =
                self.plan.targets.iter().filter(|target| target.domain == index).collect();
            let mut left = vec!["everything"];
            if !own.is_empty() {
                let program = &self.plan.programs[index];
                let has = |pages: &[u64]| {
                    own.iter().any(|t| t.memory.is_none() && pages.contains(&t.start))
                };
                let declared = parts::declared(domain.element, program)?;
                let mutable =
                    declared.iter().filter(|part| part.kind == Kind::Mutable).map(|part| part.name);
                let mapped = domain.element.children("map").filter_map(|map| map.get("mr"));
                let mapped =
                    mapped.filter(|name| self.plan.targets.iter().all(|t| t.memory != Some(name)));
                let data = if has(&program.data) { "other data" } else { "data" };
                let code = (!has(&program.code)).then_some("code");
                left =
                    code.into_iter().chain(mutable).chain(mapped).chain([data, "stack"]).collect();
            }
            all.extend(
                left.into_iter()
                    .map(|what| Unmeasured { pd: domain.name.into(), what: what.into() }),
            );
        }
        Ok(all)
    }
}
