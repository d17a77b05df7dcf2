//! The boot counter's format in storage. `docs/reference/formats.md` describes it.

use hydra_block::{SECTOR, Sector};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Salt;

const MAGIC: [u8; 8] = *b"HYDRACNT";
const VERSION: u32 = 1;

/// The contents of each of the counter's sectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// A random value that is drawn whenever a counter starts from nothing.
    pub epoch: Salt,
    pub count: u64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Layout {
    magic: [u8; 8],
    version: U32,
    epoch: Salt,
    count: U64,
    padding: [u8; SECTOR - 40],
    /// Every version ends with this CRC, so that a later format is not mistaken for a torn write.
    crc: U32,
}

impl Layout {
    fn expected_crc(&self) -> U32 {
        crc32fast::hash(&self.as_bytes()[..SECTOR - size_of::<U32>()]).into()
    }
}

impl Record {
    /// Returns the record in a sector, unless the sector is blank, torn or of another version.
    pub fn decode(sector: &Sector) -> Option<Self> {
        match Slot::decode(sector) {
            Slot::Valid(record) => Some(record),
            Slot::Blank | Slot::OtherVersion => None,
        }
    }

    pub fn encode(&self) -> Sector {
        let mut layout = Layout {
            magic: MAGIC,
            version: VERSION.into(),
            epoch: self.epoch,
            count: self.count.into(),
            padding: [0; _],
            crc: 0.into(),
        };
        layout.crc = layout.expected_crc();
        zerocopy::transmute!(layout)
    }
}

pub enum Slot {
    Valid(Record),
    /// The sector was never written, or its write was torn.
    Blank,
    /// Another release wrote the sector, which must be left alone.
    OtherVersion,
}

impl Slot {
    pub fn decode(sector: &Sector) -> Self {
        let layout: Layout = zerocopy::transmute!(*sector);
        if layout.magic != MAGIC || layout.crc != layout.expected_crc() {
            Self::Blank
        } else if layout.version != VERSION {
            Self::OtherVersion
        } else {
            Self::Valid(Record { epoch: layout.epoch, count: layout.count.get() })
        }
    }
}
