//! Fits HYDRA among the application's priorities, and bounds it by budgets of its own.
//!
//! The application keeps its budgets, or its lack of them, and the order of its priorities.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::application::Application;
use super::draft::Draft;
use crate::description::{Element, LEAST_BUDGET};
use crate::domains::{ATTEST, Band, Budget, DRIVER, DomainSpec, NET, RECOVERY, SPECS, VAULT};

/// The highest priority that a domain can have. Microkit's monitor has the next.
const HIGHEST: u64 = 254;

/// A budget that limits nothing. The long period spares attest the kernel's time slices.
const UNLIMITED: Budget = (1_000_000, 1_000_000);

/// The thousandths of the core that the application may use ahead of attest, and still leave it a
/// fifth while the ticker and the network take all theirs.
const ROOM: u64 = 450;

/// How many of their usual periods the driver and net may take their time for at once, if none of
/// the application runs below them.
const STRETCH: u64 = 10;

pub struct Schedule<'a> {
    /// The lowest priority of [`Band::Middle`].
    lowest: u64,
    attest_budget: Budget,
    /// How much of [`ROOM`] the application leaves unused, if none of it runs below HYDRA.
    spare: Option<u64>,
    /// The part of the domain schedule that HYDRA's domains run in, if the system has a schedule.
    pub partition: Option<&'a str>,
}

impl Schedule<'_> {
    pub fn priority(&self, band: Band, rank: u64) -> u64 {
        match band {
            Band::Middle => self.lowest + rank,
            Band::Top => HIGHEST + 1 - band.width() + rank,
        }
    }

    pub fn budget(&self, spec: &DomainSpec) -> Option<Budget> {
        // The recovery domain runs only while attest waits for it, and the vault takes turns with
        // attest. So both get attest's budget.
        if [ATTEST, RECOVERY, VAULT].contains(&&*spec.name) {
            return Some(self.attest_budget);
        }
        let (budget, period) = spec.integrated.as_ref()?.budget?;
        // An update goes at the driver's pace. Where that delays none of the application, the driver
        // and net get their time in longer stretches, and the driver gets what is spare too.
        Some(match (&*spec.name, self.spare) {
            (DRIVER, Some(spare)) => (STRETCH * (budget + spare * period / 1000), STRETCH * period),
            (NET, Some(_)) => (STRETCH * budget, STRETCH * period),
            _ => (budget, period),
        })
    }
}

/// Returns attest's budget for when `attest.toml` sets none.
pub fn usual_attest_budget() -> Budget {
    let attest = SPECS.iter().find(|spec| spec.name == ATTEST);
    attest.and_then(|spec| spec.integrated.as_ref()?.budget).unwrap_or(UNLIMITED)
}

impl<'a> Application<'a> {
    pub(super) fn schedule(&self, draft: &mut Draft) -> Result<Schedule<'a>> {
        let threads = self.by_priority()?;
        let partition = self.partition()?;
        let boundary = self.boundary(&threads, partition)?;
        let (new, lowest) =
            spread(&threads.iter().map(|(priority, _)| *priority).collect(), boundary);
        for (old, element) in &threads {
            draft.set(*element, "hydra:own_timing", true);
            if new[old] != *old {
                draft.set(*element, "priority", new[old]);
                let change = format!("priority {old} becomes {}, in the same order", new[old]);
                draft.note(*element, change);
            }
        }

