//! Writes a signed release into the inactive slot, and reads slots back to check them.
//!
//! Nothing here writes the active slot. The inactive slot is booted only after all of it has been
//! read back and has matched the signed digest.

use hydra_block::BlockDevice;
use hydra_patch::Assembly;
use hydra_protocol::CommandError;
use miniz_oxide::inflate::decompress_slice_iter_to_slice;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros};

use crate::admission::admit;
use crate::card::{Anchor, FailedTrial, Phase, REVISION, Slot, State};
use crate::commands::{BATCH, BLOCK, Begin, DataStatus, Fingerprint, Reuse, SURVEYED, Write};
use crate::contents::{Batch, BatchWriter, ReadBack, Result, TimedCard, failed, read, require};
use crate::data::{DataArea, DataTransfer, Source};
use crate::signed::{DataManifest, SignedData};
use crate::slots::Slots;

#[derive(Clone)]
pub struct Updater {
    pub slots: Slots,
    /// `None` until [`Self::begin`] has accepted a release in this boot.
    inactive_check: Option<ReadBack>,
    writer: BatchWriter,
    /// The batch that a patch has partly filled. Whatever else uses the batch's buffer clears this.
    pub assembly: Option<Assembly>,
    /// The work that is left on the inactive slot's per-device bytes.
    data: Option<DataTransfer>,
    active_check: ActiveCheck,
}

/// The progress of reading the active slot back.
#[derive(Clone, Default)]
struct ActiveCheck {
    image: ReadBack,
    data: ReadBack,
    is_complete: bool,
}

impl Updater {
    pub fn new(slots: Slots) -> Self {
        Self {
            slots,
            inactive_check: None,
            writer: BatchWriter::default(),
            assembly: None,
            data: None,
            active_check: ActiveCheck::default(),
        }
    }

    /// Checks an update's manifests before anything is written, and starts or resumes the update.
    pub fn begin(
        &mut self,
        card: &mut impl BlockDevice,
        command: &Begin,
        staged: &[u8],
    ) -> Result<()> {
        let old = self.slots.state;
        require(!self.slots.is_trial, CommandError::OnTrial)?;
        let anchor = Anchor::load(card)?;
        let (signed_data, _) =
            SignedData::ref_from_prefix(staged).or(Err(CommandError::Malformed))?;
        let given = (command.has_data != 0).then_some(signed_data);
        let held = match (active_data(card, &old, &anchor), given) {
            // New bytes repair a slot whose own are lost.
            (Err(CommandError::Damaged), Some(_)) => None,
            (Err(CommandError::Damaged), None) => return Err(CommandError::DamagedData),
            (held, _) => held?,
        };
        admit(command, given, held.as_ref().map(|(_, manifest)| manifest), &anchor, &old)?;

        let inactive = Slot::holding(old.inactive.first.get(), &command.signed.manifest);
        let begun = State {
            phase: Phase::Settled as u8,
            failure: 0,
            inactive,
            received: if inactive.digest == old.inactive.digest { old.received } else { 0.into() },
            attempt: command.attempt,
            revision: REVISION,
            failed: FailedTrial::new_zeroed(),
            next_data_version: given.map_or(old.data_version, |given| given.manifest.version),
            ..old
        };
        self.inactive_check = None;
        self.writer = BatchWriter::default();
        self.assembly = None;
        self.data = None;
        self.slots.save(card, begun)?;
        if let Some(area) = DataArea::of(&inactive, &anchor) {
            let source = match (given, held) {
                (Some(given), _) => Source::Verifier(given.manifest),
                (None, Some((area, manifest))) => Source::Active(area, manifest),
                (None, None) => Source::File,
            };
            self.data = DataTransfer::begin(card, area, source)?;
        }
        self.inactive_check = Some(ReadBack::default());
        Ok(())
    }

    /// Describes the per-device bytes of the slot that this boot came from.
    pub fn describe_data(&self, card: &mut impl BlockDevice) -> Result<DataStatus> {
        let anchor = Anchor::load(card)?;
        let State { active, inactive, .. } = &self.slots.state;
        let area = DataArea::of(if self.slots.is_trial { inactive } else { active }, &anchor);
        let held = match area.map(|area| area.manifest(card)) {
            None | Some(Err(CommandError::Damaged)) => None,
            Some(held) => held?,
        };
        Ok(DataStatus { room: anchor.data_room, held: held.unwrap_or(DataManifest::new_zeroed()) })
    }

    /// Writes the next batch of the per-device bytes that [`Self::begin`] has accepted.
    pub fn write_data(
        &mut self,
        card: &mut impl TimedCard,
        offset: usize,
        staged: &[u8],
    ) -> Result<()> {
        self.data.as_mut().ok_or(CommandError::Overtaken)?.receive(card, offset, staged)
    }

    /// Returns the fingerprints of the active slot's blocks from `first` on. Blocks that are
    /// incomplete or unreadable get zeros, so the verifier sends their bytes.
    pub fn survey(
        &mut self,
        card: &mut impl TimedCard,
        first: usize,
        batch: &mut Batch,
    ) -> [Fingerprint; SURVEYED] {
        self.assembly = None;
        let active = &self.slots.state.active;
        let blocks = (active.size.get() as usize / BLOCK).saturating_sub(first).min(SURVEYED);
        let bytes = &mut batch[..blocks * BLOCK];
        let mut fingerprints = [Fingerprint::new_zeroed(); _];
        if read(card, active, first * BLOCK, bytes).is_ok() {
            for (fingerprint, block) in fingerprints.iter_mut().zip(bytes.chunks(BLOCK)) {
                *fingerprint = Fingerprint::of(block);
            }
        }
        fingerprints
    }

