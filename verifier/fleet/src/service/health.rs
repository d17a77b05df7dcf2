//! The watcher's own health: its metrics, and which of its tasks are failing.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;
use prometheus::{Histogram, IntCounterVec, Registry, exponential_buckets, histogram_opts, opts};

use crate::model::FleetVerdict;
use crate::sync::lock;

pub const RECORDING: &str = "recording";
pub const READING: &str = "reading";
pub const WEBHOOK: &str = "webhook";
pub const LEASE: &str = "lease";
pub const JOBS: &str = "commands";
pub const KEYS: &str = "keys";
pub const CERTIFICATE: &str = "certificate";
pub const TRIMMING: &str = "trimming";

const TASKS: [&str; 8] = [RECORDING, READING, WEBHOOK, LEASE, JOBS, KEYS, CERTIFICATE, TRIMMING];

/// A failure after which a task is not tried again until the operator acts.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Halted(pub String);

pub struct Health {
    pub registry: Registry,
    pub attestations: IntCounterVec,
    pub duration: Histogram,
    pub quick_passes: Histogram,
    failures: IntCounterVec,
    /// The latest error of each task that is failing now.
    problems: Mutex<BTreeMap<&'static str, String>>,
}

impl Health {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        // Each series starts at 0. Prometheus sees no increase in one that first appears as 1.
        let counter = |name: &str, help: &str, label: &str, values: &[&str]| {
            let counter = IntCounterVec::new(opts!(name, help), &[label])?;
            values.iter().for_each(|value| _ = counter.with_label_values(&[value]));
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let histogram = |name: &str, help: &str, buckets: usize| {
            let buckets = exponential_buckets(0.001, 4.0, buckets)?;
            let histogram = Histogram::with_opts(histogram_opts!(name, help, buckets))?;
            registry.register(Box::new(histogram.clone())).map(|()| histogram)
        };
        let verdicts = FleetVerdict::ALL.map(FleetVerdict::name);
        let help = "Attempts, by what each alone showed.";
        let attestations = counter("hydra_attestations_total", help, "result", &verdicts)?;
        let help = "The watcher's own failures.";
        let failures = counter("hydra_failures_total", help, "task", &TASKS)?;
        let help = "From the first hello to the outcome.";
        let duration = histogram("hydra_attestation_seconds", help, 8)?;
        let help = "The watcher's own work for each full pass that it recomputes.";
        let quick_passes = histogram("hydra_quick_pass_seconds", help, 6)?;
        let problems = Mutex::default();
        Ok(Self { registry, attestations, duration, quick_passes, failures, problems })
    }

    /// Records how a task's latest try went, and returns its value if it succeeded. A failure is
    /// logged only when it starts, changes or ends.
    pub fn note<T>(&self, task: &'static str, result: Result<T>) -> Option<T> {
        debug_assert!(TASKS.contains(&task), "the series of {task} must start at 0");
        let mut problems = lock(&self.problems);
        match &result {
            Ok(_) if problems.remove(task).is_some() => tracing::warn!("{task} works again"),
            Ok(_) => {}
            Err(error) => {
                self.failures.with_label_values(&[task]).inc();
                let problem = match error.is::<Halted>() {
                    true => format!("{task} has stopped: {error:#}"),
                    false => format!("{task} fails, and is being retried: {error:#}"),
                };
                if problems.insert(task, problem.clone()).as_ref() != Some(&problem) {
                    tracing::error!("{problem}");
                }
            }
        }
        result.ok()
    }

    pub fn problems(&self) -> Vec<String> {
        lock(&self.problems).values().cloned().collect()
    }
}
