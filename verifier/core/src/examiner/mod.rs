//! A whole attestation: the challenge, the end of any hold, and the search for pages.

mod anomalies;
mod appraisal;
mod follow_up;
mod per_device;
mod pinpoint;
mod records;
mod tree_search;
mod voters;

use hydra_files::{PerDeviceDigests, Reference, WriteCursor};
use hydra_protocol::{
    Authentic, Extent, Keys, Platform, Query, Refusal, Selection, Unlock, Unlocked, Welcome,
};

use crate::backoff::Backoff;
use crate::policy::Settings;
use crate::transport::{ask, random_nonce, run};
use crate::{Attestation, Diagnosis, Error, Session, Transport};
pub(crate) use follow_up::Writes;

/// Attests one device over any [`Transport`]. Many devices can share one `reference`.
#[derive(Clone, Copy)]
pub struct Examiner<'a> {
    /// The keys that are derived from the device key.
    pub keys: &'a Keys,
    /// The platform that the device is enrolled as.
    pub platform: Platform,
    /// What every device of this release should hold.
    pub reference: &'a Reference,
    /// The digests that this device's per-device bytes change in the reference's hash trees.
    pub own: &'a PerDeviceDigests,
}

impl Examiner<'_> {
    /// Attests all regions incrementally, after [`crate::greet`] has given `welcome`.
    ///
    /// The result lists the pages that differ, and the unexpected writes since `cursor`. Such
    /// writes count against every later verdict, until [`Attestation::acknowledge`] moves `cursor`
    /// past them. The device rehashes any region that has a digest of `max_age_s` or older. The
    /// diagnosis is [`Diagnosis::OtherRelease`] if the device was updated meanwhile.
    pub async fn attest_incrementally(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        max_age_s: u32,
        cursor: &mut WriteCursor,
    ) -> Result<Attestation, Error> {
        let (mut attestation, _) =
            self.gather_evidence(transport, welcome, max_age_s, cursor, &[]).await?;
        self.decide(transport, &mut attestation, &Settings::new(self.platform)).await?;
        Ok(attestation)
    }

    /// Gathers the evidence of an incremental attestation from a device that may hold any of
    /// several sets of per-device bytes. Also returns the index of the set in `choices` that
    /// matches. The caller must then call [`Self::decide`].
    pub async fn gather_evidence(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        max_age_s: u32,
        cursor: &mut WriteCursor,
        choices: &[&PerDeviceDigests],
    ) -> Result<(Attestation, Option<usize>), Error> {
        let mut query =
            Query::new(Selection::Regions((0..self.reference.regions().len()).collect()));
        query.incremental = Some(max_age_s);
        let mut session = Session::new(self.keys, query, random_nonce);
        let answer = match session.accept_welcome(welcome) {
            None => run(transport, &mut session).await?,
            refusal => refusal,
        };
        // The block ends the borrow of `session` before the next await, so the future stays `Send`.
        let (choice, mut attestation) = {
            let judge = |own: &PerDeviceDigests| {
                Examiner { own, ..*self }.conclude(transport, &session, answer)
            };
            let mut judged = choices.iter().copied().map(judge).enumerate();
            match judged.find(|(_, attestation)| attestation.diagnosis == Diagnosis::Matches) {
                Some((choice, attestation)) => (Some(choice), attestation),
                None => (None, judge(self.own)),
            }
        };
        self.follow_up(transport, &mut attestation, cursor, Writes::Unexpected).await?;
        self.ask_voters(transport, &mut attestation, cursor).await?;
        self.ask_inspector(transport, &mut attestation, cursor).await?;
        Ok((attestation, choice))
    }

    /// Runs one query from the hello to the verdict. A query that is not incremental compares
    /// bytes, so it needs `own` to be empty. Without a cursor, the record of writes is not read.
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
        self.ask_voters(transport, &mut attestation, cursor).await?;
        self.ask_inspector(transport, &mut attestation, cursor).await?;
        self.decide(transport, &mut attestation, settings).await?;
        if attestation.diagnosis == Diagnosis::Differs {
            self.pinpoint(transport, &mut attestation).await?;
        }
        Ok(attestation)
    }

    /// Returns whether this is the verifier's first match of some region in this boot, and the
    /// device used digests that it had made earlier. A first verdict must read all memory, because
    /// tracking cannot see a change that bypasses the MMU.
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

    /// Ends the hold. If the message is lost, the device ends the hold when its time is up.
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

    fn extents(&self, query: Query) -> Vec<Extent> {
        query.selection.extents(self.reference.regions()).into_iter().flatten().collect()
    }
}
