//! Takes orders in turn, and keeps the deadlines that end in a reset.

use core::borrow::Borrow;

use hydra_manifest::Recovery as Settings;
use hydra_protocol::{Answer, Objection, Order, Service, Sort, Turns};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, TryFromBytes};

use crate::card::{Failure, State};
use crate::machine::Machine;
use crate::memory;
use crate::orders::{Chunk, STAGE, Status, Verb, erasure_proof, unpack};
use crate::update::{Batch, Updater};

const SECOND_NS: u64 = 1_000_000_000;

/// How long a reboot waits, so that the receipt can leave first.
const FAREWELL_NS: u64 = SECOND_NS / 10;

const NEVER: u64 = u64::MAX;

/// The large buffers.
#[derive(Clone, FromBytes)]
#[repr(C)]
pub struct Buffers {
    staged: [u8; STAGE],
    batch: Batch,
}

/// The recovery service, for one boot. `S` owns or borrows its settings.
#[derive(Clone)]
pub struct Recovery<S> {
    settings: S,
    updater: Result<Updater, Objection>,
    turns: Turns,
    /// When a reboot that has been decided on is due.
    reset_ns: u64,
    trial_ends_ns: u64,
    ticket_ends_ns: u64,
}

impl<S: Borrow<Settings>> Recovery<S> {
    /// Starts it, and with it the time of a trial and of the first ticket.
    pub fn new(settings: S, machine: &mut impl Machine) -> Self {
        let &Settings { release, services, trial_s, ticket_s, .. } = settings.borrow();
        let updater = match services.has(Service::Update) {
            true => Updater::start(release, machine),
            false => Err(Objection::NotOffered),
        };
        let after = |applies: bool, seconds: U32| match applies {
            true => machine.now_ns() + u64::from(seconds.get()) * SECOND_NS,
            false => NEVER,
        };
        let recovery = Self {
            trial_ends_ns: after(updater.as_ref().is_ok_and(|updater| updater.is_trial), trial_s),
            ticket_ends_ns: after(services.has(Service::Watchdog), ticket_s),
            settings,
            updater,
            turns: Turns::default(),
            reset_ns: NEVER,
        };
        machine.set_deadline(recovery.deadline_ns());
        recovery
    }

    /// Reboots if that is due. Call it ten times a second.
    pub fn tick(&mut self, machine: &mut impl Machine) {
        let now_ns = machine.now_ns();
        if self.trial_ends_ns != NEVER && machine.condition().crashes != 0 {
            self.fall_back(Failure::Crashed, machine);
        } else if now_ns >= self.trial_ends_ns {
            self.fall_back(Failure::Unconfirmed, machine);
        }
        if now_ns >= self.deadline_ns() {
            machine.reset();
        }
    }

    /// Takes an order that attest has found authentic and fresh.
    pub fn serve(
        &mut self,
        order: &Order,
        buffers: &mut Buffers,
        machine: &mut impl Machine,
    ) -> Answer {
        // No trial is confirmed between its crash and the next tick.
        self.tick(machine);
        let (offered, mut turns) = (self.settings.borrow().services, self.turns);
        let is_offered = |verb: &Verb| verb.services().iter().any(|service| offered.has(*service));
        let verb = Verb::try_read_from_bytes(&[order.verb]).map_err(|_| Objection::Malformed);
        let verb = verb.and_then(|verb| Some(verb).filter(is_offered).ok_or(Objection::NotOffered));
        let answer = turns.serve(order, verb.map(Verb::sort), || {
            if verb?.sort() != Sort::Question && self.reset_ns != NEVER {
                return Err(Objection::Busy);
            }
            let answer = self.carry_out(verb?, order, buffers, machine)?;
            Ok(Answer { wrote_memory: (verb == Ok(Verb::Heal)).into(), ..answer })
        });
        self.turns = turns;
        machine.set_deadline(self.deadline_ns());
        answer
    }

    fn carry_out(
        &mut self,
        verb: Verb,
        order: &Order,
        Buffers { staged, batch }: &mut Buffers,
        machine: &mut impl Machine,
    ) -> Result<Answer, Objection> {
        let (settings, payload) = (self.settings.borrow(), &order.payload);
        let updater = self.updater.as_mut().map_err(|objection| *objection);
        match verb {
            Verb::Status => {}
            Verb::Stage => {
                return unpack::<Chunk, _>(payload).place(staged).map(|()| Answer::with(&()));
            }
            Verb::Reset => self.reset_soon(machine),
            Verb::Heal => memory::heal(settings, &unpack(payload), staged.as_chunks().0, machine)?,
            Verb::Erase => {
                let proof = erasure_proof(&order.session, order.number.get());
                return Ok(Answer::with(&memory::erase(settings, proof, machine)?));
            }
            Verb::Feed => {
                // It counts from when the ticket was made, so one that is held back or replayed adds nothing.
                let lasts_ns = u64::from(settings.ticket_s.get()) * SECOND_NS;
                self.ticket_ends_ns = self.ticket_ends_ns.max(order.timestamp_ns.get() + lasts_ns);
            }
            Verb::Begin => updater?.begin(machine, &unpack(payload))?,
            Verb::Survey => {
                let first: U32 = unpack(payload);
                return Ok(Answer::with(&updater?.survey(machine, first.get() as usize, batch)?));
            }
            Verb::Write => updater?.write(machine, &unpack(payload), staged, batch)?,
            Verb::Activate => {
                if updater?.activate(machine, batch)? {
                    self.reset_soon(machine);
                }
            }
            Verb::Confirm => {
                updater?.confirm(machine)?;
                self.trial_ends_ns = NEVER;
            }
            Verb::Reject if self.trial_ends_ns == NEVER => return Err(Objection::NotOnTrial),
            Verb::Reject => self.fall_back(Failure::Rejected, machine),
        }
        Ok(Answer::with(&self.status(machine)))
    }

    fn fall_back(&mut self, why: Failure, machine: &mut impl Machine) {
        if let Ok(updater) = &mut self.updater {
            // The reboot ends the trial, whether or not the reason can be written.
            let _ = updater.give_up(machine, why);
        }
        self.trial_ends_ns = NEVER;
        self.reset_soon(machine);
    }

    fn reset_soon(&mut self, machine: &impl Machine) {
        self.reset_ns = self.reset_ns.min(machine.now_ns() + FAREWELL_NS);
    }

    fn deadline_ns(&self) -> u64 {
        self.reset_ns.min(self.trial_ends_ns).min(self.ticket_ends_ns)
    }

    fn status(&self, machine: &mut impl Machine) -> Status {
        let state = self.updater.as_ref().map_or(State::new_zeroed(), |updater| updater.state);
        let condition = machine.condition();
        Status {
            crashes: condition.crashes.get().into(),
            is_restarting: condition.is_restarting,
            is_resetting: (self.reset_ns != NEVER).into(),
            is_trial: (self.trial_ends_ns != NEVER).into(),
            failure: state.failure,
            attempt: state.attempt,
            version: state.kept.version,
            size: state.kept.size,
            received: state.received,
            deadline_ns: self.deadline_ns().into(),
        }
    }
}
