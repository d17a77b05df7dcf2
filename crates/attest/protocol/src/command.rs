//! Commands for the recovery domain and the vault, and their responses.
//!
//! Attest checks a command's tag and age, and seals the response. The service that carries the
//! command out has no device key. `hydra-recovery` and `hydra-evidence` define the opcodes.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, little_endian};

use crate::{BootId, Nonce};

/// The size of a command's arguments. A sealed command then fills a slot of the datagram rings.
pub const COMMAND_PAYLOAD: usize = 416;

pub const RESULT_PAYLOAD: usize = 284;

/// How many bytes one command can stage.
pub const CHUNK: usize = COMMAND_PAYLOAD - size_of::<U32>();

/// Opcodes from this one on belong to the vault, and lower ones to the recovery domain.
pub const FIRST_VAULT_OPCODE: u8 = 32;

hydra_layout::layouts! {
    derive(Debug, PartialEq, Eq, Hash);

    /// Verifier to device: asks a service to do something.
    pub struct Command {
        /// A random value that the verifier draws for a series of commands within one boot.
        pub session: Nonce,
        /// The command's number in its session. A retransmission has the same number.
        pub number: U32,
        pub opcode: u8,
        pub reserved: [u8; 3],
        /// The sequence number from the latest response. See [`crate::Sequencer`].
        pub sequence: U32,
        /// The device's time, from a welcome or a response.
        pub timestamp_ns: U64,
        pub boot_id: BootId,
        pub payload: [u8; COMMAND_PAYLOAD],
    }

    /// The arguments of a command that stages bytes for a later command.
    pub struct Chunk {
        /// The offset in the staging buffer. Bytes that lie past the buffer's end are dropped.
        pub offset: little_endian::U32,
        pub bytes: [u8; CHUNK],
    }

    /// A service's result for a command. Attest wraps it in a [`Response`].
    pub struct CommandResult {
        /// Zero, or the [`CommandError`] for which the command was not carried out.
        pub error: u8,
        /// Set to 1 if the service wrote to measured memory, which tracking does not see.
        pub wrote_memory: u8,
        pub reserved: [u8; 2],
        /// The sequence number that the next command must carry.
        pub sequence: U32,
        pub payload: [u8; RESULT_PAYLOAD],
    }

    /// Device to verifier: answers the command with the same `session` and `number`.
    pub struct Response {
        pub session: Nonce,
        pub number: U32,
        /// The device's time, for use as the next command's timestamp.
        pub now_ns: U64,
        pub result: CommandResult,
    }
}

codes! {
    /// What a key holder may have a device do, if its image offers it.
    Service {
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
    /// Why a device does not carry out an authentic command.
    CommandError {
        NotOffered = 1, "its image does not offer this";
        Malformed = 2, "it does not know the command, or the command's arguments make no sense";
        Overtaken = 3, "another verifier is sending it commands";
        Busy = 4, "it is holding locks, or is about to reboot";
        NotRestartable = 5, "the memory belongs to a domain that must not be restarted";
        WrongPage = 6, "a page is not the one that it booted with";
        NoCard = 7, "it did not boot from a card that `hydra-image card` made";
        DiskFailed = 8, "its card could not be read or written";
        WrongSignature = 9, "wrong signature: the release is not signed with the key on its card";
        WrongBoard = 10, "wrong board: the release was built for another";
        WrongLayout = 11, "wrong layout: the release has other per-device parts than the device, or wants the identity elsewhere";
        OlderVersion = 12, "older version: the release is not newer than the one that it runs";
        Truncated = 13, "truncated image: it is shorter than what was signed";
        Oversized = 14, "oversized image: it is longer than what was signed, or than a slot";
        Damaged = 15, "damaged image: it is not what was signed";
        OnTrial = 16, "it is trying another release";
        NotOnTrial = 17, "it is not trying a release";
        NotHealthy = 18, "not every domain that must report its health has done so";
        WrongDataSignature = 19, "wrong signature: the per-device bytes are not signed with the key on its card";
        WrongDevice = 20, "wrong device: the per-device bytes are signed for another";
        OlderData = 21, "older data: it has kept a later version of its per-device bytes";
        NoRoom = 22, "no room: its card was made with less room for per-device bytes";
        DamagedData = 23, "damaged data: the per-device bytes on its card are not what was signed; send them with --data";
        Unfinished = 24, "its card is slow, and the same command must be sent again to go on";
        WrongBase = 25, "wrong base: the patch is for another image than the one in its active slot";
    }
}

impl CommandResult {
    pub fn with<T: IntoBytes + Immutable>(results: &T) -> Self {
        Self { payload: pack(results), ..Self::new_zeroed() }
    }

    pub fn with_error(error: CommandError) -> Self {
        Self { error: error as u8, ..Self::new_zeroed() }
    }
}

impl Chunk {
    pub fn place(&self, staged: &mut [u8]) -> Result<(), CommandError> {
        let room = staged.get_mut(self.offset.get() as usize..).ok_or(CommandError::Malformed)?;
        room.iter_mut().zip(self.bytes).for_each(|(to, byte)| *to = byte);
        Ok(())
    }
}

/// Pads a value with zeros to make a payload.
pub fn pack<T: IntoBytes + Immutable, const N: usize>(value: &T) -> [u8; N] {
    const { assert!(size_of::<T>() <= N) };
    let mut payload = [0; N];
    payload[..size_of::<T>()].copy_from_slice(value.as_bytes());
    payload
}

pub fn unpack<T: FromBytes + IntoBytes, const N: usize>(payload: &[u8; N]) -> T {
    const { assert!(size_of::<T>() <= N) };
    let mut value = T::new_zeroed();
    value.as_mut_bytes().copy_from_slice(&payload[..size_of::<T>()]);
    value
}
