//! Fills a device's inactive slot with a release, and sends only the bytes that the device lacks.

use hydra_patch::Patch;
use hydra_protocol::CommandError;
use hydra_recovery::commands::{
    Apply, BATCH, BLOCK, Begin, DataStatus, Fingerprint, Opcode, SURVEYED, Status, pack, unpack,
};
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::commands::CommandSession;
use super::delta::Delta;
use super::operation::{Progress, Update};
use super::outcome::{Effect, Outcome};
use super::steps::{OperationRun, Step};
use super::stop::Stop;
use crate::Transport;

/// The most survey commands in flight. Each keeps attest busy while the card is read.
const SURVEY_WINDOW: usize = 4;

impl<T: Transport> OperationRun<'_, T> {
    /// Sends the image, by `patch` if that suits, and resumes any earlier transfer. `written`
    /// follows the bytes on the card.
    pub(super) async fn transfer(
        &mut self,
        update: &Update,
        patch: Option<&Patch>,
        commands: &mut CommandSession<'_>,
        written: &mut usize,
    ) -> Step<()> {
        let image = &update.package.image;
        let data = update.data.as_deref();
        let begin = Begin {
            signed: update.package.signed,
            length: (image.len() as u64).into(),
            attempt: update.attempt.into(),
            has_data: data.is_some().into(),
        };
        let signed_data = data.map_or(&[][..], |data| data.signed.as_bytes());
        let status = self.command_for_status(commands, signed_data, Opcode::Begin, &begin).await?;
        let batches = data.into_iter().flat_map(|data| data.bytes.chunks(BATCH));
        for (offset, batch) in (0..).step_by(BATCH).zip(batches) {
            self.command_for_status(commands, batch, Opcode::WriteData, &U32::new(offset)).await?;
        }
        self.note_written(&status, image, written);

        let suits = |patch: &&Patch| patch.base_length == status.size.get() as usize;
        if let Some(patch) = patch.filter(suits).filter(|_| commands.has_short_forms) {
            match self.send_patch(commands, patch, image, written).await {
                // The survey below finds what the active slot really holds, and can be read.
                Err(stop) if stop.is(CommandError::WrongBase) => {}
                Err(stop) if stop.is(CommandError::DiskFailed) => {}
                sent => sent?,
            }
        }
        if *written >= image.len() {
            return Ok(());
        }
        let old = self.survey(commands, status.size.get() as usize / BLOCK).await?;
        let delta = Delta::new(image, &old);
        while *written < image.len() {
            let (write, staged) = delta.batch(*written);
            let status = self.command_for_status(commands, &staged, Opcode::Write, &write).await?;
            self.note_written(&status, image, written);
        }
        Ok(())
    }

    async fn send_patch(
        &mut self,
        commands: &mut CommandSession<'_>,
        patch: &Patch,
        image: &[u8],
        written: &mut usize,
    ) -> Result<(), Stop> {
        for segment in &patch.segments {
            let mut unstaged = &segment.bytes[..];
            // Each command applies as much of the segment as the card can write in a second.
            while let Some(position) = segment.position_of(*written) {
                let [offset, position, staged] =
                    [*written, position, segment.bytes.len()].map(|n| (n as u32).into());
                let apply = Apply { offset, position, staged, base: unpack(&patch.base_digest) };
                let status =
                    self.command_for_status(commands, unstaged, Opcode::Apply, &apply).await?;
                self.note_written(&status, image, written);
                unstaged = &[];
            }
        }
        Ok(())
    }

    fn note_written(&mut self, status: &Status, image: &[u8], written: &mut usize) {
        *written = status.received.get() as usize;
        (self.progress)(Progress::Written(*written as u64, image.len() as u64));
    }

    /// Returns whether the device has booted with the per-device bytes that the update asks for.
    /// Ends the update if the device could not come to have the right bytes.
    pub(super) async fn has_data_of(
        &mut self,
        update: &Update,
        commands: &mut CommandSession<'_>,
    ) -> Step<bool> {
        let knows_room = update.expected.reference.offers().data_room != 0;
        if update.data.is_none() && knows_room {
            return Ok(true);
        }
        let status: DataStatus = match commands.send(self.link(), Opcode::DescribeData, &()).await {
            Ok(answer) => unpack(&answer.payload),
            // Release 0.1.1 does not know the command.
            Err(stop) if stop.is(CommandError::Malformed) => FromZeros::new_zeroed(),
            // The update's next command meets the same fault, and names it.
            Err(Stop::CommandError(_)) if update.data.is_none() => return Ok(true),
            Err(stop) => return Err(stop.into()),
        };
        let refuse = |reason: &str| Err(Outcome::new(Effect::Refused, reason).into());
        match &update.data {
            Some(_) if status.room == 0 => refuse(
                "its card or its release is from HYDRA 0.1.1, and takes no per-device bytes over \
                 the network; make the card again with `hydra-image card --overwrite`",
            ),
            Some(data) => Ok(status.held == data.signed.manifest),
            None if status.held.size != 0 => refuse(
                "HYDRA 0.1.1 built that release, so it would lose the device's per-device bytes at \
                 its next update; build it again",
            ),
            None => Ok(true),
        }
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
        let mut answer = commands.execute(self.link(), staged, opcode, arguments).await;
        // A slow card takes several commands for one batch, whose bytes are still staged.
        while answer.as_ref().is_err_and(|stop| stop.is(CommandError::Unfinished)) {
            answer = commands.execute(self.link(), &[], opcode, arguments).await;
        }
        Ok(unpack(&answer?.payload))
    }
}
