//! Fills a device's inactive slot with a release, and sends only the bytes that the device lacks.

use hydra_recovery::commands::{BLOCK, Begin, Fingerprint, Opcode, SURVEYED, Status, pack, unpack};
use zerocopy::little_endian::U32;
use zerocopy::{Immutable, IntoBytes};

use super::commands::{CommandSession, Stop};
use super::delta::Delta;
use super::operation::{Progress, Update};
use super::steps::{OperationRun, Step};
use crate::Transport;

/// The most survey commands in flight. Each keeps attest busy while the card is read.
const SURVEY_WINDOW: usize = 4;

impl<T: Transport> OperationRun<'_, T> {
    /// Sends the image, resuming any earlier transfer. `written` follows the bytes on the card.
    pub(super) async fn transfer(
        &mut self,
        update: &Update,
        commands: &mut CommandSession<'_>,
        written: &mut usize,
    ) -> Step<()> {
        let image = &update.package.image;
        let begin = Begin {
            signed: update.package.signed,
            length: (image.len() as u64).into(),
            attempt: update.attempt.into(),
        };
        let status = self.command_for_status(commands, &[], Opcode::Begin, &begin).await?;
        *written = status.received.get() as usize;
        (self.progress)(Progress::Written(*written as u64, image.len() as u64));
        if *written >= image.len() {
            return Ok(());
        }
        let old = self.survey(commands, status.size.get() as usize / BLOCK).await?;
        let delta = Delta::new(image, &old);
        while *written < image.len() {
            let (write, staged) = delta.batch(*written);
            let status = self.command_for_status(commands, &staged, Opcode::Write, &write).await?;
            *written = status.received.get() as usize;
            (self.progress)(Progress::Written(*written as u64, image.len() as u64));
        }
        Ok(())
    }

    /// Fetches the fingerprints of the running image's blocks.
    async fn survey(
        &mut self,
        commands: &mut CommandSession<'_>,
        blocks: usize,
    ) -> Step<Vec<Fingerprint>> {
        let firsts: Vec<_> =
            (0..blocks as u32).step_by(SURVEYED).map(|first| pack(&U32::new(first))).collect();
        let answers =
            commands.send_all(self.link(), Opcode::Survey, &firsts, SURVEY_WINDOW).await?;
        let all =
            answers.iter().flat_map(|answer| unpack::<[Fingerprint; SURVEYED], _>(&answer.payload));
        Ok(all.take(blocks).collect())
    }

    /// Sends a state-changing command whose result is the device's status.
    pub(super) async fn command_for_status(
        &mut self,
        commands: &mut CommandSession<'_>,
        staged: &[u8],
        opcode: Opcode,
        arguments: &(impl IntoBytes + Immutable + Sync),
    ) -> Result<Status, Stop> {
        let answer = commands.execute(self.link(), staged, opcode, arguments).await?;
        Ok(unpack(&answer.payload))
    }
}
