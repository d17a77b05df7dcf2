//! From a device's answer to a verdict.

use hydra_protocol::{
    Authentic, Consistency, Output, Query, Report, Request, Shuffle, Status, Welcome,
};
use serde::Serialize;
use subtle::ConstantTimeEq;

use crate::{Answer, Examiner, Pages, Session};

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
    /// A write ended the measurement, with this [`Status`].
    Interrupted(u8),
    /// Not even a hello was answered.
    Silent {
        /// Why this host could not send, if it could not.
        send_error: Option<String>,
    },
    /// A hello was answered, and the request was not.
    Unfinished,
    /// The device refused, with this [`hydra_protocol::Cause`].
    Refused(u8),
    /// The answer came from this [`hydra_protocol::Platform`], which is not the enrolled one.
    WrongPlatform(u8),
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
        }
    }

    /// When the measurement equalled memory, and what that cost the writers.
    pub fn consistency(&self) -> Option<Consistency> {
        self.unlocked.or(self.report.map(|report| report.consistency))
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
            | Finding::WrongPlatform(_) => Verdict::Inconclusive,
        }
    }
}

impl Examiner<'_> {
    /// Judges the answer that ended `session`, by the measurement alone.
    pub(crate) fn appraise(&self, session: &Session, answer: &Answer) -> Attestation {
        let query = session.query();
        let (platform, report, finding) = match *answer {
            Answer::Refusal { platform, cause } => (platform, None, Finding::Refused(cause)),
            Answer::Report { report, .. }
                if report.consistency.status != Status::Complete as u8 =>
            {
                (report.platform, Some(report), Finding::Interrupted(report.consistency.status))
            }
            Answer::Report { request, report } => {
                let matches = |expected: Output| expected.ct_eq(&report.measurement).into();
                let finding = match self.expected(query, &request).is_some_and(matches) {
                    true => Finding::Matches,
                    false => Finding::Differs,
                };
                (report.platform, Some(report), finding)
            }
        };
        let finding = if platform == self.platform as u8 {
            finding
        } else {
            Finding::WrongPlatform(platform)
        };
        Attestation { report, ..Attestation::new(session, finding) }
    }

    /// What a healthy device measures, or `None` if the reference lacks the selected memory.
    fn expected(&self, query: Query, request: &Authentic<Request>) -> Option<Output> {
        let regions = self.reference.regions();
        let extents = query.selection.extents(regions).ok()?;
        let shuffle = query.shuffle.then(|| self.keys.shuffle(request));
        let pieces: Vec<&[u8]> = Shuffle::order(shuffle.as_ref(), extents, regions)
            .map(|extent| match query.incremental {
                Some(_) => &self.reference.root(self.own, extent.region)[..],
                None => &regions[extent.region].bytes[extent.offsets],
            })
            .collect();
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        let mut mac = self.keys.measurement(request, query.mac, bytes);
        pieces.into_iter().for_each(|piece| mac.update(piece));
        Some(mac.finish())
    }
}
