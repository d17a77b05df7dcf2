//! Takes a signed release into the idle slot, tries it, and keeps it or falls back.
//!
//! Nothing here writes the kept slot. The idle one is booted only after all of it has been read back
//! and found to be what was signed.

use hydra_block::{BlockDevice, DiskError, SECTOR};
use hydra_mac::Sha256;
use hydra_protocol::{Objection, ReleaseId};
use miniz_oxide::inflate::decompress_slice_iter_to_slice;
use sha2::Digest;
use zerocopy::FromZeros;

use crate::card::{ANCHOR, Anchor, Failure, Phase, Record, SLOT_BYTES, Slot, State};
use crate::orders::{BATCH, BLOCK, Begin, Fingerprint, Reuse, SURVEYED, Write};

/// Room for the bytes on their way to or from the card.
pub type Batch = [u8; BATCH];

/// The batches that one order reads back. Reading is quicker than writing.
const CHECKED_AT_ONCE: usize = 4;

/// The card that this boot came from.
#[derive(Clone)]
pub struct Updater {
    anchor: Anchor,
    /// As it is on the card.
    pub state: State,
    /// Whether this boot is the trial.
    pub is_trial: bool,
    /// How much of the idle slot has been read back, and its digest so far. `None` until a release
    /// has been offered in this boot and has passed.
    checked: Option<(usize, Sha256)>,
}

fn failed(_: DiskError) -> Objection {
    Objection::DiskFailed
}

fn require(condition: bool, objection: Objection) -> Result<(), Objection> {
    if condition { Ok(()) } else { Err(objection) }
}

impl Updater {
    /// Finds out which slot the running release came from, and records how any trial stands.
    pub fn start(running: ReleaseId, card: &mut impl BlockDevice) -> Result<Self, Objection> {
        let anchor = card.read(ANCHOR).ok().and_then(|sector| Anchor::decode(&sector));
        let anchor = anchor.ok_or(Objection::NoCard)?;
        let state = State::load(card).map_err(failed)?.ok_or(Objection::NoCard)?;
        let is_trial = !state.is(Phase::Settled) && state.idle.release == running;
        require(is_trial || state.kept.release == running, Objection::NoCard)?;

        let mut updater = Self { anchor, state, is_trial, checked: None };
        if is_trial {
            // If this fails, the trial must still run out of time.
            let _ = updater.save(card, State { phase: Phase::OnTrial as u8, ..state });
        } else if state.is(Phase::Pending) {
            updater.give_up(card, Failure::NeverStarted)?;
        } else if state.is(Phase::OnTrial) {
            updater.give_up(card, Failure::Interrupted)?;
        }
        Ok(updater)
    }

    /// Checks a release before any of it is written.
    pub fn begin(&mut self, card: &mut impl BlockDevice, order: &Begin) -> Result<(), Objection> {
        let (manifest, old) = (&order.signed.manifest, self.state);
        require(!self.is_trial, Objection::OnTrial)?;
        require(order.signed.is_signed_by(&self.anchor.key), Objection::WrongSignature)?;
        require(manifest.board == self.anchor.board, Objection::WrongBoard)?;
        require(manifest.layout == self.anchor.layout, Objection::WrongLayout)?;
        let is_newer = manifest.version > old.kept.version && manifest.release != old.kept.release;
        require(is_newer, Objection::OlderVersion)?;
        require(order.length >= manifest.size, Objection::Truncated)?;
        let most = manifest.size.get().min(SLOT_BYTES);
        require(order.length.get() <= most, Objection::Oversized)?;

        let idle = Slot::holding(old.idle.first.get(), manifest);
        let received = if idle.digest == old.idle.digest { old.received } else { 0.into() };
        let (phase, attempt) = (Phase::Settled as u8, order.attempt);
        self.save(card, State { phase, failure: 0, idle, received, attempt, ..old })?;
        self.checked = Some((0, Sha256::new()));
        Ok(())
    }

    /// The fingerprints of the kept slot's blocks. Those past its last whole one are zeros.
    pub fn survey(
        &self,
        card: &mut impl BlockDevice,
        first: usize,
        batch: &mut Batch,
    ) -> Result<[Fingerprint; SURVEYED], Objection> {
        let kept = &self.state.kept;
        let blocks = (kept.size.get() as usize / BLOCK).saturating_sub(first).min(SURVEYED);
        let bytes = &mut batch[..blocks * BLOCK];
        read(card, kept, first * BLOCK, bytes)?;
        let mut fingerprints = [Fingerprint::new_zeroed(); _];
        for (fingerprint, block) in fingerprints.iter_mut().zip(bytes.chunks(BLOCK)) {
            *fingerprint = Fingerprint::of(block);
        }
        Ok(fingerprints)
    }

