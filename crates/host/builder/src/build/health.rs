//! Shows the fault handler whether each domain that must report its health has done so.
//!
//! A domain reports by setting a word of its own data, so it needs no channel and cannot keep the
//! fault handler busy. The fault handler has a read-only window on that word's page.

use anyhow::{Context, Result};
use hydra_manifest::{List, MAX_CHILDREN};
use hydra_protocol::PAGE;
use zerocopy::little_endian::U64;

use super::editor::Editor;
use super::health_plan::HEALTH_WINDOWS;
use crate::ranges::page_of;

impl Editor<'_> {
    /// Opens the windows, and returns the address at which the fault handler sees each word.
    pub fn open_health_windows(&mut self) -> Result<List<U64, MAX_CHILDREN>> {
        let handler = self.system.name(self.plan.fault_handler);
        let mut words = Vec::new();
        for (window, reporter) in (HEALTH_WINDOWS..).step_by(PAGE).zip(&self.plan.reporters) {
            let owner = self.system.name(reporter.domain);
            self.image.open_window(handler, window, owner, &[page_of(reporter.word)])?;
            words.push((window + reporter.word % PAGE as u64).into());
        }
        List::new(&words).context("over 62 domains report their health")
    }
}
