//! Finds what each thread of an image can reach, by following its page tables and its CNodes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use hydra_identity::Record;
use hydra_manifest::WatchSlot;

use super::Claims;
use crate::arch::TABLE_INDEX_BITS;
use crate::board::Board;
use crate::capdl::{self, Cap, Extra, Image, Kind, Object, ObjectId, slot};
use crate::description::MONITOR;
use crate::ranges::overlap;

/// These limits are far above what Microkit can boot. Without them, a damaged image could keep the
/// audit busy for hours.
const MOST_THREADS: usize = 512;
const MOST_STEPS: usize = 1 << 21;
const MOST_KEY_COPIES: usize = 512;

/// The facts about an image that the rules are checked against.
pub struct Authority<'a> {
    pub objects: &'a [Object],
    pub claims: &'a Claims,
    pub board: &'a Board,
    pub threads: Vec<Thread<'a>>,
    /// The frames that the loader copies the key to.
    pub key: BTreeSet<ObjectId>,
    pub image: &'a Image,
    /// The indices of attest and the fault handler in `threads`.
    attest: usize,
    fault_handler: usize,
}

/// The thread of a domain, or of a guest's virtual CPU.
pub struct Thread<'a> {
    pub id: ObjectId,
    pub name: &'a str,
    pub trusted: bool,
    pub tcb: &'a Object,
    /// The frames that the thread maps, by virtual address.
    pub mappings: BTreeMap<u64, Cap>,
    /// The capabilities that the thread can invoke.
    pub caps: Vec<Cap>,
    /// The endpoints through which the fault handler passes faults on, by slot. Other threads have
    /// none.
    fault_routes: BTreeMap<u32, Cap>,
    /// The thread's TCB, CNodes, page tables and scheduling context.
    pub own_objects: BTreeSet<ObjectId>,
    /// The endpoint and the notification that the thread waits on.
    pub inputs: BTreeSet<ObjectId>,
}

impl<'a> Authority<'a> {
    pub fn new(image: &'a Image, claims: &'a Claims, board: &'a Board) -> Result<Self> {
        let objects = image.objects();
        ensure!(objects.len() == claims.objects, "{} is another image's", Claims::FILE);
        let mut caps = objects.iter().flat_map(|object| object.slots.values());
        ensure!(
            caps.all(|cap| objects.get(cap.object).is_some_and(|object| object.kind == cap.kind)),
            "a capability leads to no object of its kind"
        );

        let mut threads = Vec::new();
        let mut walk = Walk { objects, steps: 0 };
        for (id, _) in objects.iter().enumerate().filter(|(_, object)| object.kind == Kind::Tcb) {
            ensure!(threads.len() < MOST_THREADS, "it has over {MOST_THREADS} threads");
            let name = claims.names.get(&id).with_context(|| format!("thread {id} has no name"))?;
            let mut thread = walk.thread(id, name, *name == claims.fault_handler)?;
            thread.trusted =
                [&claims.attest, &claims.fault_handler, MONITOR].iter().any(|own| thread.is(own))
                    || claims.trusted.contains(name)
                    || (claims.steer_dma.contains(name) && thread.is(name));
            // A voter takes its peers' calls on the endpoint that the replicated domain had.
            if claims.voters.iter().any(|voter| thread.is(&voter.domain)) {
                let front =
                    thread.caps.iter().filter(|cap| cap.kind == Kind::Endpoint && cap.rights.read);
                thread.inputs.extend(front.map(|cap| cap.object));
            }
            threads.push(thread);
        }
        threads.sort_by_key(|thread| (std::cmp::Reverse(thread.tcb.extra.priority), thread.name));
        let find = |name: &str| {
            let index = threads.iter().position(|thread| thread.is(name));
            index.with_context(|| format!("it has no domain {name:?}"))
        };
        let attest = find(&claims.attest)?;
        let fault_handler = find(&claims.fault_handler)?;
        claims.regions.iter().try_for_each(|(name, _)| find(name).map(drop))?;

        let secret =
            board.boot.identity..board.boot.identity.saturating_add(size_of::<Record>() as u64);
        let copies = capdl::copies_of(image.bytes(), board.boot.image, secret);
        ensure!(copies.len() <= MOST_KEY_COPIES, "its loader copies the key all over RAM");
        let has_copy = |id: &ObjectId| {
            image.place(*id).is_some_and(|place| copies.iter().any(|copy| overlap(copy, &place)))
        };
        let key = (0..objects.len()).filter(has_copy).collect();
        Ok(Self { objects, claims, board, threads, key, image, attest, fault_handler })
    }

