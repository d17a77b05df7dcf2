//! Declares the domains that are to be replicated.

use anyhow::Result;

use super::config::{Replicate, attributes, means};
use super::draft::Draft;
use super::job::Job;
use crate::description::{Element, escaped};
use crate::domains::Naming;

impl Job<'_> {
    pub(super) fn declare_replicas(&self, draft: &mut Draft) -> Result<()> {
        for (name, Replicate { copies, cores, on_difference, timeout_ms, check_ms }) in
            &self.config.replicate
        {
            let domain = self.system.element(self.domain(name)?);
            let cores = cores
                .as_ref()
                .map(|cores| Vec::from_iter(cores.iter().map(u32::to_string)).join(" "));
            let settings = [
                attributes([
                    ("copies", Some(*copies)),
                    ("timeout_ms", *timeout_ms),
                    ("check_ms", *check_ms),
                ]),
                attributes([
                    ("cores", cores),
                    ("on_difference", on_difference.as_deref().map(escaped)),
                ]),
            ];
            let element = format!(
                r#"<hydra:replicate{} ticker="{}"/>"#,
                settings.concat(),
                Naming::Prefixed.domain("ticker")
            );
            draft.append(domain, element, self.config.place(name));
            draft.tell(domain, format!("runs as {copies} copies, each with its budget. A voter, with the same, gets its channels and shared memory"));
            if domain.is_set("passive") {
                draft.tell(domain, "is no longer passive, so that a copy which hangs cannot keep its caller's time");
            }
        }
        Ok(())
    }

    /// How many copies a domain is to have, if it is replicated.
    pub(super) fn copies_of(&self, domain: Element) -> Option<u32> {
        let mut all = self.config.replicate.iter().filter(|_| domain.is("protection_domain"));
        all.find(|(name, _)| means(name, domain.name())).map(|(_, replicate)| replicate.copies)
    }
}
