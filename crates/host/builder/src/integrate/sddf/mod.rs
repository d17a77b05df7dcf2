//! Makes HYDRA one more client of an sDDF system. `docs/guides/sddf.md` is the guide.
//!
//! This module does to the finished build what `sdfgen` would have done for another client: it adds
//! queues and channels to the description, and an entry to each virtualiser's settings. The
//! settings are changed in copies of the programs.

mod disk;
mod macs;
mod network;

pub use network::Virtualisers;

use anyhow::{Result, bail, ensure};
use hydra_sddf::settings::{self, Mapping, Settings};

use super::application::Application;
use super::draft::Draft;
use crate::description::{Element, escaped};

/// The room for each mapping that is added to the application's domains.
const STRIDE: u64 = 1 << 28;

/// A domain's settings, as they are being changed.
struct Configured<'a, S> {
    domain: usize,
    element: Element<'a>,
    settings: Box<S>,
}

impl<'a> Application<'a> {
    fn added_mapping(&self, index: usize) -> u64 {
        self.board.architecture.addresses().sddf_queues + index as u64 * STRIDE
    }

    fn having(&self, section: &'static str) -> impl Iterator<Item = usize> {
        (0..self.programs.len())
            .filter(move |domain| self.programs[*domain].section(section).is_some())
    }

    fn settings<S: Settings>(&self, domain: usize) -> Result<Configured<'a, S>> {
        let program = &self.programs[domain];
        let element = self.system.element(domain);
        let Some((_, in_file)) = program.section(S::SECTION) else {
            let fix = S::NAMED_DOMAIN;
            bail!(element.error(format!(
                "{} has no {}; name sDDF's {fix}",
                element.name(),
                S::SECTION
            )));
        };
        let bytes = &program.file[in_file];
        let Ok(settings) = S::read_from_bytes(bytes) else {
            let why = format!("it has {} bytes, and not {}", bytes.len(), size_of::<S>());
            return Err(unknown_layout::<S>(element, &why));
        };
        let why = "it does not start with sDDF's mark, as if the build had not filled it in";
        ensure!(bytes.starts_with(S::MAGIC), unknown_layout::<S>(element, why));
        Ok(Configured { domain, element, settings: Box::new(settings) })
    }

    fn free_channel(&self, virtualiser: Element<'a>) -> Result<u8> {
        let problem = "HYDRA needs a channel here, and all are taken; remove a client";
        self.system.free_channels(virtualiser).next().ok_or_else(|| virtualiser.error(problem))
    }

    /// Gives the domain a copy of its program, with the changed settings.
    fn save<S: Settings>(&self, configured: &Configured<S>, draft: &mut Draft) -> Result<()> {
        let domain = configured.domain;
        let program = &self.programs[configured.domain];
        let mut file = program.file.clone();
        let (_, in_file) = program.section(S::SECTION).unwrap_or_default();
        file[in_file].copy_from_slice(configured.settings.as_bytes());
        let path = draft.add_file(format!("hydra_program_{domain}.elf"), &file)?;
        draft.set(self.system.domains[domain].image, "path", path);
        Ok(())
    }
}

impl<'a, S: Settings> Configured<'a, S> {
    /// Finds the `<map>` that the settings refer to. Finding it also shows that the settings have
    /// the layout that HYDRA expects.
    fn map(&self, mapping: &Mapping) -> Result<Element<'a>> {
        let address = mapping.address.get();
        let found =
            self.element.children("map").find(|map| map.number("vaddr").ok() == Some(address));
        let why = format!(
            "read that way, it refers to {address:#x}, where this description maps nothing"
        );
        found.ok_or_else(|| unknown_layout::<S>(self.element, &why))
    }
}

fn unknown_layout<S: Settings>(domain: Element, why: &str) -> anyhow::Error {
    let name = domain.name();
    let section = S::SECTION;
    let version = settings::VERSION;
    let instead = S::ALTERNATIVE;
    domain.error(format!(
        "{section} of {name} is not laid out as in sDDF {version}, the one layout that HYDRA knows: {why}; \
         build the system with that version, or {instead}"
    ))
}

fn add_map(
    domain: Element,
    region: &str,
    (address, size): (u64, u64),
    perms: &str,
    draft: &mut Draft,
) -> Mapping {
    let map = format!(r#"<map mr="{}" vaddr="{address:#x}" perms="{perms}"/>"#, escaped(region));
    draft.append(domain, map, domain.place());
    Mapping { address: address.into(), size: size.into() }
}
