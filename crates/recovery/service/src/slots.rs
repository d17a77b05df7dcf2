//! Works out which slot this boot came from, and records how a trial starts and ends.

use hydra_block::backup::Backup;
use hydra_block::{BlockDevice, SECTOR};
use hydra_protocol::{CommandError, ReleaseId};
use hydra_supervisor::Condition;
use zerocopy::FromZeros;

use crate::card::{
    Anchor, DamagedRelease, FALLBACK_MARK, FALLBACK_NOTE, FailedTrial, Failure, Phase, REVISION,
    SLOT_SECTORS, Slot, State,
};

/// The slots of the card that this boot came from.
#[derive(Clone)]
pub struct Slots {
    /// The state on the card, except that damage is written there only when an update begins.
    pub state: State,
    pub is_trial: bool,
}

impl Slots {
    /// Finds out which slot the running release came from, and records the progress of any trial.
    ///
    /// Failed writes are ignored, because a trial must time out, and a failed trial must be
    /// reported, even on a card that accepts no writes.
    pub fn open(running: ReleaseId, card: &mut impl BlockDevice) -> Result<Self, CommandError> {
        let Ok(Some(state)) = State::load(card) else {
            return Err(
                Anchor::load(card).map_or(CommandError::NoCard, |_| CommandError::DiskFailed)
            );
        };
        let note = card.read(FALLBACK_NOTE);
        let has_note = note.is_ok_and(|sector| sector.starts_with(&FALLBACK_MARK.to_le_bytes()));
        let is_active = state.active.release == running;
        let is_inactive = state.inactive.release == running;
        if !(is_active || is_inactive || has_note) {
            return Err(if note.is_ok() { CommandError::NoCard } else { CommandError::DiskFailed });
        }

        // A change of per-device bytes puts one release in both slots. U-Boot tries no slot twice, so
        // a boot that then finds the trial started has come from the active slot.
        let has_fallen_back = is_active && state.is(Phase::OnTrial);
        let is_trial = is_inactive && !state.is(Phase::Settled) && !has_fallen_back;
        let mut slots = Self { state, is_trial };
        if slots.is_trial {
            let _ = slots.save(card, State { phase: Phase::OnTrial as u8, ..state });
        } else if state.is(Phase::Pending) {
            slots.fail_trial(card, Failure::NeverStarted, &Condition::default());
        } else if state.is(Phase::OnTrial) {
            slots.fail_trial(card, Failure::Interrupted, &Condition::default());
        } else {
            let _ = state.repair(card);
        }
        if has_note {
            let _ = card.write(FALLBACK_NOTE, &[0; SECTOR]);
        }
        if !slots.is_trial {
            // Where both slots hold the running release, only U-Boot's note tells them apart.
            if is_active && !(is_inactive && has_note) {
                let _ = Backup::WITH_SLOTS.claim(card);
            } else {
                slots.adopt_inactive_slot(running);
            }
        }
        Ok(slots)
    }

    /// Swaps the slots' roles after U-Boot has fallen back to the inactive slot, so that an update
    /// overwrites the damaged slot and not the only one that boots.
    ///
    /// The card keeps the old roles until an update begins. If the failure was only a bad read, the
    /// next boot therefore runs the active release again.
    fn adopt_inactive_slot(&mut self, running: ReleaseId) {
        self.note_damage();
        let State { active, inactive, .. } = self.state;
        self.state.active = if inactive.release == running {
            inactive
        } else {
            // The state no longer describes this image, so U-Boot is to read the whole slot.
            let sectors = (SLOT_SECTORS as u32).into();
            Slot { sectors, release: running, ..Slot::empty(inactive.first.get()) }
        };
        self.state.inactive = Slot::empty(active.first.get());
        self.state.received = 0.into();
    }

    /// Notes that the active slot no longer holds its release. Earlier damage stays on record.
    pub fn note_damage(&mut self) {
        if !self.state.damaged.exists() {
            let Slot { release, version, .. } = self.state.active;
            self.state.damaged = DamagedRelease { release, version };
        }
    }

    /// Makes the release that is on trial the active one. From now on, older versions are refused.
    ///
    /// The former release stays in the inactive slot, as U-Boot's fallback.
    pub fn confirm(&mut self, card: &mut impl BlockDevice) -> Result<(), CommandError> {
        let confirmed = State {
            phase: Phase::Settled as u8,
            active: self.state.inactive,
            inactive: self.state.active,
            received: 0.into(),
            revision: REVISION,
            damaged: DamagedRelease::new_zeroed(),
            data_version: self.state.next_data_version,
            ..self.state
        };
        self.save(card, confirmed)?;
        self.is_trial = false;
        // The backup area is safe to use now: no older release can come back, ignore the area in an
        // erase, and leave keys there. If this write fails, the next boot repeats it.
        let _ = Backup::WITH_SLOTS.claim(card);
        Ok(())
    }

    /// Records why a trial has failed. U-Boot falls back even if this never reaches the card.
    pub fn fail_trial(&mut self, card: &mut impl BlockDevice, why: Failure, condition: &Condition) {
        self.state.phase = Phase::Settled as u8;
        self.state.failure = why as u8;
        self.state.failed = FailedTrial {
            release: self.state.inactive.release,
            crash: condition.first_crash,
            awaited: condition.awaited.get().into(),
        };
        let _ = self.state.save(card);
    }

    /// Writes a new state, and adopts it in memory only if the write succeeds.
    pub fn save(&mut self, card: &mut impl BlockDevice, state: State) -> Result<(), CommandError> {
        state.save(card).map_err(|_| CommandError::DiskFailed)?;
        self.state = state;
        Ok(())
    }
}
