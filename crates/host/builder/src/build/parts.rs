//! A program's sections and symbols, each declared fixed, per-device or mutable.

use std::ops::Range;

use anyhow::{Result, ensure};
use hydra_protocol::PAGE;

use crate::description::Element;
use crate::elf::Program;
use crate::ranges::overlap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Fixed,
    /// `placed` is as in [`hydra_files::Part`].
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

/// What a `<hydra:mac>` is called where it is named as left out.
const MAC: &str = "HYDRA's MAC address";
pub const MAC_BYTES: u64 = 6;

/// A `<hydra:part>`, or a section that is known to be constant.
#[derive(Clone)]
pub struct Declared<'a> {
    pub element: Element<'a>,
    pub name: &'a str,
    pub addresses: Range<u64>,
    pub kind: Kind,
    pub by_default: bool,
    /// It is measured, but a write to it is no finding.
    pub writes_expected: bool,
}

/// Whether the user has opted out of tracking for what an element declares.
pub fn is_untracked(element: Element) -> bool {
    element.get("writes") == Some("expected")
}

/// A domain's parts. Each overrides those before it: its constants, and then what is declared, the
/// larger first.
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

/// The parts that a restart leaves alone: those that the user declared as evidence, and the MAC
/// address, which only the loader has. A domain that has wrecked its constants needs them back.
pub fn kept_in_restarts<'a>(domain: Element<'a>, program: &Program) -> Result<Vec<Declared<'a>>> {
    let mut parts = declared(domain, program)?;
    parts.iter_mut().filter(|part| part.name == MAC).for_each(|part| part.kind = Kind::Fixed);
    Ok(parts)
}

fn declared<'a>(domain: Element<'a>, program: &Program) -> Result<Vec<Declared<'a>>> {
    let mut parts: Vec<Declared> = Vec::new();
    for element in domain.children("hydra:mac") {
        let addresses = element.number("vaddr").map(|start| start..start + MAC_BYTES)?;
        parts.push(Declared {
            element,
            name: MAC,
            addresses,
            kind: Kind::Mutable,
            by_default: false,
            writes_expected: false,
        });
    }
    for element in domain.children("hydra:part") {
        let (name, addresses) = named(element, program)?;
        let kind = Kind::of(element)?;
        let writes_expected = is_untracked(element) || kind == Kind::PerDevice { placed: false };
        let new = Declared { element, name, addresses, kind, by_default: false, writes_expected };
        for old in &parts {
            // A per-device part is one file, so nothing inside it can be of another kind.
            let outer = if rank(old) < rank(&new) { old } else { &new };
            ensure!(
                !overlap(&old.addresses, &new.addresses)
                    || (rank(old) != rank(&new) && !matches!(outer.kind, Kind::PerDevice { .. })),
                element.error(format!(
                    "{name} overlaps {}, which is declared already; keep one",
                    old.name
                ))
            );
        }
        parts.push(new);
    }
    parts.sort_by_key(rank);
    Ok(parts)
}

/// The symbol or the section that an element names, and its addresses.
pub fn named<'a>(element: Element<'a>, program: &Program) -> Result<(&'a str, Range<u64>)> {
    let (what, name, list) = match (element.get("symbol"), element.get("section")) {
        (Some(name), None) => ("symbol", name, &program.symbols),
        (None, Some(name)) => ("section", name, &program.sections),
        _ => return Err(element.error("give either symbol=\"NAME\" or section=\"NAME\"")),
    };
    let addresses = match list.iter().filter(|found| found.name == name).collect::<Vec<_>>()[..] {
        [found] => found.start..found.end,
        [] => {
            return Err(element.error(format!(
                "the program has no {what} {name}; `readelf -sSW` lists what it has"
            )));
        }
        _ => {
            return Err(element.error(format!(
                "the program has several of {name}; rename one, or name their section"
            )));
        }
    };
    Ok((name, addresses))
}

fn rank(part: &Declared) -> (u64, bool) {
    (u64::MAX - (part.addresses.end - part.addresses.start), part.element.get("symbol").is_some())
}

/// The runs of `addresses` that are mutable, or are not. Undeclared bytes are of kind `default`.
pub fn runs(
    parts: &[Declared],
    addresses: Range<u64>,
    default: Kind,
    mutable: bool,
) -> Vec<Range<u64>> {
    let edges = parts.iter().flat_map(|part| [part.addresses.start, part.addresses.end]);
    let mut edges: Vec<_> =
        edges.filter(|at| addresses.contains(at)).chain([addresses.start, addresses.end]).collect();
    edges.sort();
    edges.dedup();
    let kind = |at: u64| {
        parts.iter().rfind(|part| part.addresses.contains(&at)).map_or(default, |part| part.kind)
    };
    let chosen = edges.windows(2).filter(|pair| (kind(pair[0]) == Kind::Mutable) == mutable);
    joined(chosen.map(|pair| pair[0]..pair[1]))
}

/// The runs that pages make, given their addresses in order.
pub fn runs_of_pages(pages: &[u64]) -> Vec<Range<u64>> {
    joined(pages.iter().map(|page| *page..page + PAGE as u64))
}

/// Sorted runs, with those that touch or overlap made one.
pub fn joined(runs: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    runs.fold(Vec::new(), |mut all, run| {
        match all.last_mut() {
            Some(last) if run.start <= last.end => last.end = run.end,
            _ => all.push(run),
        }
        all
    })
}
