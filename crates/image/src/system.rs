//! Reads a system description: Microkit's, plus the `hydra:` elements and attributes.
//!
//! Only what this tool needs is checked here. The Microkit tool checks the rest.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use hydra_identity::Record;
use hydra_manifest::{Hardware, Labels, Supervision, Targets};
use hydra_protocol::PAGE;
use roxmltree::{Document, Node};

use crate::capdl::{BOOT_SLOTS, LARGE_FRAME};
use crate::ranges::overlap;

pub const NAMESPACE: &str = "urn:hydra:system:1";

/// Microkit's own domain, which takes the faults of those without a parent.
pub const MONITOR: &str = "monitor";

/// Microkit's default.
const STACK_SIZE: u64 = 0x2000;

pub const LEAST_BUDGET: u64 = 20;

/// No address, size or time comes near this, and sums and products of smaller numbers are safe.
const NUMBER_LIMIT: u64 = 1 << 48;

/// What a `hydra:fill` region holds.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Fill {
    Secret,
    Targets,
    Supervision,
    Network,
    Labels,
    Hardware,
}

impl Fill {
    /// Each one's name and size.
    pub const ALL: [(Self, &str, usize); 6] = [
        (Self::Secret, "secret", size_of::<Record>()),
        (Self::Targets, "targets", size_of::<Targets>()),
        (Self::Supervision, "supervision", size_of::<Supervision>()),
        (Self::Network, "network", size_of::<Record>()),
        (Self::Labels, "labels", size_of::<Labels>()),
        (Self::Hardware, "hardware", size_of::<Hardware>()),
    ];
}

/// An element of the description, able to say where it stands.
#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub node: Node<'a, 'a>,
    path: &'a Path,
}

impl<'a> Element<'a> {
    pub fn error(self, problem: impl std::fmt::Display) -> Error {
        anyhow!("{}: {problem}", self.place())
    }

    /// Its file and line.
    pub fn place(self) -> String {
        format!("{}:{}", self.path.display(), self.line())
    }

    pub fn is(self, name: &str) -> bool {
        let tag = self.node.tag_name();
        match name.strip_prefix("hydra:") {
            Some(name) => tag.namespace() == Some(NAMESPACE) && tag.name() == name,
            None => tag.namespace().is_none() && tag.name() == name,
        }
    }

    pub fn children(self, name: &'a str) -> impl Iterator<Item = Self> {
        self.node.children().map(move |node| Self { node, ..self }).filter(move |e| e.is(name))
    }

    pub fn parent(self) -> Self {
        Self { node: self.node.parent().unwrap_or(self.node), ..self }
    }

    pub fn line(self) -> u32 {
        self.node.document().text_pos_at(self.node.range().start).row
    }

    /// A number, or `default` if it is absent.
    pub fn number_or(self, attribute: &str, default: u64) -> Result<u64> {
        self.get(attribute).map_or(Ok(default), |_| self.number(attribute))
    }

    /// A domain's or a virtual machine's budget and period, in microseconds.
    pub fn budget(self) -> Result<(u64, u64)> {
        let budget = self.number_or("budget", 1000)?;
        Ok((budget, self.number_or("period", budget)?))
    }

    pub fn descendants(self) -> impl Iterator<Item = Self> {
        self.node.descendants().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    pub fn get(self, attribute: &str) -> Option<&'a str> {
        let (namespace, name) = match attribute.strip_prefix("hydra:") {
            Some(name) => (Some(NAMESPACE), name),
            None => (None, attribute),
        };
        let mut attributes = self.node.attributes();
        Some(attributes.find(|a| a.namespace() == namespace && a.name() == name)?.value())
    }

    pub fn text(self, attribute: &str) -> Result<&'a str> {
        let tag = self.node.tag_name().name();
        self.get(attribute).ok_or_else(|| self.error(format!("<{tag}> needs `{attribute}`")))
    }

    /// An attribute that becomes part of a symbol's name.
    pub fn identifier(self, attribute: &str) -> Result<&'a str> {
        let name = self.text(attribute)?;
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
        if !plain || !(1..=32).contains(&name.len()) {
            return Err(
                self.error(format!("{name:?} must be 1 to 32 of A-Z, a-z, 0-9, _, - and ."))
            );
        }
        Ok(name)
    }

    /// A number as Microkit reads it: decimal, or hexadecimal after `0x`.
    pub fn number(self, attribute: &str) -> Result<u64> {
        let text = self.text(attribute)?.replace('_', "");
        let number =
            text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
        let number = number.ok().filter(|number| *number < NUMBER_LIMIT);
        number.ok_or_else(|| self.error(format!("`{attribute}` is not a number below 2^48")))
    }

    /// Whether a `<map>` allows writing, as one without `perms` does.
    pub fn is_writable(self) -> bool {
        self.get("perms").is_none_or(|perms| perms.contains('w'))
    }

    pub fn is_executable(self) -> bool {
        self.get("perms").is_some_and(|perms| perms.contains('x'))
    }

    /// Whether it is a domain or a guest.
    pub fn is_thread(self) -> bool {
        self.is("protection_domain") || self.is("virtual_machine")
    }

    pub fn is_set(self, flag: &str) -> bool {
        self.get(flag) == Some("true")
    }

    /// The physical addresses of a `<memory_region>` that gives them.
    pub fn physical(self) -> Result<Option<Range<u64>>> {
        let start = self.get("phys_addr").map(|_| self.number("phys_addr")).transpose()?;
        let size = self.number_or("size", PAGE as u64)?;
        Ok(start.map(|start| start..start + size))
    }
}

