//! Makes a boot id that never repeats, from a stored counter, from entropy, or from both.
//!
//! A request names the boot that it is for, so a reboot voids every captured request. The driver
//! domain makes the id and hands it to attest. `hydra-image` writes the first counter.
#![no_std]

mod backup;
mod record;

pub use backup::next_with_backup;
pub use record::Record;

use hydra_block::BlockDevice;
use record::Slot;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, big_endian::U64};

/// The length of the counter's partition. Each sector holds a copy of one [`Record`].
pub const COUNTER_SECTORS: u64 = 2;

pub type Salt = [u8; 16];

/// Names one boot of one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BootId {
    /// The boot's number, counted from one. Zero means that the counter could not be stored.
    pub count: U64,
    /// Fresh entropy or, without any, the epoch that is stored with the counter.
    pub salt: Salt,
}

impl core::fmt::Display for BootId {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Makes this boot's id. Returns `None` if nothing can guarantee that the id is new.
///
/// `counter` is the boot counter's partition. `entropy` is two draws from the hardware generator.
/// Equal draws mean that the generator is stuck, and are ignored.
pub fn next(counter: &mut impl BlockDevice, entropy: Option<[Salt; 2]>) -> Option<BootId> {
    let entropy = entropy.filter(|[first, second]| first != second).map(|[first, _]| first);
    match advance(counter, entropy) {
        Some(Record { epoch, count }) => {
            Some(BootId { count: count.into(), salt: entropy.unwrap_or(epoch) })
        }
        None => entropy.map(|salt| BootId { count: 0.into(), salt }),
    }
}

/// Counts this boot. The count is returned only once both sectors hold it, so losing either
/// sector later cannot bring back a count that was used.
fn advance(counter: &mut impl BlockDevice, entropy: Option<Salt>) -> Option<Record> {
    let mut records = [None; 2];
    for (index, record) in records.iter_mut().enumerate() {
        *record = match Slot::decode(&counter.read(index as u64).ok()?) {
            Slot::Valid(record) => Some(record),
            Slot::Blank => None,
            Slot::OtherVersion => return None,
        };
    }
    let count = |index: usize| records[index].map(|record| record.count);
    let newest = usize::from(count(1) > count(0));
    let next = match records[newest] {
        Some(record) => Record { count: record.count.checked_add(1)?, ..record },
        // The card may have been wiped after any number of boots. Only a new epoch is safe.
        None => Record { epoch: entropy?, count: 1 },
    };
    // The newest record is overwritten last, so a torn write always leaves a good one.
    let sector = next.encode();
    for index in [1 - newest, newest] {
        counter.write(index as u64, &sector).ok()?;
        if counter.read(index as u64).ok()? != sector {
            return None;
        }
    }
    Some(next)
}
