//! Makes a service carry out each state-changing command only once.
//!
//! Such a command must carry the service's present sequence number, and uses that number up. A
//! replay then carries an old number, and is refused.

use crate::{Command, CommandError, CommandResult, Nonce};

/// How a command uses the sequence number.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandClass {
    /// The command does no harm if it is replayed, so it may carry any sequence number.
    Replayable,
    /// The command stages bytes for a state-changing command. It must carry the present number.
    Staging,
    /// The command must carry the present sequence number, and uses it up.
    StateChanging,
}

#[derive(Clone, Copy)]
pub struct Sequencer {
    sequence: u32,
    /// The session that has staged bytes under the present sequence number.
    staging_session: Option<Nonce>,
    /// The latest state-changing command's session and number, and its result for a retransmission.
    last: Option<((Nonce, u32), CommandResult)>,
}

impl Default for Sequencer {
    fn default() -> Self {
        Self { sequence: 1, staging_session: None, last: None }
    }
}

impl Sequencer {
    /// Returns the sequence number that the next state-changing command must carry.
    pub fn sequence(&self) -> u32 {
        self.sequence
    }

    /// Runs `work` if the command may be carried out now, and returns the result to send.
    pub fn serve(
        &mut self,
        command: &Command,
        class: Result<CommandClass, CommandError>,
        work: impl FnOnce() -> Result<CommandResult, CommandError>,
    ) -> CommandResult {
        let id = (command.session, command.number.get());
        if let Some((_, result)) = self.last.filter(|(last, _)| *last == id) {
            // A retransmission gets the stored result, but has written no memory this time.
            return CommandResult { wrote_memory: 0, ..result };
        }
        let uses_sequence =
            class == Ok(CommandClass::StateChanging) && command.sequence == self.sequence;
        let outcome = class.and_then(|class| self.admit(command, class)).and_then(|()| work());
        // A refused command uses up its number too, or a replay of it could succeed later.
        if uses_sequence {
            self.advance();
        }
        let result = CommandResult {
            sequence: self.sequence.into(),
            ..outcome.unwrap_or_else(CommandResult::with_error)
        };
        if uses_sequence {
            self.last = Some((id, result));
        }
        result
    }

    fn admit(&mut self, command: &Command, class: CommandClass) -> Result<(), CommandError> {
        if command.reserved != [0; 3] {
            return Err(CommandError::Malformed);
        } else if class != CommandClass::Replayable && command.sequence != self.sequence {
            return Err(CommandError::Overtaken);
        }
        // Two verifiers' staged bytes must not mix. Advance the number as well, so that a verifier
        // that has vanished does not block the others.
        if class == CommandClass::Staging
            && *self.staging_session.get_or_insert(command.session) != command.session
        {
            self.advance();
            return Err(CommandError::Overtaken);
        }
        Ok(())
    }

    fn advance(&mut self) {
        self.sequence = self.sequence.wrapping_add(1);
        self.staging_session = None;
    }
}