    /// Assembles the next batch from staged and reused bytes, and writes it.
    pub fn write(
        &mut self,
        card: &mut impl TimedCard,
        command: &Write,
        staged: &[u8],
        batch: &mut Batch,
    ) -> Result<()> {
        let State { active, inactive, received, .. } = self.slots.state;
        let length = command.length.get() as usize;
        let left = (inactive.size.get() - received.get()) as usize;
        self.require_next(command.offset)?;
        require(length <= left, CommandError::Oversized)?;
        require(length > 0 && length == left.min(BATCH), CommandError::Malformed)?;

        self.assembly = None;
        batch.fill(0);
        let staged_bytes = command.staged.get() as usize;
        let deflated = staged.get(..staged_bytes).ok_or(CommandError::Malformed)?;
        if !deflated.is_empty() {
            let to = &mut batch[..length];
            let inflated = decompress_slice_iter_to_slice(to, [deflated].into_iter(), true, false);
            require(inflated == Ok(length), CommandError::Malformed)?;
        }
        let stride = usize::from(command.stride);
        if stride != 0 {
            for at in stride..length {
                batch[at] = batch[at].wrapping_add(batch[at - stride]);
            }
        }
        for Reuse { from, to, length: copied } in command.copies.items() {
            let to = batch[..length].get_mut(to.get() as usize..);
            let to = to.and_then(|rest| rest.get_mut(..copied.get() as usize));
            read(card, &active, from.get() as usize, to.ok_or(CommandError::Malformed)?)?;
        }
        self.write_batch(card, batch, length)
    }

    /// Requires that an update has begun, and that its next batch is the one at `offset`.
    pub fn require_next(&self, offset: U32) -> Result<()> {
        let is_next = self.inactive_check.is_some() && offset == self.slots.state.received;
        require(is_next, CommandError::Overtaken)
    }

    /// Writes the next `length` bytes of the image, and notes on the card that they are there.
    pub fn write_batch(
        &mut self,
        card: &mut impl TimedCard,
        batch: &Batch,
        length: usize,
    ) -> Result<()> {
        let state = self.slots.state;
        let offset = state.received.get() as usize;
        self.writer.write(card, &state.inactive, offset, batch, length)?;
        self.assembly = None;
        self.slots.save(card, State { received: ((offset + length) as u32).into(), ..state })
    }

    /// Checks more of the inactive slot. Returns true once all has passed and the trial is pending.
    pub fn activate(&mut self, card: &mut impl TimedCard, batch: &mut Batch) -> Result<bool> {
        let state = self.slots.state;
        let check = self.inactive_check.as_mut().ok_or(CommandError::Overtaken)?;
        require(state.received == state.inactive.size, CommandError::Truncated)?;
        if let Some(data) = &mut self.data {
            if data.advance(card, batch)? {
                self.data = None;
            }
            return Ok(false);
        }
        let Some(is_intact) = check.advance(card, &state.inactive, batch)? else {
            return Ok(false);
        };
        self.inactive_check = None;
        if !is_intact {
            self.slots.save(card, State { received: 0.into(), ..state })?;
            return Err(CommandError::Damaged);
        }
        let serial = state.serial.get().wrapping_add(1).into();
        self.slots.save(card, State { phase: Phase::Pending as u8, serial, ..state }).map(|()| true)
    }

    /// Checks more of the active slot from `offset`, and after its end reads the state back.
    /// Together these show that the card would start the running release after a power cut.
    pub fn check(
        &mut self,
        card: &mut impl TimedCard,
        offset: usize,
        batch: &mut Batch,
    ) -> Result<()> {
        let state = self.slots.state;
        require(!self.slots.is_trial, CommandError::OnTrial)?;
        require(!state.damaged.exists(), CommandError::Damaged)?;
        self.assembly = None;
        if offset == 0 {
            self.active_check = ActiveCheck::default();
        }
        require(offset == self.checked(), CommandError::Overtaken)?;
        let anchor = Anchor::load(card)?;
        match self.active_check.advance(card, &state, &anchor, batch) {
            Ok(None) => Ok(()),
            Ok(Some(true)) => state.repair(card).map_err(failed),
            // An unreadable slot counts as damaged too, since U-Boot could not start it.
            Ok(Some(false)) | Err(_) => {
                self.slots.note_damage();
                Err(CommandError::Damaged)
            }
        }
    }

    /// Returns the number of bytes of the active image that [`Self::check`] has read. The last one
    /// counts only when the slot's per-device bytes have passed too.
    pub fn checked(&self) -> usize {
        let ActiveCheck { image, is_complete, .. } = &self.active_check;
        let all_but_last = (self.slots.state.active.size.get() as usize).saturating_sub(1);
        if *is_complete { image.done } else { image.done.min(all_but_last) }
    }
}

impl ActiveCheck {
    /// Reads the next batches. At the end of the slot, returns whether all of it is intact.
    fn advance(
        &mut self,
        card: &mut impl TimedCard,
        state: &State,
        anchor: &Anchor,
        batch: &mut Batch,
    ) -> Result<Option<bool>> {
        let mut is_intact = self.image.advance(card, &state.active, batch)?;
        if is_intact == Some(true)
            && let Some((area, manifest)) = active_data(card, state, anchor)?
        {
            is_intact = self.data.advance(card, &area.contents(&manifest), batch)?;
        }
        self.is_complete = is_intact.is_some();
        Ok(is_intact)
    }
}

/// Returns the active slot's per-device bytes, or `None` if the slot uses the card's file.
fn active_data(
    card: &mut impl BlockDevice,
    state: &State,
    anchor: &Anchor,
) -> Result<Option<(DataArea, DataManifest)>> {
    let Some(area) = DataArea::of(&state.active, anchor) else { return Ok(None) };
    Ok(area.manifest(card)?.map(|manifest| (area, manifest)))
}
