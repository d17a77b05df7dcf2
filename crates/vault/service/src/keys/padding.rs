//! Pads a digest for an RSA signature, as RFC 8017 describes. Every modulus is of whole bytes.

use alloc::vec;
use alloc::vec::Vec;

use hydra_vault_client::Error;
use sha2::Digest;

use super::Bytes;
use crate::random::Random;

/// The start of the `DigestInfo` of a SHA-256 digest.
pub const SHA256_INFO: &[u8] =
    b"\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";

/// Pads a `DigestInfo` to `length` bytes by EMSA-PKCS1-v1_5, which needs eight bytes of filler.
pub fn pkcs1(info: &[u8], length: usize) -> Bytes {
    let filler = length.checked_sub(info.len() + 3).filter(|filler| *filler >= 8);
    Ok([&[0, 1], &vec![0xff; filler.ok_or(Error::TooLong)?][..], &[0], info].concat())
}

/// Pads a digest to `length` bytes by EMSA-PSS, with a salt that is as long as the digest.
pub fn pss<D: Digest>(digest: &[u8], length: usize, random: &mut Random) -> Vec<u8> {
    let salt = &random.bytes::<64>()[..digest.len()];
    let seed = D::new().chain_update([0; 8]).chain_update(digest).chain_update(salt).finalize();
    let mut block = [&vec![0; length - 2 * digest.len() - 2][..], &[1], salt].concat();
    for (counter, bytes) in (0_u32..).zip(block.chunks_mut(seed.len())) {
        let mask = D::new().chain_update(&seed).chain_update(counter.to_be_bytes()).finalize();
        bytes.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
    }
    block[0] &= 0x7f;
    [&block[..], &seed, &[0xbc]].concat()
}
