//! A second verifier, written from `docs/reference/protocol.md` and `docs/reference/formats.md`.
//!
//! This verifier shares no code with the product, not even a cipher. It stops agreeing with the
//! device if the product departs from the documents, or if two implementations of a MAC differ.

use std::net::{SocketAddr, UdpSocket};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hmac_sha256::{HKDF, HMAC, Hash};
use poly1305::Poly1305;
use poly1305::universal_hash::KeyInit;
use simon_speck::{simon, speck};

/// The algorithms' names, in order of code from one.
pub const MACS: [&str; 7] =
    ["hmac-sha256", "blake2s", "aes-cbc", "speck", "simon", "gmac", "poly1305"];

/// The messages' names, in order of type from one.
pub const MESSAGES: [&str; 9] =
    ["hello", "welcome", "request", "report", "refusal", "unlock", "unlocked", "inspect", "nodes"];

/// A verifier for one device. `regions` has each region's address and bytes.
pub struct SecondVerifier {
    key: Vec<u8>,
    regions: Vec<(u64, Vec<u8>)>,
    socket: UdpSocket,
}

impl SecondVerifier {
    /// Reads a key file and a reference, for the device at `address`.
    pub fn new(key: &Path, reference: &Path, address: SocketAddr) -> Result<Self> {
        let key =
            hex::decode(std::fs::read_to_string(key)?.trim().trim_start_matches("hydra-key-v1:"))?;
        let file = std::fs::read(reference)?;
        let (index, mut rest) =
            file[16..].split_at(u32::from_be_bytes(file[12..16].try_into()?) as usize);
        let index: serde_json::Value = serde_json::from_slice(index)?;
        let mut regions = Vec::new();
        for region in index["regions"].as_array().context("no regions")? {
            let [start, end] = ["start", "end"].map(|field| region[field].as_u64().unwrap_or(0));
            let bytes = rest.split_off(..(end - start) as usize).context("cut short")?;
            regions.push((start, bytes.to_vec()));
        }
        let socket = crate::udp_socket()?;
        socket.connect(address)?;
        Ok(Self { key, regions, socket })
    }

    /// Returns whether the device's measurement of all regions matches the reference.
    pub fn trusts_all(&self, mac: &str) -> Result<bool> {
        self.trusts(mac, [1, 0], self.all(), 0, |_| self.memory())
    }

    /// Returns whether the device's measurement of a range of one region matches the reference.
    pub fn trusts_range(
        &self,
        mac: &str,
        region: u8,
        offsets: std::ops::Range<usize>,
    ) -> Result<bool> {
        let (base, bytes) = &self.regions[usize::from(region)];
        let [start, end] = [offsets.start, offsets.end].map(|at| u128::from(base + at as u64));
        self.trusts(mac, [2, region], start << 64 | end, 0, |_| bytes[offsets].to_vec())
    }

    /// Does what [`Self::trusts_all`] does, in shuffled order. Every region must have small pages.
    pub fn trusts_shuffled(&self) -> Result<bool> {
        self.trusts(MACS[0], [1, 0], self.all(), 1, |tag| {
            let key = derive(&self.key, &[b"shuffle ", tag].concat());
            let memory = self.memory();
            let pages: Vec<_> = memory.chunks(4096).collect();
            (0..pages.len())
                .flat_map(|index| pages[permute(&key, index, pages.len())])
                .copied()
                .collect()
        })
    }

    /// Does what [`Self::trusts_all`] does, by the roots of freshly hashed trees.
    pub fn trusts_trees(&self) -> Result<bool> {
        let root = |(_, bytes): &(u64, Vec<u8>)| tree(bytes).pop().unwrap_or_default().concat();
        self.trusts(MACS[0], [1, 0], self.all(), 2, |_| {
            self.regions.iter().flat_map(root).collect()
        })
    }

