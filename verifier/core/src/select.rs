//! Turns the names and addresses that people use into a [`Selection`].

use std::ops::Range;

use hydra_files::{Reference, Region, Replicated, Unmeasured};
use hydra_protocol::Selection;

use crate::{Error, Lock, Query};

/// Selects every region, or only those of one domain or with one name, such as `DOMAIN/NAME`.
pub fn regions(
    reference: &Reference,
    pd: Option<&str>,
    name: Option<&str>,
) -> Result<Selection, Error> {
    let mut found = in_domain(reference, pd)?;
    // A replicated domain's name stands for all its copies.
    let is_named = |domain: &&Replicated| {
        pd.is_some() && found.iter().any(|(_, region)| region.pd == domain.name())
    };
    if let Some(domain) = reference.replicated().iter().find(is_named) {
        found = in_domain(reference, None)?;
        found.retain(|(_, region)| domain.copies.contains(&region.pd));
    }
    if let Some(name) = name {
        let known = list(&found);
        let by_own_name = named(found.clone(), name, |region| region.name.clone());
        found = if by_own_name.is_empty() {
            named(found, name, Region::to_string)
        } else {
            by_own_name
        };
        if found.is_empty() {
            return Err(Error::Query(format!("no region is named {name:?}; there are {known}")));
        }
    }
    Ok(Selection::Regions(found.into_iter().map(|(number, _)| number).collect()))
}

/// Selects a range of a domain's addresses, which must lie in one region.
pub fn range(
    reference: &Reference,
    pd: Option<&str>,
    range: Range<u64>,
) -> Result<Selection, Error> {
    let mut found = in_domain(reference, pd)?;
    let known = list(&found);
    found.retain(|(_, region)| region.start <= range.start && range.end <= region.end);
    // Most domains' code lies at the same addresses, so a region that the user declared wins.
    let is_declared = |number: &usize| !reference.coverage().by_default.contains(number);
    if found.iter().any(|(number, _)| is_declared(number)) {
        found.retain(|(number, _)| is_declared(number));
    }
    let problem = match found[..] {
        [] => format!("is not inside one attestable region; there are {known}"),
        [(number, first), ..] if found.iter().all(|(_, region)| region.pd == first.pd) => {
            return Ok(Selection::Range {
                region: number as u8,
                start: range.start,
                end: range.end,
            });
        }
        _ => format!("could be in any of {}; name the domain with --pd", list(&found)),
    };
    Err(Error::Query(format!("{range:#x?} {problem}")))
}

/// Lists the memory that a measurement of `selection` says nothing about, sorted by domain.
pub fn left_out(reference: &Reference, selection: Selection) -> Vec<Unmeasured> {
    let extents: Vec<_> = selection.extents(reference.regions()).into_iter().flatten().collect();
    let regions = reference.regions().iter().enumerate().filter_map(|(number, region)| {
        let what = match extents.iter().find(|extent| extent.region == number) {
            Some(extent) if extent.offsets.len() == region.bytes.len() => return None,
            Some(_) => format!("the rest of {}", region.name),
            None => region.name.clone(),
        };
        Some(Unmeasured { pd: region.pd.clone(), what })
    });
    let mut all: Vec<_> = regions.chain(reference.unmeasured().iter().cloned()).collect();
    all.sort_by(|a, b| a.pd.cmp(&b.pd));
    all
}

type Numbered<'a> = Vec<(usize, &'a Region)>;

fn in_domain<'a>(reference: &'a Reference, pd: Option<&str>) -> Result<Numbered<'a>, Error> {
    let all: Numbered = reference.regions().iter().enumerate().collect();
    let Some(pd) = pd else { return Ok(all) };
    let known = list(&all);
    let found = named(all, pd, |region| region.pd.clone());
    if found.is_empty() {
        let problem = format!("no domain named {pd:?} has attestable regions; there are {known}");
        return Err(Error::Query(problem));
    }
    Ok(found)
}

/// Keeps the regions with this name. Letter case is ignored unless some region matches exactly.
fn named<'a>(mut regions: Numbered<'a>, name: &str, of: fn(&Region) -> String) -> Numbered<'a> {
    let name = name.trim();
    let exact = regions.iter().any(|(_, region)| of(region) == name);
    regions.retain(|(_, r)| if exact { of(r) == name } else { of(r).eq_ignore_ascii_case(name) });
    regions
}

fn list(regions: &Numbered) -> String {
    let items = regions.iter().map(|(_, r)| format!("{r} ({:#x}..{:#x})", r.start, r.end));
    items.collect::<Vec<_>>().join(", ")
}

/// Returns half the number of selected pages for the `adaptive` lock, and 0 for any other.
pub fn default_pivot(reference: &Reference, query: Query) -> u32 {
    let regions = reference.regions();
    let extents = query.selection.extents(regions).into_iter().flatten();
    let pages: usize = extents.map(|e| e.frames(regions[e.region].page_size).len()).sum();
    if query.lock == Lock::Adaptive { pages as u32 / 2 } else { 0 }
}
