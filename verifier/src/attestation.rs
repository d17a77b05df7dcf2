//! What an attestation shows.

use std::time::Duration;

use hydra_protocol::{Authentic, Consistency, Query, Report, Welcome};
use serde::Serialize;

use crate::replicas::HardwareFaults;
use crate::{Pages, Session};

/// What an attestation shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Fresh, authentic, and equal to the reference.
    Trusted,
    /// Fresh, authentic, and different.
    Compromised,
    /// No authentic answer came in time.
    Unreachable,
    /// Authentic, but it shows neither.
    Inconclusive,
}

impl Verdict {
    /// The command's exit code. Code 2 is for bad arguments or files.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Trusted => 0,
            Self::Compromised => 1,
            Self::Unreachable => 3,
            Self::Inconclusive => 4,
        }
    }
}

/// The grounds for a verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// The measurement is the reference's.
    Matches,
    /// The measurement is not the reference's.
    Differs,
    /// The measurement is the reference's, but pages that nothing should write were written.
    Restored,
    /// A write ended the measurement, with this [`hydra_protocol::Status`].
    Interrupted(u8),
    /// Not even a hello was answered.
    Silent {
        /// Why this host could not send, if it could not.
        send_error: Option<String>,
    },
    /// A hello was answered, and the request was not.
    Unfinished,
    /// The device refused, with this [`hydra_protocol::RefusalCause`].
    Refused(u8),
    /// The answer came from this [`hydra_protocol::Platform`], which is not the enrolled one.
    WrongPlatform(u8),
    /// The device booted another release than the reference's, so the two cannot be compared.
    OtherRelease,
    /// It has just booted, and differs only in bytes that its application loads by itself.
    Loading,
    /// It matches, but the search ended before it could tell expected writes from others.
    Unsearched,
    /// It matches, but a voter has put back measured memory that had changed in one copy.
    Outvoted,
}

/// The outcome of challenging a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attestation {
    /// The grounds for the verdict.
    pub finding: Finding,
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
    /// The pages written since the last look, if incremental.
    pub written: Vec<Pages>,
    /// Whether the device has rebooted since the last look, so that writes before that are unknown.
    pub rebooted: bool,
    /// Whether the search for pages was cut short, so that they are missing or given too broadly.
    pub cut_short: bool,
    /// What the voters of replicated domains have found since boot, if anything.
    pub hardware_faults: Option<HardwareFaults>,
}

impl Attestation {
    pub(crate) fn new(session: &Session, finding: Finding) -> Self {
        Self {
            finding,
            query: session.query(),
            welcome: session.welcome().copied(),
            report: None,
            unlocked: None,
            differences: Vec::new(),
            written: Vec::new(),
            rebooted: false,
            cut_short: false,
            hardware_faults: None,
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
        match self.finding {
            Finding::Matches => Verdict::Trusted,
            Finding::Differs => Verdict::Compromised,
            Finding::Silent { .. } | Finding::Unfinished => Verdict::Unreachable,
            Finding::Restored
            | Finding::Interrupted(_)
            | Finding::Refused(_)
            | Finding::WrongPlatform(_)
            | Finding::OtherRelease
            | Finding::Loading
            | Finding::Outvoted
            | Finding::Unsearched => Verdict::Inconclusive,
        }
    }
}
