//! Takes a service's commands one at a time, and each only once.

use crate::{Answer, Command, CommandError, Nonce};

/// How an order bears on the turn.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandClass {
    /// Not at all. A replay of it does no harm.
    Question,
    /// It stages bytes for the command that ends this turn.
    Stage,
    /// It is taken only in its turn, and ends that.
    Command,
}

/// One service's turns, in one boot.
#[derive(Clone, Copy)]
pub struct Sequencer {
    sequence: u32,
    /// The session that has staged bytes in this turn.
    stager: Option<Nonce>,
    /// The latest command's session and number, and its answer for a retransmission.
    last: Option<((Nonce, u32), Answer)>,
}

impl Default for Sequencer {
    fn default() -> Self {
        Self { sequence: 1, stager: None, last: None }
    }
}

impl Sequencer {
    /// Answers an order, by `work` if it is in turn.
    pub fn serve(
        &mut self,
        command: &Command,
        class: Result<CommandClass, CommandError>,
        work: impl FnOnce() -> Result<Answer, CommandError>,
    ) -> Answer {
        let name = (command.session, command.number.get());
        if let Some((_, answer)) = self.last.filter(|(last, _)| *last == name) {
            return Answer { wrote_memory: 0, ..answer };
        }
        let uses_sequence = class == Ok(CommandClass::Command) && command.sequence == self.sequence;
        let result = class.and_then(|class| self.admit(command, class)).and_then(|()| work());
        // A command that is refused ends its turn too, or it could be replayed with more success.
        if uses_sequence {
            self.advance();
        }
        let answer =
            Answer { sequence: self.sequence.into(), ..result.unwrap_or_else(Answer::with_error) };
        self.last = uses_sequence.then_some((name, answer)).or(self.last);
        answer
    }

    fn admit(&mut self, command: &Command, class: CommandClass) -> Result<(), CommandError> {
        if command.reserved != [0; 3] {
            return Err(CommandError::Malformed);
        } else if class != CommandClass::Question && command.sequence != self.sequence {
            return Err(CommandError::Overtaken);
        }
        // Two verifiers' bytes must not mix, and one that has vanished must not keep the turn.
        if class == CommandClass::Stage
            && *self.stager.get_or_insert(command.session) != command.session
        {
            self.advance();
            return Err(CommandError::Overtaken);
        }
        Ok(())
    }

    fn advance(&mut self) {
        self.sequence = self.sequence.wrapping_add(1);
        self.stager = None;
    }
}
