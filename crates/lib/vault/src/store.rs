//! All that outlasts a boot, in two encrypted copies on the card. `docs/formats.md` describes them.
//!
//! Each change writes both, one after the other. So a cut leaves the old contents or the new, one
//! damaged copy loses nothing, and no copy keeps what has been deleted.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use aes_gcm_siv::aead::{Aead, Payload};
use aes_gcm_siv::{Aes256GcmSiv, KeyInit};
use hydra_block::{DiskError, RUN, SECTOR};
use hydra_evidence::orders::{COPY_SECTORS, EMPTY_SECTORS};
use hydra_vault_client::{Error, Flags, Kind};
use sha2::{Digest, Sha256};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::machine::{Boot, Machine};
use crate::random::Random;

/// The first bytes of a copy: its name, and the version of its format.
const NAME: &[u8; 8] = b"HYDRAVLT";
const VERSION: [u8; 4] = [0, 0, 0, 1];

hydra_layout::layouts! {
    /// In front of a copy's ciphertext, and authenticated with it.
    struct Header {
        name: [u8; 8],
        version: [u8; 4],
        length: U32,
        nonce: [u8; 12],
    }

    /// The start of the contents. The items follow.
    pub struct Seeds {
        /// Rises with each change.
        pub writes: U64,
        /// One if `signer` came from the hardware.
        pub is_generated: u8,
        /// Goes into the key that signs evidence.
        pub signer: [u8; 32],
        /// Goes into the keys that seal. An erase replaces it.
        pub sealing: [u8; 32],
    }

    /// In front of an item's owner, name and bytes.
    struct ItemHeader {
        kind: u8,
        flags: u8,
        lengths: [U16; 3],
    }
}

/// A key, or some data.
#[derive(Clone)]
pub struct Item {
    /// The name of its domain, which this release may not have.
    pub owner: String,
    pub name: String,
    pub kind: Kind,
    pub flags: Flags,
    pub bytes: Vec<u8>,
}

/// The card's two copies.
pub struct Store {
    cipher: Aes256GcmSiv,
    /// The copy to write first, because the other is at least as good.
    spare: u64,
}

/// What one copy holds.
enum Copy {
    Blank,
    Unreadable,
    Whole(Seeds, Vec<Item>),
}

impl Store {
    pub fn new(boot: &Boot) -> Self {
        Self { cipher: Aes256GcmSiv::new(&boot.derive(&[], &[b"store"]).into()), spare: 0 }
    }

    /// What the card holds, or `None` if it has never had a whole store. A copy that is behind is mended.
    pub fn load(
        &mut self,
        random: &mut Random,
        machine: &mut dyn Machine,
    ) -> Result<Option<(Seeds, Vec<Item>)>, Error> {
        let copies = [0, 1].map(|number| self.read(number, machine));
        let rank = |copy: &Result<Copy, DiskError>| match copy {
            Ok(Copy::Whole(seeds, _)) => Some(seeds.writes.get()),
            _ => None,
        };
        let (are_alike, best) =
            (rank(&copies[0]) == rank(&copies[1]), rank(&copies[1]) > rank(&copies[0]));
        self.spare = u64::from(!best);
        let [first, second] = copies;
        match if best { (second, first) } else { (first, second) } {
            (Ok(Copy::Whole(seeds, items)), _) => {
                if !are_alike {
                    // The copy that was read stays as it is, so a failure here loses nothing.
                    let _ = machine.write(
                        self.spare * COPY_SECTORS,
                        self.encode(&seeds, items.iter(), random)?.as_chunks().0,
                    );
                }
                Ok(Some((seeds, items)))
            }
            (Err(DiskError), _) | (_, Err(DiskError)) => Err(Error::StoreFailed),
            (Ok(Copy::Unreadable), Ok(Copy::Unreadable)) => Err(Error::StoreLocked),
            // The very first write may have been cut. Another cut must leave one copy blank again.
            (_, Ok(second)) => {
                self.spare = matches!(second, Copy::Unreadable).into();
                Ok(None)
            }
        }
    }