    pub fn attest(&self) -> &Thread<'a> {
        &self.threads[self.attest]
    }

    pub fn fault_handler(&self) -> &Thread<'a> {
        &self.threads[self.fault_handler]
    }

    /// Returns the endpoint of a thread's parent, whether the thread's faults go there directly or
    /// through the fault handler.
    pub fn parent_endpoint(&self, thread: &Thread) -> Option<ObjectId> {
        let handler = self.fault_handler();
        let first = thread.tcb.slots.get(&slot::FAULT_ENDPOINT)?;
        let route = handler.fault_routes.get(&WatchSlot::ParentEndpoint.of(first.word as u8));
        Some(route.filter(|_| handler.inputs.contains(&first.object)).unwrap_or(first).object)
    }

    pub fn recovery(&self) -> Option<&Thread<'a>> {
        self.threads.iter().find(|t| self.claims.recovery.as_ref().is_some_and(|r| t.is(&r.domain)))
    }

    pub fn is_voter(&self, thread: &Thread) -> bool {
        self.claims.voters.iter().any(|voter| thread.is(&voter.domain))
    }

    /// Yields the copies that a voter controls. Any other thread has none.
    pub fn copies_of(&self, voter: &Thread) -> impl Iterator<Item = &Thread<'a>> {
        let claims = self.claims.voters.iter().find(|claims| voter.is(&claims.domain));
        self.threads.iter().filter(move |thread| {
            claims.is_some_and(|claims| claims.copies.iter().any(|copy| thread.is(copy)))
        })
    }

    /// Yields every other thread.
    pub fn besides(&self, this: &Thread) -> impl Iterator<Item = &Thread<'a>> {
        let id = this.id;
        self.threads.iter().filter(move |thread| thread.id != id)
    }

    /// Yields the threads that wait on an endpoint or a notification. A sound image has one.
    pub fn owners(&self, object: ObjectId) -> impl Iterator<Item = &Thread<'a>> {
        self.threads.iter().filter(move |thread| thread.inputs.contains(&object))
    }

    /// Yields the threads that `thread` can call (`by` is an endpoint) or notify (a notification).
    pub fn reached(&self, thread: &Thread, by: Kind) -> impl Iterator<Item = &Thread<'a>> {
        let caps = thread.caps.iter().filter(move |cap| cap.kind == by && cap.rights.write);
        let objects: BTreeSet<_> = caps.map(|cap| cap.object).collect();
        self.besides(thread).filter(move |other| !other.inputs.is_disjoint(&objects))
    }

    pub fn can_reach(&self, thread: &Thread, by: Kind, other: &Thread) -> bool {
        self.reached(thread, by).any(|reached| reached.id == other.id)
    }

    /// Returns each other thread whose kernel objects `holder` holds, once for each such object.
    pub fn controlled_by(&self, holder: &Thread) -> Vec<(&Thread<'a>, Kind)> {
        let held = holder.caps.iter().filter(|cap| cap.kind != Kind::Frame).map(|cap| cap.object);
        let held: BTreeSet<_> = held.chain(holder.own_objects.iter().copied()).collect();
        let of = |other: &Thread| -> Vec<Kind> {
            other.own_objects.intersection(&held).map(|id| self.objects[*id].kind).collect()
        };
        self.besides(holder).flat_map(|t| of(t).into_iter().map(move |kind| (t, kind))).collect()
    }

    /// Returns the frames of an attestable region as its domain maps them, by offset.
    pub fn frames_of(&self, number: usize) -> BTreeMap<u64, ObjectId> {
        let (name, addresses) = &self.claims.regions[number];
        let owner = self.threads.iter().filter(|thread| thread.is(name)).take(1);
        let frames = owner.flat_map(|thread| thread.within(addresses.clone()));
        frames.map(|(address, cap)| (address - addresses.start, cap.object)).collect()
    }

    pub fn attestable(&self) -> HashSet<ObjectId> {
        (0..self.claims.regions.len()).flat_map(|n| self.frames_of(n).into_values()).collect()
    }

    /// Returns the attestable frames whose every write the fault handler must see.
    pub fn guarded(&self) -> HashSet<ObjectId> {
        let numbers = (0..self.claims.regions.len()).filter(|n| !self.claims.unlocked.contains(n));
        numbers.flat_map(|number| self.frames_of(number).into_values()).collect()
    }

    /// Returns the name of the memory that a frame belongs to.
    pub fn label(&self, frame: ObjectId) -> &'a str {
        self.claims.names.range(..=frame).next_back().map_or("unnamed memory", |(_, name)| name)
    }
}

