//! The parsed form of a request, and the conversions to and from its wire form.

use crate::{Algorithm, BootId, Lock, Nonce, RegionSet, Request, Selection};

const SCOPE_REGIONS: u8 = 1;
const SCOPE_RANGE: u8 = 2;

const SHUFFLE: u8 = 1;
const INCREMENTAL: u8 = 2;

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Query {
    /// What to measure.
    pub selection: Selection,
    /// The MAC to measure with.
    pub mac: Algorithm,
    /// How to keep memory consistent meanwhile.
    pub lock: Lock,
    /// Whether to visit the pages in a keyed random order.
    pub shuffle: bool,
    /// How long the device may hold its locks afterwards, waiting to be unlocked.
    pub hold_ms: u32,
    /// For [`Lock::Adaptive`], how many frames to measure before locking the rest.
    pub pivot: u32,
    /// Asks for an incremental attestation, which rehashes only written pages. A region whose
    /// digests are at least this many seconds old gets a full pass.
    pub incremental: Option<u32>,
}

impl Query {
    /// Returns a full measurement with the defaults, which every profile allows.
    pub const fn new(selection: Selection) -> Self {
        let mac = Algorithm::HmacSha256;
        let lock = Lock::CopyLazy;
        Self { selection, mac, lock, shuffle: false, hold_ms: 0, pivot: 0, incremental: None }
    }

    /// Checks that the options go together, or says why not.
    pub fn check(&self) -> Result<(), &'static str> {
        use Lock::{Adaptive, All, Atomic, CopyLazy, CopyWriteback, Dec, Detect, Inc};
        let incremental = self.incremental.is_some();
        if self.hold_ms > 0 && !matches!(self.lock, All | Inc | CopyWriteback) {
            Err("only the locks of all, inc and copy-writeback can be held")
        } else if self.pivot > 0 && self.lock != Adaptive {
            Err("only the adaptive lock has a pivot")
        } else if incremental && !matches!(self.lock, Atomic | All | Dec | CopyLazy | Detect) {
            Err("an incremental run needs the lock copy-lazy, detect, all, dec or atomic")
        } else if incremental && (self.shuffle || matches!(self.selection, Selection::Range { .. }))
        {
            Err("an incremental run takes whole regions, in order of address")
        } else {
            Ok(())
        }
    }
}

impl Request {
    /// Returns a request for `query`, valid in one boot and for a short time after the timestamp.
    pub fn new(query: Query, boot_id: BootId, timestamp_ns: u64, nonce: Nonce) -> Self {
        let (scope, region, selection) = match query.selection {
            Selection::Regions(RegionSet(set)) => {
                (SCOPE_REGIONS, 0, [(set >> u64::BITS) as u64, set as u64])
            }
            Selection::Range { region, start, end } => (SCOPE_RANGE, region, [start, end]),
        };
        Self {
            mac: query.mac as u8,
            lock: query.lock as u8,
            scope,
            region,
            timestamp_ns: timestamp_ns.into(),
            boot_id,
            nonce,
            selection: selection.map(Into::into),
            hold_ms: query.hold_ms.into(),
            pivot: query.pivot.into(),
            max_age_s: query.incremental.unwrap_or(0).into(),
            options: (u8::from(query.shuffle) * SHUFFLE)
                | query.incremental.map_or(0, |_| INCREMENTAL),
            reserved: [0; _],
        }
    }

    /// Returns what the request asks for, or `None` if any part of it is unknown or out of place.
    pub fn query(&self) -> Option<Query> {
        let [first, second] = self.selection.map(u64::from);
        let query = Query {
            selection: match self.scope {
                SCOPE_RANGE => Selection::Range { region: self.region, start: first, end: second },
                _ => Selection::Regions(RegionSet(
                    u128::from(first) << u64::BITS | u128::from(second),
                )),
            },
            mac: Algorithm::from_code(self.mac)?,
            lock: Lock::from_code(self.lock)?,
            shuffle: self.options & SHUFFLE != 0,
            hold_ms: self.hold_ms.get(),
            pivot: self.pivot.get(),
            incremental: (self.options & INCREMENTAL != 0).then_some(self.max_age_s.get()),
        };
        // Encode the query again. Any bit that the query does not account for makes a difference.
        let exact = Self::new(query, self.boot_id, self.timestamp_ns.get(), self.nonce) == *self;
        (exact && query.check().is_ok()).then_some(query)
    }
}
