//! The device's side of the protocol: a datagram goes in, and at most one comes out.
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
    Answer, Authentic, BootId, CRASH_LOG_OPCODE, Command, CommandError, CrashLog, Datagram,
    DeviceKey, FAULTS_OPCODE, FIRST_VAULT_OPCODE, Faults, Health, Hello, Inspect, Keys, MAX_VOTERS,
    Message, NodeSummary, Nodes, Platform, Refusal, RefusalCause, Request, Response, Sealed, Tag,
    Unlock, Unlocked, Welcome,
};
use hydra_rate::RateLimit;
use hydra_tree::Node;

/// How many requests are remembered, and so how many verifiers can have one in flight without
/// making another's go stale.
pub const REMEMBERED: usize = 32;

/// What the attester needs from the machine that it runs on.
pub trait Machine: Port {
    /// Goes into every reply.
    const PLATFORM: Platform;

    /// A clock that never goes back within a boot.
    fn now_ns(&self) -> u64;

    /// The crashes so far.
    fn health(&mut self) -> Health;

    /// The same, with where the latest crash was.
    fn crash_log(&mut self) -> CrashLog {
        CrashLog { health: self.health(), ..CrashLog::default() }
    }

    /// The record of the voter with this number, if the image has one.
    fn faults(&self, _voter: u8) -> Option<Faults> {
        None
    }

    /// Hands an authentic, fresh order to the service that takes orders, if the image has one.
    fn pass_on(&mut self, _order: &Command) -> Option<Answer> {
        None
    }

    /// Leaves such an order for the vault, which answers in its own time. False if there is no vault.
    fn leave_for_vault(&mut self, _order: &Command) -> bool {
        false
    }
}

/// The holder of the key. `T` owns or borrows the [`Targets`], and `N` the hash trees' nodes.
#[derive(Clone)]
pub struct Attester<T, N> {
    keys: Keys,
    boot_id: Option<BootId>,
    targets: T,
    forest: Forest<N>,
    history: History<Tag, Datagram, REMEMBERED>,
    rate: RateLimit,
    measurements: u64,
    /// The request that the locker last ran for, if it asked for a hold.
    holder: Option<Tag>,
}

/// By its state in the protocol, without its keys and its trees.
impl<T, N> Hash for Attester<T, N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.boot_id, &self.history, self.rate, self.measurements, self.holder).hash(state);
    }
}

impl<T: Borrow<Targets>, N: AsMut<[Node]>> Attester<T, N> {
    /// An attester for one boot, with as many blank nodes as [`nodes_for`] says.
    ///
    /// Without a boot id it measures nothing, and says so in answer to a hello.
    pub fn new(key: &DeviceKey, boot_id: Option<BootId>, targets: T, nodes: N) -> Self {
        let profile = targets.borrow().profile;
        Self {
            keys: Keys::new(key),
            boot_id,
            targets,
            forest: Forest::new(nodes),
            history: History::default(),
            rate: RateLimit::new(profile.interval_ns.get(), profile.burst.get()),
            measurements: 0,
            holder: None,
        }
    }

    /// Its trees, for a simulator whose devices share theirs.
    pub fn forest(&mut self) -> &mut Forest<N> {
        &mut self.forest
    }

    /// The vault's receipt for an order, ready to send.
    pub fn seal_response(&self, response: Response) -> Datagram {
        self.seal(response)
    }

    /// What the vault derives its keys from, given what the identity has for that.
    pub fn vault_root(&self, carried_over: &[u8; 32]) -> [u8; 32] {
        if *carried_over == [0; 32] { *self.keys.vault_root() } else { *carried_over }
    }

    /// This boot's id.
    pub fn boot_id(&self) -> Option<BootId> {
        self.boot_id
    }

    /// Takes a datagram from anyone, and returns the reply if it deserves one.
    pub fn handle(
        &mut self,
        datagram: &[u8],
        machine: &mut impl Machine,
        buffer: &mut Buffer,
    ) -> Option<Datagram> {
        let now_ns = machine.now_ns();
        let claimed = Sealed::<Request>::peek(datagram).map(|r| (r.timestamp_ns, &r.boot_id));
        let claimed = claimed
            .or_else(|| Sealed::<Command>::peek(datagram).map(|o| (o.timestamp_ns, &o.boot_id)));
        let stale = claimed.is_some_and(|(timestamp_ns, boot_id)| {
            !self.history.is_fresh(timestamp_ns.get(), now_ns)
                || Some(boot_id) != self.boot_id.as_ref()
        });
        if stale { None } else { self.authenticate(datagram, now_ns, machine, buffer) }
    }

    /// Out of line, as is `answer`, so that an early drop pays for no later stack frame.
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

    /// Out of line, so that a request pays for no copy of an order.
    #[inline(never)]
    fn take_command(&mut self, datagram: &[u8], machine: &mut impl Machine) -> Option<Datagram> {
        let order = self.keys.open::<Command>(datagram)?;
        let answer = match order.opcode {
            CRASH_LOG_OPCODE => Some(Answer::with(&machine.crash_log())),
            FAULTS_OPCODE => machine.faults(order.payload[0]).as_ref().map(Answer::with),
            FIRST_VAULT_OPCODE.. if machine.leave_for_vault(&order) => return None,
            FIRST_VAULT_OPCODE.. => None,
            _ => machine.pass_on(&order),
        };
        let answer = answer.unwrap_or(Answer::with_error(CommandError::NotOffered));
        if answer.wrote_memory != 0 {
            self.forest.renewed_ns.fill(forest::NEVER);
        }
        let session = order.session;
        let number = order.number;
        let now_ns = machine.now_ns().into();
        Some(self.seal(Response { session, number, now_ns, answer }))
    }

    fn welcome<M: Machine>(&self, hello: &Authentic<Hello>, machine: &M) -> Datagram {
        let now_ns = machine.now_ns();
        self.seal(Welcome {
            platform: M::PLATFORM as u8,
            cause: self.boot_id.map_or(RefusalCause::NoBootId as u8, |_| 0),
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
        let name = *request.sealed().tag();
        if let Some(reply) = self.history.reply_to(&name) {
            return reply.clone();
        }
        let reply = match self.measure(request, taken_ns, machine, buffer) {
            Ok(report) => self.seal(report),
            Err(cause) => self.refuse::<M>(name, cause),
        };
        // Refusals are remembered too, or a rate-limited request could be replayed with success.
        self.history.remember(request.timestamp_ns.get(), name, reply.clone());
        reply
    }

    /// It can end only the hold that it names, so a replay does no harm.
    fn unlock<M: Machine>(&self, unlock: &Authentic<Unlock>, machine: &mut M) -> Datagram {
        let name = *unlock.sealed().tag();
        match (self.holder == Some(unlock.request)).then(|| machine.call(Call::Unlock)) {
            Some(Reply::Ended(consistency)) => self.seal(Unlocked { unlock: name, consistency }),
            _ => self.refuse::<M>(name, RefusalCause::NotHeld),
        }
    }

    /// It reads the tree as the last incremental run left it, and no memory.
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

/// Every voter's record.
fn all_faults(machine: &impl Machine) -> impl Iterator<Item = Faults> {
    (0..MAX_VOTERS as u8).filter_map(|voter| machine.faults(voter))
}
