//! Finds every declaration that a system needs in its `attest.toml`.
//!
//! `init` writes the declarations down, and `integrate` names all that are missing. The audit does
//! not rely on this module: it finds the same facts again, in the finished image.

use anyhow::{Result, bail};
use hydra_files::typed::printable;

use super::application::Application;
use super::config::{List, means, quoted};
use super::dma::Registers;
use crate::description::Element;

/// A name that one of the lists in `attest.toml` must have.
pub struct Need<'a> {
    pub list: List,
    pub name: String,
    /// The reason, as a sentence without its full stop.
    pub why: String,
    /// The element of the description that makes the declaration necessary.
    pub element: Element<'a>,
}

struct Needs<'a>(Vec<Need<'a>>);

impl<'a> Needs<'a> {
    /// Adds a need unless it is listed already, and returns whether it was new.
    fn add(&mut self, list: List, name: &str, element: Element<'a>, why: String) -> bool {
        let is_new = !self.has(list, name);
        self.0.extend(is_new.then(|| Need { list, name: name.into(), why, element }));
        is_new
    }

    fn has(&self, list: List, name: &str) -> bool {
        self.0.iter().any(|need| need.list == list && need.name == name)
    }
}

impl<'a> Application<'a> {
    /// Refuses a file that lacks a declaration. The error gives the lines that would complete it.
    pub(super) fn check_declarations(&self) -> Result<()> {
        let declared = |list: List| self.config.list(list);
        let mut missing = self.needs()?;
        missing.retain(|need| !declared(need.list).iter().any(|name| means(name, &need.name)));
        // The domain that gives the boot id is trusted without being listed.
        let trusted = self.config.all_trusted();
        missing.retain(|n| n.list != List::Trusted || !trusted.iter().any(|t| means(t, &n.name)));
        let mut reasons = Vec::new();
        for Need { list, name, why, element } in &missing {
            let fix = format!("add {} to `{}`", quoted(name), list.key());
            reasons.push(format!("{}: {why}; {fix}", element.place()));
        }
        let mut lines = Vec::new();
        for list in List::ALL.into_iter().filter(|list| missing.iter().any(|n| n.list == *list)) {
            let added = missing.iter().filter(|need| need.list == list).map(|need| &need.name);
            lines.push(list.line(declared(list).iter().map(|name| name.get_ref()).chain(added)));
        }
        if let Some((region, free)) = self.identity_clash()? {
            let why = "the boot loader leaves the identity here; have it use other RAM";
            reasons.push(format!("{}: {why}", region.place()));
            lines.push(format!("identity-address = {free:#x}"));
        }
        if reasons.is_empty() {
            return Ok(());
        }
        let indented = |lines: &[String]| {
            String::from_iter(lines.iter().map(|l| format!("\n  {}", printable(l))))
        };
        bail!(
            "{} lacks declarations that this system needs:{}\nIf you agree, put these lines below `version`:{}",
            self.config.path().display(),
            indented(&reasons),
            indented(&lines)
        )
    }

    /// Returns all needed declarations, whether or not the file has them.
    pub(super) fn needs(&self) -> Result<Vec<Need<'a>>> {
        let mut needs = Needs(Vec::new());
        for device in self.board.devices.keys() {
            if let Some(element) = self.clash_with(device)? {
                needs.add(List::Keeps, device, element, format!("your system drives the {device}"));
            }
        }
        for thread in self.system.threads() {
            self.find_hardware(thread, &mut needs)?;
        }
        self.find_controllers(&mut needs)?;
        self.find_code(&mut needs);
        Ok(needs.0)
    }

    fn find_hardware(&self, thread: Element<'a>, needs: &mut Needs<'a>) -> Result<()> {
        let name = thread.name();
        for Registers { map, name: what, can_do_dma } in self.registers_of(thread)? {
            needs.add(List::Drivers, name, map, format!("{name} holds the device {what}"));
            if can_do_dma {
                let why = format!("{name} can reach all RAM by DMA, through {what}");
                needs.add(List::Trusted, name, map, why);
            }
        }
        if thread.is_set("smc") {
            needs.add(List::Trusted, name, thread, format!("{name} can call the firmware"));
        }
        Ok(())
    }

    /// Adds each domain that controls a trusted one, since it can make that domain do anything.
    fn find_controllers(&self, needs: &mut Needs<'a>) -> Result<()> {
        let steerers = self.dma_steerers()?;
        let declared = self.config.all_trusted();
        let steers = |name: &str| steerers.iter().any(|(domain, _)| domain.name() == name);
        // List each controller, the domain or guest that it controls, and the element that says so.
        let children = self.system.threads().map(|child| (child.parent(), child.name(), child));
        let caps = self.system.root.descendants().filter(|cap| cap.parent().is("cspace"));
        let caps = caps.map(|cap| (cap.parent().parent(), cap.get("pd").unwrap_or_default(), cap));
        let controls: Vec<_> =
            children.chain(caps).filter(|(holder, ..)| holder.is_thread()).collect();
        loop {
            let mut has_grown = false;
            for (holder, held, element) in &controls {
                let is_trusted = needs.has(List::Trusted, held)
                    || steers(held)
                    || declared.iter().any(|name| means(name, held));
                let holder = holder.name();
                if is_trusted && !steers(holder) {
                    let why = format!("{holder} controls {held}, which is trusted");
                    has_grown |= needs.add(List::Trusted, holder, *element, why);
                }
            }
            if !has_grown {
                return Ok(());
            }
        }
    }

    fn find_code(&self, needs: &mut Needs<'a>) {
        for (domain, program) in self.system.domains.iter().zip(&self.programs) {
            if program.has_writable_code() {
                let why =
                    format!("{} has code in a page that it must be able to write", domain.name);
                needs.add(List::WritableCode, domain.name, domain.image, why);
            }
        }
        let code = self.system.all("map").filter(|map| map.is_executable());
        let code: Vec<_> =
            code.map(|map| (map, map.parent().name(), map.get("mr").unwrap_or_default())).collect();
        for (map, owner, region) in &code {
            if map.parent().maps(region).any(Element::is_writable) {
                let why = format!("{owner} can both write and run {region}");
                needs.add(List::WritableCode, region, *map, why);
            }
        }
        for (map, owner, region) in code {
            // A declaration as writable code also allows the code to be unmeasured.
            let is_writable_code = needs.has(List::WritableCode, region)
                || self.config.writable_code.iter().any(|name| means(name, region));
            if !is_writable_code && !self.is_measured(region) {
                let why = format!("{owner} can run {region}, which nothing measures");
                needs.add(List::UnmeasuredCode, region, map, why);
            }
        }
    }
}
