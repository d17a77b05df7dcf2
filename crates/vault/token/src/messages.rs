//! The messages that Linux sends to the PKCS #11 token, and the replies.
//!
//! A message is a [`Header`] and two inputs. A reply is one byte, which is zero or the code of a
//! [`Refusal`], and then the answer.

use core::fmt;
use core::ops::RangeInclusive;

use hydra_vault_client::{DATA_BYTES, Error};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, KnownLayout, TryFromBytes};

/// The version of messages, and of what the token stores.
pub const VERSION: u8 = 1;

/// The most bytes in a message, and in a reply.
pub const MESSAGE_BYTES: usize = DATA_BYTES;

/// The most bytes in an object's attributes, in an input that is signed whole, or of random data.
pub const INPUT_BYTES: usize = 15 << 10;

pub const PIN_BYTES: RangeInclusive<usize> = 4..=64;

/// The number of wrong tries in a row that locks a PIN.
pub const PIN_TRIES: u8 = 10;

/// The client number that stands for every client in [`Opcode::Disconnect`].
pub const ALL_CLIENTS: u64 = 0;

/// The random proof of a login, which later messages carry. Zeros stand for no login.
pub type Credential = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Opcode {
    /// Does nothing, and so shows that the token is there.
    Ping = 1,
    Describe,
    /// Destroys every object and the user's PIN. The inputs are the officer's PIN and a label.
    InitToken,
    /// Sets the user's PIN to the first input. Only the officer may do this.
    InitPin,
    /// Changes the PIN of the [`Role`] in `number` from the first input to the second. Returns a
    /// new [`Credential`].
    SetPin,
    /// Checks the first input as the PIN of the [`Role`] in `number`, and returns a [`Credential`].
    Login,
    /// Returns `number` random bytes.
    Random,
    /// Creates an object with `traits` and the first input as attributes, and returns its id. With
    /// a `kind` the object is a private key, which is the second input or else is generated.
    Create,
    /// Returns every object's id.
    List,
    /// Returns an [`Object`].
    Read,
    /// Replaces an object's attributes.
    Update,
    /// Destroys an object.
    Destroy,
    /// Performs the vault's `operation` with an object's private key and the flags in `number`.
    Use,
    /// Performs `operation` with a public key of the given `kind`, which follows the second input.
    UsePublic,
    /// Destroys the session objects of `client`, which has disconnected.
    Disconnect,
}

/// The holder of a PIN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The security officer, who sets the token up, and cannot use its keys.
    Officer,
    User,
}

/// The bits that describe an object's traits. They are fixed when the object is created.
pub mod traits {
    /// Only the user can see the object. Every private key has this trait.
    pub const PRIVATE: u8 = 1;
    /// The object is stored on the card. Any other is a session object, seen only by its client.
    pub const PERSISTENT: u8 = 2;
    pub const SIGN: u8 = 4;
    pub const DECRYPT: u8 = 8;
    /// The key may be used for ECDH.
    pub const DERIVE: u8 = 16;
}

hydra_layout::layouts! {
    derive(Debug);

    /// The start of a message. Each [`Opcode`] says which fields it reads.
    pub struct Header {
        pub version: u8,
        pub opcode: u8,
        /// The number of the sending process, which the relay in Linux fills in.
        pub client: U64,
        pub credential: Credential,
        /// An object's id.
        pub object: U32,
        /// A role, a length or flags.
        pub number: U32,
        /// The code of one of the vault's operations.
        pub operation: u8,
        /// The code of one of the vault's kinds, or zero.
        pub kind: u8,
        /// The bits of [`traits`].
        pub traits: u8,
        pub lengths: [U16; 2],
    }

    /// The public information about the token.
    pub struct Description {
        /// The token's label, padded with spaces.
        pub label: [u8; 32],
        /// A random serial number, which each [`Opcode::InitToken`] replaces.
        pub serial: [u8; 8],
        /// The PIN of each [`Role`]. Until the officer has one, the token is not set up.
        pub pins: [PinState; 2],
    }

    pub struct PinState {
        pub is_set: u8,
        /// One if a wrong PIN has been given since the last right one.
        pub had_wrong_try: u8,
        pub tries_left: u8,
    }

    /// The start of an object, as it is stored and read.
    pub struct ObjectHeader {
        pub version: u8,
        /// The bits of [`traits`].
        pub traits: u8,
        /// The code of the private key's kind, or zero if the object is not a private key.
        pub kind: u8,
        /// The number of the client that created the object.
        pub client: U64,
        /// The length of the public key that follows this header. The attributes come after that.
        pub public_key: U16,
    }
}

