//! Fills a device's idle slot with a release, and sends only the bytes that the device lacks.

use hydra_recovery::orders::{BLOCK, Begin, Fingerprint, SURVEYED, Status, Verb, pack, unpack};
use zerocopy::little_endian::U32;
use zerocopy::{Immutable, IntoBytes};

use super::delta::Delta;
use super::errand::{Errand, Step};
use super::orders::{Orders, Stop};
use super::task::{Progress, Update};
use crate::Transport;

/// Surveys on their way at once. Each keeps attest from other verifiers while the card is read.
const SURVEY_WINDOW: usize = 4;

impl<T: Transport> Errand<'_, T> {
    /// Goes on from wherever an earlier try has left off. `written` follows the bytes on the card.
    pub(super) async fn transfer(
        &mut self,
        update: &Update,
        orders: &mut Orders<'_>,
        written: &mut usize,
    ) -> Step<()> {
        let image = &update.package.image;
        let begin = Begin {
            signed: update.package.signed,
            length: (image.len() as u64).into(),
            attempt: update.attempt.into(),
        };
        let status = self.command_for_status(orders, &[], Verb::Begin, &begin).await?;
        *written = status.received.get() as usize;
        (self.progress)(Progress::Written(*written as u64, image.len() as u64));
        if *written >= image.len() {
            return Ok(());
        }
        let old = self.survey(orders, status.size.get() as usize / BLOCK).await?;
        let delta = Delta::new(image, &old);
        while *written < image.len() {
            let (write, staged) = delta.batch(*written);
            let status = self.command_for_status(orders, &staged, Verb::Write, &write).await?;
            *written = status.received.get() as usize;
            (self.progress)(Progress::Written(*written as u64, image.len() as u64));
        }
        Ok(())
    }

    async fn survey(&mut self, orders: &mut Orders<'_>, blocks: usize) -> Step<Vec<Fingerprint>> {
        let firsts: Vec<_> =
            (0..blocks as u32).step_by(SURVEYED).map(|first| pack(&U32::new(first))).collect();
        let answers = orders.give_all(self.link(), Verb::Survey, &firsts, SURVEY_WINDOW).await?;
        let all =
            answers.iter().flat_map(|answer| unpack::<[Fingerprint; SURVEYED], _>(&answer.payload));
        Ok(all.take(blocks).collect())
    }

    /// Gives a command whose result is the device's status.
    pub(super) async fn command_for_status(
        &mut self,
        orders: &mut Orders<'_>,
        staged: &[u8],
        verb: Verb,
        arguments: &(impl IntoBytes + Immutable + Sync),
    ) -> Result<Status, Stop> {
        let answer = orders.command(self.link(), staged, verb, arguments).await?;
        Ok(unpack(&answer.payload))
    }
}