    /// Returns which of the 16 pages below a node of the device's tree differ from the reference.
    pub fn differing_pages(&self, region: u8, parent: u32) -> Result<Vec<usize>> {
        let body = [&[region, 0, 0, 0][..], &parent.to_be_bytes(), &[0; 312]].concat();
        let (inspect, nodes) = self.exchange(8, &body)?;
        ensure!(nodes.len() == 356 && nodes[4..36] == inspect[324..]);
        let key = derive(&self.key, &[b"fingerprint ", &inspect[324..]].concat());
        let pages =
            self.regions[usize::from(region)].1.chunks(4096).skip(16 * parent as usize).take(16);
        let differs = |(position, page): &(usize, &[u8])| {
            let expected =
                HMAC::mac([&nodes[60..68], &[*position as u8], &Hash::hash(page)].concat(), key);
            nodes[68 + 16 * position..][..8] != expected[..8]
        };
        Ok(pages.enumerate().filter(differs).map(|(position, _)| position).collect())
    }

    fn all(&self) -> u128 {
        (1 << self.regions.len()) - 1
    }

    fn memory(&self) -> Vec<u8> {
        self.regions.iter().flat_map(|(_, bytes)| bytes).copied().collect()
    }

    /// Makes one attestation, and returns whether it matches. Given the request's tag, `expected`
    /// returns the bytes that follow the request in the measurement's input.
    fn trusts(
        &self,
        mac: &str,
        scope: [u8; 2],
        selection: u128,
        options: u8,
        expected: impl FnOnce(&[u8]) -> Vec<u8>,
    ) -> Result<bool> {
        let nonce = *b"a second opinion";
        let (_, welcome) = self.exchange(1, &[&nonce[..], &[0; 60]].concat())?;
        ensure!(welcome.len() == 112 && welcome[8..24] == nonce);

        let code = MACS.iter().position(|name| *name == mac).context("unknown MAC")? as u8 + 1;
        let now = &welcome[48..56];
        let boot_id = &welcome[24..48];
        let selection = selection.to_be_bytes();
        let body = [
            &[code, 8][..],
            &scope,
            now,
            boot_id,
            &nonce,
            &selection,
            &[0; 12],
            &[options],
            &[0; 11],
        ];
        let (request, report) = self.exchange(3, &body.concat())?;
        let tag = &request[96..];
        ensure!(report.len() == 216 && report[8..40] == *tag && report[120] == 1);

        let key = derive(&self.key, &[b"measure ", mac.as_bytes(), b" ", tag].concat());
        Ok(report[40..72] == measure(mac, &key, &request, &expected(tag))?)
    }

    /// Sends a message of one type, and returns it and the authentic reply of the next type.
    fn exchange(&self, kind: u8, body: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
        let message = self.seal(kind, body);
        self.socket.send(&message)?;
        let reply = crate::receive(&self.socket)?;
        let length = reply.len();
        ensure!(reply == self.seal(kind + 1, &reply[4..length - 32]), "bad reply {reply:02x?}");
        Ok((message, reply))
    }

    fn seal(&self, kind: u8, body: &[u8]) -> Vec<u8> {
        let message = [&[b'H', b'Y', 1, kind], body].concat();
        let key = derive(&self.key, format!("tag {}", MESSAGES[usize::from(kind) - 1]).as_bytes());
        let tag = HMAC::mac([&[kind], &message[..]].concat(), key);
        [message, tag.to_vec()].concat()
    }
}

/// Derives the key whose HKDF `info` is `info`.
pub fn derive(device_key: &[u8], info: &[u8]) -> [u8; 32] {
    let mut key = [0; 32];
    HKDF::expand(&mut key, HKDF::extract(b"HYDRA 1", device_key), info);
    key
}

/// Returns the levels of a region's hash tree, from its pages up to its root.
pub fn tree(bytes: &[u8]) -> Vec<Vec<[u8; 32]>> {
    let above = |level: &Vec<[u8; 32]>| {
        let groups = level.chunks(16).map(|group| Hash::hash(group.as_flattened()));
        (level.len() > 1).then(|| groups.collect())
    };
    std::iter::successors(Some(bytes.chunks(4096).map(Hash::hash).collect()), above).collect()
}

