//! Marks the user's declarations, and the domains that steer DMA, in the description for the audit.

use anyhow::{Result, ensure};

use super::application::Application;
use super::config::{Name, means};
use super::draft::Draft;
use crate::description::Element;

impl<'a> Application<'a> {
    pub(super) fn declare_for_audit(&self, draft: &mut Draft) -> Result<()> {
        let config = &self.config;
        let thread = |e: Element<'a>| e.is_thread().then(|| e.name());
        let domain = |e: Element<'a>| e.is("protection_domain").then(|| e.name());
        let map = |e: Element<'a>| e.get("mr").filter(|_| e.is("map"));
        let memory = |e: Element<'a>| e.is("program_image").then(|| e.parent().name()).or(map(e));
        let writable = "mapped region or domain";
        for (attribute, elements) in [
            ("hydra:driver", self.named(&config.drivers, "domain or guest", thread)?),
            ("hydra:trusted", self.named(&config.all_trusted(), "domain or guest", thread)?),
            ("hydra:writable_code", self.named(&config.writable_code, writable, memory)?),
            ("hydra:unmeasured_code", self.named(&config.unmeasured_code, "mapped region", map)?),
            ("hydra:expected_faults", self.named(&config.expected_faults, "domain", domain)?),
        ] {
            elements.into_iter().for_each(|element| draft.set(element, attribute, true));
        }
        for (domain, how) in self.dma_steerers()? {
            draft.set(domain, "hydra:steers_dma", true);
            draft.note(domain, format!("counts as trusted, since it steers DMA: {how}"));
        }
        Ok(())
    }

    /// Returns the elements that go by any of `names`, each once. Refuses a name that matches none.
    pub(super) fn named(
        &self,
        names: &[Name],
        kind: &str,
        key_of: impl Fn(Element<'a>) -> Option<&'a str>,
    ) -> Result<Vec<Element<'a>>> {
        let all = || self.system.root.descendants();
        let is = |element, name: &Name| key_of(element).is_some_and(|own| means(name, own));
        for name in names {
            let problem = format!("the system has no {kind} {name}");
            ensure!(all().any(|element| is(element, name)), self.config.error(name, problem));
        }
        Ok(all().filter(|element| names.iter().any(|name| is(*element, name))).collect())
    }
}