    /// Returns once one copy has the new contents, and the other has been tried.
    pub fn save<'a>(
        &mut self,
        seeds: &Seeds,
        items: impl Iterator<Item = &'a Item>,
        random: &mut Random,
        machine: &mut dyn Machine,
    ) -> Result<(), Error> {
        let bytes = self.encode(seeds, items, random)?;
        let mut write = |copy: u64| machine.write(copy * COPY_SECTORS, bytes.as_chunks().0);
        write(self.spare).map_err(|_| Error::StoreFailed)?;
        if write(1 - self.spare).is_err() {
            self.spare = 1 - self.spare;
        }
        Ok(())
    }

    /// Zeroes what a store without items leaves over, and reads that back into `proof`.
    pub fn wipe(mut proof: Sha256, machine: &mut dyn Machine) -> Result<[u8; 32], DiskError> {
        let mut sectors = vec![[0; SECTOR]; RUN];
        for end in [COPY_SECTORS, 2 * COPY_SECTORS] {
            for first in (end - COPY_SECTORS + EMPTY_SECTORS..end).step_by(RUN) {
                let run = &mut sectors[..RUN.min((end - first) as usize)];
                machine.write(first, &vec![[0; SECTOR]; run.len()])?;
                machine.read(first, run)?;
                proof.update(run.as_flattened());
            }
        }
        Ok(proof.finalize().into())
    }

    fn read(&self, copy: u64, machine: &mut dyn Machine) -> Result<Copy, DiskError> {
        let mut sectors = vec![[0; SECTOR]];
        machine.read(copy * COPY_SECTORS, &mut sectors)?;
        let (header, _) = Header::read_from_prefix(&sectors[0]).map_err(|_| DiskError)?;
        let end = size_of::<Header>() + header.length.get() as usize;
        if header.name != *NAME {
            return Ok(Copy::Blank);
        } else if header.version != VERSION || end > COPY_SECTORS as usize * SECTOR {
            return Ok(Copy::Unreadable);
        }
        sectors.resize(end.div_ceil(SECTOR), [0; _]);
        machine.read(copy * COPY_SECTORS, &mut sectors)?;
        let (aad, msg) = sectors.as_flattened()[..end].split_at(size_of::<Header>());
        let contents = self.cipher.decrypt(&header.nonce.into(), Payload { msg, aad });
        Ok(contents.ok().and_then(|contents| decode(&contents)).unwrap_or(Copy::Unreadable))
    }

    /// A copy, in whole sectors.
    fn encode<'a>(
        &self,
        seeds: &Seeds,
        items: impl Iterator<Item = &'a Item>,
        random: &mut Random,
    ) -> Result<Vec<u8>, Error> {
        const TAG: usize = 16;
        let mut contents = seeds.as_bytes().to_vec();
        for Item { owner, name, kind, flags, bytes } in items {
            let fields = [owner.as_bytes(), name.as_bytes(), bytes];
            let lengths = fields.map(|field| (field.len() as u16).into());
            contents
                .extend(ItemHeader { kind: *kind as u8, flags: flags.0 as u8, lengths }.as_bytes());
            fields.into_iter().for_each(|field| contents.extend(field));
        }
        let length = ((contents.len() + TAG) as u32).into();
        let header = Header { name: *NAME, version: VERSION, length, nonce: random.bytes() };
        let payload = Payload { msg: &contents, aad: header.as_bytes() };
        let sealed =
            self.cipher.encrypt(&header.nonce.into(), payload).map_err(|_| Error::OverQuota)?;
        let mut copy = [header.as_bytes(), &sealed].concat();
        copy.resize(copy.len().next_multiple_of(SECTOR), 0);
        Some(copy)
            .filter(|copy| copy.len() <= COPY_SECTORS as usize * SECTOR)
            .ok_or(Error::OverQuota)
    }
}

fn decode(contents: &[u8]) -> Option<Copy> {
    let ((seeds, mut rest), mut items) = (Seeds::read_from_prefix(contents).ok()?, Vec::new());
    while !rest.is_empty() {
        let header =
            ItemHeader::read_from_bytes(rest.split_off(..size_of::<ItemHeader>())?).ok()?;
        let [owner, name, bytes] =
            header.lengths.map(|length| rest.split_off(..usize::from(length)));
        items.push(Item {
            owner: str::from_utf8(owner?).ok()?.into(),
            name: str::from_utf8(name?).ok()?.into(),
            kind: Kind::from_code(header.kind.into())?,
            flags: Flags(header.flags.into()),
            bytes: bytes?.into(),
        });
    }
    Some(Copy::Whole(seeds, items))
}