fn permute(key: &[u8; 32], index: usize, count: usize) -> usize {
    let h = (0..).find(|h| 1 << (2 * h) >= count).unwrap_or(0);
    let mut cipher = libaes::Cipher::new_256(key);
    cipher.set_auto_padding(false);
    let feistel = |x: &usize| {
        Some((0..8_u64).fold(*x, |x, round| {
            let left = x >> h;
            let right = x % (1 << h);
            let block =
                cipher.cbc_encrypt(&[0; 16], &[round.to_be_bytes(), right.to_be_bytes()].concat());
            let f = usize::from_be_bytes(block.as_chunks().0[1]) % (1 << h);
            (right << h) + (left ^ f)
        }))
    };
    std::iter::successors(Some(index), feistel).skip(1).find(|x| *x < count).unwrap_or(index)
}

/// Computes GHASH of associated data alone, bit by bit as in NIST SP 800-38D.
fn ghash(key: u128, data: &[u8]) -> [u8; 16] {
    let mut blocks = data.to_vec();
    blocks.resize(data.len().next_multiple_of(16), 0);
    blocks.extend((data.len() as u128 * (8 << 64)).to_be_bytes());
    let shift = |v: &u128| Some((v >> 1) ^ ((v & 1) * (0xe1 << 120)));
    let shifted = Vec::from_iter(std::iter::successors(Some(key), shift).take(128));
    let times_key = |x: u128| {
        (0..128).fold(0, |z, bit| z ^ (x >> (127 - bit) & 1).wrapping_neg() & shifted[bit])
    };
    let absorb = |y: u128, block: &[u8; 16]| times_key(y ^ u128::from_be_bytes(*block));
    blocks.as_chunks().0.iter().fold(0, absorb).to_be_bytes()
}

/// Derives the key of a one-time MAC's polynomial.
pub fn polynomial_key(key: &[u8; 32]) -> [u8; 32] {
    HMAC::mac([1], key)
}

/// Computes the measurement of `memory` for a request.
pub fn measure(mac: &str, key: &[u8; 32], request: &[u8], memory: &[u8]) -> Result<[u8; 32]> {
    let message = &[request, memory].concat();
    let inner = polynomial_key(key);
    let hidden = |value: &[u8]| {
        HMAC::mac([&[2], request, &(memory.len() as u64).to_be_bytes(), value].concat(), key)
            .to_vec()
    };
    let padded = |block: usize| {
        let length = (message.len() as u128).to_be_bytes();
        let mut padded = [&length[16 - block..], message].concat();
        padded.resize(padded.len().next_multiple_of(block), 0);
        padded
    };
    let small_cbc = |encrypt: &dyn Fn(u64) -> u64| {
        let step = |chain: u64, block: &[u8; 8]| encrypt(chain ^ u64::from_le_bytes(*block));
        padded(8).as_chunks().0.iter().fold(0, step).to_le_bytes().to_vec()
    };
    let [k0, k1, k2, k3] = std::array::from_fn(|n| u32::from_le_bytes(key.as_chunks().0[n]));
    let mut output = match mac {
        "hmac-sha256" => HMAC::mac(message, key).to_vec(),
        "blake2s" => blake2s_simd::Params::new().key(key).hash(message).as_bytes().to_vec(),
        "aes-cbc" => {
            let mut cipher = libaes::Cipher::new_256(key);
            cipher.set_auto_padding(false);
            let ciphertext = cipher.cbc_encrypt(&[0; 16], &padded(16));
            ciphertext[ciphertext.len() - 16..].to_vec()
        }
        "speck" => {
            let schedule = speck::speck_b64_k128_key_schedule(k0, k1, k2, k3);
            small_cbc(&|block| speck::speck_b64_k128_encrypt(&schedule, block))
        }
        "simon" => {
            let schedule = simon::simon_b64_k128_key_schedule(k0, k1, k2, k3);
            small_cbc(&|block| simon::simon_b64_k128_encrypt(&schedule, block))
        }
        "gmac" => hidden(&ghash(u128::from_be_bytes(inner.as_chunks().0[0]), memory)),
        "poly1305" => hidden(&Poly1305::new(&inner.into()).compute_unpadded(memory)),
        _ => anyhow::bail!("unknown MAC"),
    };
    output.resize(32, 0);
    Ok(output[..].try_into()?)
}
