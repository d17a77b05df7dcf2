//! Shows the fault handler whether each domain that must report its health has done so.
//!
//! A domain reports by setting a word of its own data, so it needs no channel and cannot keep the
//! fault handler busy. The fault handler has a read-only window on that word's page.

use anyhow::{Context, Result, ensure};
use hydra_manifest::{List, MAX_CHILDREN};
use hydra_protocol::PAGE;
use zerocopy::little_endian::U64;

use super::editor::{Editor, open_window};
use super::plan::Plan;
use crate::description::System;

/// What such a domain's program must define. The kit's header and crate do.
const SYMBOL: &str = "hydra_health";

/// Where the fault handler sees the first of those pages.
pub const HEALTH_WINDOWS: u64 = 0x1200_0000;

/// A domain that must report its health before a trial is kept.
pub struct Reporter {
    pub domain: usize,
    /// The address of its word.
    word: u64,
}

/// Lists those domains.
pub fn reporters(system: &System, plan: &Plan) -> Result<Vec<Reporter>> {
    let mut reporters = Vec::new();
    for domain in 0..system.domains.len() {
        let Some(element) = system.element(domain).children("hydra:reports_health").next() else {
            continue;
        };
        // The voter keeps all copies alike, so the first speaks for them.
        if plan.replicas.iter().any(|plan| plan.copies[1..].contains(&domain)) {
            continue;
        }
        let (name, program) = (system.name(domain), &plan.programs[domain]);
        ensure!(domain != plan.attest, element.error("attest cannot report its health"));
        let word = program.symbol(SYMBOL).ok().filter(|word| {
            let is_data = program.data.contains(&(word.start - word.start % PAGE as u64));
            is_data && word.start % 8 == 0 && word.end == word.start + 8
        });
        let word = word.ok_or_else(|| {
            element.error(format!(
                "{name}'s program has no word {SYMBOL}; call `hydra_report_healthy` of hydra_app.h, \
                 or `report_healthy` of the crate hydra-app, as in docs/integrate.md"
            ))
        })?;
        reporters.push(Reporter { domain, word: word.start });
    }
    Ok(reporters)
}

impl Editor<'_> {
    /// Opens the windows, and returns the address at which the fault handler sees each word.
    pub fn open_health_windows(&mut self) -> Result<List<U64, MAX_CHILDREN>> {
        let handler = self.system.name(self.plan.fault_handler);
        let mut words = Vec::new();
        for (window, reporter) in (HEALTH_WINDOWS..).step_by(PAGE).zip(&self.plan.reporters) {
            let offset = reporter.word % PAGE as u64;
            let owner = (self.system.name(reporter.domain), &[reporter.word - offset][..]);
            open_window(&mut self.image, (handler, window), owner)?;
            words.push((window + offset).into());
        }
        List::new(&words).context("over 62 domains report their health")
    }
}
