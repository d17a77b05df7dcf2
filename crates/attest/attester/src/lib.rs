//! The device's side of the protocol: a datagram goes in, and at most one comes out.
//!
//! This crate runs beside the device key in the attest domain, and on the host in the simulator.
//!
//! Requests are served one at a time. Whatever arrives during a measurement waits in the caller's
//! queue, so a retransmission gets nothing while its request runs, and the stored reply after.
#![no_std]
#![deny(clippy::expect_used, clippy::panic, clippy::unreachable, clippy::unwrap_used)]

mod client_check;
mod forest;
mod measure;

pub use forest::{Forest, nodes_for};
pub use measure::Buffer;

use core::borrow::Borrow;
use core::hash::{Hash, Hasher};

use hydra_freshness::History;
use hydra_locking::{Call, Port, Reply};
use hydra_manifest::Targets;
use hydra_protocol::{
    ANOMALY_OPCODE, Authentic, BootId, CRASH_LOG_OPCODE, Command, CommandError, CommandResult,
    CrashLog, Datagram, DeviceKey, FAULTS_OPCODE, FIRST_VAULT_OPCODE, Faults, Health, Hello,
    Inspect, Keys, LiveSummary, MAX_VOTERS, Message, NodeSummary, Nodes, Piece, Platform, Refusal,
    RefusalCause, Request, Response, SHORT_FORMS, Sealed, ShortCommand, ShortResponse, Tag, Unlock,
    Unlocked, Welcome,
};
use hydra_rate::RateLimit;
use hydra_tree::Node;

/// How many requests are remembered. So many verifiers can each have a request in flight without
/// making another's request stale.
pub const REMEMBERED: usize = 32;

/// What the attester needs from the machine that it runs on.
pub trait Machine: Port {
    /// The platform that replies name, so that a simulator cannot pass for a device.
    const PLATFORM: Platform;

    /// Returns the time on a clock that never goes back within a boot.
    fn now_ns(&self) -> u64;

    fn health(&mut self) -> Health;

    /// Returns the crash counts, and where the latest crash happened.
    fn crash_log(&mut self) -> CrashLog {
        CrashLog { health: self.health(), ..CrashLog::default() }
    }

    /// Returns the record of the voter with this number, if the image has that voter.
    fn faults(&self, _voter: u8) -> Option<Faults> {
        None
    }

    /// Has the inspector check the domains whose programs have any of these regions. Returns those
    /// of the regions whose programs have had an anomaly in this boot.
    fn inspect(&mut self, _regions: u128) -> u128 {
        0
    }

    /// Returns what the inspector has found in any domain in this boot, without a new check.
    fn live_summary(&self) -> LiveSummary {
        LiveSummary::default()
    }

    /// Returns the inspector's record of the domain with this index, if the image has an inspector.
    fn anomaly(&mut self, _index: u8) -> Option<CommandResult> {
        None
    }

    /// Has the recovery domain carry out an authentic command. Returns `None` if there is none.
    fn call_recovery(&mut self, _command: &Command) -> Option<CommandResult> {
        None
    }

    /// Has the recovery domain stage an authentic piece, if there is such a domain.
    fn pass_to_recovery(&mut self, _piece: &Piece) {}

    /// Queues an authentic command for the vault, which responds later. Returns false without one.
    fn queue_for_vault(&mut self, _command: &Command) -> bool {
        false
    }
}

/// Holds the keys and serves requests. `T` has the [`Targets`], and `N` the hash trees' nodes.
#[derive(Clone)]
pub struct Attester<T, N> {
    keys: Keys,
    boot_id: Option<BootId>,
    targets: T,
    forest: Forest<N>,
    history: History<Tag, Datagram, REMEMBERED>,
    rate: RateLimit,
    attestations: u64,
    /// The tag of the latest request that took locks, if that request asked for a hold.
    holder: Option<Tag>,
}

/// Hashes only the protocol state, so that a model checker can recognise a state that it has seen.
impl<T, N> Hash for Attester<T, N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.boot_id, &self.history, self.rate, self.attestations, self.holder).hash(state);
    }
}

