//! A run of orders to one boot of a device, over a link that loses and repeats datagrams.

use std::collections::HashMap;
use std::time::Duration;

use hydra_evidence::commands::Opcode as VaultOpcode;
use hydra_protocol::{
    Answer, BootId, COMMAND_PAYLOAD, Command, CommandError, Hello, Keys, Nonce, Response, Welcome,
};
use hydra_recovery::commands::{CHUNK, Chunk, Opcode, Status, pack, unpack};
use zerocopy::{Immutable, IntoBytes};

use crate::transport::random_nonce;
use crate::{Error, Transport};

type Payload = [u8; COMMAND_PAYLOAD];

/// The chunks that are on their way at once. The device's rings hold 42 frames.
const WINDOW: usize = 32;

/// What a round trip is taken to last, until one has.
const FIRST_GUESS: Duration = Duration::from_millis(200);

/// Added to each wait, for the jitter of a quick link.
const SLACK: Duration = Duration::from_millis(30);

const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Waits stop growing where fewer tries than this would fit in the time that a device may be silent.
const FEWEST_TRIES: u32 = 20;

/// After this many tries of an order a hello goes too, in case the device has rebooted or the
/// timestamp has gone stale.
const TRIES_PER_HELLO: u32 = 3;

/// A verifier that has vanished costs the next one try. One that is still at work would win them all.
const TRIES_FOR_A_TURN: u32 = 2;

/// The number of a command that is to be carried out once. No order that stages its bytes gets so far.
const ONCE: u32 = 1 << 31;

/// The verbs of one service. Each service has turns of its own, so a run of orders keeps to one.
pub trait Opcodes: Copy + Into<u8> + Send + Sync {
    /// Asks how things stand.
    const STATUS: Self;
    /// Stages a chunk.
    const STAGE: Self;
}

impl Opcodes for Opcode {
    const STATUS: Self = Self::Status;
    const STAGE: Self = Self::Stage;
}

impl Opcodes for VaultOpcode {
    const STATUS: Self = Self::Status;
    const STAGE: Self = Self::Stage;
}

/// Why orders were not carried out.
#[derive(Debug)]
pub enum Stop {
    /// The device gave this [`CommandError`].
    Objected(u8),
    /// Its vault gave this [`hydra_vault_client::Error`].
    Declined(u8),
    /// It is in another boot now.
    Rebooted,
    /// It did not answer in time.
    Silent,
    /// This host has failed.
    Failed(Error),
}

