//! What a session of commands must know of each service's opcodes.

use std::time::Duration;

use hydra_evidence::commands::Opcode as VaultOpcode;
use hydra_recovery::commands::{Opcode, WORK_NS};

/// The opcodes of one service. Each has its own sequence numbers, so a session keeps to one.
pub trait Opcodes: Copy + Into<u8> + Send + Sync {
    /// The opcode that asks for the service's status.
    const STATUS: Self;
    /// The opcode that sends a chunk of bytes for a later command to use.
    const STAGE: Self;
    /// Whether the service also takes those bytes as a stream of pieces.
    const TAKES_PIECES: bool = false;

    /// Returns whether the response usually fits in the short form.
    fn has_short_response(self) -> bool {
        false
    }

    /// Returns how long the device may work before it responds, if that is known to be long.
    fn work(self) -> Duration {
        Duration::ZERO
    }
}

impl Opcodes for Opcode {
    const STATUS: Self = Self::Status;
    const STAGE: Self = Self::Stage;
    const TAKES_PIECES: bool = true;

    fn has_short_response(self) -> bool {
        !matches!(self, Self::Survey | Self::DescribeData)
    }

    fn work(self) -> Duration {
        let fills_its_time = matches!(self, Self::Apply | Self::Activate | Self::Check);
        Duration::from_nanos(if fills_its_time { WORK_NS } else { 0 })
    }
}

impl Opcodes for VaultOpcode {
    const STATUS: Self = Self::Status;
    const STAGE: Self = Self::Stage;
}
