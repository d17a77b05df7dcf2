//! The memory that one domain shares with the vault. Either side may write any word at any time, so
//! each side copies a value out before it checks the value.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{DATA_BYTES, Error, Flags, Operation, Request};

/// The size of a mailbox's memory region.
pub const MAILBOX_BYTES: usize = DATA_BYTES + 4096;

/// Atomic words are not vectorised, so copying runs of this many bytes saves most of a loop's cost.
const RUN: usize = 64;

/// Shared memory that holds one request, and then the answer to that request.
#[repr(C)]
pub struct Mailbox {
    /// The counts of requests that have been made, answered by the vault, and collected.
    asked: AtomicU64,
    answered: AtomicU64,
    collected: AtomicU64,
    operation: AtomicU64,
    number: AtomicU64,
    flags: AtomicU64,
    /// The lengths of the inputs, which lie one after another in `data`.
    lengths: [AtomicU64; 4],
    /// Zero for success, or the code of an [`Error`].
    status: AtomicU64,
    length: AtomicU64,
    data: [AtomicU64; DATA_BYTES / 8],
}

impl Mailbox {
    /// Creates an empty mailbox.
    pub const fn new() -> Self {
        const fn zero() -> AtomicU64 {
            AtomicU64::new(0)
        }
        Self {
            asked: zero(),
            answered: zero(),
            collected: zero(),
            operation: zero(),
            number: zero(),
            flags: zero(),
            lengths: [const { zero() }; _],
            status: zero(),
            length: zero(),
            data: [const { zero() }; _],
        }
    }

    /// Returns the mailbox at the start of `words`, or `None` if they are too few to hold one.
    #[allow(unsafe_code, reason = "a mailbox is such words")]
    pub fn in_words(words: &[AtomicU64]) -> Option<&Self> {
        // SAFETY: A mailbox is `repr(C)` and consists only of `AtomicU64`s, and it fits in `words`.
        (size_of_val(words) >= size_of::<Self>()).then(|| unsafe { &*words.as_ptr().cast() })
    }

    /// Leaves a request, on the client's side. Any uncollected answer is lost.
    pub fn ask(&self, request: &Request) -> Result<(), Error> {
        self.post([request.operation as u64, request.number, request.flags.0], request.inputs)
    }

    /// Leaves raw bytes in place of a request. Linux sends messages to the PKCS #11 token this way.
    pub fn send(&self, message: &[u8]) -> Result<(), Error> {
        self.post([0; _], [message, &[], &[], &[]])
    }

    fn post(&self, [operation, number, flags]: [u64; 3], inputs: [&[u8]; 4]) -> Result<(), Error> {
        if self.waiting().is_some() {
            return Err(Error::Busy);
        } else if inputs.iter().map(|input| input.len()).sum::<usize>() > DATA_BYTES {
            return Err(Error::TooLong);
        }
        self.operation.store(operation, Relaxed);
        self.number.store(number, Relaxed);
        self.flags.store(flags, Relaxed);
        for (length, input) in self.lengths.iter().zip(inputs) {
            length.store(input.len() as u64, Relaxed);
        }
        self.store(&inputs);
        self.asked.store(self.asked.load(Relaxed).wrapping_add(1), Release);
        Ok(())
    }

