//! Writes a signed release into the inactive slot, and reads slots back to check them.
//!
//! Nothing here writes the active slot. The inactive slot is booted only after all of it has been
//! read back and has matched the signed digest.

use hydra_block::{BlockDevice, DiskError, SECTOR};
use hydra_mac::Sha256;
use hydra_protocol::CommandError;
use miniz_oxide::inflate::decompress_slice_iter_to_slice;
use sha2::Digest;
use zerocopy::FromZeros;

use crate::card::{ANCHOR, Anchor, FailedTrial, Phase, REVISION, Record, SLOT_BYTES, Slot, State};
use crate::commands::{BATCH, BLOCK, Begin, Fingerprint, Reuse, SURVEYED, Write};
use crate::slots::Slots;

type Result<T> = core::result::Result<T, CommandError>;

/// A buffer for bytes on their way to or from the card.
pub type Batch = [u8; BATCH];

/// The number of batches that one command reads back. Reading is quicker than writing.
const CHECKED_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Updater {
    pub slots: Slots,
    /// `None` until [`Self::begin`] has accepted a release in this boot.
    inactive_check: Option<ReadBack>,
    active_check: ReadBack,
}

/// The number of bytes of a slot that have been read back, and their running digest.
#[derive(Clone, Default)]
struct ReadBack {
    done: usize,
    digest: Sha256,
}

impl ReadBack {
    /// Reads the next batches. At the end of the image, returns whether its digest is the slot's.
    fn advance(
        &mut self,
        card: &mut impl BlockDevice,
        slot: &Slot,
        batch: &mut Batch,
    ) -> Result<Option<bool>> {
        let size = slot.size.get() as usize;
        for _ in 0..CHECKED_AT_ONCE {
            let bytes = &mut batch[..BATCH.min(size.saturating_sub(self.done))];
            read(card, slot, self.done, bytes)?;
            self.digest.update(&*bytes);
            self.done += bytes.len();
        }
        Ok((self.done >= size).then(|| self.digest.clone().finalize() == slot.digest))
    }
}

fn failed(_: DiskError) -> CommandError {
    CommandError::DiskFailed
}

fn require(condition: bool, error: CommandError) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

impl Updater {
    pub fn new(slots: Slots) -> Self {
        Self { slots, inactive_check: None, active_check: ReadBack::default() }
    }

    /// Checks a release's manifest before any of its image is written, and starts or resumes it.
    pub fn begin(&mut self, card: &mut impl BlockDevice, command: &Begin) -> Result<()> {
        let manifest = &command.signed.manifest;
        let old = self.slots.state;
        require(!self.slots.is_trial, CommandError::OnTrial)?;
        let anchor =
            Anchor::decode(&card.read(ANCHOR).map_err(failed)?).ok_or(CommandError::NoCard)?;
        require(command.signed.is_signed_by(&anchor.key), CommandError::WrongSignature)?;
        require(manifest.board == anchor.board, CommandError::WrongBoard)?;
        require(manifest.layout == anchor.layout, CommandError::WrongLayout)?;
        let is_new_enough = if old.damaged.exists() {
            // The release that was damaged may be sent again.
            manifest.version >= old.damaged.version
        } else {
            manifest.version > old.active.version && manifest.release != old.active.release
        };
        require(is_new_enough, CommandError::OlderVersion)?;
        require(command.length >= manifest.size, CommandError::Truncated)?;
        let most = manifest.size.get().min(SLOT_BYTES);
        require(command.length.get() <= most, CommandError::Oversized)?;

        let inactive = Slot::holding(old.inactive.first.get(), manifest);
        let begun = State {
            phase: Phase::Settled as u8,
            failure: 0,
            inactive,
            received: if inactive.digest == old.inactive.digest { old.received } else { 0.into() },
            attempt: command.attempt,
            revision: REVISION,
            failed: FailedTrial::new_zeroed(),
            ..old
        };
        self.slots.save(card, begun)?;
        self.inactive_check = Some(ReadBack::default());
        Ok(())
    }

    /// Returns the fingerprints of the active slot's blocks from `first` on. Blocks that are
    /// incomplete or unreadable get zeros, so the verifier sends their bytes.
    pub fn survey(
        &self,
        card: &mut impl BlockDevice,
        first: usize,
        batch: &mut Batch,
    ) -> [Fingerprint; SURVEYED] {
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
        card: &mut impl BlockDevice,
        command: &Write,
        staged: &[u8],
        batch: &mut Batch,
    ) -> Result<()> {
        let state @ State { active, inactive, received, .. } = self.slots.state;
        let offset = command.offset.get() as usize;
        let length = command.length.get() as usize;
        let left = (inactive.size.get() - received.get()) as usize;
        let is_next = self.inactive_check.is_some() && command.offset == received;
        require(is_next, CommandError::Overtaken)?;
        require(length <= left, CommandError::Oversized)?;
        require(length > 0 && length == left.min(BATCH), CommandError::Malformed)?;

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
        let first = u64::from(inactive.first.get()) + (offset / SECTOR) as u64;
        card.write_run(first, &batch.as_chunks().0[..length.div_ceil(SECTOR)]).map_err(failed)?;
        self.slots.save(card, State { received: ((offset + length) as u32).into(), ..state })
    }

    /// Checks more of the inactive slot. Returns true once all has passed and the trial is pending.
    pub fn activate(&mut self, card: &mut impl BlockDevice, batch: &mut Batch) -> Result<bool> {
        let state = self.slots.state;
        let check = self.inactive_check.as_mut().ok_or(CommandError::Overtaken)?;
        require(state.received == state.inactive.size, CommandError::Truncated)?;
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
        card: &mut impl BlockDevice,
        offset: usize,
        batch: &mut Batch,
    ) -> Result<()> {
        let state = self.slots.state;
        require(!self.slots.is_trial, CommandError::OnTrial)?;
        require(!state.damaged.exists(), CommandError::Damaged)?;
        if offset == 0 {
            self.active_check = ReadBack::default();
        }
        require(offset == self.active_check.done, CommandError::Overtaken)?;
        match self.active_check.advance(card, &state.active, batch) {
            Ok(None) => Ok(()),
            Ok(Some(true)) => state.repair(card).map_err(failed),
            // An unreadable slot counts as damaged too, since U-Boot could not start it.
            Ok(Some(false)) | Err(_) => {
                self.slots.note_damage();
                Err(CommandError::Damaged)
            }
        }
    }

    /// Returns the number of bytes of the active slot that [`Self::check`] has read.
    pub fn checked(&self) -> usize {
        self.active_check.done
    }
}

/// Reads bytes of a slot's image, from any offset.
fn read(
    card: &mut impl BlockDevice,
    slot: &Slot,
    mut offset: usize,
    mut to: &mut [u8],
) -> Result<()> {
    let is_inside = to.is_empty() || offset + to.len() <= slot.size.get() as usize;
    require(is_inside, CommandError::Malformed)?;
    while !to.is_empty() {
        let number = u64::from(slot.first.get()) + (offset / SECTOR) as u64;
        let within = offset % SECTOR;
        let length = if within == 0 && to.len() >= SECTOR {
            let sectors = to.as_chunks_mut().0;
            card.read_run(number, sectors).map_err(failed)?;
            size_of_val(sectors)
        } else {
            let length = to.len().min(SECTOR - within);
            to[..length].copy_from_slice(&card.read(number).map_err(failed)?[within..][..length]);
            length
        };
        offset += length;
        to = &mut to[length..];
    }
    Ok(())
}
