//! A whole attestation: the challenge, the end of any hold, and the search for pages.

mod appraisal;
mod descent;
mod follow_up;
mod parts;
mod pinpoint;
mod records;
mod voters;

use hydra_files::{OwnDigests, Reference, Region, WriteCursor};
use hydra_protocol::{
    Authentic, Extent, Keys, Platform, Query, Refusal, Selection, Unlock, Unlocked, Welcome,
};

use crate::backoff::Backoff;
use crate::policy::Settings;
use crate::transport::{ask, random_nonce, run};
use crate::{Attestation, Diagnosis, Error, Pages, Session, Transport};
pub(crate) use follow_up::Writes;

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
    /// Those count against every later verdict, until [`Attestation::acknowledge`] moves `cursor`
    /// past them. The device rehashes any region that has a digest of `max_age_s` or older. The finding is
    /// [`Diagnosis::OtherRelease`] if the device was updated meanwhile.
    pub async fn look(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        max_age_s: u32,
        cursor: &mut WriteCursor,
    ) -> Result<Attestation, Error> {
        let (mut attestation, _) =
            self.gather_among(transport, welcome, max_age_s, cursor, &[]).await?;
        self.decide(transport, &mut attestation, &Settings::new(self.platform)).await?;
        Ok(attestation)
    }

    /// Gathers the same evidence from a device that may hold any of several sets of own bytes, and
    /// says which it does. [`Self::decide`] must follow.
    pub async fn gather_among(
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
            match judged.find(|(_, attestation)| attestation.diagnosis == Diagnosis::Matches) {
                Some((choice, attestation)) => (Some(choice), attestation),
                None => (None, judge(self.own)),
            }
        };
        self.follow_up(transport, &mut attestation, cursor, Writes::Unexpected).await?;
        self.hear_voters(transport, &mut attestation, cursor).await?;
        Ok((attestation, choice))
    }

    /// A query that is not incremental compares bytes, so it needs `own` to be empty. Without a
    /// cursor, the record of writes is not read.
    pub(crate) async fn attest(
        &self,
        transport: &mut impl Transport,
        mut query: Query,
        cursor: Option<&mut WriteCursor>,
        settings: &Settings,
    ) -> Result<Attestation, Error> {
        let writes = match (&cursor, query.incremental) {
            (None, _) => Writes::Ignored,
            (Some(_), None) => Writes::Unexpected,
            (Some(_), Some(_)) => Writes::All,
        };
        let mut nothing_seen = WriteCursor::default();
        let cursor = cursor.unwrap_or(&mut nothing_seen);
        let mut attestation = self.challenge_and_unlock(transport, query).await?;
        if self.rests_on_unseen_digests(&attestation, cursor) {
            query.incremental = Some(0);
            attestation = self.challenge_and_unlock(transport, query).await?;
        }
        self.follow_up(transport, &mut attestation, cursor, writes).await?;
        self.hear_voters(transport, &mut attestation, cursor).await?;
        self.decide(transport, &mut attestation, settings).await?;
        if attestation.diagnosis == Diagnosis::Differs {
            self.pinpoint(transport, &mut attestation).await?;
        }
        Ok(attestation)
    }

    /// Whether this is the verifier's first match of some region in this boot, and the device has
    /// used digests that it had made earlier. A first verdict must read all memory, because
    /// tracking cannot see a change behind the MMU.
    fn rests_on_unseen_digests(&self, attestation: &Attestation, cursor: &WriteCursor) -> bool {
        let (Some(report), Some(boot)) = (attestation.report, attestation.measured_boot()) else {
            return false;
        };
        let is_unseen =
            |extent: &Extent| cursor.last(&boot, &self.reference.regions()[extent.region]) == 0;
        attestation.diagnosis == Diagnosis::Matches
            && report.digest_age_ns != 0
            && self.extents(attestation.query).iter().any(is_unseen)
    }

    async fn challenge_and_unlock(
        &self,
        transport: &mut impl Transport,
        query: Query,
    ) -> Result<Attestation, Error> {
        let mut attestation = self.challenge(transport, query).await?;
        if query.hold_ms > 0 {
            self.unlock(transport, &mut attestation).await?;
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

    /// The number of the region in which a search found these pages.
    fn region_of(&self, pages: &Pages) -> usize {
        let has_them = |region: &Region| (&region.pd, &region.name) == (&pages.pd, &pages.region);
        self.reference.regions().iter().position(has_them).expect("they are named after it")
    }

    fn extents(&self, query: Query) -> Vec<Extent> {
        query.selection.extents(self.reference.regions()).into_iter().flatten().collect()
    }
}