    /// Puts the next batch together and writes it.
    pub fn write(
        &mut self,
        card: &mut impl BlockDevice,
        order: &Write,
        staged: &[u8],
        batch: &mut Batch,
    ) -> Result<(), Objection> {
        let State { kept, idle, received, .. } = self.state;
        let (offset, length) = (order.offset.get() as usize, order.length.get() as usize);
        let left = (idle.size.get() - received.get()) as usize;
        require(self.checked.is_some() && order.offset == received, Objection::Overtaken)?;
        require(length <= left, Objection::Oversized)?;
        require(length > 0 && length == left.min(BATCH), Objection::Malformed)?;

        batch.fill(0);
        let deflated = staged.get(..order.staged.get() as usize).ok_or(Objection::Malformed)?;
        if !deflated.is_empty() {
            let to = &mut batch[..length];
            let inflated = decompress_slice_iter_to_slice(to, [deflated].into_iter(), true, false);
            require(inflated == Ok(length), Objection::Malformed)?;
        }
        let stride = usize::from(order.stride);
        for at in (stride..length).take_while(|_| stride != 0) {
            batch[at] = batch[at].wrapping_add(batch[at - stride]);
        }
        for Reuse { from, to, length: copied } in order.copies.items() {
            let to = batch[..length].get_mut(to.get() as usize..);
            let to = to.and_then(|rest| rest.get_mut(..copied.get() as usize));
            read(card, &kept, from.get() as usize, to.ok_or(Objection::Malformed)?)?;
        }
        let first = u64::from(idle.first.get()) + (offset / SECTOR) as u64;
        card.write_run(first, &batch.as_chunks().0[..length.div_ceil(SECTOR)]).map_err(failed)?;
        self.save(card, State { received: ((offset + length) as u32).into(), ..self.state })
    }

    /// Reads on through the idle slot. Returns true once all has passed, and U-Boot is to try it.
    pub fn activate(
        &mut self,
        card: &mut impl BlockDevice,
        batch: &mut Batch,
    ) -> Result<bool, Objection> {
        let (state, size) = (self.state, self.state.idle.size.get() as usize);
        let (done, digest) = self.checked.as_mut().ok_or(Objection::Overtaken)?;
        require(state.received == state.idle.size, Objection::Truncated)?;
        for _ in 0..CHECKED_AT_ONCE {
            let bytes = &mut batch[..BATCH.min(size - *done)];
            read(card, &state.idle, *done, bytes)?;
            digest.update(&*bytes);
            *done += bytes.len();
        }
        let Some((_, digest)) = self.checked.take_if(|(done, _)| *done == size) else {
            return Ok(false);
        };
        if digest.finalize() != state.idle.digest {
            self.save(card, State { received: 0.into(), ..state })?;
            return Err(Objection::Damaged);
        }
        let serial = state.serial.get().wrapping_add(1).into();
        self.save(card, State { phase: Phase::Pending as u8, serial, ..state }).map(|()| true)
    }

    /// Keeps the release that is on trial. From now on, no older version is taken.
    pub fn confirm(&mut self, card: &mut impl BlockDevice) -> Result<(), Objection> {
        require(self.is_trial, Objection::NotOnTrial)?;
        let (kept, idle) = (self.state.idle, Slot::empty(self.state.kept.first.get()));
        let (phase, received) = (Phase::Settled as u8, 0.into());
        self.save(card, State { phase, kept, idle, received, ..self.state })?;
        self.is_trial = false;
        Ok(())
    }

    /// Records why a trial has failed. U-Boot falls back even if this is never written.
    pub fn give_up(&mut self, card: &mut impl BlockDevice, why: Failure) -> Result<(), Objection> {
        self.save(card, State { phase: Phase::Settled as u8, failure: why as u8, ..self.state })
    }

    fn save(&mut self, card: &mut impl BlockDevice, state: State) -> Result<(), Objection> {
        state.save(card).map(|()| self.state = state).map_err(failed)
    }
}

/// Reads bytes of a slot's image, from any offset.
fn read(
    card: &mut impl BlockDevice,
    slot: &Slot,
    mut offset: usize,
    mut to: &mut [u8],
) -> Result<(), Objection> {
    require(to.is_empty() || offset + to.len() <= slot.size.get() as usize, Objection::Malformed)?;
    while !to.is_empty() {
        let (number, within) =
            (u64::from(slot.first.get()) + (offset / SECTOR) as u64, offset % SECTOR);
        let length = if within == 0 && to.len() >= SECTOR {
            let sectors = to.as_chunks_mut().0;
            card.read_run(number, sectors).map_err(failed)?;
            size_of_val(sectors)
        } else {
            let length = to.len().min(SECTOR - within);
            to[..length].copy_from_slice(&card.read(number).map_err(failed)?[within..][..length]);
            length
        };
        (offset, to) = (offset + length, &mut to[length..]);
    }
    Ok(())
}
