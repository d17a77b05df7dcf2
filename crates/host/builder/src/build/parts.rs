//! Reads which byte ranges of a program are fixed, per-device, self-loaded or mutable. Each
//! `<hydra:part>` declares one section or symbol.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::description::Element;
use crate::elf::Program;
use crate::ranges::{joined, overlap, without};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Fixed,
    /// The loader puts the bytes in place if `placed` is true, and otherwise the domain loads them.
    PerDevice {
        placed: bool,
    },
    Mutable,
}

impl Kind {
    pub fn of(element: Element) -> Result<Self> {
        match element.get("kind") {
            None | Some("fixed") => Ok(Self::Fixed),
            Some("per-device") => Ok(Self::PerDevice { placed: true }),
            Some("self-loaded") => Ok(Self::PerDevice { placed: false }),
            Some("mutable") => Ok(Self::Mutable),
            Some(_) => Err(element.error("`kind` is fixed, per-device, self-loaded or mutable")),
        }
    }
}

/// The names under which a verdict lists a `<hydra:mac>` that comes from the identity as left out.
const MAC: &str = "HYDRA's MAC address";
const DERIVED_MAC: &str = "a client's MAC address";

/// The name of the per-device part that is the MAC address of one of the application's clients.
pub const CLIENTS_MAC: &str = "mac-address";

pub const MAC_BYTES: u64 = 6;

/// The byte range of a `<hydra:part>`, of a `<hydra:mac>`, or of a section known to be constant.
#[derive(Clone)]
pub struct Declared<'a> {
    pub element: Element<'a>,
    pub name: &'a str,
    pub addresses: Range<u64>,
    pub kind: Kind,
    /// Whether the range is measured without having been declared.
    pub by_default: bool,
    /// Whether a write to the range is normal. Its bytes are measured all the same.
    pub writes_expected: bool,
}

/// Returns whether the user has opted out of tracking for what an element declares.
pub fn is_untracked(element: Element) -> bool {
    element.get("writes") == Some("expected")
}

/// Returns a domain's byte ranges: its constants, and then the declared ranges, the larger first. A
/// range overrides those before it.
pub fn of<'a>(domain: Element<'a>, program: &'a Program) -> Result<Vec<Declared<'a>>> {
    let constants = program.constants.iter().map(|section| Declared {
        element: domain,
        name: &section.name,
        addresses: section.start..section.end,
        kind: Kind::Fixed,
        by_default: true,
        writes_expected: false,
    });
    Ok(constants.chain(declared(domain, program)?).collect())
}

/// Returns the byte ranges that a restart keeps: those that the user declared for measuring, and
/// the MAC address, which only the loader has. A restart restores the constants, since the domain
/// may have damaged them.
pub fn kept_in_restarts<'a>(domain: Element<'a>, program: &Program) -> Result<Vec<Declared<'a>>> {
    let mut parts = declared(domain, program)?;
    let is_mac = |part: &&mut Declared| [MAC, DERIVED_MAC].contains(&part.name);
    parts.iter_mut().filter(is_mac).for_each(|part| part.kind = Kind::Fixed);
    Ok(parts)
}

fn declared<'a>(domain: Element<'a>, program: &Program) -> Result<Vec<Declared<'a>>> {
    let mut parts: Vec<Declared> = Vec::new();
    for element in domain.children("hydra:mac") {
        let addresses = element.number("vaddr").map(|start| start..start + MAC_BYTES)?;
        let (name, kind) = match (element.get("of"), element.get("client")) {
            (Some(_), _) => (CLIENTS_MAC, Kind::PerDevice { placed: true }),
            (None, Some(_)) => (DERIVED_MAC, Kind::Mutable),
            (None, None) => (MAC, Kind::Mutable),
        };
        parts.push(Declared {
            element,
            name,
            addresses,
            kind,
            // A per-device address is measured like the constants around it, without locks.
            by_default: kind != Kind::Mutable,
            writes_expected: false,
        });
    }
    for element in domain.children("hydra:part") {
        let (name, addresses) = named(element, program)?;
        let kind = Kind::of(element)?;
        let writes_expected = is_untracked(element) || kind == Kind::PerDevice { placed: false };
        let new = Declared { element, name, addresses, kind, by_default: false, writes_expected };
        for old in &parts {
            // A per-device range is filled from one file, so nothing in it can be of another kind.
            let outer = if rank(old) < rank(&new) { old } else { &new };
            let may_nest = rank(old) != rank(&new) && !matches!(outer.kind, Kind::PerDevice { .. });
            let problem =
                format!("{name} overlaps {}, which is declared already; keep one", old.name);
            ensure!(may_nest || !overlap(&old.addresses, &new.addresses), element.error(problem));
        }
        parts.push(new);
    }
    parts.sort_by_key(rank);
    Ok(parts)
}

/// Returns the name and the addresses of the symbol or the section that an element names.
pub fn named<'a>(element: Element<'a>, program: &Program) -> Result<(&'a str, Range<u64>)> {
    let (what, name, list) = match (element.get("symbol"), element.get("section")) {
        (Some(name), None) => ("symbol", name, &program.symbols),
        (None, Some(name)) => ("section", name, &program.sections),
        _ => return Err(element.error("give either symbol=\"NAME\" or section=\"NAME\"")),
    };
    let problem = match list.iter().filter(|found| found.name == name).collect::<Vec<_>>()[..] {
        [found] => return Ok((name, found.start..found.end)),
        [] => format!("the program has no {what} {name}; `readelf -sSW` lists what it has"),
        _ => format!("the program has several of {name}; rename one, or name their section"),
    };
    Err(element.error(problem))
}

/// Returns a key that sorts larger ranges first, and a section before a symbol of the same size.
fn rank(part: &Declared) -> (u64, bool) {
    (u64::MAX - (part.addresses.end - part.addresses.start), part.element.get("symbol").is_some())
}

/// Returns the runs of `addresses` that `parts` declare for measuring.
pub fn measured(parts: &[Declared], addresses: Range<u64>) -> Vec<Range<u64>> {
    without(std::slice::from_ref(&addresses), &mutable(parts, addresses.clone(), Kind::Mutable))
}

/// Returns the runs of `addresses` that are mutable. Undeclared bytes are of kind `default`.
pub fn mutable(parts: &[Declared], addresses: Range<u64>, default: Kind) -> Vec<Range<u64>> {
    let edges = parts.iter().flat_map(|part| [part.addresses.start, part.addresses.end]);
    let mut edges: Vec<_> =
        edges.filter(|at| addresses.contains(at)).chain([addresses.start, addresses.end]).collect();
    edges.sort();
    edges.dedup();
    let kind = |at: u64| {
        parts.iter().rfind(|part| part.addresses.contains(&at)).map_or(default, |part| part.kind)
    };
    let chosen = edges.windows(2).filter(|pair| kind(pair[0]) == Kind::Mutable);
    joined(chosen.map(|pair| pair[0]..pair[1]))
}
