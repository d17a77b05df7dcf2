//! A client of sDDF's block virtualiser, which lends it one partition of the application's disk.
//!
//! The client has at most one request under way, so each of its two queues has a single entry.
//!
//! | Word | Of the requests | Of the responses |
//! |---|---|---|
//! | 0 | the counts popped and pushed, of 32 bits each | the same |
//! | 1 | unused | the status in 32 bits, and then the number of blocks that were moved |
//! | 2 to 5 | the code, the offset in the buffer, the first block, and the number of blocks | |

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hydra_block::{BlockDevice, DiskError, RUN, SECTOR, Sector};

/// The number of sectors in a block, which is the least that sDDF moves.
const BLOCK: usize = 4096 / SECTOR;

const SECTOR_WORDS: usize = SECTOR / size_of::<u64>();

/// The size of the buffer. It holds the blocks around a run of sectors that starts anywhere.
pub const DISK_BUFFER_BYTES: usize = (RUN + BLOCK) * SECTOR;

/// How long the disk may take to start, or to answer a request.
const LIMIT_NS: u64 = 10_000_000_000;

/// The virtualiser sets the flag `ready` in its description of the partition once it serves
/// requests. The flag is one byte of the word with this index.
const READY_WORD: usize = 8;
const READY_FLAG: u64 = 0xff << 8;

#[derive(Clone, Copy)]
enum Code {
    Read = 0,
    Write = 1,
    Flush = 2,
}

/// The memory that the client shares with the virtualiser.
#[derive(Clone, Copy)]
pub struct DiskMemory<'a> {
    pub description: &'a [AtomicU64],
    pub requests: &'a [AtomicU64],
    pub responses: &'a [AtomicU64],
    pub buffer: &'a [AtomicU64],
}

/// What the client needs of the kernel.
pub trait Virtualiser {
    fn notify(&self);

    /// Lets other domains run for a moment, and returns the time in nanoseconds.
    fn pause(&self) -> u64;
}

pub struct DiskClient<'a, V> {
    memory: DiskMemory<'a>,
    virtualiser: V,
    /// The number of requests so far.
    sent: u32,
}

impl<'a, V: Virtualiser> DiskClient<'a, V> {
    /// Waits until the virtualiser has found the partition. Returns `None` if it does not.
    pub fn connect(memory: DiskMemory<'a>, virtualiser: V) -> Option<Self> {
        let client = Self { memory, virtualiser, sent: 0 };
        client
            .wait_until(|| memory.description[READY_WORD].load(Acquire) & READY_FLAG != 0)
            .ok()?;
        Some(client)
    }

    fn wait_until(&self, condition: impl Fn() -> bool) -> Result<(), DiskError> {
        let mut start = None;
        while !condition() {
            let now = self.virtualiser.pause();
            if now - *start.get_or_insert(now) > LIMIT_NS {
                return Err(DiskError);
            }
        }
        Ok(())
    }

    fn is_answered(&self) -> bool {
        (self.memory.responses[0].load(Acquire) >> 32) as u32 == self.sent
    }

    /// Fails while a request that has timed out is still under way. The disk could yet use the
    /// buffer, or carry that request out after a later one.
    fn require_idle(&self) -> Result<(), DiskError> {
        self.is_answered().then_some(()).ok_or(DiskError)
    }

    /// Moves whole blocks between the disk and the start of the buffer.
    fn request(&mut self, code: Code, first: u64, blocks: usize) -> Result<(), DiskError> {
        let DiskMemory { requests, responses, .. } = self.memory;
        // The virtualiser writes neither queue while no request is under way.
        let counts = |popped: u32, pushed: u32| u64::from(popped) | u64::from(pushed) << 32;
        responses[0].store(counts(self.sent, self.sent), Relaxed);
        for (word, value) in requests[2..].iter().zip([code as u64, 0, first, blocks as u64]) {
            word.store(value, Relaxed);
        }
        let next = self.sent.wrapping_add(1);
        requests[0].store(counts(self.sent, next), Release);
        self.sent = next;
        self.virtualiser.notify();
        self.wait_until(|| self.is_answered())?;
        let status = responses[1].load(Relaxed) as u32;
        (status == 0).then_some(()).ok_or(DiskError)
    }

    /// Moves the blocks that hold a run of sectors.
    fn transfer(&mut self, code: Code, first: u64, sectors: usize) -> Result<(), DiskError> {
        let blocks = (first as usize % BLOCK + sectors).div_ceil(BLOCK);
        self.request(code, first / BLOCK as u64, blocks)
    }

    /// Returns the buffer from the place that the sector `first` has after a [`Self::transfer`].
    fn words_from(&self, first: u64) -> &'a [AtomicU64] {
        &self.memory.buffer[first as usize % BLOCK * SECTOR_WORDS..]
    }
}

impl<V: Virtualiser> BlockDevice for DiskClient<'_, V> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        let mut sectors = [[0; SECTOR]];
        self.read_run(number, &mut sectors).map(|()| sectors[0])
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.write_run(number, core::slice::from_ref(sector))
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.require_idle()?;
        for (first, run) in (first..).step_by(RUN).zip(sectors.chunks_mut(RUN)) {
            self.transfer(Code::Read, first, run.len())?;
            let bytes = run.as_flattened_mut().as_chunks_mut().0;
            for (to, word) in bytes.iter_mut().zip(self.words_from(first)) {
                *to = word.load(Relaxed).to_ne_bytes();
            }
        }
        Ok(())
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.require_idle()?;
        for (first, run) in (first..).step_by(RUN).zip(sectors.chunks(RUN)) {
            // A block that is written only in part keeps its other sectors.
            if !(first.is_multiple_of(BLOCK as u64) && run.len().is_multiple_of(BLOCK)) {
                self.transfer(Code::Read, first, run.len())?;
            }
            for (from, word) in run.as_flattened().as_chunks().0.iter().zip(self.words_from(first))
            {
                word.store(u64::from_ne_bytes(*from), Relaxed);
            }
            self.transfer(Code::Write, first, run.len())?;
        }
        self.request(Code::Flush, 0, 0)
    }
}