/// A protection domain.
pub struct Domain<'a> {
    pub element: Element<'a>,
    pub name: &'a str,
    /// Its `<program_image>`.
    pub image: Element<'a>,
    pub stack_size: u64,
}

/// A parsed description.
pub struct System<'a> {
    pub root: Element<'a>,
    pub domains: Vec<Domain<'a>>,
}

impl<'a> System<'a> {
    pub fn parse_xml(text: &'a str, path: &Path) -> Result<Document<'a>> {
        Document::parse(text).with_context(|| format!("{} is not well-formed XML", path.display()))
    }

    pub fn new(document: &'a Document<'a>, path: &'a Path) -> Result<Self> {
        let root = Element { node: document.root_element(), path };
        root.descendants().try_for_each(check_extensions)?;
        root.children("memory_region").try_for_each(check_size)?;
        let mut domains = Vec::new();
        for element in root.descendants().filter(|element| element.is("protection_domain")) {
            let image = element.children("program_image").next();
            let image =
                image.ok_or_else(|| element.error("this domain needs a <program_image>"))?;
            // The Microkit tool lets a smaller one through, and the image then hangs.
            ensure!(
                element.budget()?.0 >= LEAST_BUDGET,
                element.error("seL4 takes no budget under 20 µs; raise it")
            );
            domains.push(Domain {
                element,
                name: element.text("name")?,
                image,
                stack_size: element.number_or("stack_size", STACK_SIZE)?,
            });
        }
        Ok(Self { root, domains })
    }

    /// The name of the domain with this index. The monitor comes after all that are described.
    pub fn name(&self, domain: usize) -> &'a str {
        self.domains.get(domain).map_or(MONITOR, |domain| domain.name)
    }

    /// Likewise its element. The monitor's is the root, which declares nothing for it.
    pub fn element(&self, domain: usize) -> Element<'a> {
        self.domains.get(domain).map_or(self.root, |domain| domain.element)
    }

    /// Every domain and guest.
    pub fn threads(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.root.descendants().filter(|element| element.is_thread())
    }

    /// Why attest cannot rely on what it would read in a region, and the element that says so.
    pub fn why_unmeasurable(&self, region: &'a str) -> Option<(Element<'a>, &'static str)> {
        let mut setvars = self.root.descendants().filter(|e| e.get("region_paddr") == Some(region));
        let placed =
            setvars.next().or(self.region(region).filter(|r| r.get("phys_addr").is_some()));
        let uncached = self.maps_of(region).find(|map| map.get("cached") == Some("false"));
        placed
            .map(|at| (at, "it has a physical address, so a device may write it by DMA"))
            .or(uncached.map(|at| (at, "this mapping is uncached")))
    }

    /// Whether a region comes from a file, and nothing can change it.
    pub fn is_constant(&self, region: &'a str) -> bool {
        self.region(region).is_some_and(|region| region.get("prefill_path").is_some())
            && self.maps_of(region).all(|map| !map.is_writable())
            && self.why_unmeasurable(region).is_none()
    }

    /// The `<memory_region>` that takes any of these physical addresses.
    pub fn region_at(&self, addresses: &Range<u64>) -> Option<Element<'a>> {
        let is_there = |place: Range<u64>| overlap(&place, addresses);
        self.root
            .children("memory_region")
            .find(|r| r.physical().ok().flatten().is_some_and(is_there))
    }

    /// Gives an error about running out of room the line of the largest region.
    pub fn blame_size(&self, error: Error) -> Error {
        let text = format!("{error:#}");
        let sized =
            self.root.children("memory_region").filter(|region| region.get("phys_addr").is_none());
        match sized.max_by_key(|region| region.number_or("size", 0).ok()) {
            Some(largest) if ["page_size=", "allocate", "untyped"].iter().any(|word| text.contains(word)) => {
                largest.error(format!("the system is too large to boot, and this is its largest region; shrink it. {text}"))
            }
            _ => error,
        }
    }

    /// The `<memory_region>` with this name.
    pub fn region(&self, name: &str) -> Option<Element<'a>> {
        self.root.children("memory_region").find(|region| region.get("name") == Some(name))
    }

    /// Every `<map>` of a region, in domains and in virtual machines.
    pub fn maps_of(&self, region: &'a str) -> impl Iterator<Item = Element<'a>> {
        self.root.descendants().filter(move |map| map.is("map") && map.get("mr") == Some(region))
    }

    /// A domain that reads a filled region, and the address at which it does.
    pub fn reader_of(&self, fill: Fill) -> Result<(usize, u64)> {
        let (_, name, _) = Fill::ALL[fill as usize];
        let mut regions =
            self.root.children("memory_region").filter(|r| r.get("hydra:fill") == Some(name));
        let (Some(region), None) = (regions.next(), regions.next()) else {
            return Err(self.root.error(format!("exactly one region needs hydra:fill=\"{name}\"")));
        };
        let mut maps = self.maps_of(region.text("name")?);
        let map = maps.next().ok_or_else(|| region.error("no domain maps this region"))?;
        if let Some(second) = maps.next().filter(|_| fill != Fill::Network) {
            return Err(second.error(format!("only one domain may map the {name} region")));
        }
        if let Some(map) = self.maps_of(region.text("name")?).find(|map| map.is_writable()) {
            return Err(map.error(format!("the {name} region must be mapped with perms=\"r\"")));
        }
        let reader = self.domains.iter().position(|d| map.node.parent() == Some(d.element.node));
        Ok((reader.ok_or_else(|| map.error("only a domain may map this"))?, map.number("vaddr")?))
    }
}

