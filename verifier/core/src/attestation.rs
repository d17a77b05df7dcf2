//! What an attestation shows.

use std::time::Duration;

use hydra_files::Crash;
use hydra_protocol::{Authentic, Consistency, Query, Report, Welcome};

use crate::policy::{Evidence, Measurement};
use crate::replicas::HardwareFaults;
use crate::{Diagnosis, Pages, Session, Verdict, WriteCursor};

/// The outcome of challenging a device.
#[derive(Clone, Debug)]
pub struct Attestation {
    /// The grounds for the verdict.
    pub diagnosis: Diagnosis,
    /// What was asked.
    pub query: Query,
    /// The device's last answer to a hello.
    pub welcome: Option<Authentic<Welcome>>,
    /// The device's report.
    pub report: Option<Authentic<Report>>,
    /// What the device said when its hold ended, if that arrived.
    pub unlocked: Option<Consistency>,
    /// The pages that differ from the reference, as far as they could be found.
    pub differences: Vec<Pages>,
    /// The pages with an unexpected write that has not been acknowledged. An incremental query also
    /// lists those with an expected write since the last look.
    pub written: Vec<Pages>,
    /// The regions, as `pd/region`, whose earlier writes in this boot were acknowledged.
    pub acknowledged: Vec<String>,
    /// Whether the caller chose not to read the record of writes.
    pub ignores_writes: bool,
    /// Whether the device has rebooted since the last look, so that writes before that are unknown.
    pub rebooted: bool,
    /// Whether the search for pages was cut short, so that they are missing or given too broadly.
    pub cut_short: bool,
    /// The latest crash of this boot, if there was one and the device has said where.
    pub last_crash: Option<Crash>,
    /// What the voters of replicated domains have found since boot, if anything.
    pub hardware_faults: Option<HardwareFaults>,
    /// What the policy was given. There is none without an answer.
    pub(crate) evidence: Option<Evidence>,
    /// Where a cursor moves to once the unexpected writes in `written` are acknowledged.
    pub(crate) shown: WriteCursor,
}

impl Attestation {
    pub(crate) fn new(session: &Session, diagnosis: Diagnosis) -> Self {
        Self {
            diagnosis,
            query: session.query(),
            welcome: session.welcome().copied(),
            report: None,
            unlocked: None,
            differences: Vec::new(),
            written: Vec::new(),
            rebooted: false,
            cut_short: false,
            last_crash: None,
            hardware_faults: None,
            acknowledged: Vec::new(),
            ignores_writes: false,
            evidence: None,
            shown: WriteCursor::default(),
        }
    }

    /// When the measurement equalled memory, and what that cost the writers.
    pub fn consistency(&self) -> Option<Consistency> {
        self.unlocked.or(self.report.map(|report| report.consistency))
    }

    /// How long the device had been up when it was asked.
    pub fn uptime(&self) -> Option<Duration> {
        self.welcome.map(|welcome| Duration::from_nanos(welcome.now_ns.get()))
    }

    /// The verdict.
    pub fn verdict(&self) -> Verdict {
        self.diagnosis.verdict()
    }

    /// How the measurement that was asked for compares with the reference, whatever else is known.
    pub fn measurement(&self) -> Option<Measurement> {
        self.evidence.map(|evidence| evidence.measurement)
    }

    /// Moves `cursor` past the writes that this attestation lists, so that they count against no
    /// later one. Call it only once a person has seen them, or a store has them on record.
    pub fn acknowledge(&self, cursor: &mut WriteCursor) {
        cursor.advance_to(&self.shown);
    }

    /// The id of the boot that was measured, if a whole measurement could be compared with the reference.
    pub(crate) fn measured_boot(&self) -> Option<String> {
        let is_compared = !matches!(
            self.diagnosis,
            Diagnosis::Silent { .. }
                | Diagnosis::Unfinished
                | Diagnosis::Interrupted(_)
                | Diagnosis::Refused(_)
                | Diagnosis::WrongPlatform(_)
                | Diagnosis::OtherRelease
        );
        self.welcome.filter(|_| is_compared).map(|welcome| welcome.boot_id.to_string())
    }

    /// Adds to the evidence. The finding changes only when that is appraised again.
    pub(crate) fn amend(&mut self, change: impl FnOnce(&mut Evidence)) {
        if let Some(evidence) = &mut self.evidence {
            change(evidence);
        }
    }
}
