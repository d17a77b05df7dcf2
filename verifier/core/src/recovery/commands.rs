//! Sends commands to one boot of a device, over a link that loses and repeats datagrams.

use std::collections::HashMap;
use std::time::Duration;

use hydra_evidence::commands::Opcode as VaultOpcode;
use hydra_protocol::{
    BootId, COMMAND_PAYLOAD, Command, CommandError, CommandResult, Hello, Keys, Nonce, Response,
    Welcome,
};
use hydra_recovery::commands::{CHUNK, Chunk, Opcode, Status, pack, unpack};
use zerocopy::{Immutable, IntoBytes};

use crate::transport::random_nonce;
use crate::{Error, Transport};

type Payload = [u8; COMMAND_PAYLOAD];

/// The most chunks in flight at once. The device's rings hold 42 frames.
const WINDOW: usize = 32;

/// The assumed round-trip time, until one has been measured.
const FIRST_GUESS: Duration = Duration::from_millis(200);

/// This margin is added to each wait, to allow for the jitter of a fast link.
const SLACK: Duration = Duration::from_millis(30);

const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Waits stop growing where fewer tries than this would fit into the timeout.
const FEWEST_TRIES: u32 = 20;

/// After this many tries of a command a hello is sent too, in case the device has rebooted or the
/// timestamp has gone stale.
const TRIES_PER_HELLO: u32 = 3;

/// How often to retry a command whose sequence number another verifier has used. A verifier that
/// has vanished costs one retry. One that is still at work would defeat any number.
const OVERTAKEN_RETRIES: u32 = 2;

/// The fixed number of a command that must be carried out only once, even across runs. The chunks
/// that are staged before it never reach this number.
const ONCE: u32 = 1 << 31;

