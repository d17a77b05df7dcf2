//! From a device's answer to a finding.

use hydra_protocol::{Authentic, Output, Query, Request, Shuffle, Status};
use subtle::ConstantTimeEq;

use super::Examiner;
use crate::{Answer, Attestation, Finding, Session};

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
        let finding = match session.welcome() {
            _ if platform != self.platform as u8 => Finding::WrongPlatform(platform),
            Some(booted) if booted.release != self.reference.release() => Finding::OtherRelease,
            _ => finding,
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
