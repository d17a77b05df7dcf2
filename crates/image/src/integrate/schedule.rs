//! Fits HYDRA's priorities among the application's, and leaves attest a fifth of the core.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::Job;
use super::devices::Devices;
use super::draft::Draft;
use crate::system::Element;

/// Budgets below are microseconds in this many.
pub const PERIOD: u64 = 10_000;
pub const TICKER_BUDGET: u64 = 500;

/// For the driver and for net, each.
pub const NETWORK_BUDGET: u64 = 1000;

/// What all domains above attest may use together.
const ABOVE_ATTEST: u64 = PERIOD * 4 / 5;

/// A smaller budget goes on the kernel's own work.
const LEAST_USEFUL: u64 = 50;

/// The console, attest, net and the driver each take a priority between the background and the rest.
const MIDDLE: u64 = 4;

/// The ticker and the fault handler take the two above this.
pub const HIGHEST: u64 = 252;

impl Job<'_> {
    /// Returns the lowest of HYDRA's priorities.
    pub(super) fn schedule(&self, draft: &mut Draft, devices: &Devices) -> Result<u64> {
        let named = self.wishes.background.iter().map(|name| Ok(self.domain(name)?.element.node));
        let named: Vec<_> = named.collect::<Result<_>>()?;
        let threads = self
            .system
            .root
            .descendants()
            .filter(|e| e.is("protection_domain") || e.is("virtual_machine"));
        let threads: Vec<_> =
            threads.map(|e| Ok((e.number_or("priority", 0)?, e))).collect::<Result<_>>()?;
        let boundary = threads
            .iter()
            .filter(|(_, e)| named.contains(&e.node))
            .map(|(priority, _)| *priority)
            .max();
        for (priority, element) in &threads {
            ensure!(*priority <= 254, element.error("a priority is at most 254"));
            ensure!(
                named.contains(&element.node) || Some(*priority) > boundary,
                element.error("this does not outrank all of `background`, so attest cannot go between them; add it there too")
            );
        }
        if let Some(end) = &self.wishes.boot_id {
            let is_above = !named.contains(&self.domain(&end.domain)?.element.node);
            ensure!(
                is_above,
                self.wishes.error(
                    &end.domain,
                    "attest can call only a domain above it; take it out of `background`"
                )
            );
        }

        let (new, lowest) =
            spread(&threads.iter().map(|(priority, _)| *priority).collect(), boundary);
        for (old, element) in threads.iter().filter(|(old, _)| new[old] != *old) {
            draft.set(*element, "priority", new[old]);
            draft.tell(*element, format!("priority {old} becomes {}, in the same order", new[old]));
        }
        let above = threads
            .iter()
            .filter(|(priority, _)| Some(*priority) > boundary)
            .map(|(_, element)| *element);
        let ours = TICKER_BUDGET
            + NETWORK_BUDGET * (u64::from(devices.needs_driver()) + u64::from(devices.has("nic")));
        give_budgets(above, ABOVE_ATTEST - ours, draft)?;
        Ok(lowest)
    }
}

/// New priorities in the old order, each moved as little as can be, and the start of our own.
fn spread(priorities: &BTreeSet<u64>, boundary: Option<u64>) -> (BTreeMap<u64, u64>, u64) {
    let below = priorities.iter().filter(|priority| Some(**priority) <= boundary).count();
    let mut levels: Vec<u64> = priorities.iter().copied().collect();
    levels.splice(below..below, [0; MIDDLE as usize]);
    for index in 1..levels.len() {
        levels[index] = levels[index].max(levels[index - 1] + 1);
    }
    for (level, limit) in levels.iter_mut().rev().zip((0..=HIGHEST).rev()) {
        *level = limit.min(*level);
    }
    let lowest = levels[below];
    levels.drain(below..below + MIDDLE as usize);
    (priorities.iter().copied().zip(levels).collect(), lowest)
}

/// Shares what the given budgets leave of `room` equally among the threads that have none.
fn give_budgets<'a>(
    threads: impl Iterator<Item = Element<'a>>,
    room: u64,
    draft: &mut Draft,
) -> Result<()> {
    let too_much = |element: Element| {
        element.error(format!(
            "the domains above attest may use {}% of the core together, and this one does not fit; \
             lower a budget, or name the least urgent domains in `background`",
            room * 100 / PERIOD
        ))
    };
    let (mut left, mut unlimited) = (room, Vec::new());
    for element in threads {
        match element.budget()? {
            _ if element.number_or("cpu", 0)? != 0 => {}
            (budget, period) if budget >= period => unlimited.push(element),
            (budget, period) => {
                left = left
                    .checked_sub(budget.saturating_mul(PERIOD).div_ceil(period))
                    .ok_or_else(|| too_much(element))?
            }
        }
    }
    for element in &unlimited {
        let budget = left / unlimited.len() as u64;
        if budget < LEAST_USEFUL {
            bail!(too_much(*element));
        }
        draft.set(*element, "budget", budget);
        draft.set(*element, "period", PERIOD);
        draft.tell(
            *element,
            format!(
                "gets a budget of {budget} µs in every {PERIOD}, so that it cannot starve attest"
            ),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priorities_move_only_to_make_room() {
        let moved = |old: &[u64], boundary| {
            let (new, lowest) = spread(&old.iter().copied().collect(), boundary);
            (new.into_values().collect::<Vec<_>>(), lowest)
        };
        assert_eq!(moved(&[99, 100], None), (vec![99, 100], 0));
        assert_eq!(moved(&[0, 1, 100, 253, 254], None), (vec![4, 5, 100, 251, 252], 0));
        assert_eq!(moved(&[7, 8, 100], Some(7)), (vec![7, 12, 100], 8));
        assert_eq!(moved(&[253, 254], Some(254)), (vec![247, 248], 249));
    }
}