impl Thread<'_> {
    pub fn is_monitor(&self) -> bool {
        self.is(MONITOR)
    }

    /// Returns whether this thread is the named domain. A guest of the same name does not count.
    pub fn is(&self, domain: &str) -> bool {
        self.name == domain && self.tcb.slots.values().all(|cap| cap.kind != Kind::VCpu)
    }

    /// Yields every frame that the thread maps, holds a capability to, or has as its IPC buffer.
    pub fn frames(&self) -> impl Iterator<Item = &Cap> {
        let all = self.mappings.values().chain(&self.caps).chain(self.tcb.slots.values());
        all.filter(|cap| cap.kind == Kind::Frame)
    }

    pub fn within(&self, addresses: Range<u64>) -> impl Iterator<Item = (u64, &Cap)> {
        let from_start = self.mappings.range(addresses.start..).map(|(at, cap)| (*at, cap));
        from_start.take_while(move |(at, _)| *at < addresses.end)
    }

    /// Returns the settings of the thread's scheduling context: its budget and period.
    pub fn budget(&self, objects: &[Object]) -> Extra {
        let context = self.tcb.slots.get(&slot::SCHEDULING_CONTEXT);
        context.map(|cap| objects[cap.object].extra).unwrap_or_default()
    }
}

/// A walk over the threads' page tables and CNodes, which gives up after [`MOST_STEPS`].
struct Walk<'a> {
    objects: &'a [Object],
    steps: usize,
}

impl<'a> Walk<'a> {
    fn thread(&mut self, id: ObjectId, name: &'a str, is_handler: bool) -> Result<Thread<'a>> {
        let tcb = &self.objects[id];
        let bound = |slot: u32| tcb.slots.get(&slot).map(|cap| cap.object);
        let mut thread = Thread {
            id,
            name,
            trusted: false,
            tcb,
            mappings: BTreeMap::new(),
            caps: Vec::new(),
            fault_routes: BTreeMap::new(),
            own_objects: [id].into_iter().chain(bound(slot::SCHEDULING_CONTEXT)).collect(),
            inputs: bound(slot::NOTIFICATION).into_iter().collect(),
        };
        if let Some(root) = bound(slot::VSPACE) {
            self.page_table(&mut thread, root, 0)?;
        }

        let mut cnodes = Vec::from_iter(bound(slot::CSPACE));
        while let Some(cnode) = cnodes.pop() {
            if !thread.own_objects.insert(cnode) {
                continue;
            }
            for (index, cap) in self.slots(cnode)? {
                let passes_faults_on = is_handler && *index >= WatchSlot::FIRST;
                match cap.kind {
                    // This CNode is another domain's root, which counts as control of that domain.
                    Kind::CNode if passes_faults_on => thread.caps.push(*cap),
                    Kind::Endpoint if passes_faults_on && !cap.rights.read && !cap.rights.grant => {
                        thread.fault_routes.insert(*index, *cap);
                    }
                    Kind::CNode => cnodes.push(cap.object),
                    _ => thread.caps.push(*cap),
                }
            }
        }

        // A domain's Microkit slots are in the CNode in the first slot of its root. The monitor has
        // them in the root itself.
        let root = bound(slot::CSPACE).map(|root| &self.objects[root]);
        let own = root.map(|root| root.slots.get(&0).map_or(root, |cap| &self.objects[cap.object]));
        thread.inputs.extend(own.and_then(|own| own.slots.get(&slot::INPUT)).map(|cap| cap.object));
        Ok(thread)
    }

    fn page_table(&mut self, thread: &mut Thread, table: ObjectId, base: u64) -> Result<()> {
        thread.own_objects.insert(table);
        let this = &self.objects[table];
        for (slot, cap) in self.slots(table)? {
            let address = base.wrapping_add(u64::from(*slot) << this.span_bits);
            let below = &self.objects[cap.object];
            if cap.kind == Kind::Frame && below.size_bits == this.span_bits {
                thread.mappings.insert(address, *cap);
            } else {
                let is_next = cap.kind == Kind::PageTable
                    && below.span_bits + TABLE_INDEX_BITS == this.span_bits;
                ensure!(is_next, "{}'s page tables are malformed at {address:#x}", thread.name);
                self.page_table(thread, cap.object, address)?;
            }
        }
        Ok(())
    }

    fn slots(&mut self, object: ObjectId) -> Result<&'a BTreeMap<u32, Cap>> {
        let slots = &self.objects[object].slots;
        self.steps += slots.len();
        ensure!(self.steps <= MOST_STEPS, "it has more mappings than Microkit can boot");
        Ok(slots)
    }
}
