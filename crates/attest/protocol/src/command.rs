//! Orders for a device's added services, and their receipts.
//!
//! Attest checks an order's tag and age, and seals the answer. It never looks at what the order asks
//! for, and the service that does has no device key. `hydra-recovery` and `hydra-evidence` give the verbs
//! their meaning.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, little_endian};

use crate::{BootId, Nonce};

/// The bytes that go with an order's verb. With them it fills a slot of the datagram rings.
pub const COMMAND_PAYLOAD: usize = 416;

/// The bytes that come back.
pub const ANSWER_PAYLOAD: usize = 284;

/// The staged bytes in one order.
pub const CHUNK: usize = COMMAND_PAYLOAD - size_of::<U32>();

/// Verbs from this one on are the vault's, and lower ones the recovery domain's.
pub const FIRST_VAULT_OPCODE: u8 = 32;

hydra_layout::layouts! {
    derive(Debug, PartialEq, Eq, Hash);

    /// Verifier to device: asks a service to do something.
    pub struct Command {
        /// Drawn at random for a run of orders within one boot.
        pub session: Nonce,
        /// The order's number in that run. A retransmission has the same.
        pub number: U32,
        /// What to do.
        pub opcode: u8,
        /// Zero.
        pub reserved: [u8; 3],
        /// From the latest answer. Each command ends a turn, so none can be replayed.
        pub sequence: U32,
        /// From a welcome or a receipt.
        pub timestamp_ns: U64,
        /// From a welcome.
        pub boot_id: BootId,
        /// The verb's arguments, padded with zeros.
        pub payload: [u8; COMMAND_PAYLOAD],
    }

    /// The arguments of an order that stages some bytes.
    pub struct Chunk {
        /// Where they go. Any that lie past the end are dropped.
        pub offset: little_endian::U32,
        /// The bytes.
        pub bytes: [u8; CHUNK],
    }

    /// What a service made of an order.
    pub struct Answer {
        /// Zero, or the [`CommandError`] for which it was not carried out.
        pub error: u8,
        /// One if the service wrote to measured memory, which tracking does not see.
        pub wrote_memory: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The turn that the next order must name.
        pub sequence: U32,
        /// The verb's results, padded with zeros.
        pub payload: [u8; ANSWER_PAYLOAD],
    }

    /// Device to verifier: answers an order.
    pub struct Response {
        /// The order's.
        pub session: Nonce,
        /// The order's.
        pub number: U32,
        /// The device's time, for use as the next order's timestamp.
        pub now_ns: U64,
        /// From the service.
        pub answer: Answer,
    }
}

codes! {
    /// What a key holder may have a device do, if its image offers it.
    Service {
        /// Reboot.
        Reset = 1, "reset";
        /// Put back pages as they booted, and restart their domain.
        Heal = 2, "heal";
        /// Wipe what the image declares erasable.
        Erase = 3, "erase";
        /// Try a signed release, and keep it or fall back.
        Update = 4, "update";
        /// Put off the reset that comes when tickets stop.
        Watchdog = 5, "watchdog";
    }
}

codes! {
    /// Why a device does not carry out an authentic order.
    CommandError {
        NotOffered = 1, "its image does not offer this";
        Malformed = 2, "it does not know the order, or the order's arguments make no sense";
        Overtaken = 3, "another verifier is giving it orders";
        Busy = 4, "it is holding locks, or is about to reboot";
        NotRestartable = 5, "the memory belongs to a domain that must not be restarted";
        WrongPage = 6, "a page is not the one that it booted with";
        NoCard = 7, "it did not boot from a card that `hydra-image card` made";
        DiskFailed = 8, "its card could not be read or written";
        WrongSignature = 9, "wrong signature: the release is not signed with the key on its card";
        WrongBoard = 10, "wrong board: the release was built for another";
        WrongLayout = 11, "wrong layout: the release wants the identity or per-device bytes elsewhere than its card loads them";
        OlderVersion = 12, "older version: the release is not newer than the one that it runs";
        Truncated = 13, "truncated image: it is shorter than what was signed";
        Oversized = 14, "oversized image: it is longer than what was signed, or than a slot";
        Damaged = 15, "damaged image: it is not what was signed";
        OnTrial = 16, "it is trying another release";
        NotOnTrial = 17, "it is not trying a release";
        NotHealthy = 18, "not every domain that must report its health has done so";
    }
}

impl Answer {
    /// One with these results.
    pub fn with<T: IntoBytes + Immutable>(results: &T) -> Self {
        Self { payload: pack(results), ..Self::new_zeroed() }
    }

    /// One that has nothing to say but this.
    pub fn with_error(error: CommandError) -> Self {
        Self { error: error as u8, ..Self::new_zeroed() }
    }
}

impl Chunk {
    /// Puts it among the staged bytes.
    pub fn place(&self, staged: &mut [u8]) -> Result<(), CommandError> {
        let room = staged.get_mut(self.offset.get() as usize..).ok_or(CommandError::Malformed)?;
        room.iter_mut().zip(self.bytes).for_each(|(to, byte)| *to = byte);
        Ok(())
    }
}

/// Arguments or results as a payload.
pub fn pack<T: IntoBytes + Immutable, const N: usize>(value: &T) -> [u8; N] {
    const { assert!(size_of::<T>() <= N) };
    let mut payload = [0; N];
    payload[..size_of::<T>()].copy_from_slice(value.as_bytes());
    payload
}

/// Undoes [`pack`].
pub fn unpack<T: FromBytes + IntoBytes, const N: usize>(payload: &[u8; N]) -> T {
    const { assert!(size_of::<T>() <= N) };
    let mut value = T::new_zeroed();
    value.as_mut_bytes().copy_from_slice(&payload[..size_of::<T>()]);
    value
}
