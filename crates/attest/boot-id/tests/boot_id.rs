//! Tests that no boot id repeats, whatever happens to the store.

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_boot_id::{BootId, Record, next};

const BLANK: [Sector; 2] = [[0; SECTOR]; 2];
const ENTROPY: Option<[[u8; 16]; 2]> = Some([[1; 16], [2; 16]]);

fn provisioned() -> [Sector; 2] {
    [Record { epoch: [7; 16], count: 0 }.encode(); 2]
}

fn id(count: u64, salt: u8) -> Option<BootId> {
    Some(BootId { count: count.into(), salt: [salt; 16] })
}

/// A store whose power fails after it has written the given number of bytes.
struct Failing<'a>(&'a mut [Sector; 2], usize);

impl BlockDevice for Failing<'_> {
    fn read(&mut self, index: u64) -> Result<Sector, DiskError> {
        self.0.read(index)
    }

    fn write(&mut self, index: u64, sector: &Sector) -> Result<(), DiskError> {
        let written = self.1.min(SECTOR);
        self.0[index as usize][..written].copy_from_slice(&sector[..written]);
        self.1 -= written;
        if written == SECTOR { Ok(()) } else { Err(DiskError) }
    }
}

#[test]
fn a_provisioned_counter_needs_no_entropy() {
    let mut store = provisioned();
    assert_eq!([next(&mut store, None), next(&mut store, None)], [id(1, 7), id(2, 7)]);
    assert_eq!(next(&mut store, ENTROPY), id(3, 1));
}

#[test]
fn a_blank_counter_needs_entropy_once() {
    let mut store = BLANK;
    assert_eq!(next(&mut store, None), None);
    assert_eq!([next(&mut store, ENTROPY), next(&mut store, None)], [id(1, 1), id(2, 1)]);
}

#[test]
fn entropy_alone_serves_unless_it_is_stuck() {
    let mut absent = None::<[Sector; 2]>;
    assert_eq!(next(&mut absent, ENTROPY), id(0, 1));
    assert_eq!(next(&mut absent, Some([[0xff; 16]; 2])), None);
    assert_eq!(next(&mut absent, None), None);
}

#[test]
fn a_store_that_drops_writes_is_not_believed() {
    struct ReadOnly;
    impl BlockDevice for ReadOnly {
        fn read(&mut self, index: u64) -> Result<Sector, DiskError> {
            Ok(provisioned()[index as usize])
        }
        fn write(&mut self, _: u64, _: &Sector) -> Result<(), DiskError> {
            Ok(())
        }
    }
    assert_eq!(next(&mut ReadOnly, None), None);
}

#[test]
fn two_power_cuts_in_a_row_at_any_byte_neither_repeat_nor_lose_the_count() {
    for first in 0..2 * SECTOR {
        for second in [0, 20, 36, SECTOR - 1, SECTOR, SECTOR + 36, 2 * SECTOR - 1] {
            let mut store = provisioned();
            let before = next(&mut store, None).unwrap();
            assert_eq!(next(&mut Failing(&mut store, first), None), None);
            assert_eq!(next(&mut Failing(&mut store, second), None), None);
            let after = next(&mut store, None).unwrap();
            assert!(after.count > before.count, "cuts at {first} and {second}");
        }
    }
}

#[test]
fn losing_either_sector_does_not_bring_a_count_back() {
    for lost in 0..2 {
        let mut store = provisioned();
        assert_eq!(next(&mut store, None), id(1, 7));
        store[lost][30] ^= 1;
        assert_eq!(next(&mut store, None), id(2, 7));
    }
}

#[test]
fn a_later_format_is_left_untouched() {
    let mut store = provisioned();
    store[1][11] = 2;
    let crc = crc32fast::hash(&store[1][..SECTOR - 4]);
    store[1][SECTOR - 4..].copy_from_slice(&crc.to_be_bytes());
    let before = store;
    assert_eq!(next(&mut store, ENTROPY), id(0, 1));
    assert_eq!(store, before);
}

#[test]
fn version_1_has_these_bytes() {
    let sector = Record { epoch: [7; 16], count: 0x0102 }.encode();
    let head = "4859445241434e54_00000001_07070707070707070707070707070707_0000000000000102";
    assert_eq!(hex::encode(&sector[..36]), head.replace('_', ""));
    assert_eq!(hex::encode(&sector[36..]), "00".repeat(472) + "a367d49b");
}
