//! The messages, keys and measurement that the attest domain and the verifier share.
//!
//! `docs/reference/protocol.md` is the specification.
#![no_std]

mod check_in;
#[macro_use]
mod codes;
mod anomaly;
mod command;
mod crash;
mod faults;
mod keys;
mod messages;
mod query;
mod sealed;
mod selection;
mod sequencer;
mod short;
mod shuffle;
mod types;

pub use anomaly::{ANOMALY_OPCODE, AnomalyKind, AnomalyRecord, LiveSummary, PathStep};
pub use check_in::{CHECK_IN_INTERVAL_NS, check_in, checked_in};
pub use codes::{Fault, Lock, Platform, RefusalCause, Status};
pub use command::{
    CHUNK, COMMAND_PAYLOAD, Chunk, Command, CommandError, CommandResult, FIRST_VAULT_OPCODE,
    RESULT_PAYLOAD, Response, Service, pack, unpack,
};
pub use crash::{CRASH_LOG_OPCODE, CrashLog, CrashRecord};
pub use faults::{Divergence, FAULTS_OPCODE, Faults, MAX_COPIES, MAX_VOTERS, Remedy, Symptom};
pub use hydra_boot_id::BootId;
pub use hydra_mac::{Algorithm, Mac, Output};
pub use keys::{Authentic, DeviceKey, Keys};
pub use messages::{
    ARITY, Consistency, Health, Hello, Inspect, Interval, NodeSummary, Nodes, Nonce, Refusal,
    ReleaseId, Report, Request, Unlock, Unlocked, Welcome,
};
pub use query::Query;
pub use sealed::{Datagram, MAX_DATAGRAM, Message, Sealed, Tag};
pub use selection::{Bounds, Extent, MAX_REGIONS, RegionSet, Selection};
pub use sequencer::{CommandClass, Sequencer};
pub use short::{
    PIECE, Piece, SHORT_FORMS, SHORT_RESULT_PAYLOAD, ShortCommand, ShortResponse, StreamId,
};
pub use shuffle::Shuffle;

/// The UDP port that a device listens on unless its identity says otherwise.
pub const DEFAULT_PORT: u16 = 7878;

/// Bytes in a page, the unit in which regions are laid out and read.
pub const PAGE: usize = 4096;
