//! Derives a device's keys from `docs/reference/protocol.md` alone, and searches a dump of RAM for
//! them in every form that they can take.

use std::collections::{BTreeSet, HashMap};

use hmac_sha256::HKDF;
use hydra_protocol::PAGE;
use miniz_oxide::inflate::core::inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress};

use crate::Dump;
use crate::second_verifier::{MESSAGES, polynomial_key};

/// The unit of the search: half a key. The 64-bit ciphers use no more than that, and a match of
/// this length does not happen by chance.
type Piece = [u8; 16];

/// The key-derivation labels of commands and responses.
const COMMAND_LABELS: [&str; 2] = ["order", "receipt"];

/// SHA-256's initial state.
const FIRST_STATE: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

/// What to search for.
pub struct Secrets {
    root: [u8; 32],
    pieces: HashMap<Piece, String>,
    /// A quick filter: for each pair of bytes, whether any piece starts with that pair.
    starts: Vec<bool>,
}

/// A secret's name, and the physical address of a copy.
pub type Copies = BTreeSet<(String, u64)>;

impl Secrets {
    /// Searches for the device key, and for the derived keys that last as long as it does.
    pub fn new(key: &[u8; 32]) -> Self {
        let root = HKDF::extract("HYDRA 1", key);
        let mut secrets = Self { root, ..Self::of(&[]) };
        secrets.add("device key", *key);
        secrets.add("root", root);
        MESSAGES
            .iter()
            .chain(&COMMAND_LABELS)
            .for_each(|name| secrets.derive(&format!("tag {name}"), &[]));
        secrets
    }

    /// Searches for these keys alone. Each is also sought backwards, as a big number holds it.
    pub fn of(keys: &[(&str, [u8; 32])]) -> Self {
        let mut secrets =
            Self { root: [0; _], pieces: HashMap::new(), starts: vec![false; 1 << 16] };
        for (name, mut key) in keys.iter().copied() {
            secrets.add(name, key);
            key.reverse();
            secrets.add(name, key);
        }
        secrets
    }

    /// Adds the key whose `info` is `name` and then `tag`.
    pub fn derive(&mut self, name: &str, tag: &[u8]) {
        let mut key = [0; 32];
        HKDF::expand(&mut key, self.root, [name.as_bytes(), tag].concat());
        self.add(name.trim(), key);
        // Add a polynomial's key as it is derived, as Poly1305 clamps it, and as GHASH stores it.
        let inner = polynomial_key(&key);
        let r = u128::from_le_bytes(inner.as_chunks().0[0]);
        let h = u128::from_be_bytes(inner.as_chunks().0[0]);
        let twisted = (h << 1) ^ ((h >> 127) * (0xc2 << 120 | 1));
        let held = [r & 0x0fff_fffc_0fff_fffc_0fff_fffc_0fff_ffff, twisted].map(u128::to_le_bytes);
        for form in [inner, held.concat().try_into().expect("two halves")] {
            self.add(name.trim(), form);
        }
    }

    /// Adds a key as it is, as HMAC pads it, and as the hash states that are as good as the key.
    /// Each form is also added with its words byte-swapped, as SHA-256 holds them.
    fn add(&mut self, name: &str, key: [u8; 32]) {
        let mut forms = vec![key.to_vec()];
        for pad in [0x36, 0x5c] {
            let mut block = [pad; 64];
            let mut state = FIRST_STATE;
            block.iter_mut().zip(key).for_each(|(byte, key)| *byte ^= key);
            sha2::block_api::compress256(&mut state, &[block]);
            forms.extend([block[..32].to_vec(), state.map(u32::to_be_bytes).concat()]);
        }
        for form in forms {
            let swapped: Vec<u8> =
                form.chunks(4).flat_map(|word| word.iter().rev().copied()).collect();
            for piece in [form, swapped].concat().as_chunks::<16>().0 {
                self.starts[usize::from(u16::from_le_bytes([piece[0], piece[1]]))] = true;
                self.pieces.insert(*piece, name.into());
            }
        }
    }

    /// Returns the name and the offset of each piece that occurs in `bytes`.
    fn find(&self, bytes: &[u8]) -> std::vec::IntoIter<(String, usize)> {
        // The tests are not optimised, and an iterator over the windows is then much slower.
        let mut found = Vec::new();
        let mut offset = 0;
        while offset + size_of::<Piece>() <= bytes.len() {
            if self.starts[usize::from(bytes[offset]) | usize::from(bytes[offset + 1]) << 8]
                && let Some(name) = self.pieces.get(&bytes[offset..][..size_of::<Piece>()])
            {
                found.push((name.clone(), offset));
            }
            offset += 1;
        }
        found.into_iter()
    }

    /// Finds every uncompressed copy in RAM.
    pub fn plain_copies(&self, dump: &Dump) -> Copies {
        let in_page = |page: &u64| {
            let bytes = [&dump.page(*page)[..], &dump.page(page + PAGE as u64)[..15]].concat();
            self.find(&bytes).map(|(name, offset)| (name, page + offset as u64)).collect::<Vec<_>>()
        };
        dump.pages.keys().flat_map(in_page).collect()
    }

    /// Finds every copy that a domain other than attest can read, whether uncompressed or in a
    /// deflate stream that starts at any byte.
    pub fn leaks(&self, dump: &Dump) -> Copies {
        let mut copies = Copies::new();
        let mut searched = BTreeSet::new();
        let mut inflater = Box::<DecompressorOxide>::default();
        let mut inflated = vec![0; 4 * PAGE];
        for (_, space) in dump.spaces.iter().filter(|(name, _)| *name != "attest") {
            for (address, page) in space.iter().filter(|(_, page)| dump.pages.contains_key(page)) {
                let next = space.get(&(address + PAGE as u64)).copied().unwrap_or(0);
                let bytes = [*dump.page(*page), *dump.page(next)].concat();
                if !searched.insert(bytes.clone()) {
                    continue;
                }
                copies.extend(
                    self.find(&bytes[..PAGE + 15]).map(|(name, at)| (name, page + at as u64)),
                );
                // Only block types 1 and 2 are compressed. Type 0 is plain, and type 3 does not
                // exist.
                for start in (0..PAGE).filter(|start| matches!(bytes[*start] >> 1 & 3, 1 | 2)) {
                    inflater.init();
                    let flags = TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
                    let (.., length) =
                        decompress(&mut inflater, &bytes[start..], &mut inflated, 0, flags);
                    let found = self.find(&inflated[..length]);
                    copies.extend(
                        found.map(|(name, _)| (format!("deflated {name}"), page + start as u64)),
                    );
                }
            }
        }
        copies
    }
}
