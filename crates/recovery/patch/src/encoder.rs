//! Makes a patch: writes each batch's records, and packs them into segments.

use std::io::Write;

use lzma_rust2::{CheckType, XzOptions, XzWriter};
use sha2::{Digest, Sha256};

use crate::matcher::{Match, Matcher, common_prefix};
use crate::{BATCH, DICTIONARY, RECORDS, SEGMENT};

/// Turns one image into another.
pub struct Patch {
    /// The SHA-256 of the old image.
    pub base_digest: [u8; 32],
    pub base_length: usize,
    pub segments: Vec<Segment>,
}

pub struct Segment {
    /// The XZ stream.
    pub bytes: Vec<u8>,
    /// The offset of the segment's first batch in the new image.
    offset: usize,
    /// The position of each batch's first record.
    positions: Vec<usize>,
}

impl Patch {
    pub fn new(old: &[u8], new: &[u8]) -> Self {
        let matcher = Matcher::new(old);
        let mut aligned = 0;
        let encode = |(number, batch): (usize, &[u8])| {
            let matches = matcher.matches(batch, aligned);
            aligned = matches.last().map_or(0, |last| last.from + batch.len() - last.at);
            let offset = number * BATCH;
            let matched = records(old, batch, offset, &matches);
            if matched.len() <= batch.len() {
                return matched;
            }
            records(old, batch, offset, &[Match { at: 0, from: offset, length: 0 }])
        };
        let batches = Vec::from_iter(new.chunks(BATCH).enumerate().map(encode));
        let base_digest = Sha256::digest(old).into();
        Self { base_digest, base_length: old.len(), segments: pack(&batches) }
    }
}

impl Segment {
    /// Returns where the records of the batch at `offset` start, if this segment has that batch.
    pub fn position_of(&self, offset: usize) -> Option<usize> {
        self.positions.get(offset.checked_sub(self.offset)?.div_ceil(BATCH)).copied()
    }
}

/// Returns the records of the batch at `offset`.
fn records(old: &[u8], batch: &[u8], offset: usize, matches: &[Match]) -> Vec<u8> {
    let mut records = Vec::new();
    let mut aligned = offset;
    let ends = matches.iter().skip(1).map(|next| next.at).chain([batch.len()]);
    for (&Match { at, from, length }, end) in matches.iter().zip(ends).filter(|(m, e)| m.at < *e) {
        let (copy, insertion) = batch[at..end].split_at(length);
        let shift = from.abs_diff(aligned) * 2 + usize::from(from < aligned);
        [shift, length, insertion.len()].into_iter().for_each(|n| push_number(&mut records, n));
        let mut corrected = 0;
        while corrected < length {
            let distance = common_prefix(&old[from + corrected..], &copy[corrected..]) + 1;
            corrected += distance;
            if let Some(byte) = copy.get(corrected - 1) {
                push_number(&mut records, distance);
                records.push(byte.wrapping_sub(old[from + corrected - 1]));
            }
        }
        records.push(0);
        records.extend(insertion);
        aligned = from + end - at;
    }
    records
}

/// Appends a number in LEB128.
fn push_number(records: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        records.push(number as u8 | 0x80);
        number >>= 7;
    }
    records.push(number as u8);
}

/// Puts as many batches' records into each segment as are likely to fit, and fewer if they do not.
fn pack(batches: &[Vec<u8>]) -> Vec<Segment> {
    let mut segments = Vec::new();
    let mut first = 0;
    let mut room = RECORDS;
    while first < batches.len() {
        let mut records = Vec::new();
        let mut positions = Vec::new();
        for batch in &batches[first..] {
            if records.len() + batch.len() > room && !positions.is_empty() {
                break;
            }
            positions.push(records.len());
            records.extend(batch);
        }
        let bytes = compress(&records);
        // The next try assumes that it compresses a little worse than this one.
        room = (records.len() * BATCH / bytes.len()).min(RECORDS);
        if bytes.len() <= SEGMENT || positions.len() == 1 {
            let offset = first * BATCH;
            first += positions.len();
            segments.push(Segment { bytes, offset, positions });
        }
    }
    segments
}

fn compress(records: &[u8]) -> Vec<u8> {
    let mut options = XzOptions::with_preset(6);
    options.lzma_options.dict_size = DICTIONARY as u32;
    // Records are not aligned, so a byte's position says nothing about it.
    options.lzma_options.pb = 0;
    options.check_type = CheckType::None;
    let write = || {
        let mut writer = XzWriter::new(Vec::new(), options)?;
        writer.write_all(records)?;
        writer.finish()
    };
    write().expect("the options are valid, and writing to memory does not fail")
}
