//! The result of attesting a device: the verdict's cause, and the evidence behind it.

use std::time::Duration;

use hydra_files::{Anomaly, Crash};
use hydra_protocol::{Authentic, Consistency, Query, Report, Welcome};

use crate::policy::{Evidence, Measurement};
use crate::replicas::HardwareFaults;
use crate::{Diagnosis, Pages, Session, Verdict, WriteCursor};

/// The outcome of challenging a device.
#[derive(Clone, Debug)]
pub struct Attestation {
    /// The cause of the verdict.
    pub diagnosis: Diagnosis,
    /// The query that was sent to the device.
    pub query: Query,
    /// The device's last answer to a hello.
    pub welcome: Option<Authentic<Welcome>>,
    /// The device's report, unless it refused to measure or stayed silent.
    pub report: Option<Authentic<Report>>,
    /// The consistency that the device reported when its hold ended, if that message arrived.
    pub unlocked: Option<Consistency>,
    /// The pages that differ from the reference, as far as they could be found.
    pub differences: Vec<Pages>,
    /// The anomalies in the domains' live state that count against the verdict.
    pub anomalies: Vec<Anomaly>,
    /// The pages with an unexpected write that has not been acknowledged. An incremental query also
    /// lists the pages with an expected write since the last incremental attestation.
    pub written: Vec<Pages>,
    /// The regions, as `pd/region`, whose earlier writes in this boot were acknowledged.
    pub acknowledged: Vec<String>,
    /// Whether the caller chose not to read the record of writes.
    pub ignores_writes: bool,
    /// Whether the device has rebooted since the cursor last moved, so earlier writes are unknown.
    pub rebooted: bool,
    /// Whether the search for pages timed out, so that the lists are incomplete or too broad.
    pub cut_short: bool,
    /// The latest crash of this boot, if the device has reported one with its location.
    pub last_crash: Option<Crash>,
    /// What the voters of replicated domains have found since boot, if anything.
    pub hardware_faults: Option<HardwareFaults>,
    /// The input of the appraisal policy, or `None` if the device did not answer.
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
            anomalies: Vec::new(),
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

    /// Returns when the measurement equalled memory, and how long writers were stalled.
    pub fn consistency(&self) -> Option<Consistency> {
        self.unlocked.or(self.report.map(|report| report.consistency))
    }

    /// Returns how long the device had been up when it was asked.
    pub fn uptime(&self) -> Option<Duration> {
        self.welcome.map(|welcome| Duration::from_nanos(welcome.now_ns.get()))
    }

    /// Returns the verdict that follows from the diagnosis.
    pub fn verdict(&self) -> Verdict {
        self.diagnosis.verdict()
    }

    /// Returns how the measurement alone compares with the reference, ignoring recorded writes.
    pub fn measurement(&self) -> Option<Measurement> {
        self.evidence.map(|evidence| evidence.measurement)
    }

    /// Returns the anomalies and the pages that differ, as the one list that histories keep.
    pub fn changes(&self) -> Vec<Pages> {
        self.anomalies
            .iter()
            .map(Pages::of_anomaly)
            .chain(self.differences.iter().cloned())
            .collect()
    }

    /// Moves `cursor` past the writes and anomalies that this attestation lists, so that they count against no
    /// later one. Call it only once a person has seen them, or a store has them on record.
    pub fn acknowledge(&self, cursor: &mut WriteCursor) {
        cursor.advance_to(&self.shown);
    }

    /// Returns the measured boot's id, if a complete measurement was compared with the reference.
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

    /// Changes the evidence. The diagnosis stays as it is until the evidence is appraised again.
    pub(crate) fn amend(&mut self, change: impl FnOnce(&mut Evidence)) {
        if let Some(evidence) = &mut self.evidence {
            change(evidence);
        }
    }
}
