//! A fuzz target for the segments of a patch, which a device unpacks before any signature covers
//! their bytes.

use std::io::Write;

use hydra_patch::{Assembly, Dictionary, Malformed, Reader};
use lzma_rust2::{CheckType, XzOptions, XzWriter};

const OLD: &[u8] = b"the running image";
const BATCH: usize = 24;

/// Checks that a batch comes out the same whether or not its command is cut after each record.
/// The first byte says whether the others are a segment, or the records to pack into one.
pub fn check(input: &[u8]) -> bool {
    let segment = match input {
        [0, records @ ..] => pack(records),
        [_, segment @ ..] => segment.to_vec(),
        [] => return false,
    };
    let whole = assemble(&segment, usize::MAX);
    assert_eq!(whole, assemble(&segment, 1));
    whole.is_ok()
}

/// Assembles one batch, and starts a new reader after every `steps` records.
fn assemble(segment: &[u8], steps: usize) -> Result<[u8; BATCH], Malformed> {
    let read_old = |from: usize, to: &mut [u8]| {
        let old = OLD.get(from..).and_then(|rest| rest.get(..to.len()));
        old.map(|old| to.copy_from_slice(old)).ok_or(Malformed)
    };
    let mut dictionary = vec![0; size_of::<Dictionary>()];
    let mut batch = [0; BATCH];
    let mut assembly = Assembly::new(0, 0);
    loop {
        let mut records = Reader::new(segment, dictionary.first_chunk_mut().unwrap());
        for _ in 0..steps {
            assembly.step(&mut records, &mut batch, read_old)?;
            if assembly.has_filled(&batch) {
                return Ok(batch);
            }
        }
    }
}

fn pack(records: &[u8]) -> Vec<u8> {
    let mut options = XzOptions::with_preset(0);
    options.lzma_options.dict_size = 4096;
    options.check_type = CheckType::None;
    let mut writer = XzWriter::new(Vec::new(), options).unwrap();
    writer.write_all(records).unwrap();
    writer.finish().unwrap()
}

pub fn seeds() -> Vec<Vec<u8>> {
    // The first record moves forward and corrects a byte. The second moves back and inserts.
    let records = [&[8, 12, 0, 3, 1, 0][..], &[33, 4, 8, 0], b"new text"].concat();
    vec![[&[0], &records[..]].concat(), [vec![1], pack(&records)].concat()]
}
