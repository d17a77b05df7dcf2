//! A verifier that follows `docs/protocol.md` and `docs/formats.md` by their offsets.
//!
//! It shares no code with the product, not even a cipher. If the product and the documents part
//! ways, or two implementations of a MAC do, it stops agreeing with the device.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hmac_sha256::{HKDF, HMAC};
use simon_speck::{simon, speck};

/// The algorithms' names, in order of code from one.
pub const MACS: [&str; 5] = ["hmac-sha256", "blake2s", "aes-cbc", "speck", "simon"];

const MESSAGES: [&str; 5] = ["hello", "welcome", "request", "report", "refusal"];

/// A key, and each region's address and bytes.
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
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(address)?;
        socket.set_read_timeout(Some(crate::PATIENCE))?;
        Ok(Self { key, regions, socket })
    }

    /// Whether the device measures every region as the reference has it.
    pub fn trusts_all(&self, mac: &str) -> Result<bool> {
        let memory: Vec<u8> = self.regions.iter().flat_map(|(_, bytes)| bytes).copied().collect();
        let set = (1_u128 << self.regions.len()) - 1;
        self.trusts(mac, [1, 0], set.to_be_bytes(), &memory)
    }

    /// Whether the device measures these offsets of one region as the reference has them.
    pub fn trusts_range(
        &self,
        mac: &str,
        region: u8,
        offsets: std::ops::Range<usize>,
    ) -> Result<bool> {
        let (base, bytes) = &self.regions[usize::from(region)];
        let [start, end] = [offsets.start, offsets.end].map(|at| u128::from(base + at as u64));
        self.trusts(mac, [2, region], (start << 64 | end).to_be_bytes(), &bytes[offsets])
    }

    fn trusts(
        &self,
        mac: &str,
        scope: [u8; 2],
        selection: [u8; 16],
        memory: &[u8],
    ) -> Result<bool> {
        let nonce = *b"a second opinion";
        let (_, welcome) = self.exchange(1, &[&nonce[..], &[0; 60]].concat())?;
        ensure!(welcome.len() == 112 && welcome[8..24] == nonce);

        let code = MACS.iter().position(|name| *name == mac).context("unknown MAC")? as u8 + 1;
        let (now, boot_id) = (&welcome[48..56], &welcome[24..48]);
        let body = [&[code, 1][..], &scope, now, boot_id, &nonce, &selection, &[0; 24]].concat();
        let (request, report) = self.exchange(3, &body)?;
        let tag = &request[96..];
        ensure!(report.len() == 152 && report[8..40] == *tag);
        ensure!(report[80..88] == (memory.len() as u64).to_be_bytes());

        let key = derive(&self.key, &[b"measure ", mac.as_bytes(), b" ", tag].concat());
        Ok(report[40..72] == measure(mac, &key, &[&request, memory].concat())?)
    }

    /// Sends a message of one type, and returns it and the authentic reply of the next type.
    fn exchange(&self, kind: u8, body: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
        let message = self.seal(kind, body);
        self.socket.send(&message)?;
        let mut reply = vec![0; 2048];
        let length = self.socket.recv(&mut reply)?;
        reply.truncate(length);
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

/// The key with this `info`.
pub fn derive(device_key: &[u8], info: &[u8]) -> [u8; 32] {
    let mut key = [0; 32];
    HKDF::expand(&mut key, HKDF::extract(b"HYDRA 1", device_key), info);
    key
}

/// The measurement of `message`.
pub fn measure(mac: &str, key: &[u8; 32], message: &[u8]) -> Result<[u8; 32]> {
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
        _ => anyhow::bail!("unknown MAC"),
    };
    output.resize(32, 0);
    Ok(output[..].try_into()?)
}
