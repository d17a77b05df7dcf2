//! Turns a device's answer into evidence, and hands that to the policy.

use std::time::Duration;

use hydra_protocol::{Authentic, Output, Query, Request, Shuffle, Status};
use subtle::ConstantTimeEq;

use super::Examiner;
use crate::policy::{self, Evidence, Measurement, Settings};
use crate::{Answer, Attestation, Diagnosis, Error, Session, Transport};

impl Examiner<'_> {
    /// Appraises the answer that ended `session`, by the measurement alone.
    pub(crate) fn appraise(&self, session: &Session, answer: &Answer) -> Attestation {
        let expected = |request: &Authentic<Request>| self.expected(session.query(), request);
        self.appraise_against(session, answer, expected)
    }

    /// Appraises an answer for a caller that computes the `expected` measurement by itself.
    pub fn appraise_against(
        &self,
        session: &Session,
        answer: &Answer,
        expected: impl FnOnce(&Authentic<Request>) -> Option<Output>,
    ) -> Attestation {
        let (platform, report, measurement) = match *answer {
            Answer::Refusal { platform, cause } => (platform, None, Measurement::Refused(cause)),
            Answer::Report { request, report } => {
                let matches = |expected: Output| expected.ct_eq(&report.measurement).into();
                let measurement = if report.consistency.status != Status::Complete as u8 {
                    Measurement::Interrupted(report.consistency.status)
                } else if expected(&request).is_some_and(matches) {
                    Measurement::Matches
                } else {
                    Measurement::Differs
                };
                (report.platform, Some(report), measurement)
            }
        };
        let welcome = session.welcome();
        let release = welcome.map_or(self.reference.release(), |welcome| welcome.release);
        let uptime = Duration::from_nanos(welcome.map_or(0, |welcome| welcome.now_ns.get()));
        let evidence = Evidence::new(platform, release, uptime, measurement);
        let diagnosis = policy::appraise(&evidence, self.reference, &Settings::new(self.platform));
        Attestation { report, evidence: Some(evidence), ..Attestation::new(session, diagnosis) }
    }

    /// Appraises all the evidence that has been gathered. Until this is called, the diagnosis
    /// reflects the measurement alone.
    pub async fn decide(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
        settings: &Settings,
    ) -> Result<(), Error> {
        // Telling per-device bytes from their neighbours takes more requests, so it is done only
        // where the answer could change the verdict.
        let may_be_loading = attestation.uptime().is_some_and(|uptime| uptime < settings.load_time);
        if may_be_loading {
            self.narrow_to_self_loaded_bytes(transport, attestation).await?;
        }
        let may_be_changing = may_be_loading && settings.per_device_bytes_are_changing;
        if settings.per_device_bytes_are_assumed || may_be_changing {
            self.narrow_to_per_device_bytes(transport, attestation).await?;
        }
        if let Some(evidence) = &attestation.evidence {
            attestation.diagnosis = policy::appraise(evidence, self.reference, settings);
        }
        // The crash record is fetched last, so that the verdict never depends on its arrival.
        self.ask_for_crash(transport, attestation).await
    }

    /// Appraises the answer that ended `session`, or says why there was none.
    pub(super) fn conclude(
        &self,
        transport: &impl Transport,
        session: &Session,
        answer: Option<Answer>,
    ) -> Attestation {
        let diagnosis = match answer {
            Some(answer) => return self.appraise(session, &answer),
            None if session.welcome().is_some() => Diagnosis::Unfinished,
            None => Diagnosis::Silent { send_error: transport.send_error() },
        };
        Attestation::new(session, diagnosis)
    }

    /// Computes a healthy device's measurement, or `None` if the reference lacks the selection.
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
