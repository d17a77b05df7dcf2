//! Tests that tags cover every bit of a message, and that selections are checked.

use hydra_protocol::*;
use zerocopy::{FromZeros, IntoBytes};

fn keys(byte: u8) -> Keys {
    Keys::new(&DeviceKey::new([byte; 32]))
}

fn only_the_exact_bytes_open<M: Message>() {
    let datagram = keys(1).seal(M::new_zeroed()).sealed().as_bytes().to_vec();
    let opens = |bytes: &[u8]| keys(1).open::<M>(bytes).is_some();
    assert!(opens(&datagram));
    assert!(keys(2).open::<M>(&datagram).is_none());
    assert!(!opens(&[&datagram[..], &[0]].concat()));
    for index in 0..datagram.len() {
        assert!(!opens(&datagram[..index]));
        for bit in 0..8 {
            let mut changed = datagram.clone();
            changed[index] ^= 1 << bit;
            assert!(!opens(&changed), "type {} byte {index} bit {bit}", M::TYPE);
        }
    }
}

#[test]
fn every_bit_and_the_length_of_every_message_are_authenticated() {
    only_the_exact_bytes_open::<Hello>();
    only_the_exact_bytes_open::<Welcome>();
    only_the_exact_bytes_open::<Request>();
    only_the_exact_bytes_open::<Report>();
    only_the_exact_bytes_open::<Refusal>();
    only_the_exact_bytes_open::<Unlock>();
    only_the_exact_bytes_open::<Unlocked>();
    only_the_exact_bytes_open::<Inspect>();
    only_the_exact_bytes_open::<Nodes>();
}

#[test]
fn a_reflected_hello_is_no_welcome_even_when_relabelled() {
    let mut datagram = keys(1).seal(Hello::new_zeroed()).sealed().to_datagram();
    assert!(keys(1).open::<Welcome>(&datagram).is_none());
    datagram[3] = Welcome::TYPE;
    assert!(Sealed::<Welcome>::parse(&datagram).is_some());
    assert!(keys(1).open::<Welcome>(&datagram).is_none());
}

#[test]
fn a_key_never_prints() {
    assert_eq!(format!("{:?}", DeviceKey::new([0x5a; 32])), "DeviceKey(..)");
}

#[test]
fn a_request_means_the_query_that_made_it() {
    let range = Selection::Range { region: 3, start: 1, end: u64::MAX };
    for selection in [range, Selection::Regions([0, 64, 127].into_iter().collect())] {
        let mut query = Query::new(selection);
        query.mac = Algorithm::Simon;
        query.lock = Lock::Inc;
        query.hold_ms = 9;
        query.shuffle = true;
        assert_eq!(Request::new(query, BootId::default(), 0, [0; 16]).query(), Some(query));
    }
}

struct Region(std::ops::Range<u64>, usize);

impl Bounds for Region {
    fn bounds(&self) -> std::ops::Range<u64> {
        self.0.clone()
    }

    fn frame_size(&self) -> usize {
        self.1
    }
}

#[test]
fn a_shuffle_visits_every_frame_once_in_an_order_that_follows_the_key() {
    for small in 1..70 {
        let regions = [Region(0..small * 0x1000, PAGE), Region(0..0x40_0000, 0x20_0000)];
        let order = |key: u8| -> Vec<_> {
            let extents = Selection::Regions(RegionSet(3)).extents(&regions).unwrap();
            let shuffle = Shuffle::new(&[key; 32]);
            let shuffled = Shuffle::order(Some(&shuffle), extents, &regions);
            shuffled.map(|extent| (extent.region, extent.offsets)).collect()
        };
        assert!(order(1) == order(1) && (small < 8 || order(1) != order(2)));
        let mut sorted = order(1);
        sorted.sort_by_key(|(region, offsets)| (*region, offsets.start));
        let pages = (0..small as usize).map(|page| (0, page * PAGE..(page + 1) * PAGE));
        let expected = pages.chain([(1, 0..0x20_0000), (1, 0x20_0000..0x40_0000)]);
        assert_eq!(sorted, expected.collect::<Vec<_>>());
    }
}

fn extents(selection: Selection) -> Result<Vec<(usize, std::ops::Range<usize>)>, RefusalCause> {
    let regions =
        [0x1000..0x3000, 0x8000..0x9000, 0x1000..0x2000].map(|bounds| Region(bounds, PAGE));
    Ok(selection.extents(&regions)?.map(|extent| (extent.region, extent.offsets)).collect())
}

#[test]
fn a_set_names_only_regions_that_exist() {
    let set = |bits| extents(Selection::Regions(RegionSet(bits)));
    assert_eq!(set(0b101), Ok(vec![(0, 0..0x2000), (2, 0..0x1000)]));
    for bits in [0, 0b1001, 1 << 127, u128::MAX] {
        assert_eq!(set(bits), Err(RefusalCause::UnknownRegion));
    }
}

#[test]
fn a_range_lies_inside_its_region() {
    let range = |region, start, end| extents(Selection::Range { region, start, end });
    assert_eq!(range(1, 0x8001, 0x9000), Ok(vec![(1, 1..0x1000)]));
    assert_eq!(range(3, 0x8001, 0x9000), Err(RefusalCause::UnknownRegion));
    let bad = [(0x8001, 0x8001), (0x8002, 0x8001), (0x7fff, 0x8001), (0x8000, 0x9001)];
    for (start, end) in bad.into_iter().chain([(0x8000, u64::MAX), (u64::MAX, 0x8001)]) {
        assert_eq!(range(1, start, end), Err(RefusalCause::BadRange), "{start:#x}..{end:#x}");
    }
}
