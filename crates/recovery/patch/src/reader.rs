//! Reads a segment's records as they are unpacked.

use core::ops::Range;

use xz4rust::XzDecoder;

use crate::{DICTIONARY, RECORDS};

/// The memory that a [`Reader`] works in.
pub type Dictionary = [u8; DICTIONARY];

/// The segment is not an XZ stream of valid records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

pub struct Reader<'a> {
    decoder: XzDecoder<'a>,
    /// The part of the segment that the decoder has yet to take. It is empty after the stream's end.
    input: &'a [u8],
    buffer: [u8; 1024],
    unread: Range<usize>,
    position: usize,
}

impl<'a> Reader<'a> {
    pub fn new(segment: &'a [u8], dictionary: &'a mut Dictionary) -> Self {
        let decoder = XzDecoder::with_fixed_size_dict(dictionary);
        Self { decoder, input: segment, buffer: [0; _], unread: 0..0, position: 0 }
    }

    /// Returns how many unpacked bytes have been read.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Skips forward to a position.
    pub fn seek(&mut self, position: usize) -> Result<(), Malformed> {
        while self.position < position {
            self.take(position - self.position)?;
        }
        Ok(())
    }

    /// Returns whether all records have been read.
    pub fn is_at_end(&mut self) -> Result<bool, Malformed> {
        while self.unread.is_empty() && !self.input.is_empty() {
            let step = self.decoder.decode(self.input, &mut self.buffer).or(Err(Malformed))?;
            if !step.made_progress() {
                return Err(Malformed);
            }
            self.unread = 0..step.output_produced();
            self.input =
                if step.is_end_of_stream() { &[] } else { &self.input[step.input_consumed()..] };
        }
        Ok(self.unread.is_empty())
    }

    pub(crate) fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(self.take(1)?[0])
    }

    /// Reads a number in LEB128, of up to five bytes.
    pub(crate) fn number(&mut self) -> Result<usize, Malformed> {
        let mut number = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.byte()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed)
    }

    pub(crate) fn fill(&mut self, mut to: &mut [u8]) -> Result<(), Malformed> {
        while !to.is_empty() {
            let bytes = self.take(to.len())?;
            to[..bytes.len()].copy_from_slice(bytes);
            to = &mut to[bytes.len()..];
        }
        Ok(())
    }

    /// Reads at least one byte, and at most `most`.
    fn take(&mut self, most: usize) -> Result<&[u8], Malformed> {
        if self.is_at_end()? || self.position >= RECORDS {
            return Err(Malformed);
        }
        let start = self.unread.start;
        let length = most.min(self.unread.len());
        self.unread.start += length;
        self.position += length;
        Ok(&self.buffer[start..][..length])
    }
}
