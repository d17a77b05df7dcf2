//! Keeps the persistent items in encrypted copies on the card. See `docs/reference/formats.md`.
//!
//! Each change writes the two main copies, one after the other. So a power cut leaves the old
//! contents or the new, one damaged copy loses nothing, and no copy keeps what has been deleted.
//!
//! The main copies share an erase block, so each change also writes a third copy to the card's
//! backup area. The backup is used only if both main copies are lost, because a release that does
//! not know of it may have changed or erased them since.

use alloc::vec;
use alloc::vec::Vec;

use aes_gcm_siv::{Aes256GcmSiv, KeyInit};
use hydra_block::{DiskError, RUN, SECTOR};
use hydra_evidence::commands::{COPY_SECTORS, EMPTY_SECTORS};
use hydra_vault_client::Error;
use sha2::{Digest, Sha256};
use zerocopy::FromBytes;

use crate::format::{self, Header, Item, LABEL_BYTES, Seeds};
use crate::machine::{Boot, Machine};
use crate::random::Random;

/// The number of the copy in the backup area. The main copies are 0 and 1. On a card without a
/// backup area, this copy reads as zeros, and only zeros can be written to it.
const BACKUP: usize = 2;

/// How often a copy is read before it counts as lost, and may be overwritten from another.
const READ_TRIES: usize = 3;

pub struct Store {
    cipher: Aes256GcmSiv,
    /// The main copy to write first, because the other is at least as good.
    spare: usize,
    /// The items of kinds that only a later release knows. Every change writes them back.
    unknown_items: Vec<u8>,
}

enum StoredCopy {
    /// The sectors show no sign of ever having held a store.
    Blank,
    /// The sectors could not be read.
    Failed,
    /// The copy is damaged, belongs to another identity, or has another version.
    Unreadable(Header),
    Whole {
        header: Header,
        writes: u64,
        contents: Vec<u8>,
    },
}

impl Store {
    pub fn new(boot: &Boot) -> Self {
        let cipher = Aes256GcmSiv::new(&boot.derive(&[], &[b"store"]).into());
        Self { cipher, spare: 0, unknown_items: Vec::new() }
    }

    /// Returns the stored contents, or `None` for a blank card. Repairs any copies that differ.
    pub fn load(
        &mut self,
        random: &mut Random,
        machine: &mut dyn Machine,
    ) -> Result<Option<(Seeds, Vec<Item>)>, Error> {
        let copies = [0, 1, BACKUP].map(|number| {
            let read = (0..READ_TRIES).find_map(|_| self.read(number, machine).ok());
            read.unwrap_or(StoredCopy::Failed)
        });
        let Some((best, contents)) = best_of(&copies)? else { return Ok(None) };
        let decoded = format::decode(contents).ok_or(Error::StoreLocked)?;
        self.spare = usize::from(best == 0);
        self.unknown_items = decoded.unknown_items;

        let is_current = |number: &usize| {
            matches!(&copies[*number], StoredCopy::Whole { header, contents: own, .. }
                if header.is_labelled() && own == contents)
        };
        // Rewrite the best copy only after another is as good, so that a failure loses nothing.
        let mut is_duplicated = false;
        for number in [self.spare, 1 - self.spare, BACKUP] {
            if is_current(&number) {
                is_duplicated = true;
            } else if number != best || is_duplicated {
                let copy = format::encrypt(&self.cipher, random.bytes(), contents)?;
                is_duplicated |= write(number, &copy, machine).is_ok();
            }
        }
        Ok(Some((decoded.seeds, decoded.items)))
    }

    /// Writes the first store of a card.
    ///
    /// The first round leaves the name and the version out. A power cut can therefore tear only a
    /// copy that does not look like a store yet, or one that has a whole twin. That is why
    /// [`Self::load`] can treat every recognisable copy as a store that must not be overwritten.
    pub fn create(
        &mut self,
        seeds: &Seeds,
        random: &mut Random,
        machine: &mut dyn Machine,
    ) -> Result<(), Error> {
        let contents = format::encode(seeds, [].iter(), &[]);
        let copy = format::encrypt(&self.cipher, random.bytes(), &contents)?;
        let mut unlabelled = copy.clone();
        unlabelled[..LABEL_BYTES].fill(0);
        self.write_main(&unlabelled, machine)?;
        self.write_all(&copy, machine)
    }

