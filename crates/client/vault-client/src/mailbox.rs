//! The memory that one domain shares with the vault. Either side may write any word at any time,
//! so each copies what it reads before it looks.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{DATA_BYTES, Error, Flags, Operation, Request};

/// The size of its region.
pub const MAILBOX_BYTES: usize = DATA_BYTES + 4096;

/// A mailbox. It holds one request, and then its answer.
#[repr(C)]
pub struct Mailbox {
    /// How many requests the domain has made, the vault has answered, and the domain has collected.
    asked: AtomicU64,
    answered: AtomicU64,
    collected: AtomicU64,
    operation: AtomicU64,
    number: AtomicU64,
    flags: AtomicU64,
    /// The inputs lie one after another.
    lengths: [AtomicU64; 4],
    /// Zero, or an [`Error`].
    status: AtomicU64,
    length: AtomicU64,
    data: [AtomicU64; DATA_BYTES / 8],
}

impl Mailbox {
    /// An empty one.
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

    /// The one at the start of some shared memory, if that is large enough.
    #[allow(unsafe_code, reason = "a mailbox is such words")]
    pub fn in_words(words: &[AtomicU64]) -> Option<&Self> {
        // SAFETY: It is `repr(C)`, is made of such words alone, and fits.
        (size_of_val(words) >= size_of::<Self>()).then(|| unsafe { &*words.as_ptr().cast() })
    }

    /// For the domain: leaves a request. Any answer that it has not collected is lost.
    pub fn ask(&self, request: &Request) -> Result<(), Error> {
        self.post([request.operation as u64, request.number, request.flags.0], request.inputs)
    }

    /// The same for bytes that are no request of the vault's. Linux reaches the token so.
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
        self.store(inputs.into_iter().flatten());
        self.asked.store(self.asked.load(Relaxed).wrapping_add(1), Release);
        Ok(())
    }

    /// For the domain: the answer, once. If `buffer` is too short, the answer stays.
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

    /// For the vault: the number of the request that waits for its answer.
    pub fn waiting(&self) -> Option<u64> {
        Some(self.asked.load(Acquire)).filter(|asked| *asked != self.answered.load(Relaxed))
    }

    /// For the vault: copies that request.
    pub fn read<'b>(&self, buffer: &'b mut [u8; DATA_BYTES]) -> Result<Request<'b>, Error> {
        Ok(Request {
            inputs: self.inputs(buffer)?,
            operation: Operation::from_code(self.operation.load(Relaxed))
                .ok_or(Error::BadRequest)?,
            number: self.number.load(Relaxed),
            flags: Flags(self.flags.load(Relaxed)),
        })
    }

    /// For the token: copies what [`Self::send`] has left.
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

    /// For the vault: answers the request with this number.
    pub fn answer(&self, number: u64, result: Result<&[u8], Error>) {
        let fits = |bytes: &&[u8]| bytes.len() <= DATA_BYTES;
        let result = result.and_then(|bytes| Some(bytes).filter(fits).ok_or(Error::TooLong));
        let bytes = result.unwrap_or_default();
        self.store(bytes.iter());
        self.length.store(bytes.len() as u64, Relaxed);
        self.status.store(result.err().map_or(0, |error| error as u64), Relaxed);
        self.answered.store(number, Release);
    }

    /// For the vault: zeroes the data, unless a request waits.
    pub fn wipe(&self) {
        if self.waiting().is_none() {
            self.collected.store(self.answered.load(Relaxed), Relaxed);
            self.data.iter().for_each(|word| word.store(0, Relaxed));
        }
    }

    fn store<'a>(&self, bytes: impl Iterator<Item = &'a u8>) {
        let mut bytes = bytes.copied().peekable();
        for word in &self.data {
            let Some(_) = bytes.peek() else { return };
            word.store(u64::from_le_bytes([(); 8].map(|()| bytes.next().unwrap_or(0))), Relaxed);
        }
    }

    fn load(&self, bytes: &mut [u8]) {
        for (to, word) in bytes.chunks_mut(8).zip(&self.data) {
            to.copy_from_slice(&word.load(Relaxed).to_le_bytes()[..to.len()]);
        }
    }
}

impl Default for Mailbox {
    fn default() -> Self {
        Self::new()
    }
}