impl<T: Borrow<Targets>, N: AsMut<[Node]>> Attester<T, N> {
    /// Creates the attester for one boot. `nodes` must be blank, and as many as [`nodes_for`] says.
    ///
    /// Without a boot id the attester measures nothing, and says so in answer to a hello.
    pub fn new(key: &DeviceKey, boot_id: Option<BootId>, targets: T, nodes: N) -> Self {
        let profile = targets.borrow().profile;
        Self {
            keys: Keys::new(key),
            boot_id,
            targets,
            forest: Forest::new(nodes),
            history: History::default(),
            rate: RateLimit::new(profile.interval_ns.get(), profile.burst.get()),
            attestations: 0,
            holder: None,
        }
    }

    /// Returns the hash trees, which the simulator shares between its devices.
    pub fn forest(&mut self) -> &mut Forest<N> {
        &mut self.forest
    }

    pub fn seal_response(&self, response: Response) -> Datagram {
        self.seal(response)
    }

    /// Returns the secret from which the vault derives its keys: the one that the identity has
    /// carried over from an earlier device key or, if that is zeros, one from the present key.
    pub fn vault_root(&self, carried_over: &[u8; 32]) -> [u8; 32] {
        if *carried_over == [0; 32] { *self.keys.vault_root() } else { *carried_over }
    }

    /// Returns the inspector's seed for this boot. The seed reveals nothing of any key.
    pub fn inspector_seed(&self) -> [u8; 32] {
        *self.keys.inspector_seed(&self.boot_id.unwrap_or_default())
    }

    pub fn boot_id(&self) -> Option<BootId> {
        self.boot_id
    }

    /// Handles an untrusted datagram, and returns the reply, if any. A stale request or command is
    /// dropped before any cryptography.
    pub fn handle(
        &mut self,
        datagram: &[u8],
        machine: &mut impl Machine,
        buffer: &mut Buffer,
    ) -> Option<Datagram> {
        let now_ns = machine.now_ns();
        let claimed = Sealed::<Request>::peek(datagram).map(|r| (r.timestamp_ns, &r.boot_id));
        let claimed = claimed
            .or_else(|| Sealed::<Command>::peek(datagram).map(|c| (c.timestamp_ns, &c.boot_id)));
        let claimed = claimed.or_else(|| {
            Sealed::<ShortCommand>::peek(datagram).map(|c| (c.timestamp_ns, &c.boot_id))
        });
        let stale = claimed.is_some_and(|(timestamp_ns, boot_id)| {
            !self.history.is_fresh(timestamp_ns.get(), now_ns)
                || Some(boot_id) != self.boot_id.as_ref()
        });
        if stale { None } else { self.authenticate(datagram, now_ns, machine, buffer) }
    }

    /// Checks the tag, and serves the message. This function and the larger ones that it calls are
    /// not inlined, so that a datagram pays only for the stack frames that it needs.
    #[inline(never)]
    fn authenticate(
        &mut self,
        datagram: &[u8],
        now_ns: u64,
        machine: &mut impl Machine,
        buffer: &mut Buffer,
    ) -> Option<Datagram> {
        if let Some(request) = self.keys.open(datagram) {
            Some(self.answer(&request, now_ns, machine, buffer))
        } else if let Some(hello) = self.keys.open(datagram) {
            Some(self.welcome(&hello, machine))
        } else if let Some(unlock) = self.keys.open(datagram) {
            Some(self.unlock(&unlock, machine))
        } else if let Some(inspect) = self.keys.open(datagram) {
            Some(self.inspect(&inspect, now_ns))
        } else {
            self.take_command(datagram, machine)
        }
    }

    /// Checks the tag of a command in any of its forms, and responds in the same form.
    #[inline(never)]
    fn take_command(&mut self, datagram: &[u8], machine: &mut impl Machine) -> Option<Datagram> {
        if let Some(piece) = self.keys.open::<Piece>(datagram) {
            machine.pass_to_recovery(&piece);
            None
        } else if let Some(short) = self.keys.open::<ShortCommand>(datagram) {
            // The vault would respond in full, and so with more bytes than it was sent.
            let is_for_vault = short.opcode >= FIRST_VAULT_OPCODE;
            let response = (!is_for_vault).then(|| self.route(&short.in_full(), machine))??;
            Some(self.seal(ShortResponse::of(&response)))
        } else {
            let command = self.keys.open::<Command>(datagram)?;
            self.route(&command, machine).map(|response| self.seal(response))
        }
    }

