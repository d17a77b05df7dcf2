//! Heals and erases other domains' memory. Domains that can write it are stopped meanwhile.

use core::ops::Range;

use hydra_mac::Sha256;
use hydra_manifest::{Area, Recovery, Span};
use hydra_protocol::{CommandError, PAGE};
use sha2::Digest;

use crate::commands::{Heal, PageNumber};
use crate::machine::{Machine, Page};

/// Writes all the staged pages, or none if any differs from the page that the release shipped.
pub fn heal(
    settings: &Recovery,
    command: &Heal,
    staged: &[Page],
    machine: &mut impl Machine,
) -> Result<(), CommandError> {
    let region = |number: usize| match settings.regions.items().get(number) {
        None => Err(CommandError::Malformed),
        Some(area) if area.domains == 0 => Err(CommandError::NotRestartable),
        Some(area) => Ok(area),
    };
    let mut domains = 0;
    let selected = command.regions.get();
    for number in (0..u128::BITS as usize).filter(|number| selected >> number & 1 == 1) {
        domains |= region(number)?.domains.get();
    }
    let pages = command.pages.items().iter().zip(staged);
    let pages = pages.map(|(PageNumber { region, page }, bytes)| {
        (usize::from(*region), page.get() as usize, bytes)
    });
    for (number, page, bytes) in pages.clone() {
        let area = region(number)?;
        if page >= area.size.get() as usize / PAGE {
            return Err(CommandError::Malformed);
        } else if Sha256::digest(bytes) != machine.digest(area.first_digest.get() as usize + page) {
            return Err(CommandError::WrongPage);
        }
        domains |= area.domains.get();
    }

    while_halted(domains, machine, |machine| {
        for (number, page, bytes) in pages {
            let area = &settings.regions.items()[number];
            let address = area.window.get() + (page * PAGE) as u64;
            let old = machine.read_page(address);
            let mut new = *bytes;
            for kept in Span::within(settings.kept.items(), number, page * PAGE..(page + 1) * PAGE)
            {
                new[kept.clone()].copy_from_slice(&old[kept]);
            }
            machine.write_page(address, &new, area.executable != 0);
        }
    })
}

/// Wipes all erasable memory, reads it back into `proof`, and returns the digest.
pub fn erase(
    settings: &Recovery,
    mut proof: Sha256,
    machine: &mut impl Machine,
) -> Result<[u8; 32], CommandError> {
    let areas = settings.erasable.items();
    let domains = areas.iter().fold(0, |set, area| set | area.domains.get());
    while_halted(domains, machine, |machine| {
        for area in areas {
            for (address, bytes) in pages_of(area) {
                let mut page = machine.read_page(address);
                page[bytes].fill(0);
                machine.write_page(address, &page, area.executable != 0);
            }
        }
        for (address, bytes) in areas.iter().flat_map(pages_of) {
            proof.update(&machine.read_page(address)[bytes]);
        }
        proof.finalize().into()
    })
}

fn while_halted<M: Machine, T>(
    domains: u64,
    machine: &mut M,
    work: impl FnOnce(&mut M) -> T,
) -> Result<T, CommandError> {
    if !machine.halt(domains) {
        return Err(CommandError::Busy);
    }
    let result = work(machine);
    machine.release(domains);
    Ok(result)
}

/// Returns the address of each page that an area touches, and the area's range within the page.
fn pages_of(area: &Area) -> impl Iterator<Item = (u64, Range<usize>)> {
    let start = area.window.get();
    let end = area.window.get() + area.size.get();
    let within = move |page: u64, at: u64| (at.clamp(page, page + PAGE as u64) - page) as usize;
    let pages = (start - start % PAGE as u64..end).step_by(PAGE);
    pages.map(move |page| (page, within(page, start)..within(page, end)))
}