        let rivals = threads.iter().filter(|(_, element)| competes(*element, partition));
        let used = rivals.clone().map(|(_, thread)| self.share(*thread)).sum::<Result<u64>>()?;
        let below = rivals.filter(|(priority, _)| Some(*priority) <= boundary);
        let below: Vec<_> = below.map(|(_, element)| element.name()).collect();
        let attest_budget =
            self.attest_budget(if below.is_empty() { UNLIMITED } else { usual_attest_budget() })?;
        let (budget, period) = attest_budget;
        let names = below.join(", ");
        draft.changes.push(match below.is_empty() {
            true => "attest runs only while your domains on its core do not".into(),
            false => {
                format!("attest runs ahead of {names}, for at most {budget} µs in every {period}")
            }
        });
        let spare = below.is_empty().then(|| ROOM.saturating_sub(used));
        Ok(Schedule { lowest, attest_budget, spare, partition })
    }

    /// Returns every domain and guest with its priority, the highest first.
    pub(super) fn by_priority(&self) -> Result<Vec<(u64, Element<'a>)>> {
        let mut threads = Vec::new();
        for element in self.system.threads() {
            let priority = element.number_or("priority", 0)?;
            ensure!(priority <= HIGHEST, element.error("a priority is at most 254"));
            threads.push((priority, element));
        }
        threads.sort_by_key(|(priority, _)| Reverse(*priority));
        Ok(threads)
    }

    /// Returns the part of the domain schedule that `attest.toml` chooses, or otherwise the first.
    pub(super) fn partition(&self) -> Result<Option<&'a str>> {
        let entries = self.system.all("schedule_entry");
        let names: Vec<_> = entries.filter_map(|entry| entry.get("domain")).collect();
        let Some(chosen) = &self.config.schedule_domain else { return Ok(names.first().copied()) };
        let found = names.iter().find(|name| super::config::means(chosen, name));
        let problem = format!("the schedule gives no time to {chosen}; it has {names:?}");
        Ok(Some(found.ok_or_else(|| self.config.error(chosen, problem))?))
    }

    /// Returns the highest of the application's priorities that runs below attest.
    fn boundary(
        &self,
        threads: &[(u64, Element<'a>)],
        partition: Option<&str>,
    ) -> Result<Option<u64>> {
        let source =
            self.config.boot_id.as_ref().map(|end| anyhow::Ok((end, self.domain(&end.domain)?)));
        let source = source.transpose()?.map(|(end, domain)| (end, self.system.element(domain)));
        // Attest can call only a domain above it, so it must stay below the one that gives the boot
        // id.
        let limit = source.map_or(Ok(u64::MAX), |(_, domain)| domain.number_or("priority", 0))?;
        let Some(background) = &self.config.background else {
            let needed = self.first_that_could_starve(threads, partition)?;
            let allowed =
                threads.iter().map(|(priority, _)| *priority).find(|priority| *priority < limit);
            return Ok(needed.min(allowed));
        };

        let named =
            self.named(background, "domain or guest", |e| e.is_thread().then(|| e.name()))?;
        let is_named = |element: &Element| named.iter().any(|other| other.node == element.node);
        let boundary =
            threads.iter().find(|(_, element)| is_named(element)).map(|(priority, _)| *priority);
        let lacking =
            threads.iter().filter(|(priority, e)| Some(*priority) <= boundary && !is_named(e));
        let lacking: Vec<_> = lacking.map(|(_, element)| *element).collect();
        if let Some(first) = lacking.first() {
            let names = Vec::from_iter(lacking.iter().map(|element| element.name())).join(", ");
            return Err(first.error(format!(
                "attest cannot go between `background` and what does not outrank it; add {names} there too"
            )));
        }
        if let Some((end, _)) = source.filter(|_| boundary >= Some(limit)) {
            let problem = "attest can call only a domain above it; take it out of `background`";
            return Err(self.config.error(&end.domain, problem));
        }
        Ok(boundary)
    }

    /// Returns the highest priority at which the threads from the top down to it could leave attest
    /// too little of the core.
    pub(super) fn first_that_could_starve(
        &self,
        threads: &[(u64, Element)],
        partition: Option<&str>,
    ) -> Result<Option<u64>> {
        let mut used = 0;
        for (priority, thread) in threads.iter().filter(|(_, thread)| competes(*thread, partition))
        {
            used += self.share(*thread)?;
            if used > ROOM {
                return Ok(Some(*priority));
            }
        }
        Ok(None)
    }

    /// Returns the thousandths of the core that a domain or a guest may use.
    fn share(&self, thread: Element) -> Result<u64> {
        let (budget, period) = thread.budget()?;
        // Each copy, and their voter, has the domain's budget.
        let holders = 1 + self.copies_of(thread).unwrap_or(0).min(3);
        let own = (budget * 1000).div_ceil(period.max(1)) * u64::from(holders);
        // A passive domain runs on its callers' time, so its own budget limits nothing.
        Ok(if thread.is_set("passive") { 1000 } else { own })
    }

    fn attest_budget(&self, default: Budget) -> Result<Budget> {
        let budget = &self.config.budget;
        let period = &self.config.period;
        let Some(given) = budget.as_ref().or(period.as_ref()) else { return Ok(default) };
        let budget =
            budget.as_ref().map_or(usual_attest_budget().0, |budget| (*budget.get_ref()).into());
        let period =
            period.as_ref().map_or(usual_attest_budget().1, |period| (*period.get_ref()).into());
        let problem =
            format!("`budget` is from {LEAST_BUDGET} µs up to `period`, which is {period}");
        ensure!((LEAST_BUDGET..=period).contains(&budget), self.config.error(given, problem));
        Ok((budget, period))
    }
}

/// Returns whether a domain or a guest shares the first core, and `partition`, with HYDRA's
/// domains.
pub fn competes(thread: Element, partition: Option<&str>) -> bool {
    let is_guest = thread.is("virtual_machine");
    let domain = if is_guest { thread.parent() } else { thread };
    let core =
        |element: Element, default: u64| element.number_or("cpu", default).unwrap_or(default);
    let is_on_first_core = match is_guest {
        true => thread.children("vcpu").any(|vcpu| core(vcpu, core(domain, 0)) == 0),
        false => core(domain, 0) == 0,
    };
    is_on_first_core && domain.get("domain") == partition
}

/// Makes room for HYDRA's bands among the application's priorities, which keep their order and move
/// as little as possible. Returns each old priority's new value, and the start of the middle band.
fn spread(priorities: &BTreeSet<u64>, boundary: Option<u64>) -> (BTreeMap<u64, u64>, u64) {
    let below = priorities.iter().filter(|priority| Some(**priority) <= boundary).count();
    let mut levels: Vec<u64> = priorities.iter().copied().collect();
    let middle = Band::Middle.width() as usize;
    levels.splice(below..below, vec![0; middle]);
    for index in 1..levels.len() {
        levels[index] = levels[index].max(levels[index - 1] + 1);
    }
    for (level, limit) in levels.iter_mut().rev().zip((0..=HIGHEST - Band::Top.width()).rev()) {
        *level = limit.min(*level);
    }
    let lowest = levels[below];
    levels.drain(below..below + middle);
    (priorities.iter().copied().zip(levels).collect(), lowest)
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
