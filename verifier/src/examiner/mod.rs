//! A whole attestation: the challenge, the end of any hold, and the search for pages.

mod appraisal;
mod descent;
mod pinpoint;

use hydra_files::{OwnDigests, Reference, Region, WriteCursor};
use hydra_protocol::{
    Authentic, Extent, Keys, Platform, Query, Refusal, Selection, Unlock, Unlocked, Welcome,
};

use crate::backoff::Backoff;
use crate::transport::{ask, random_nonce, run};
use crate::{Attestation, Error, Finding, Session, Transport};
use descent::Suspicion;

/// What it takes to judge one device of many. Only `keys` and `own` are that device's alone.
#[derive(Clone, Copy)]
pub struct Examiner<'a> {
    /// The keys shared with it.
    pub keys: &'a Keys,
    /// What it is enrolled as.
    pub platform: Platform,
    /// What the devices of its release should hold.
    pub reference: &'a Reference,
    /// What its own bytes change in that.
    pub own: &'a OwnDigests,
}

impl Examiner<'_> {
    /// Attests all regions incrementally, after [`crate::greet`] has given `welcome`.
    ///
    /// It finds the pages that differ, and those written since `cursor` that nothing should write.
    /// The device rehashes any region that has a digest of `max_age_s` or older. If the result's
    /// welcome names another release, the device was updated meanwhile and the result is void.
    pub async fn look(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        max_age_s: u32,
        cursor: &mut WriteCursor,
    ) -> Result<Attestation, Error> {
        let mut query =
            Query::new(Selection::Regions((0..self.reference.regions().len()).collect()));
        query.incremental = Some(max_age_s);
        let mut attestation = self.challenge(transport, query, Some(welcome)).await?;
        self.follow_up(transport, &mut attestation, cursor, |region| !region.writes_expected)
            .await?;
        Ok(attestation)
    }

    /// A query that is not incremental compares bytes, so it needs `own` to be empty.
    pub(crate) async fn attest(
        &self,
        transport: &mut impl Transport,
        query: Query,
        cursor: &mut WriteCursor,
    ) -> Result<Attestation, Error> {
        let mut attestation = self.challenge(transport, query, None).await?;
        if query.hold_ms > 0 {
            self.unlock(transport, &mut attestation).await?;
        }
        if query.incremental.is_some() {
            self.follow_up(transport, &mut attestation, cursor, |_| true).await?;
        } else if attestation.finding == Finding::Differs && self.is_comparable(&attestation) {
            self.locate(transport, &mut attestation).await?;
        }
        self.pinpoint(transport, &mut attestation).await?;
        Ok(attestation)
    }

    pub(crate) async fn challenge(
        &self,
        transport: &mut impl Transport,
        query: Query,
        welcome: Option<Authentic<Welcome>>,
    ) -> Result<Attestation, Error> {
        let mut session = Session::new(self.keys, query, random_nonce);
        let answer = match welcome.and_then(|welcome| session.welcomed(welcome)) {
            None => run(transport, &mut session).await?,
            refusal => refusal,
        };
        Ok(match answer {
            Some(answer) => self.appraise(&session, &answer),
            None if session.welcome().is_some() => Attestation::new(&session, Finding::Unfinished),
            None => {
                Attestation::new(&session, Finding::Silent { send_error: transport.send_error() })
            }
        })
    }

    /// Ends the hold. If this is lost, the device ends it by itself when its time is up.
    async fn unlock(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        let Some(report) = attestation.report else { return Ok(()) };
        let unlock = self.keys.seal(Unlock { request: report.request, padding: [0; _] });
        let name = unlock.sealed().tag();
        let accept = |datagram: &[u8]| match self.keys.open::<Unlocked>(datagram) {
            Some(unlocked) => (unlocked.unlock == *name).then_some(Some(unlocked.consistency)),
            None => (self.keys.open::<Refusal>(datagram)?.request == *name).then_some(None),
        };
        let datagram = unlock.sealed().to_datagram();
        attestation.unlocked =
            ask(transport, &datagram, Backoff::default(), accept).await?.flatten();
        Ok(())
    }

    /// After a full measurement has differed, has the device rehash its trees and searches them.
    async fn locate(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        let extents = self.extents(attestation.query);
        let mut query = Query::new(Selection::Regions(extents.iter().map(|e| e.region).collect()));
        // The change may be one that tracking cannot see, so no old digest will do.
        query.incremental = Some(0);
        let rehashed = self.challenge(transport, query, None).await?;
        let boot_id = |of: &Attestation| of.welcome.map(|welcome| welcome.boot_id);
        let same_boot = boot_id(attestation).filter(|id| Some(*id) == boot_id(&rehashed));
        match (&rehashed.finding, same_boot) {
            (Finding::Matches, Some(_)) => {}
            (Finding::Differs, Some(boot_id)) => {
                for extent in extents {
                    let suspicion = Suspicion { differs: true, written_since: None };
                    self.search(transport, boot_id, &extent, suspicion, attestation).await?;
                }
            }
            _ => attestation.cut_short = true,
        }
        Ok(())
    }

    /// After an incremental measurement, finds what differs, and what was written since `cursor` in
    /// the regions that are `followed`.
    async fn follow_up(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
        cursor: &mut WriteCursor,
        followed: fn(&Region) -> bool,
    ) -> Result<(), Error> {
        let measured = matches!(attestation.finding, Finding::Matches | Finding::Differs);
        let comparable = measured && self.is_comparable(attestation);
        let (true, Some(report), Some(welcome)) =
            (comparable, attestation.report, attestation.welcome)
        else {
            return Ok(());
        };
        let (boot, extents) = (welcome.boot_id.to_string(), self.extents(attestation.query));
        attestation.rebooted = cursor.predate(&boot);
        for extent in &extents {
            let region = &self.reference.regions()[extent.region];
            let written_since = Some(cursor.last(&boot, region))
                .filter(|last| region.writable && followed(region) && report.last_written > *last);
            let suspicion =
                Suspicion { differs: attestation.finding == Finding::Differs, written_since };
            let before = attestation.written.len();
            self.search(transport, welcome.boot_id, extent, suspicion, attestation).await?;
            if attestation.written.len() > before
                && !region.writes_expected
                && attestation.finding == Finding::Matches
            {
                attestation.finding = Finding::Restored;
            }
        }
        // What has not been seen in full is left for the next look.
        for extent in extents.iter().filter(|_| !attestation.cut_short) {
            cursor.record(&boot, &self.reference.regions()[extent.region], report.sequence.get());
        }
        Ok(())
    }

    /// Another release's trees cannot be compared with this reference's.
    pub(crate) fn is_comparable(&self, attestation: &Attestation) -> bool {
        attestation.finding == Finding::Matches
            || attestation
                .welcome
                .is_some_and(|welcome| welcome.release == self.reference.release())
    }

    fn extents(&self, query: Query) -> Vec<Extent> {
        query.selection.extents(self.reference.regions()).into_iter().flatten().collect()
    }
}
