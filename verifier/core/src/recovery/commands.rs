//! Sends commands to one boot of a device, over a link that loses and repeats datagrams.

use std::collections::HashMap;
use std::time::Duration;

use hydra_protocol::{
    Authentic, BootId, COMMAND_PAYLOAD, Command, CommandError, CommandResult, Hello, Keys, Nonce,
    PIECE, Piece, Response, SHORT_FORMS, ShortCommand, ShortResponse, StreamId, Welcome,
};
use hydra_recovery::commands::{CHUNK, Chunk, Opcode, Status, pack, unpack};
use zerocopy::{Immutable, IntoBytes};

use super::opcodes::Opcodes;
use super::stop::Stop;
use super::stream::{Path, Stream};
use crate::Transport;
use crate::transport::random_nonce;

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
    /// Whether the device knows short commands, pieces and patches. Release 0.1.1 does not.
    pub(super) has_short_forms: bool,
    path: Path,
}

/// A command that has been sent and not yet answered.
struct Pending {
    index: usize,
    first_sent: Duration,
    due: Duration,
    tries: u32,
    /// Whether the command may go in its short form.
    is_short: bool,
}

/// A response in either form. A cut response lacks some of its results.
struct Reply {
    response: Response,
    is_cut: bool,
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
            has_short_forms: welcome.features & SHORT_FORMS != 0,
            path: Path::default(),
        }
    }

    /// Returns a session for one state-changing command, under an id that the caller has stored.
    ///
    /// A device keeps the response to its latest such command. If an earlier run has sent this
    /// command already, the device repeats the response and not the work.
    pub(crate) fn once(&self, session: Nonce) -> Self {
        let round_trips = self.round_trips.clone();
        Self { session, number: 0, is_once: true, round_trips, path: self.path.clone(), ..*self }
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
        if V::TAKES_PIECES && self.has_short_forms && !bytes.is_empty() {
            self.stream(transport, bytes).await?;
        } else {
            let chunk = |(offset, bytes): (u32, &[u8])| {
                pack(&Chunk { offset: offset.into(), bytes: padded(bytes) })
            };
            let chunks = Vec::from_iter((0..).step_by(CHUNK).zip(bytes.chunks(CHUNK)).map(chunk));
            self.send_all(transport, V::STAGE, &chunks, WINDOW).await?;
        }
        if self.is_once {
            self.number = ONCE - 1;
        }
        self.send(transport, opcode, arguments).await
    }

    /// Stages bytes as a stream of pieces.
    async fn stream(&mut self, transport: &mut impl Transport, bytes: &[u8]) -> Result<(), Stop> {
        let id: StreamId = unpack(&random_nonce());
        let pieces = Vec::from_iter(bytes.chunks(PIECE));
        let sequence = self.sequence;
        let hello = self.keys.seal(Hello::new(random_nonce()));
        let mut stream = Stream::new(pieces.len());
        let mut heard = transport.now().ok_or(Stop::Silent)?;
        // The first poll is due at once, because it opens the stream.
        let mut poll_due = heard;
        let mut tries = 0;
        while !stream.is_complete() {
            let now = self.time_unless_silent(transport, heard)?;
            let is_overdue = poll_due <= now;
            if is_overdue || stream.next_burst(&self.path).is_some_and(|due| due <= now) {
                self.number += 1;
                let burst = if is_overdue {
                    Vec::new()
                } else {
                    stream.burst(&self.path, now, self.number)
                };
                for index in burst {
                    let bytes = padded(pieces[index]);
                    let piece = Piece { stream: id, index: (index as u32).into(), bytes };
                    transport.send(self.keys.seal(piece).sealed().as_bytes());
                }
                let poll = self.build(Opcode::Poll, self.number, sequence, pack(&id));
                self.transmit(transport, &poll, true);
                stream.note_poll(now, self.number);
                poll_due = now + self.wait(Opcode::Poll, tries);
                tries += u32::from(is_overdue);
                if is_overdue && tries.is_multiple_of(TRIES_PER_HELLO) {
                    transport.send(hello.sealed().as_bytes());
                }
                continue;
            }

            let due = stream.next_burst(&self.path).map_or(poll_due, |due| due.min(poll_due));
            if let Some(Reply { response, .. }) = self.receive(transport, &hello, due).await?
                && let Some(sent) = stream.sent_at(response.number.get())
            {
                heard = transport.now().unwrap_or(now);
                tries = 0;
                let answer = self.accept(Opcode::Poll, &response, heard - sent)?;
                stream.note_answer(
                    &mut self.path,
                    heard,
                    response.number.get(),
                    &unpack(&answer.payload),
                );
            }
        }
        Ok(())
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
        let is_short = self.has_short_forms && opcode.has_short_response();
        let mut answers = vec![None; payloads.len()];
        let mut unsent = 0..payloads.len();
        let mut in_flight = Vec::new();
        let mut heard = transport.now().ok_or(Stop::Silent)?;
        loop {
            let now = self.time_unless_silent(transport, heard)?;
            let new = unsent.by_ref().take(window - in_flight.len());
            let due_now = |index| Pending { index, first_sent: now, due: now, tries: 0, is_short };
            in_flight.extend(new.map(due_now));
            let mut greets = false;
            for pending in in_flight.iter_mut().filter(|pending| pending.due <= now) {
                let number = first + pending.index as u32;
                let command = self.build(opcode, number, sequence, payloads[pending.index]);
                self.transmit(transport, &command, pending.is_short);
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

            if let Some(Reply { response, is_cut }) = self.receive(transport, &hello, due).await?
                && let Some(at) =
                    in_flight.iter().position(|p| first + p.index as u32 == response.number.get())
            {
                heard = transport.now().unwrap_or(now);
                if !is_cut {
                    let pending = in_flight.swap_remove(at);
                    answers[pending.index] =
                        Some(self.accept(opcode, &response, heard - pending.first_sent)?);
                } else if in_flight[at].is_short {
                    in_flight[at] = Pending { due: heard, is_short: false, ..in_flight[at] };
                }
            }
        }
    }

    /// Returns the time, unless the device has been silent for too long since it was last `heard`.
    fn time_unless_silent(
        &self,
        transport: &impl Transport,
        heard: Duration,
    ) -> Result<Duration, Stop> {
        transport.now().filter(|now| *now - heard < self.timeout).ok_or(Stop::Silent)
    }

    fn transmit(&self, transport: &mut impl Transport, command: &Command, may_be_short: bool) {
        match ShortCommand::of(command).filter(|_| may_be_short) {
            // A second copy costs little, and on a lossy link saves most of the waits for a retry.
            Some(short) => (0..=usize::from(self.path.is_lossy))
                .for_each(|_| transport.send(self.keys.seal(short).sealed().as_bytes())),
            None => transport.send(self.keys.seal(*command).sealed().as_bytes()),
        }
    }

    /// Waits for one datagram, and returns it if it is a response in this session. A welcome that
    /// answers `hello` gives the device's time, or shows that the device has rebooted.
    async fn receive(
        &mut self,
        transport: &mut impl Transport,
        hello: &Authentic<Hello>,
        until: Duration,
    ) -> Result<Option<Reply>, Stop> {
        let datagram = transport.receive(until).await?.unwrap_or_default();
        let welcome = self.keys.open::<Welcome>(&datagram);
        if let Some(welcome) = welcome.filter(|welcome| welcome.nonce == hello.nonce) {
            if welcome.boot_id != self.boot_id {
                return Err(Stop::Rebooted);
            }
            self.device_time_ns = self.device_time_ns.max(welcome.now_ns.get());
        }
        let reply = match self.keys.open::<ShortResponse>(&datagram) {
            Some(short) => Some(Reply { response: short.in_full(), is_cut: short.is_cut != 0 }),
            None => self.keys.open(&datagram).map(|full| Reply { response: *full, is_cut: false }),
        };
        Ok(reply.filter(|reply| reply.response.session == self.session))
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
        let round_trip = known(opcode)
            .unwrap_or(FIRST_GUESS + opcode.work() + known(V::STATUS).unwrap_or_default());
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

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut padded = [0; N];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}
