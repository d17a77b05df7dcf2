//! The disk's client, against a model of sDDF's block virtualiser.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hydra_block::{BlockDevice, DiskError, SECTOR};
use hydra_sddf::{DISK_BUFFER_BYTES, DiskClient, DiskMemory, Virtualiser};

const BLOCK_WORDS: usize = 512;
const SECTORS: usize = 256;

struct Model {
    description: [AtomicU64; 16],
    requests: [AtomicU64; 6],
    responses: [AtomicU64; 3],
    buffer: [AtomicU64; DISK_BUFFER_BYTES / 8],
    disk: RefCell<Vec<u64>>,
    /// Whether a write has come since the last flush.
    is_dirty: Cell<bool>,
    is_stalled: Cell<bool>,
    now_ns: Cell<u64>,
}

impl Model {
    fn new() -> Self {
        let model = Self {
            description: Default::default(),
            requests: Default::default(),
            responses: Default::default(),
            buffer: [const { AtomicU64::new(0) }; _],
            disk: vec![0; SECTORS * SECTOR / 8].into(),
            is_dirty: false.into(),
            is_stalled: false.into(),
            now_ns: 0.into(),
        };
        model.description[8].store(1 << 8, Relaxed);
        model
    }

    fn connect(&self) -> Option<DiskClient<'_, &Self>> {
        let Self { description, requests, responses, buffer, .. } = self;
        DiskClient::connect(DiskMemory { description, requests, responses, buffer }, self)
    }

    fn serve(&self) {
        let [counts, _, code, offset, first, blocks] =
            self.requests.each_ref().map(|word| word.load(Relaxed) as usize);
        if counts as u32 == (counts >> 32) as u32 {
            return;
        }
        let answers = self.responses[0].load(Relaxed);
        assert_eq!(answers as u32, (answers >> 32) as u32, "the queue of responses is full");
        let mut disk = self.disk.borrow_mut();
        let words = disk.get_mut(first * BLOCK_WORDS..(first + blocks) * BLOCK_WORDS);
        self.responses[1].store(if words.is_some() { 0 } else { 2 }, Relaxed);
        let buffer = &self.buffer[offset / 8..][..blocks * BLOCK_WORDS];
        for (stored, word) in words.into_iter().flatten().zip(buffer) {
            match code {
                0 => word.store(*stored, Relaxed),
                _ => *stored = word.load(Relaxed),
            }
        }
        self.is_dirty.update(|was| code == 1 || (was && code != 2));
        self.requests[0].fetch_add(1, Relaxed);
        self.responses[0].fetch_add(1 << 32, Relaxed);
    }
}

impl Virtualiser for &Model {
    fn notify(&self) {}

    fn pause(&self) -> u64 {
        if !self.is_stalled.get() {
            self.serve();
        }
        self.now_ns.update(|ns| ns + 1_000_000);
        self.now_ns.get()
    }
}

#[test]
fn runs_of_any_place_and_length_change_only_their_own_sectors_and_are_flushed() {
    let model = Model::new();
    let mut client = model.connect().unwrap();
    let mut expected = [[0; SECTOR]; SECTORS];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let first = random.usize(..SECTORS);
        let run = &mut expected[first..random.usize(first + 1..=SECTORS.min(first + 70))];
        random.fill(run.as_flattened_mut());
        client.write_run(first as u64, run).unwrap();
        assert!(!model.is_dirty.get());

        let first = random.usize(..SECTORS);
        let mut read = vec![[0; SECTOR]; SECTORS - first];
        client.read_run(first as u64, &mut read).unwrap();
        assert!(read == expected[first..]);
    }
    assert_eq!(client.write(SECTORS as u64, &[1; SECTOR]), Err(DiskError));
}

#[test]
fn a_write_that_is_answered_late_keeps_its_bytes_and_its_order() {
    let model = Model::new();
    let mut client = model.connect().unwrap();
    model.is_stalled.set(true);
    assert_eq!(client.write_run(8, &[[1; SECTOR]; 8]), Err(DiskError));
    assert_eq!(client.write_run(16, &[[2; SECTOR]; 8]), Err(DiskError));
    model.is_stalled.set(false);
    model.serve();
    assert_eq!([8, 16].map(|number| client.read(number)), [Ok([1; SECTOR]), Ok([0; SECTOR])]);
}

#[test]
fn a_disk_that_never_starts_is_given_up() {
    let model = Model::new();
    model.description[8].store(1, Relaxed);
    assert!(model.connect().is_none());
}
