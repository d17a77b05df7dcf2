//! Dispatches commands in sequence, and keeps the deadlines that end in a reboot.

use core::borrow::Borrow;

use hydra_manifest::Recovery as Settings;
use hydra_patch::Dictionary;
use hydra_protocol::{
    Command, CommandClass, CommandError, CommandResult, Piece, Sequencer, Service,
};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, TryFromBytes};

use crate::card::{Failure, State};
use crate::commands::{CardStatus, Chunk, Opcode, STAGE, Status, erasure_proof, unpack};
use crate::contents::Batch;
use crate::machine::Machine;
use crate::memory;
use crate::retry::Retrying;
use crate::slots::Slots;
use crate::stream::Stream;
use crate::update::Updater;

const SECOND_NS: u64 = 1_000_000_000;

/// How long a reboot waits, so that the response can be sent first.
const REBOOT_DELAY_NS: u64 = SECOND_NS / 10;

/// How long a crashed trial stays up if the active release is too old to report the crash. A
/// waiting verifier sends a hello at least every two seconds, so it has time to read the record.
const CRASH_REPORT_DELAY_NS: u64 = 10 * SECOND_NS;

/// The longest wait between two tries to read a card that has failed since the boot.
const LONGEST_CARD_WAIT_NS: u64 = 30 * SECOND_NS;

const NEVER: u64 = u64::MAX;

/// The buffers that are too large for a stack, and that the caller therefore provides.
#[derive(Clone, FromBytes)]
#[repr(C)]
pub struct Buffers {
    staged: [u8; STAGE],
    batch: Batch,
    dictionary: Dictionary,
}

/// The recovery service, for one boot. `S` owns or borrows its settings.
#[derive(Clone)]
pub struct Recovery<S> {
    settings: S,
    updater: Result<Updater, CommandError>,
    sequencer: Sequencer,
    stream: Option<Stream>,
    started_ns: u64,
    /// The time of the next try to read the card, until one succeeds.
    card_due_ns: u64,
    /// The time of a reboot that has been scheduled.
    reset_ns: u64,
    trial_ends_ns: u64,
    ticket_ends_ns: u64,
}

impl<S: Borrow<Settings>> Recovery<S> {
    /// Starts the service. The time limits of a trial and of the first watchdog ticket start too.
    pub fn new(settings: S, machine: &mut impl Machine) -> Self {
        let &Settings { services, ticket_s, .. } = settings.borrow();
        let now_ns = machine.now_ns();
        let mut recovery = Self {
            settings,
            updater: Err(CommandError::NotOffered),
            sequencer: Sequencer::default(),
            stream: None,
            started_ns: now_ns,
            card_due_ns: NEVER,
            reset_ns: NEVER,
            trial_ends_ns: NEVER,
            ticket_ends_ns: NEVER,
        };
        if services.has(Service::Watchdog) {
            recovery.ticket_ends_ns = now_ns + u64::from(ticket_s.get()) * SECOND_NS;
        }
        if services.has(Service::Update) {
            recovery.open_card(machine);
        }
        machine.set_deadline(recovery.deadline_ns());
        recovery
    }

    /// Reads the state of the slots. Only the state tells whether this boot is a trial, so a failed
    /// read is retried at growing intervals. A trial's time limit still counts from the boot.
    fn open_card(&mut self, machine: &mut impl Machine) {
        let &Settings { release, trial_s, .. } = self.settings.borrow();
        self.updater = Slots::open(release, &mut Retrying::new(machine)).map(Updater::new);
        let now_ns = machine.now_ns();
        self.card_due_ns = match self.updater {
            Ok(_) => NEVER,
            Err(_) => now_ns + (now_ns - self.started_ns).min(LONGEST_CARD_WAIT_NS),
        };
        if self.updater.as_ref().is_ok_and(|updater| updater.slots.is_trial) {
            self.trial_ends_ns = self.started_ns + u64::from(trial_s.get()) * SECOND_NS;
            machine.set_deadline(self.deadline_ns());
        }
    }