    /// Routes a command by its opcode. Returns `None` if the vault will respond later.
    #[inline(never)]
    fn route(&mut self, command: &Command, machine: &mut impl Machine) -> Option<Response> {
        let result = match command.opcode {
            ANOMALY_OPCODE => machine.anomaly(command.payload[0]),
            CRASH_LOG_OPCODE => Some(CommandResult::with(&machine.crash_log())),
            FAULTS_OPCODE => machine.faults(command.payload[0]).as_ref().map(CommandResult::with),
            FIRST_VAULT_OPCODE.. if machine.queue_for_vault(command) => return None,
            FIRST_VAULT_OPCODE.. => None,
            _ => machine.call_recovery(command),
        };
        let result = result.unwrap_or(CommandResult::with_error(CommandError::NotOffered));
        if result.wrote_memory != 0 {
            self.forest.renewed_ns.fill(forest::NEVER);
        }
        let session = command.session;
        let number = command.number;
        let now_ns = machine.now_ns().into();
        Some(Response { session, number, now_ns, result })
    }

    fn welcome<M: Machine>(&self, hello: &Authentic<Hello>, machine: &M) -> Datagram {
        let now_ns = machine.now_ns();
        self.seal(Welcome {
            platform: M::PLATFORM as u8,
            cause: self.boot_id.map_or(RefusalCause::NoBootId as u8, |_| 0),
            features: SHORT_FORMS,
            reserved: [0; _],
            nonce: hello.nonce,
            boot_id: self.boot_id.unwrap_or_default(),
            now_ns: now_ns.into(),
            oldest_ns: self.history.oldest(now_ns).into(),
            release: self.targets.borrow().release,
        })
    }

    #[inline(never)]
    fn answer<M: Machine>(
        &mut self,
        request: &Authentic<Request>,
        taken_ns: u64,
        machine: &mut M,
        buffer: &mut Buffer,
    ) -> Datagram {
        let tag = *request.sealed().tag();
        if let Some(reply) = self.history.reply_to(&tag) {
            return reply.clone();
        }
        let reply = match self.measure(request, taken_ns, machine, buffer) {
            Ok(report) => self.seal(report),
            Err(cause) => self.refuse::<M>(tag, cause),
        };
        // Refusals are remembered too, or a rate-limited request could be replayed with success.
        self.history.remember(request.timestamp_ns.get(), tag, reply.clone());
        reply
    }

    /// Ends a hold. An unlock can end only the hold that it names, so a replay does no harm.
    fn unlock<M: Machine>(&self, unlock: &Authentic<Unlock>, machine: &mut M) -> Datagram {
        let tag = *unlock.sealed().tag();
        match (self.holder == Some(unlock.request)).then(|| machine.call(Call::Unlock)) {
            Some(Reply::Ended(consistency)) => self.seal(Unlocked { unlock: tag, consistency }),
            _ => self.refuse::<M>(tag, RefusalCause::NotHeld),
        }
    }

    /// Reports nodes of a tree as the last incremental attestation left them. Reads no memory.
    #[inline(never)]
    fn inspect(&mut self, inspect: &Authentic<Inspect>, now_ns: u64) -> Datagram {
        let mut nodes = [NodeSummary::default(); _];
        if let Some(tree) =
            self.forest.tree(self.targets.borrow().regions.items(), inspect.region.into())
        {
            let fingerprint = self.keys.fingerprints(inspect, now_ns);
            let children = tree.children(inspect.level, inspect.parent.get() as usize);
            for (position, (summary, node)) in nodes.iter_mut().zip(children).enumerate() {
                summary.fingerprint = fingerprint(position, &node.digest);
                summary.written.set(node.written);
            }
        }
        let inspect = *inspect.sealed().tag();
        let boot_id = self.boot_id.unwrap_or_default();
        self.seal(Nodes { inspect, boot_id, now_ns: now_ns.into(), nodes })
    }

    fn refuse<M: Machine>(&self, request: Tag, cause: RefusalCause) -> Datagram {
        self.seal(Refusal {
            platform: M::PLATFORM as u8,
            cause: cause as u8,
            reserved: [0; _],
            request,
        })
    }

    fn seal(&self, body: impl Message) -> Datagram {
        self.keys.seal(body).sealed().to_datagram()
    }
}

fn all_faults(machine: &impl Machine) -> impl Iterator<Item = Faults> {
    (0..MAX_VOTERS as u8).filter_map(|voter| machine.faults(voter))
}