impl Stop {
    /// Whether it is this objection.
    pub fn is(&self, objection: CommandError) -> bool {
        matches!(self, Self::Objected(code) if *code == objection as u8)
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const UNKNOWN: &str = "it gave a reason that this verifier does not know";
        match self {
            Self::Objected(code) => {
                f.write_str(CommandError::from_code(*code).map_or(UNKNOWN, CommandError::text))
            }
            Self::Declined(code) => match hydra_vault_client::Error::from_code((*code).into()) {
                Some(error) => write!(f, "its vault says that {error}"),
                None => f.write_str(UNKNOWN),
            },
            Self::Rebooted => f.write_str("it rebooted meanwhile"),
            Self::Silent => f.write_str("it stopped answering; it may have done part of this"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A run of orders to one boot of a device.
pub struct CommandSession<'a> {
    keys: &'a Keys,
    /// That boot.
    pub boot_id: BootId,
    /// With an order's number, it makes that order's answer fresh.
    pub session: Nonce,
    /// The number of the latest order.
    pub number: u32,
    turn: u32,
    /// Whether its command has the number [`ONCE`].
    is_once: bool,
    /// The latest that the device has given.
    pub device_time_ns: u64,
    /// The longest that the device may stay silent.
    patience: Duration,
    /// How long each verb has been taking.
    round_trips: HashMap<u8, Duration>,
}

/// An order that has yet to be answered.
struct Flight {
    index: usize,
    first_sent: Duration,
    due: Duration,
    tries: u32,
}

impl<'a> CommandSession<'a> {
    /// Starts from a fresh welcome. [`Self::status`] must come before any command.
    pub fn new(keys: &'a Keys, welcome: &Welcome, patience: Duration) -> Self {
        Self {
            keys,
            boot_id: welcome.boot_id,
            session: random_nonce(),
            number: 0,
            turn: 0,
            is_once: false,
            device_time_ns: welcome.now_ns.get(),
            patience,
            round_trips: HashMap::new(),
        }
    }

    /// Orders for one command, under a `session` that the caller has stored.
    ///
    /// A device keeps the receipt of its latest command. If an earlier run has given this command
    /// already, the device sends that receipt again and does not repeat the work.
    pub(crate) fn once(&self, session: Nonce) -> Self {
        Self { session, number: 0, is_once: true, round_trips: self.round_trips.clone(), ..*self }
    }

    /// Asks how things stand, and whose turn it is.
    pub async fn status(&mut self, transport: &mut impl Transport) -> Result<Status, Stop> {
        self.give(transport, Opcode::Status, &()).await.map(|answer| unpack(&answer.payload))
    }

    /// Gives one order.
    pub async fn give(
        &mut self,
        transport: &mut impl Transport,
        opcode: impl Opcodes,
        arguments: &(impl IntoBytes + Immutable + Sync),
    ) -> Result<Answer, Stop> {
        Ok(self.give_all(transport, opcode, &[pack(arguments)], 1).await?[0])
    }

    /// Stages some bytes, and gives the command that works on them. If another verifier has taken
    /// the turn, the command was not carried out, and both are tried again.
    pub async fn command<V: Opcodes>(
        &mut self,
        transport: &mut impl Transport,
        staged: &[u8],
        opcode: V,
        arguments: &(impl IntoBytes + Immutable + Sync),
    ) -> Result<Answer, Stop> {
        let mut tries = 0..TRIES_FOR_A_TURN;
        loop {
            let result = match self.stage::<V>(transport, staged).await {
                Ok(()) if self.is_once => {
                    self.number = ONCE - 1;
                    self.give(transport, opcode, arguments).await
                }
                Ok(()) => self.give(transport, opcode, arguments).await,
                Err(stop) => Err(stop),
            };
            if !result.as_ref().is_err_and(|stop| stop.is(CommandError::Overtaken))
                || tries.next().is_none()
            {
                return result;
            }
        }
    }

    async fn stage<V: Opcodes>(
        &mut self,
        transport: &mut impl Transport,
        bytes: &[u8],
    ) -> Result<(), Stop> {
        let chunk = |(offset, bytes): (u32, &[u8])| {
            let mut chunk = Chunk { offset: offset.into(), bytes: [0; _] };
            chunk.bytes[..bytes.len()].copy_from_slice(bytes);
            pack(&chunk)
        };
        let chunks: Vec<_> = (0..).step_by(CHUNK).zip(bytes.chunks(CHUNK)).map(chunk).collect();
        self.give_all(transport, V::STAGE, &chunks, WINDOW).await.map(drop)
    }

    /// Gives orders whose sequence does not matter, up to `window` at a time.
    pub(crate) async fn give_all(
        &mut self,
        transport: &mut impl Transport,
        opcode: impl Opcodes,
        payloads: &[Payload],
        window: usize,
    ) -> Result<Vec<Answer>, Stop> {
        // A retransmission keeps its turn, or a command whose receipt was lost would be done twice.
        let first = self.number + 1;
        let turn = self.turn;
        self.number += payloads.len() as u32;
        let hello = self.keys.seal(Hello::new(random_nonce()));
        let mut answers = vec![None; payloads.len()];
        let mut unsent = 0..payloads.len();
        let mut flights = Vec::new();
        let mut heard = transport.now().ok_or(Stop::Silent)?;
        loop {
            let now =
                transport.now().filter(|now| *now - heard < self.patience).ok_or(Stop::Silent)?;
            let new = unsent.by_ref().take(window - flights.len());
            flights.extend(new.map(|index| Flight { index, first_sent: now, due: now, tries: 0 }));
            let mut greets = false;
            for flight in flights.iter_mut().filter(|flight| flight.due <= now) {
                let order =
                    self.order(opcode, first + flight.index as u32, turn, payloads[flight.index]);
                transport.send(self.keys.seal(order).sealed().as_bytes());
                flight.due = now + self.wait(opcode, flight.tries);
                flight.tries = flight.tries + 1;
                greets |= flight.tries.is_multiple_of(TRIES_PER_HELLO);
            }
            if greets {
                transport.send(hello.sealed().as_bytes());
            }
            let Some(due) = flights.iter().map(|flight| flight.due).min() else {
                return Ok(answers.into_iter().flatten().collect());
            };

            let datagram = transport.receive(due).await?.unwrap_or_default();
            if let Some(welcome) =
                self.keys.open::<Welcome>(&datagram).filter(|w| w.nonce == hello.nonce)
            {
                if welcome.boot_id != self.boot_id {
                    return Err(Stop::Rebooted);
                }
                self.device_time_ns = self.device_time_ns.max(welcome.now_ns.get());
            } else if let Some(response) = self.keys.open::<Response>(&datagram)
                && response.session == self.session
                && let Some(at) =
                    flights.iter().position(|f| first + f.index as u32 == response.number.get())
            {
                let flight = flights.swap_remove(at);
                heard = transport.now().unwrap_or(now);
                answers[flight.index] =
                    Some(self.take(opcode, &response, heard - flight.first_sent)?);
            }
        }
    }

    fn order(&self, opcode: impl Opcodes, number: u32, turn: u32, payload: Payload) -> Command {
        Command {
            session: self.session,
            number: number.into(),
            opcode: opcode.into(),
            reserved: [0; _],
            sequence: turn.into(),
            timestamp_ns: self.device_time_ns.into(),
            boot_id: self.boot_id,
            payload,
        }
    }

    /// How long to wait for the answer to an order that has been tried so often before.
    fn wait<V: Opcodes>(&self, opcode: V, tries: u32) -> Duration {
        let known = |opcode: V| self.round_trips.get(&(opcode.into())).copied();
        let round_trip =
            known(opcode).unwrap_or(FIRST_GUESS + known(V::STATUS).unwrap_or_default());
        let wait = (round_trip + SLACK).mul_f32(1.25_f32.powi(1 + tries.min(20) as i32));
        wait.min(LONGEST_WAIT.min(self.patience / FEWEST_TRIES).max(round_trip + SLACK))
    }

    /// `took` counts from the first try, so it errs on the long side.
    fn take(
        &mut self,
        opcode: impl Opcodes,
        response: &Response,
        took: Duration,
    ) -> Result<Answer, Stop> {
        let usual = self.round_trips.entry(opcode.into()).or_insert(took.min(LONGEST_WAIT));
        *usual = (*usual * 7 + took.min(*usual * 2 + SLACK)) / 8;
        self.device_time_ns = self.device_time_ns.max(response.now_ns.get());
        self.turn = self.turn.max(response.answer.sequence.get());
        match response.answer.error {
            0 => Ok(response.answer),
            objection => Err(Stop::Objected(objection)),
        }
    }
}