impl Header {
    /// Returns a header whose fields are zero except for the version and `opcode`.
    pub fn new(opcode: Opcode) -> Self {
        Self { version: VERSION, opcode: opcode as u8, ..Self::new_zeroed() }
    }
}

/// A parsed object. The token enforces the header, and does not interpret the attributes.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub header: ObjectHeader,
    /// The `SubjectPublicKeyInfo` of a private key. Empty for any other object.
    pub public_key: &'a [u8],
    pub attributes: &'a [u8],
}

impl<'a> Object<'a> {
    /// Returns `None` if the bytes are truncated or have another version.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = ObjectHeader::read_from_prefix(bytes).ok()?;
        let (public_key, attributes) = rest.split_at_checked(header.public_key.get().into())?;
        (header.version == VERSION).then_some(Self { header, public_key, attributes })
    }

    /// Returns whether the object has one of the [`traits`] in `wanted`.
    pub fn is(&self, wanted: u8) -> bool {
        self.header.traits & wanted != 0
    }
}

/// The vault's name for an object's private key, which `hydra-verifier evidence --key` takes.
pub struct KeyName(pub u32);

impl KeyName {
    pub(crate) const PREFIX: &str = "key-";
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:08x}", Self::PREFIX, self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Vault(Error),
    /// The message is invalid, or has another version.
    Malformed,
    /// The token is not set up, or the user has no PIN yet.
    NoPin,
    WrongPin,
    PinLocked,
    /// A new PIN is too short or too long.
    PinLength,
    /// The credential is missing, is no longer valid, or belongs to the other role.
    NotLoggedIn,
    /// There is no such object, or it is another client's.
    NoObject,
    /// The key's traits do not allow the operation.
    NotPermitted,
}

impl Refusal {
    /// The token's own refusals, with their codes. Codes below 128 are the vault's errors.
    const OWN: [(u8, Self); 8] = [
        (128, Self::Malformed),
        (129, Self::NoPin),
        (130, Self::WrongPin),
        (131, Self::PinLocked),
        (132, Self::PinLength),
        (133, Self::NotLoggedIn),
        (134, Self::NoObject),
        (135, Self::NotPermitted),
    ];

    /// Returns the code that is the first byte of the reply.
    pub fn code(self) -> u8 {
        match self {
            Self::Vault(error) => error as u8,
            _ => Self::OWN.iter().find(|(_, own)| *own == self).map_or(u8::MAX, |(code, _)| *code),
        }
    }

    /// Parses a reply, and returns its answer or its refusal.
    pub fn check(reply: &[u8]) -> Result<&[u8], Self> {
        match reply.split_first().ok_or(Self::Malformed)? {
            (0, answer) => Ok(answer),
            (code, _) => Err(match Self::OWN.iter().find(|(own, _)| own == code) {
                Some((_, refusal)) => *refusal,
                None => Error::from_code((*code).into()).map_or(Self::Malformed, Self::Vault),
            }),
        }
    }
}

pub(crate) type Result<T, E = Refusal> = core::result::Result<T, E>;

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Vault(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vault(error) => return write!(f, "the vault refuses: {error}"),
            Self::Malformed => {
                "the token does not understand the message; it may be of another version"
            }
            Self::NoPin => "the token has no PIN yet; run `hydra-tee init`",
            Self::WrongPin => "the PIN is wrong",
            Self::PinLocked => "the PIN is locked, after 10 wrong ones",
            Self::PinLength => "a PIN has 4 to 64 bytes",
            Self::NotLoggedIn => "this needs a login",
            Self::NoObject => "the token has no such object",
            Self::NotPermitted => "the key was not made for this",
        })
    }
}

impl core::error::Error for Refusal {}
