//! Carries out the system calls that the copies have agreed on.

use core::mem::take;
use core::sync::atomic::Ordering::Relaxed;

use hydra_protocol::Symptom;

use crate::machine::IN_REGISTERS;
use crate::{Machine, Message, NoMajority, Place, Syscall, Voter};

// seL4's system call numbers, in the MCS configuration.
const CALL: i64 = -1;
const REPLY_RECEIVE: i64 = -2;
const SEND_RECEIVE: i64 = -3;
const SEND: i64 = -5;
const TRY_SEND: i64 = -6;
const RECEIVE: i64 = -7;
const WAIT: i64 = -9;
const YIELD: i64 = -11;
const PUT_CHARACTER: i64 = -12;

// Microkit's capability slots.
const INPUT: u64 = 1;
const REPLY: u64 = 4;
const FIRST_NOTIFICATION: u64 = 10;
const FIRST_ENDPOINT: u64 = 74;

/// The bit that Microkit sets in the badge of a call.
const IS_CALL: u64 = 1 << 63;

/// The mask of an info word's label. The lower bits are the length and counts of capabilities.
const LABEL: u64 = !0xfff;

impl<M: Machine> Voter<'_, M> {
    /// Executes `syscall`, and stores its results. `interrupted` is an event cut off by a restart.
    #[inline]
    pub(crate) fn execute(
        &mut self,
        syscall: &mut Syscall,
        interrupted: &mut Option<u64>,
    ) -> Result<(), NoMajority> {
        self.check_own_state()?;
        self.take_message(syscall)?;
        self.send_output()?;
        let Syscall { number, slot, destination, pc, .. } = *syscall;
        match (number, slot) {
            (REPLY_RECEIVE, INPUT) => self.next_event(true, syscall, interrupted)?,
            (RECEIVE | WAIT, INPUT) => self.next_event(false, syscall, interrupted)?,
            (SEND_RECEIVE, INPUT) => {
                self.send(destination, pc)?;
                self.next_event(false, syscall, interrupted)?;
            }
            (SEND | TRY_SEND, _) => self.send(slot, pc)?,
            (CALL, _) if is_among(slot, FIRST_ENDPOINT, self.settings.calls.get()) => {
                self.machine.call(slot, &mut self.outgoing);
                self.give_message(&self.outgoing, 0, syscall);
            }
            (YIELD, _) => {
                self.do_upkeep()?;
                self.machine.sleep();
            }
            (PUT_CHARACTER, _) if self.settings.prints != 0 => self.machine.print(slot as u8),
            _ => return Err(NoMajority::at(pc, Symptom::CommonCrash)),
        }
        self.fetch_input();
        Ok(())
    }

    fn send(&mut self, slot: u64, pc: u64) -> Result<(), NoMajority> {
        match slot {
            REPLY => self.machine.reply(&self.outgoing),
            _ if is_among(slot, FIRST_NOTIFICATION, self.settings.notifies.get()) => {
                self.machine.notify(slot)
            }
            _ => return Err(NoMajority::at(pc, Symptom::CommonCrash)),
        }
        Ok(())
    }

    /// Replies if the copies do, and waits for their next call or notifications.
    #[inline]
    fn next_event(
        &mut self,
        mut replies: bool,
        syscall: &mut Syscall,
        interrupted: &mut Option<u64>,
    ) -> Result<(), NoMajority> {
        self.event = interrupted.take();
        while self.event.is_none() {
            if self.is_upkeep_due() || self.pending != 0 {
                if take(&mut replies) {
                    self.machine.reply(&self.outgoing);
                }
                self.do_upkeep()?;
            }
            self.restarts_in_a_row = 0;
            if self.pending != 0 {
                self.event = Some(take(&mut self.pending));
                self.incoming.info = 0;
                break;
            }
            let reply = take(&mut replies).then_some(&self.outgoing);
            match self.machine.receive(reply, &mut self.incoming) {
                badge if badge & IS_CALL != 0 => self.event = Some(badge),
                channels => _ = self.note_channels(channels),
            }
        }
        self.give_message(&self.incoming, self.event.unwrap_or(0), syscall);
        Ok(())
    }

    /// Collects the copies' message. Only the words in registers have been voted on so far.
    #[inline]
    fn take_message(&mut self, syscall: &Syscall) -> Result<(), NoMajority> {
        let has_message =
            matches!(syscall.number, CALL | REPLY_RECEIVE | SEND_RECEIVE | SEND | TRY_SEND);
        let length = if has_message { Message::length(syscall.info) } else { 0 };
        self.outgoing.info = syscall.info & LABEL | length as u64;
        self.outgoing.words[..IN_REGISTERS].copy_from_slice(&syscall.words);
        if length > IN_REGISTERS { self.take_long_message(length) } else { Ok(()) }
    }

    fn take_long_message(&mut self, length: usize) -> Result<(), NoMajority> {
        // An IPC buffer has the info word first.
        let page = self.ipc_page();
        let rest = 1 + IN_REGISTERS..1 + length;
        self.read_copies(self.live, page);
        let words = |copy: usize| &self.buffers[copy].0[rest.clone()];
        let majority = self.live.majority(|a, b| crate::words::same(words(a), words(b)));
        // Copy the message first, because setting a copy aside overwrites the buffers.
        if let Some(majority) = majority {
            self.outgoing.words[IN_REGISTERS..length]
                .copy_from_slice(&self.buffers[majority.lowest()].0[rest]);
        }
        self.follow_vote(majority, NoMajority::at(0, Symptom::Behaviour))
    }

    /// Hands the copies a message, as the kernel would.
    #[inline]
    fn give_message(&self, message: &Message, badge: u64, syscall: &mut Syscall) {
        syscall.slot = badge;
        syscall.info = message.info;
        for (index, word) in message.words[..Message::length(message.info)].iter().enumerate() {
            match syscall.words.get_mut(index) {
                Some(register) => *register = *word,
                None => self.live.for_each(|copy| {
                    self.machine.words(Place::Copy(copy, self.ipc_page()))[1 + index]
                        .store(*word, Relaxed)
                }),
            }
        }
    }
}

/// Returns whether `slot` belongs to one of `channels`, given that channel 0 has the slot `first`.
fn is_among(slot: u64, first: u64, channels: u64) -> bool {
    slot.checked_sub(first).is_some_and(|channel| channel < 64 && channels >> channel & 1 == 1)
}
