//! The envelope of every message: a header in front and a tag behind.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const VERSION: u8 = 1;

/// The length of the longest message other than a command or a piece. A longer reply does not compile.
pub const MAX_DATAGRAM: usize = 356;

/// Any message other than a command or a piece, ready to send.
pub type Datagram = heapless::Vec<u8, MAX_DATAGRAM>;

/// Authenticates a message. A request's tag also serves as its name.
pub type Tag = [u8; 32];

/// The body of a message. Only this crate's bodies implement it.
pub trait Message:
    FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned + Copy + private::Body
{
    const TYPE: u8;
}

pub(crate) mod private {
    pub trait Body {
        /// The index of this message type's key in [`crate::Keys`].
        const KEY: usize;
    }
}

/// A message as it travels. Its tag has not been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Sealed<M> {
    header: [u8; 4],
    body: M,
    pub(crate) tag: Tag,
}

impl<M: Message> Sealed<M> {
    const HEADER: [u8; 4] = [b'H', b'Y', VERSION, M::TYPE];

    pub(crate) fn untagged(body: M) -> Self {
        Self { header: Self::HEADER, body, tag: Tag::default() }
    }

    /// Copies the message out of `datagram`, if that has exactly its header and length.
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        Self::read_from_bytes(datagram).ok().filter(|sealed| sealed.header == Self::HEADER)
    }

    /// Returns the unverified body without copying it, if the header and the length are right.
    pub fn peek(datagram: &[u8]) -> Option<&M> {
        let sealed = Self::ref_from_bytes(datagram).ok()?;
        (sealed.header == Self::HEADER).then_some(&sealed.body)
    }

    /// Returns the body, which anyone could have written. Use it only to drop the message early.
    pub fn unverified(&self) -> &M {
        &self.body
    }

    pub fn tag(&self) -> &Tag {
        &self.tag
    }

    pub fn to_datagram(&self) -> Datagram {
        const { assert!(size_of::<Self>() <= MAX_DATAGRAM) };
        Datagram::from_slice(self.as_bytes()).unwrap_or_default()
    }

    pub(crate) fn before_tag(&self) -> &[u8] {
        &self.as_bytes()[..size_of::<Self>() - size_of::<Tag>()]
    }
}
