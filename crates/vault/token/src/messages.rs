//! What Linux and the token say to each other.
//!
//! A message is a [`Header`] and two inputs. Its reply is one byte, which is zero or a [`Refusal`],
//! and then the answer.

use core::fmt;
use core::ops::RangeInclusive;

use hydra_vault_client::{DATA_BYTES, Error};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, KnownLayout, TryFromBytes};

/// The version of messages, and of what the token stores.
pub const VERSION: u8 = 1;

/// The most bytes in a message, and in a reply.
pub const MESSAGE_BYTES: usize = DATA_BYTES;

/// The most bytes in an object's attributes, in what is signed whole, and in one lot of random bytes.
pub const INPUT_BYTES: usize = 15 << 10;

/// The lengths that a PIN can have.
pub const PIN_BYTES: RangeInclusive<usize> = 4..=64;

/// So many wrong PINs in a row lock it.
pub const PIN_TRIES: u8 = 10;

/// In a [`Opcode::Leave`], this stands for every client.
pub const EVERYONE: u64 = 0;

/// What a login gives, and later messages show. No login gives zeros.
pub type Pass = [u8; 16];

/// What a message asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Opcode {
    /// Nothing.
    Ping = 1,
    /// A [`Description`].
    Describe,
    /// Destroys every object and the user's PIN. The inputs are the officer's PIN and a label.
    InitToken,
    /// The officer gives the user the first input as a PIN.
    InitPin,
    /// The [`Role`] in `number` changes its PIN from the first input to the second, and gets a new [`Pass`].
    SetPin,
    /// The [`Role`] in `number` gives its PIN, and gets a [`Pass`].
    Login,
    /// `number` random bytes.
    Random,
    /// Makes an object with `traits`, and the first input as its attributes. With a `kind` it is a
    /// private key: the second input, or else a new one. The answer is its id.
    Create,
    /// Every object's id.
    List,
    /// An [`Object`].
    Read,
    /// Replaces an object's attributes.
    Update,
    /// Destroys an object.
    Destroy,
    /// The vault's `operation` with an object's private key, and the flags in `number`.
    Use,
    /// The same with a public key of some `kind`, which follows the second input.
    UsePublic,
    /// Destroys the objects of `client` that do not last.
    Leave,
}

/// Who has a PIN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The security officer, who sets the token up, and cannot use its keys.
    Officer,
    /// Whoever uses them.
    User,
}

/// An object's traits. They are bits, and stay as they were when it was made.
pub mod traits {
    /// Only the user can see it. Every private key has this.
    pub const PRIVATE: u8 = 1;
    /// It is kept on the card. Any other is its client's alone, and goes when that leaves.
    pub const LASTING: u8 = 2;
    /// Its key may sign.
    pub const SIGN: u8 = 4;
    /// Its key may decrypt.
    pub const DECRYPT: u8 = 8;
    /// Its key may do ECDH.
    pub const DERIVE: u8 = 16;
}

hydra_layout::layouts! {
    derive(Debug);

    /// The start of a message. Each [`Opcode`] says which fields it reads.
    pub struct Header {
        /// [`VERSION`].
        pub version: u8,
        /// A [`Opcode`].
        pub opcode: u8,
        /// The sender's number, which Linux's end of the link fills in.
        pub client: U64,
        /// From a login, or zeros.
        pub pass: Pass,
        /// An object's id.
        pub object: U32,
        /// A role, a length or flags.
        pub number: U32,
        /// One of the vault's operations.
        pub operation: u8,
        /// One of the vault's kinds, or zero.
        pub kind: u8,
        /// Some [`traits`].
        pub traits: u8,
        /// The lengths of the inputs.
        pub lengths: [U16; 2],
    }

    /// The token as anyone may see it.
    pub struct Description {
        /// Padded with blanks.
        pub label: [u8; 32],
        /// Random, and new with each [`Opcode::InitToken`].
        pub serial: [u8; 8],
        /// The PIN of each [`Role`]. Until the officer has one, the token is not set up.
        pub pins: [PinState; 2],
    }

    /// One PIN.
    pub struct PinState {
        /// One if there is any.
        pub is_set: u8,
        /// One if a wrong one has been given since the last right one.
        pub was_missed: u8,
        /// At zero it is locked.
        pub tries_left: u8,
    }

    /// The start of an object, as it is stored and read.
    pub struct ObjectHeader {
        /// [`VERSION`].
        pub version: u8,
        /// Its [`traits`].
        pub traits: u8,
        /// The vault's kind of its private key, or zero.
        pub kind: u8,
        /// Who made it.
        pub client: U64,
        /// The length of that key's public half, which follows. The rest is its attributes.
        pub public_key: U16,
    }
}

impl Header {
    /// One with nothing but its verb.
    pub fn new(opcode: Opcode) -> Self {
        Self { version: VERSION, opcode: opcode as u8, ..Self::new_zeroed() }
    }
}

/// An object.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    /// What the token enforces.
    pub header: ObjectHeader,
    /// If it is a private key, its `SubjectPublicKeyInfo`.
    pub public_key: &'a [u8],
    /// These mean nothing to the token.
    pub attributes: &'a [u8],
}

impl<'a> Object<'a> {
    /// `None` if it is cut short, or of a later version.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = ObjectHeader::read_from_prefix(bytes).ok()?;
        let (public_key, attributes) = rest.split_at_checked(header.public_key.get().into())?;
        (header.version == VERSION).then_some(Self { header, public_key, attributes })
    }

    /// Whether it has this trait.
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

/// Why a message has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The vault has refused.
    Vault(Error),
    /// The message makes no sense, or is of another version.
    Malformed,
    /// The token is not set up, or the user has no PIN yet.
    NoPin,
    /// The PIN is wrong.
    WrongPin,
    /// It has been wrong too often.
    PinLocked,
    /// A new PIN is too short or too long.
    PinLength,
    /// The pass is missing, no longer valid, or the other role's.
    NotLoggedIn,
    /// There is no such object, or it is another client's.
    NoObject,
    /// The key's traits do not allow this.
    NotPermitted,
}

impl Refusal {
    /// The token's own, with their codes. Lower codes are the vault's.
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

    /// The first byte of its reply.
    pub fn code(self) -> u8 {
        match self {
            Self::Vault(error) => error as u8,
            _ => Self::OWN.iter().find(|(_, own)| *own == self).map_or(u8::MAX, |(code, _)| *code),
        }
    }

    /// The answer in a reply.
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
