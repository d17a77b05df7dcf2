//! Passes on what the user declares to the audit.

use anyhow::{Result, ensure};

use super::Job;
use super::draft::Draft;
use super::wishes::Name;
use crate::system::Element;

impl<'a> Job<'a> {
    pub(super) fn declare_for_audit(&self, draft: &mut Draft) -> Result<()> {
        let wishes = &self.wishes;
        let is_thread = |e: Element, name: &str| {
            (e.is("protection_domain") || e.is("virtual_machine")) && e.get("name") == Some(name)
        };
        let is_memory = |e: Element, name: &str| match e.is("program_image") {
            true => is_thread(e.parent(), name),
            false => e.is("map") && e.get("mr") == Some(name),
        };
        let mut mark = |attribute: &str, elements: Vec<Element>| {
            elements.into_iter().for_each(|element| draft.set(element, attribute, true));
        };
        mark("hydra:driver", self.named(&wishes.drivers, "domain", is_thread)?);
        // Attest waits for its answer, and takes its word that the id is new.
        let giver = wishes.boot_id.iter().map(|end| end.domain.clone());
        let trusted: Vec<_> = wishes.trusted.iter().cloned().chain(giver).collect();
        mark("hydra:trusted", self.named(&trusted, "domain", is_thread)?);
        mark(
            "hydra:writable_code",
            self.named(&wishes.writable_code, "mapped region or domain", is_memory)?,
        );
        Ok(())
    }

    /// The elements that go by any of `names`, each once.
    fn named(
        &self,
        names: &[Name],
        kind: &str,
        is_named: impl Fn(Element, &str) -> bool,
    ) -> Result<Vec<Element<'a>>> {
        let (all, is) = (
            || self.system.root.descendants(),
            |e, name: &Name| is_named(e, name.get_ref().trim()),
        );
        for name in names {
            let problem = format!("the system has no {kind} {name}");
            ensure!(all().any(|element| is(element, name)), self.wishes.error(name, problem));
        }
        Ok(all().filter(|element| names.iter().any(|name| is(*element, name))).collect())
    }
}
