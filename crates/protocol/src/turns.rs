//! Takes a service's commands one at a time, and each only once.

use crate::{Answer, Nonce, Objection, Order};

/// How an order bears on the turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    /// Not at all. A replay of it does no harm.
    Question,
    /// It stages bytes for the command that ends this turn.
    Stage,
    /// It is taken only in its turn, and ends that.
    Command,
}

/// One service's turns, in one boot.
#[derive(Clone, Copy)]
pub struct Turns {
    turn: u32,
    /// The session that has staged bytes in this turn.
    stager: Option<Nonce>,
    /// The latest command's session and number, and its answer for a retransmission.
    last: Option<((Nonce, u32), Answer)>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { turn: 1, stager: None, last: None }
    }
}

impl Turns {
    /// Answers an order, by `work` if it is in turn.
    pub fn serve(
        &mut self,
        order: &Order,
        sort: Result<Sort, Objection>,
        work: impl FnOnce() -> Result<Answer, Objection>,
    ) -> Answer {
        let name = (order.session, order.number.get());
        if let Some((_, answer)) = self.last.filter(|(last, _)| *last == name) {
            return Answer { wrote_memory: 0, ..answer };
        }
        let takes_turn = sort == Ok(Sort::Command) && order.turn == self.turn;
        let result = sort.and_then(|sort| self.admit(order, sort)).and_then(|()| work());
        // A command that is refused ends its turn too, or it could be replayed with more success.
        if takes_turn {
            self.end_turn();
        }
        let answer = Answer { turn: self.turn.into(), ..result.unwrap_or_else(Answer::objecting) };
        self.last = takes_turn.then_some((name, answer)).or(self.last);
        answer
    }

    fn admit(&mut self, order: &Order, sort: Sort) -> Result<(), Objection> {
        if order.reserved != [0; 3] {
            return Err(Objection::Malformed);
        } else if sort != Sort::Question && order.turn != self.turn {
            return Err(Objection::Overtaken);
        }
        // Two verifiers' bytes must not mix, and one that has vanished must not keep the turn.
        if sort == Sort::Stage && *self.stager.get_or_insert(order.session) != order.session {
            self.end_turn();
            return Err(Objection::Overtaken);
        }
        Ok(())
    }

    fn end_turn(&mut self) {
        (self.turn, self.stager) = (self.turn.wrapping_add(1), None);
    }
}
