//! A whole attestation: the challenge, the end of any hold, and the search for pages.

mod appraisal;
mod descent;
mod parts;
mod pinpoint;
mod voters;

use std::time::Duration;

use hydra_files::{OwnDigests, Reference, Region, WriteCursor};
use hydra_protocol::{
    Authentic, Extent, Keys, Platform, Query, Refusal, Selection, Unlock, Unlocked, Welcome,
};

use crate::backoff::Backoff;
use crate::transport::{ask, random_nonce, run};
use crate::{Answer, Attestation, Error, Finding, Pages, Session, Transport};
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
    /// The device rehashes any region that has a digest of `max_age_s` or older. The finding is
    /// [`Finding::OtherRelease`] if the device was updated meanwhile.
    pub async fn look(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        max_age_s: u32,
        cursor: &mut WriteCursor,
    ) -> Result<Attestation, Error> {
        Ok(self.look_among(transport, welcome, max_age_s, cursor, &[]).await?.0)
    }

    /// The same for a device that may hold any of several sets of own bytes. Also says which it does.
    pub(crate) async fn look_among(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        max_age_s: u32,
        cursor: &mut WriteCursor,
        choices: &[&OwnDigests],
    ) -> Result<(Attestation, Option<usize>), Error> {
        let mut query =
            Query::new(Selection::Regions((0..self.reference.regions().len()).collect()));
        query.incremental = Some(max_age_s);
        let mut session = Session::new(self.keys, query, random_nonce);
        let answer = match session.welcomed(welcome) {
            None => run(transport, &mut session).await?,
            refusal => refusal,
        };
        let (choice, mut attestation) = {
            let judge =
                |own: &OwnDigests| Examiner { own, ..*self }.conclude(transport, &session, answer);
            let mut judged = choices.iter().copied().map(judge).enumerate();
            match judged.find(|(_, attestation)| attestation.finding == Finding::Matches) {
                Some((choice, attestation)) => (Some(choice), attestation),
                None => (None, judge(self.own)),
            }
        };
        self.follow_up(transport, &mut attestation, cursor, |region| !region.writes_expected)
            .await?;
        self.hear_voters(transport, &mut attestation, cursor).await?;
        Ok((attestation, choice))
    }

    /// A query that is not incremental compares bytes, so it needs `own` to be empty.
    pub(crate) async fn attest(
        &self,
        transport: &mut impl Transport,
        query: Query,
        cursor: &mut WriteCursor,
        load_time: Duration,
    ) -> Result<Attestation, Error> {
        let mut attestation = self.challenge(transport, query).await?;
        if query.hold_ms > 0 {
            self.unlock(transport, &mut attestation).await?;
        }
        if query.incremental.is_some() {
            self.follow_up(transport, &mut attestation, cursor, |_| true).await?;
        } else if attestation.finding == Finding::Differs {
            self.locate(transport, &mut attestation).await?;
        }
        let since = if query.incremental.is_some() { cursor } else { &mut WriteCursor::default() };
        self.hear_voters(transport, &mut attestation, since).await?;
        if attestation.uptime().is_some_and(|uptime| uptime < load_time)
            && self.differs_only_in(transport, &attestation, |part| !part.placed).await?
        {
            attestation.finding = Finding::Loading;
        } else {
            self.pinpoint(transport, &mut attestation).await?;
        }
        Ok(attestation)
    }

    pub(crate) async fn challenge(
        &self,
        transport: &mut impl Transport,
        query: Query,
    ) -> Result<Attestation, Error> {
        let mut session = Session::new(self.keys, query, random_nonce);
        let answer = run(transport, &mut session).await?;
        Ok(self.conclude(transport, &session, answer))
    }

    fn conclude(
        &self,
        transport: &impl Transport,
        session: &Session,
        answer: Option<Answer>,
    ) -> Attestation {
        match answer {
            Some(answer) => self.appraise(session, &answer),
            None if session.welcome().is_some() => Attestation::new(session, Finding::Unfinished),
            None => {
                Attestation::new(session, Finding::Silent { send_error: transport.send_error() })
            }
        }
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
        let rehashed = self.challenge(transport, query).await?;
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
        let (true, Some(report), Some(welcome)) =
            (measured, attestation.report, attestation.welcome)
        else {
            return Ok(());
        };
        let (boot, regions) = (welcome.boot_id.to_string(), self.reference.regions());
        attestation.rebooted = cursor.predate(&boot);
        // Expected writes can be many, and the search for them must not use up the time for others.
        let mut extents = self.extents(attestation.query);
        extents.sort_by_key(|extent| regions[extent.region].writes_expected);
        let some_are_expected = extents.iter().any(|e| regions[e.region].writes_expected);
        let (differs, mut restored, mut unsearched) =
            (attestation.finding == Finding::Differs, false, false);
        for extent in &extents {
            let region = &regions[extent.region];
            let written_since = Some(cursor.last(&boot, region))
                .filter(|last| region.writable && followed(region) && report.last_written > *last);
            let (suspicion, before) =
                (Suspicion { differs, written_since }, attestation.written.len());
            let answered =
                self.search(transport, welcome.boot_id, extent, suspicion, attestation).await?;
            if attestation.written.len() == before || region.writes_expected {
                continue;
            }
            // The report says only that something was written, and that may have been expected.
            if some_are_expected && !answered {
                attestation.written.truncate(before);
                unsearched = true;
            } else {
                restored = true;
            }
        }
        attestation.differences.sort_by_key(|pages| self.region_of(pages));
        attestation.written.sort_by_key(|pages| self.region_of(pages));
        if !differs && (restored || unsearched) {
            attestation.finding = if restored { Finding::Restored } else { Finding::Unsearched };
        }
        // What has not been seen in full is left for the next look.
        for extent in extents.iter().filter(|_| !attestation.cut_short) {
            cursor.record(&boot, &regions[extent.region], report.sequence.get());
        }
        Ok(())
    }

    /// The number of the region in which a search found these pages.
    fn region_of(&self, pages: &Pages) -> usize {
        let has_them = |region: &Region| (&region.pd, &region.name) == (&pages.pd, &pages.region);
        self.reference.regions().iter().position(has_them).expect("they are named after it")
    }

    fn extents(&self, query: Query) -> Vec<Extent> {
        query.selection.extents(self.reference.regions()).into_iter().flatten().collect()
    }
}