/// The opcodes of one service. Each has its own sequence numbers, so a session keeps to one.
pub trait Opcodes: Copy + Into<u8> + Send + Sync {
    /// The opcode that asks for the service's status.
    const STATUS: Self;
    /// The opcode that sends a chunk of bytes for a later command to use.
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

/// Why a command was not carried out, or was not confirmed.
#[derive(Debug)]
pub enum Stop {
    /// The device answered with the code of this [`CommandError`].
    CommandError(u8),
    /// The vault answered with the code of this [`hydra_vault_client::Error`].
    VaultError(u8),
    /// The device has rebooted since the session began.
    Rebooted,
    /// The device did not answer in time, and may or may not have acted.
    Silent,
    /// The verifier's own host has failed.
    Failed(Error),
}

impl Stop {
    /// Returns whether the device answered with this error.
    pub fn is(&self, error: CommandError) -> bool {
        matches!(self, Self::CommandError(code) if *code == error as u8)
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const UNKNOWN: &str = "it gave a reason that this verifier does not know";
        match self {
            Self::CommandError(code) => {
                f.write_str(CommandError::from_code(*code).map_or(UNKNOWN, CommandError::text))
            }
            Self::VaultError(code) => match hydra_vault_client::Error::from_code((*code).into()) {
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

/// A series of commands to one boot of a device, with retransmission.
pub struct CommandSession<'a> {
    keys: &'a Keys,
    /// The boot that the commands are for. Any other boot rejects them.
    pub boot_id: BootId,
    /// A random id. Together with a command's number, it shows that a response is fresh.
    pub session: Nonce,
    /// The number of the latest command in this session.
    pub number: u32,
    /// The service's sequence number, which makes a state-changing command valid only once.
    sequence: u32,
    /// Whether this session's state-changing command has the number [`ONCE`].
    is_once: bool,
    /// The latest time that the device has reported, for the timestamps of commands.
    pub device_time_ns: u64,
    /// The longest that the device may stay silent.
    timeout: Duration,
    /// The smoothed round-trip time of each opcode.
    round_trips: HashMap<u8, Duration>,
}

/// A command that has been sent and not yet answered.
struct Pending {
    index: usize,
    first_sent: Duration,
    due: Duration,
    tries: u32,
}

impl<'a> CommandSession<'a> {
    /// Starts from a fresh welcome. Call [`Self::status`] before any state-changing command.
    pub fn new(keys: &'a Keys, welcome: &Welcome, timeout: Duration) -> Self {
        Self {
            keys,
            boot_id: welcome.boot_id,
            session: random_nonce(),
            number: 0,
            sequence: 0,
            is_once: false,
            device_time_ns: welcome.now_ns.get(),
            timeout,
            round_trips: HashMap::new(),
        }
    }

    /// Returns a session for one state-changing command, under an id that the caller has stored.
    ///
    /// A device keeps the response to its latest such command. If an earlier run has sent this
    /// command already, the device repeats the response and not the work.
    pub(crate) fn once(&self, session: Nonce) -> Self {
        Self { session, number: 0, is_once: true, round_trips: self.round_trips.clone(), ..*self }
    }

    /// Fetches the recovery service's status, and learns its current sequence number.
    pub async fn status(&mut self, transport: &mut impl Transport) -> Result<Status, Stop> {
        self.send(transport, Opcode::Status, &()).await.map(|answer| unpack(&answer.payload))
    }

    /// Sends one command, and returns the device's answer.
    pub async fn send(
        &mut self,
        transport: &mut impl Transport,
        opcode: impl Opcodes,
        arguments: &(impl IntoBytes + Immutable + Sync),
    ) -> Result<CommandResult, Stop> {
        Ok(self.send_all(transport, opcode, &[pack(arguments)], 1).await?[0])
    }

    /// Stages some bytes, and sends the state-changing command that uses them. If another verifier
    /// has used the sequence number, the command was not carried out, and both are tried again.
    pub async fn execute<V: Opcodes>(
        &mut self,
        transport: &mut impl Transport,
        staged: &[u8],
        opcode: V,
        arguments: &(impl IntoBytes + Immutable + Sync),
    ) -> Result<CommandResult, Stop> {
        for _ in 0..OVERTAKEN_RETRIES {
            match self.try_execute(transport, staged, opcode, arguments).await {
                Err(stop) if stop.is(CommandError::Overtaken) => {}
                result => return result,
            }
        }
        self.try_execute(transport, staged, opcode, arguments).await
    }

    async fn try_execute<V: Opcodes>(
        &mut self,
        transport: &mut impl Transport,
        bytes: &[u8],
        opcode: V,
        arguments: &(impl IntoBytes + Immutable + Sync),
    ) -> Result<CommandResult, Stop> {
        let chunk = |(offset, bytes): (u32, &[u8])| {
            let mut chunk = Chunk { offset: offset.into(), bytes: [0; _] };
            chunk.bytes[..bytes.len()].copy_from_slice(bytes);
            pack(&chunk)
        };
        let chunks: Vec<_> = (0..).step_by(CHUNK).zip(bytes.chunks(CHUNK)).map(chunk).collect();
        self.send_all(transport, V::STAGE, &chunks, WINDOW).await?;
        if self.is_once {
            self.number = ONCE - 1;
        }
        self.send(transport, opcode, arguments).await
    }

    /// Sends commands that may arrive in any order, up to `window` at a time.
    pub(crate) async fn send_all(
        &mut self,
        transport: &mut impl Transport,
        opcode: impl Opcodes,
        payloads: &[Payload],
        window: usize,
    ) -> Result<Vec<CommandResult>, Stop> {
        // A retransmission keeps its sequence number. With a new one, a command whose response was
        // lost would be carried out twice.
        let first = self.number + 1;
        let sequence = self.sequence;
        self.number += payloads.len() as u32;
        let hello = self.keys.seal(Hello::new(random_nonce()));
        let mut answers = vec![None; payloads.len()];
        let mut unsent = 0..payloads.len();
        let mut in_flight = Vec::new();
        let mut heard = transport.now().ok_or(Stop::Silent)?;
        loop {
            let now =
                transport.now().filter(|now| *now - heard < self.timeout).ok_or(Stop::Silent)?;
            let new = unsent.by_ref().take(window - in_flight.len());
            let due_now = |index| Pending { index, first_sent: now, due: now, tries: 0 };
            in_flight.extend(new.map(due_now));
            let mut greets = false;
            for pending in in_flight.iter_mut().filter(|pending| pending.due <= now) {
                let number = first + pending.index as u32;
                let command = self.build(opcode, number, sequence, payloads[pending.index]);
                transport.send(self.keys.seal(command).sealed().as_bytes());
                pending.due = now + self.wait(opcode, pending.tries);
                pending.tries += 1;
                greets |= pending.tries.is_multiple_of(TRIES_PER_HELLO);
            }
            if greets {
                transport.send(hello.sealed().as_bytes());
            }
            let Some(due) = in_flight.iter().map(|pending| pending.due).min() else {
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
                    in_flight.iter().position(|p| first + p.index as u32 == response.number.get())
            {
                let pending = in_flight.swap_remove(at);
                heard = transport.now().unwrap_or(now);
                answers[pending.index] =
                    Some(self.accept(opcode, &response, heard - pending.first_sent)?);
            }
        }
    }

    fn build(&self, opcode: impl Opcodes, number: u32, sequence: u32, payload: Payload) -> Command {
        Command {
            session: self.session,
            number: number.into(),
            opcode: opcode.into(),
            reserved: [0; _],
            sequence: sequence.into(),
            timestamp_ns: self.device_time_ns.into(),
            boot_id: self.boot_id,
            payload,
        }
    }

    /// Returns how long to wait for the response to a command that has been sent `tries` times.
    fn wait<V: Opcodes>(&self, opcode: V, tries: u32) -> Duration {
        let known = |opcode: V| self.round_trips.get(&(opcode.into())).copied();
        let round_trip =
            known(opcode).unwrap_or(FIRST_GUESS + known(V::STATUS).unwrap_or_default());
        let wait = (round_trip + SLACK).mul_f32(1.25_f32.powi(1 + tries.min(20) as i32));
        wait.min(LONGEST_WAIT.min(self.timeout / FEWEST_TRIES).max(round_trip + SLACK))
    }

    /// Learns from a response, and returns its answer. `took` counts from the first try, so the
    /// estimate of the round-trip time errs on the long side.
    fn accept(
        &mut self,
        opcode: impl Opcodes,
        response: &Response,
        took: Duration,
    ) -> Result<CommandResult, Stop> {
        let usual = self.round_trips.entry(opcode.into()).or_insert(took.min(LONGEST_WAIT));
        *usual = (*usual * 7 + took.min(*usual * 2 + SLACK)) / 8;
        self.device_time_ns = self.device_time_ns.max(response.now_ns.get());
        self.sequence = self.sequence.max(response.result.sequence.get());
        match response.result.error {
            0 => Ok(response.result),
            code => Err(Stop::CommandError(code)),
        }
    }
}