/// Text that can stand in an attribute, and reads back the same.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '"' | '\t' | '\n' | '\r' => format!("&#{};", u32::from(c)),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

/// The Microkit tool would list each frame of a region that can never boot, until memory runs out.
fn check_size(region: Element) -> Result<()> {
    let size = region.number_or("size", 0)?;
    let largest = if size.is_multiple_of(LARGE_FRAME as u64) { LARGE_FRAME } else { PAGE };
    let frames = size / region.number_or("page_size", largest as u64)?.max(1);
    let problem = format!("this has {frames} pages, and Microkit can boot {BOOT_SLOTS}; shrink it");
    ensure!(frames <= BOOT_SLOTS as u64, region.error(problem));
    Ok(())
}

/// Refuses a misspelt or misplaced extension, which would otherwise be dropped without a word.
fn check_extensions(element: Element) -> Result<()> {
    let tag = element.node.tag_name();
    let allowed: &[&str] = match (tag.namespace(), tag.name()) {
        (None, "map") => &["as", "writable_code", "unmeasured_code"],
        (None, "program_image") => &["writable_code"],
        (None, "virtual_machine") => &["trusted", "driver", "own_timing"],
        (None, "memory_region") => &["fill"],
        (None, "protection_domain") => {
            &["on_locked_write", "trusted", "driver", "steers_dma", "own_timing"]
        }
        (None, _) => &[],
        (Some(NAMESPACE), "attestable") => &["name", "mr", "elf", "writes", "kind", "locks"],
        (Some(NAMESPACE), "part") => &["symbol", "section", "kind", "locks"],
        (Some(NAMESPACE), "mac") => &["vaddr"],
        (Some(NAMESPACE), "device") => &["name", "vaddr", "irq_id", "optional"],
        (Some(NAMESPACE), "restart") => &[],
        (Some(namespace), name) => {
            return Err(element.error(format!("<{name}> of {namespace} is unknown")));
        }
    };
    let ours = tag.namespace().is_some();
    if ours && !element.node.parent().is_some_and(|p| p.has_tag_name("protection_domain")) {
        return Err(element.error(format!("<hydra:{}> belongs in a domain", tag.name())));
    }
    for attribute in element.node.attributes().filter(|a| ours || a.namespace().is_some()) {
        let namespace = if ours { None } else { Some(NAMESPACE) };
        if attribute.namespace() != namespace || !allowed.contains(&attribute.name()) {
            return Err(element.error(format!("<{}> has no `{}`", tag.name(), attribute.name())));
        }
        let [one, other] = match attribute.name() {
            "trusted" | "driver" | "steers_dma" | "own_timing" | "writable_code"
            | "unmeasured_code" | "optional" => ["true", "false"],
            "locks" => ["required", "optional"],
            _ => continue,
        };
        let problem = format!("`{}` is either {one} or {other}", attribute.name());
        ensure!([one, other].contains(&attribute.value()), element.error(problem));
    }
    Ok(())
}
