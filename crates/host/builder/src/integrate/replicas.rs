//! Declares the domains that are to be replicated.

use anyhow::Result;

use super::application::Application;
use super::config::{attributes, means};
use super::draft::Draft;
use crate::description::{Element, escaped};
use crate::domains::Naming;

impl Application<'_> {
    pub(super) fn declare_replicas(&self, draft: &mut Draft) -> Result<()> {
        for (name, table) in &self.config.replicate {
            let domain = self.system.element(self.domain(name)?);
            let copies = table.copies;
            let times =
                attributes([("timeout_ms", table.timeout_ms), ("check_ms", table.check_ms)]);
            let join = |cores: &[u32]| Vec::from_iter(cores.iter().map(u32::to_string)).join(" ");
            let cores = attributes([("cores", table.cores.as_deref().map(join))]);
            let policy =
                attributes([("on_difference", table.on_difference.as_deref().map(escaped))]);
            let ticker = Naming::Prefixed.domain("ticker");
            let element = format!(
                r#"<hydra:replicate copies="{copies}"{times}{cores}{policy} ticker="{ticker}"/>"#
            );
            draft.append(domain, element, self.config.place(name));
            draft.note(domain, format!("runs as {copies} copies, each with its budget. A voter, with the same, gets its channels and shared memory"));
            if domain.is_set("passive") {
                draft.note(domain, "is no longer passive, so that a copy which hangs cannot keep its caller's time");
            }
        }
        Ok(())
    }

    /// Returns how many copies a domain is to have, if it is replicated.
    pub(super) fn copies_of(&self, domain: Element) -> Option<u32> {
        let mut all = self.config.replicate.iter().filter(|_| domain.is("protection_domain"));
        all.find(|(name, _)| means(name, domain.name())).map(|(_, replicate)| replicate.copies)
    }
}