    /// Returns the answer once, on the client's side. The answer stays if `buffer` is too short.
    pub fn collect<'b>(&self, buffer: &'b mut [u8]) -> Option<Result<&'b [u8], Error>> {
        let answered = self.answered.load(Acquire);
        if answered != self.asked.load(Relaxed) || answered == self.collected.load(Relaxed) {
            return None;
        }
        let Some(answer) = buffer.get_mut(..self.length.load(Relaxed) as usize) else {
            return Some(Err(Error::TooLong));
        };
        self.load(answer);
        self.collected.store(answered, Relaxed);
        Some(match self.status.load(Relaxed) {
            0 => Ok(answer),
            code => Err(Error::from_code(code).unwrap_or(Error::BadRequest)),
        })
    }

    /// Returns the number of the request that has yet to be answered, if there is one.
    pub fn waiting(&self) -> Option<u64> {
        Some(self.asked.load(Acquire)).filter(|asked| *asked != self.answered.load(Relaxed))
    }

    /// Copies the waiting request into `buffer`, on the vault's side.
    pub fn read<'b>(&self, buffer: &'b mut [u8; DATA_BYTES]) -> Result<Request<'b>, Error> {
        Ok(Request {
            inputs: self.inputs(buffer)?,
            operation: Operation::from_code(self.operation.load(Relaxed))
                .ok_or(Error::BadRequest)?,
            number: self.number.load(Relaxed),
            flags: Flags(self.flags.load(Relaxed)),
        })
    }

    /// Copies the bytes that [`Self::send`] has left, on the PKCS #11 token's side.
    pub fn receive<'b>(&self, buffer: &'b mut [u8; DATA_BYTES]) -> Result<&'b [u8], Error> {
        self.inputs(buffer).map(|[message, ..]| message)
    }

    fn inputs<'b>(&self, buffer: &'b mut [u8; DATA_BYTES]) -> Result<[&'b [u8]; 4], Error> {
        let lengths = self.lengths.each_ref().map(|length| length.load(Relaxed) as usize);
        let all = lengths.into_iter().fold(0, usize::saturating_add);
        self.load(buffer.get_mut(..all).ok_or(Error::TooLong)?);
        let mut rest = &buffer[..];
        Ok(lengths.map(|length| rest.split_off(..length).unwrap_or_default()))
    }

    /// Answers the request that has this number, on the vault's side.
    pub fn answer(&self, number: u64, result: Result<&[u8], Error>) {
        let result = match result {
            Ok(bytes) if bytes.len() > DATA_BYTES => Err(Error::TooLong),
            other => other,
        };
        let bytes = result.unwrap_or_default();
        self.store(&[bytes]);
        self.length.store(bytes.len() as u64, Relaxed);
        self.status.store(result.err().map_or(0, |error| error as u64), Relaxed);
        self.answered.store(number, Release);
    }

    /// Zeroes the data, on the vault's side, unless a request is waiting.
    pub fn wipe(&self) {
        if self.waiting().is_none() {
            self.collected.store(self.answered.load(Relaxed), Relaxed);
            self.data.iter().for_each(|word| word.store(0, Relaxed));
        }
    }

    /// Stores parts one after another. Together they must fit.
    fn store(&self, parts: &[&[u8]]) {
        let mut at = 0_usize;
        for part in parts {
            let (head, rest) = part.split_at(part.len().min(at.wrapping_neg() % 8));
            let (runs, tail) = rest.as_chunks::<RUN>();
            self.store_singly(&mut at, head);
            for (words, run) in self.data[at / 8..].as_chunks::<{ RUN / 8 }>().0.iter().zip(runs) {
                for (word, bytes) in words.iter().zip(run.as_chunks().0) {
                    word.store(u64::from_le_bytes(*bytes), Relaxed);
                }
            }
            at += size_of_val(runs);
            self.store_singly(&mut at, tail);
        }
    }

    fn store_singly(&self, at: &mut usize, bytes: &[u8]) {
        for byte in bytes {
            let word = &self.data[*at / 8];
            let earlier = if at.is_multiple_of(8) { 0 } else { word.load(Relaxed) };
            word.store(earlier | u64::from(*byte) << (*at % 8 * 8), Relaxed);
            *at += 1;
        }
    }

    fn load(&self, bytes: &mut [u8]) {
        let load = |word: &AtomicU64| word.load(Relaxed).to_le_bytes();
        let (runs, rest) = bytes.as_chunks_mut::<RUN>();
        let later = self.data.iter().skip(size_of_val(runs) / 8);
        for (run, words) in runs.iter_mut().zip(self.data.as_chunks::<{ RUN / 8 }>().0) {
            run.copy_from_slice(words.each_ref().map(load).as_flattened());
        }
        rest.iter_mut().zip(later.flat_map(load)).for_each(|(to, byte)| *to = byte);
    }
}

impl Default for Mailbox {
    fn default() -> Self {
        Self::new()
    }
}
