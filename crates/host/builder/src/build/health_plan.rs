//! Lists the domains that must report their health before a trial is kept.

use anyhow::{Result, ensure};

use super::region_plan::Planner;
use super::replicas::ReplicaPlan;
use crate::ranges::page_of;

/// The word that a reporting domain sets. The kit's `hydra_app.h` and `hydra-app` define it.
const SYMBOL: &str = "hydra_health";

/// Where the fault handler sees the page of the first domain's word.
pub const HEALTH_WINDOWS: u64 = 0x1200_0000;

pub struct Reporter {
    pub domain: usize,
    /// The virtual address of the domain's [`SYMBOL`].
    pub word: u64,
}

impl Planner<'_, '_> {
    pub fn reporters(&self, replicas: &[ReplicaPlan]) -> Result<Vec<Reporter>> {
        let system = self.system;
        let mut reporters = Vec::new();
        for domain in 0..system.domains.len() {
            let Some(element) = system.element(domain).children("hydra:reports_health").next()
            else {
                continue;
            };
            // The voter keeps all copies alike, so the first speaks for them.
            if replicas.iter().any(|plan| plan.copies[1..].contains(&domain)) {
                continue;
            }
            let name = system.name(domain);
            let program = &self.programs[domain];
            ensure!(domain != self.attest, element.error("attest cannot report its health"));
            let word = program.symbol(SYMBOL).ok().filter(|word| {
                let is_data = program.data.contains(&page_of(word.start));
                is_data && word.start % 8 == 0 && word.end == word.start + 8
            });
            let problem = format!(
                "{name}'s program has no word {SYMBOL}; call `hydra_report_healthy` of hydra_app.h, \
                 or `report_healthy` of the crate hydra-app, as in docs/guides/integrate.md"
            );
            let word = word.ok_or_else(|| element.error(problem))?;
            reporters.push(Reporter { domain, word: word.start });
        }
        Ok(reporters)
    }
}
