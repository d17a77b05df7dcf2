//! Writes batches of the inactive slot from a patch and the active slot.

use hydra_patch::{Assembly, Dictionary, Malformed, Reader};
use hydra_protocol::CommandError;

use crate::commands::{Apply, BATCH};
use crate::contents::{Batch, Result, TimedCard, read, require};
use crate::update::Updater;

/// Lets `?` turn a fault in the patch into the command's error.
struct Refusal(CommandError);

impl From<Malformed> for Refusal {
    fn from(_: Malformed) -> Self {
        Self(CommandError::Malformed)
    }
}

impl Updater {
    /// Applies the staged segment until its end, or until the command's time is up.
    pub fn apply(
        &mut self,
        card: &mut impl TimedCard,
        command: &Apply,
        staged: &[u8],
        batch: &mut Batch,
        dictionary: &mut Dictionary,
    ) -> Result<()> {
        self.require_next(command.offset)?;
        let active = self.slots.state.active;
        require(active.digest.starts_with(&command.base), CommandError::WrongBase)?;
        let segment = staged.get(..command.staged.get() as usize).ok_or(CommandError::Malformed)?;
        let mut records = Reader::new(segment, dictionary);
        let mut position = command.position.get() as usize;
        loop {
            let offset = self.slots.state.received.get() as usize;
            let length = BATCH.min(self.slots.state.inactive.size.get() as usize - offset);
            require(length > 0, CommandError::Oversized)?;
            let assembly = self.assembly.get_or_insert(Assembly::new(offset, position));
            while !assembly.has_filled(&batch[..length]) {
                let read_old = |from, to: &mut [u8]| read(card, &active, from, to).map_err(Refusal);
                assembly.step(&mut records, &mut batch[..length], read_old).map_err(|r| r.0)?;
                if card.is_late() {
                    return Ok(());
                }
            }
            position = assembly.position();
            match self.write_batch(card, batch, length) {
                Err(CommandError::Unfinished) => return Ok(()),
                written => written?,
            }
            let is_last = records.seek(position).and_then(|()| records.is_at_end());
            if is_last.or(Err(CommandError::Malformed))? || card.is_late() {
                return Ok(());
            }
        }
    }
}
