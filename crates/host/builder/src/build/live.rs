//! Gives the inspector its tables and its windows, and the fault handler its windows on stacks.

use anyhow::{Context, Result};
use hydra_files::Inspected;
use hydra_manifest::live::{InspectedThread, Interval};
use hydra_manifest::{List, MAX_CHILDREN};
use hydra_protocol::{PAGE, RegionSet};

use super::editor::Editor;
use super::live_plan::{TABLES, WINDOWS};
use crate::ranges::pages_of;

impl Editor<'_> {
    /// Opens the windows and writes the tables. Returns the fault handler's list of threads.
    pub fn prepare_inspector(&mut self) -> Result<List<InspectedThread, MAX_CHILDREN>> {
        let Some(mut live) = self.plan.live.take() else {
            return Ok(List::new(&[]).expect("it is empty"));
        };
        let inspector = self.system.name(live.domain);
        let handler = self.system.name(self.plan.fault_handler);
        let program_windows = WINDOWS..WINDOWS + (live.window_pages * PAGE) as u64;
        let mut threads = Vec::new();
        let mut window = WINDOWS;
        for plan in &mut live.targets {
            let name = self.system.name(plan.domain);
            for area in
                plan.analysis.areas.iter().filter(|area| program_windows.contains(&area.window))
            {
                let pages = Vec::from_iter(pages_of(area.start..area.start + area.size));
                self.image.open_window(inspector, area.window, name, &pages)?;
            }
            let regions = self.plan.regions.iter().enumerate();
            let own = regions
                .filter(|(_, region)| region.domain == plan.domain && region.memory.is_none());
            let stack = self.stack(plan.domain)?;
            let target = &mut plan.analysis.target;
            target.regions = RegionSet::from_iter(own.map(|(number, _)| number)).0.into();
            target.stack = Interval { low: stack.start, high: stack.end };
            if target.has_thread != 0 {
                let pages = Vec::from_iter(pages_of(stack.clone()));
                self.image.open_window(handler, window, name, &pages)?;
                threads.push(InspectedThread {
                    id: target.id,
                    bottom: stack.start.into(),
                    pages: (pages.len() as u32).into(),
                    window: window.into(),
                    is_concurrent: target.is_concurrent,
                });
                window += stack.end - stack.start;
            }
        }
        self.image.write(inspector, TABLES, &live.tables())?;
        self.plan.live = Some(live);
        List::new(&threads).context("over 62 threads are to be checked")
    }

    /// Returns the reference's entry for each domain that the inspector checks.
    pub fn inspected(&self) -> Vec<Inspected> {
        let targets = self.plan.live.iter().flat_map(|live| &live.targets);
        targets.map(|target| target.analysis.inspected.clone()).collect()
    }

    /// Returns the regions of the programs that the inspector checks.
    pub fn inspected_regions(&self) -> u128 {
        let targets = self.plan.live.iter().flat_map(|live| &live.targets);
        targets.fold(0, |regions, target| regions | target.analysis.target.regions.get())
    }

    /// Returns a sentence for each part of the live state that is not checked.
    pub fn live_state_left_out(&self) -> Vec<String> {
        let Some(live) = &self.plan.live else { return Vec::new() };
        let of_targets = live.targets.iter().flat_map(|target| {
            let name = self.system.name(target.domain);
            target.analysis.left_out.iter().map(move |what| format!("{name}: {what}"))
        });
        let replicated = live.replicated.iter().map(|domain| {
            format!(
                "{}: all of it, since only its voter may reach its copies",
                self.system.name(*domain)
            )
        });
        of_targets.chain(replicated).collect()
    }
}