    /// Ends a failed trial, and reboots if a deadline has passed. Call it ten times a second.
    pub fn tick(&mut self, machine: &mut impl Machine) {
        let now_ns = machine.now_ns();
        if now_ns >= self.card_due_ns {
            self.open_card(machine);
        }
        if self.trial_ends_ns != NEVER && machine.condition().crashes != 0 {
            self.fall_back(Failure::Crashed, machine);
        } else if now_ns >= self.trial_ends_ns {
            self.fall_back(Failure::Unconfirmed, machine);
        }
        if now_ns >= self.deadline_ns() {
            machine.reset();
        }
    }

    /// Answers a command that attest has found authentic and fresh.
    pub fn serve(
        &mut self,
        command: &Command,
        buffers: &mut Buffers,
        machine: &mut impl Machine,
    ) -> CommandResult {
        // Notice any crash first, so that a crashed trial cannot be confirmed before the next tick.
        self.tick(machine);
        let opcode = self.offered_opcode(command);
        let mut sequencer = self.sequencer;
        let answer = sequencer.serve(command, opcode.map(Opcode::class), || {
            let opcode = opcode?;
            if opcode.class() != CommandClass::Replayable && self.reset_ns != NEVER {
                return Err(CommandError::Busy);
            }
            let answer = self.execute(opcode, command, buffers, machine)?;
            Ok(CommandResult { wrote_memory: (opcode == Opcode::Heal).into(), ..answer })
        });
        self.sequencer = sequencer;
        machine.set_deadline(self.deadline_ns());
        answer
    }

    /// Stages a piece that attest has found authentic, if its stream is open.
    pub fn stage(&mut self, piece: &Piece, buffers: &mut Buffers) {
        if let Some(stream) = &mut self.stream {
            stream.receive(piece, self.sequencer.sequence(), &mut buffers.staged);
        }
    }

    fn offered_opcode(&self, command: &Command) -> Result<Opcode, CommandError> {
        let opcode =
            Opcode::try_read_from_bytes(&[command.opcode]).or(Err(CommandError::Malformed))?;
        let offered = self.settings.borrow().services;
        let is_offered = opcode.services().iter().any(|service| offered.has(*service));
        if is_offered { Ok(opcode) } else { Err(CommandError::NotOffered) }
    }