    /// Returns once one main copy has the new contents, and the other copies have been tried.
    pub fn save<'a>(
        &mut self,
        seeds: &Seeds,
        items: impl Iterator<Item = &'a Item>,
        random: &mut Random,
        machine: &mut dyn Machine,
    ) -> Result<(), Error> {
        let contents = format::encode(seeds, items, &self.unknown_items);
        self.write_all(&format::encrypt(&self.cipher, random.bytes(), &contents)?, machine)
    }

    /// Replaces every copy with an empty store, and zeroes the remaining sectors. Returns the
    /// digest of `proof` and of the main copies' zeroed sectors, as they read back.
    pub fn erase(
        &mut self,
        seeds: &Seeds,
        mut proof: Sha256,
        random: &mut Random,
        machine: &mut dyn Machine,
    ) -> Result<[u8; 32], Error> {
        self.unknown_items.clear();
        // Erase the backup first, so that no power cut leaves old keys in the backup alone.
        let mut is_blank = true;
        zero(BACKUP, 0, machine, |bytes| is_blank &= bytes.iter().all(|byte| *byte == 0))?;
        if !is_blank {
            return Err(Error::StoreFailed);
        }
        // Save twice: `save` tolerates one failed copy, but writes that copy first next time.
        (0..2).try_for_each(|_| self.save(seeds, [].iter(), random, machine))?;
        for number in [0, 1] {
            zero(number, EMPTY_SECTORS, machine, |bytes| proof.update(bytes))?;
        }
        Ok(proof.finalize().into())
    }

    fn write_all(&mut self, copy: &[u8], machine: &mut dyn Machine) -> Result<(), Error> {
        self.write_main(copy, machine)?;
        // Not every card has a backup area, and the next boot repairs a backup that is out of date.
        let _ = write(BACKUP, copy, machine);
        Ok(())
    }

    fn write_main(&mut self, copy: &[u8], machine: &mut dyn Machine) -> Result<(), Error> {
        write(self.spare, copy, machine).map_err(|_| Error::StoreFailed)?;
        if write(1 - self.spare, copy, machine).is_err() {
            self.spare = 1 - self.spare;
        }
        Ok(())
    }

    fn read(&self, number: usize, machine: &mut dyn Machine) -> Result<StoredCopy, DiskError> {
        let mut sectors = vec![[0; SECTOR]];
        machine.read(first_sector(number), &mut sectors)?;
        let (header, _) = Header::read_from_prefix(&sectors[0]).map_err(|_| DiskError)?;
        if let Some(length) = header.copy_length() {
            sectors.resize(length.div_ceil(SECTOR), [0; _]);
            machine.read(first_sector(number), &mut sectors)?;
        }
        let whole = header.decrypt(&self.cipher, sectors.as_flattened()).and_then(|contents| {
            let writes = Seeds::read_from_prefix(&contents).ok()?.0.writes.get();
            Some(StoredCopy::Whole { header, writes, contents })
        });
        Ok(whole.unwrap_or(match header.is_recognisable() {
            true => StoredCopy::Unreadable(header),
            false => StoredCopy::Blank,
        }))
    }
}

/// Returns the number and the contents of the copy to use, or `None` if every copy is blank.
fn best_of(copies: &[StoredCopy; 3]) -> Result<Option<(usize, &Vec<u8>)>, Error> {
    use StoredCopy::{Blank, Failed, Unreadable, Whole};
    match copies {
        [Whole { writes: first, .. }, Whole { writes, contents, .. }, _] if writes > first => {
            Ok(Some((1, contents)))
        }
        [Whole { contents, .. }, ..] => Ok(Some((0, contents))),
        [_, Whole { contents, .. }, _] => Ok(Some((1, contents))),
        // A later release has written both main copies, so the backup is out of date.
        [Unreadable(first), Unreadable(second), _]
            if first.other_version().is_some()
                && first.other_version() == second.other_version() =>
        {
            Err(Error::StoreLocked)
        }
        [.., Whole { contents, .. }] => Ok(Some((BACKUP, contents))),
        [Blank, Blank, Blank] => Ok(None),
        _ if copies.iter().any(|copy| matches!(copy, Failed)) => Err(Error::StoreFailed),
        _ => Err(Error::StoreLocked),
    }
}

fn first_sector(number: usize) -> u64 {
    number as u64 * COPY_SECTORS
}

fn write(number: usize, copy: &[u8], machine: &mut dyn Machine) -> Result<(), DiskError> {
    machine.write(first_sector(number), copy.as_chunks().0)
}

/// Zeroes a copy except its first `kept` sectors, and passes what reads back to `read_back`.
fn zero(
    number: usize,
    kept: u64,
    machine: &mut dyn Machine,
    mut read_back: impl FnMut(&[u8]),
) -> Result<(), Error> {
    let end = first_sector(number + 1);
    for first in (first_sector(number) + kept..end).step_by(RUN) {
        let mut run = vec![[0; SECTOR]; RUN.min((end - first) as usize)];
        machine.write(first, &run).map_err(|_| Error::StoreFailed)?;
        run.fill([0xff; SECTOR]);
        machine.read(first, &mut run).map_err(|_| Error::StoreFailed)?;
        read_back(run.as_flattened());
    }
    Ok(())
}