    fn execute(
        &mut self,
        opcode: Opcode,
        command: &Command,
        Buffers { staged, batch, dictionary }: &mut Buffers,
        machine: &mut impl Machine,
    ) -> Result<CommandResult, CommandError> {
        let settings = self.settings.borrow();
        let payload = &command.payload;
        let updater = self.updater.as_mut().map_err(|error| *error);
        match opcode {
            Opcode::Status => {}
            Opcode::Stage => {
                return unpack::<Chunk, _>(payload)
                    .place(staged)
                    .map(|()| CommandResult::with(&()));
            }
            Opcode::Poll => {
                let name = (unpack(payload), command.sequence.get());
                self.stream.take_if(|stream| stream.name != name);
                let stream = self.stream.get_or_insert_with(|| Stream::open(name));
                return Ok(CommandResult::with(&stream.arrivals()));
            }
            Opcode::Reset => self.reset_soon(machine),
            Opcode::Heal => {
                memory::heal(settings, &unpack(payload), staged.as_chunks().0, machine)?
            }
            Opcode::Erase => {
                let proof = erasure_proof(&command.session, command.number.get());
                return Ok(CommandResult::with(&memory::erase(settings, proof, machine)?));
            }
            Opcode::Feed => {
                // Count from the timestamp, so that a delayed or replayed ticket gains no time.
                let lasts_ns = u64::from(settings.ticket_s.get()) * SECOND_NS;
                self.ticket_ends_ns =
                    self.ticket_ends_ns.max(command.timestamp_ns.get() + lasts_ns);
            }
            Opcode::Begin => {
                updater?.begin(&mut Retrying::new(machine), &unpack(payload), staged)?
            }
            Opcode::DescribeData => {
                return Ok(CommandResult::with(
                    &updater?.describe_data(&mut Retrying::new(machine))?,
                ));
            }
            Opcode::WriteData => {
                let offset = unpack::<U32, _>(payload).get() as usize;
                updater?.write_data(&mut Retrying::new(machine), offset, staged)?;
            }
            Opcode::Survey => {
                let first = unpack::<U32, _>(payload).get() as usize;
                return Ok(CommandResult::with(&updater?.survey(
                    &mut Retrying::new(machine),
                    first,
                    batch,
                )));
            }
            Opcode::Write => {
                updater?.write(&mut Retrying::new(machine), &unpack(payload), staged, batch)?
            }
            Opcode::Apply => {
                let card = &mut Retrying::new(machine);
                updater?.apply(card, &unpack(payload), staged, batch, dictionary)?
            }
            Opcode::Activate => {
                if updater?.activate(&mut Retrying::new(machine), batch)? {
                    self.reset_soon(machine);
                }
            }
            Opcode::Check => {
                let offset = unpack::<U32, _>(payload).get() as usize;
                updater?.check(&mut Retrying::new(machine), offset, batch)?;
            }
            Opcode::Confirm => {
                let slots = &mut updater?.slots;
                if !slots.is_trial {
                    return Err(CommandError::NotOnTrial);
                } else if machine.condition().awaited != 0 {
                    return Err(CommandError::NotHealthy);
                }
                slots.confirm(&mut Retrying::new(machine))?;
                self.trial_ends_ns = NEVER;
            }
            Opcode::Reject if self.trial_ends_ns == NEVER => return Err(CommandError::NotOnTrial),
            Opcode::Reject => self.fall_back(Failure::Rejected, machine),
        }
        Ok(CommandResult::with(&self.status(machine)))
    }

    fn fall_back(&mut self, failure: Failure, machine: &mut impl Machine) {
        let mut wait_ns = REBOOT_DELAY_NS;
        if let Ok(Updater { slots, .. }) = &mut self.updater {
            let condition = machine.condition();
            slots.fail_trial(&mut Retrying::new(machine), failure, &condition);
            if failure == Failure::Crashed && slots.state.revision == 0 {
                wait_ns = CRASH_REPORT_DELAY_NS;
            }
        }
        self.trial_ends_ns = NEVER;
        self.reset_ns = self.reset_ns.min(machine.now_ns() + wait_ns);
        machine.set_deadline(self.deadline_ns());
    }

    fn reset_soon(&mut self, machine: &impl Machine) {
        self.reset_ns = self.reset_ns.min(machine.now_ns() + REBOOT_DELAY_NS);
    }

    fn deadline_ns(&self) -> u64 {
        self.reset_ns.min(self.trial_ends_ns).min(self.ticket_ends_ns)
    }

    fn status(&self, machine: &mut impl Machine) -> Status {
        let updater = self.updater.as_ref();
        let state = updater.map_or(State::new_zeroed(), |updater| updater.slots.state);
        let card = match updater {
            Ok(_) => CardStatus::Ready,
            Err(CommandError::DiskFailed) => CardStatus::Unreadable,
            Err(_) => CardStatus::Absent,
        };
        let condition = machine.condition();
        Status {
            crashes: condition.crashes.get().into(),
            is_restarting: condition.is_restarting,
            is_resetting: (self.reset_ns != NEVER).into(),
            is_trial: (self.trial_ends_ns != NEVER).into(),
            failure: state.failure,
            attempt: state.attempt,
            version: state.active.version,
            size: state.active.size,
            received: state.received,
            deadline_ns: self.deadline_ns().into(),
            card: card as u8,
            checked: (updater.map_or(0, Updater::checked) as u32).into(),
            awaited: condition.awaited.get().into(),
            failed: state.failed,
            damaged: state.damaged,
        }
    }
}
