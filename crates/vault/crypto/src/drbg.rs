//! HMAC_DRBG of NIST SP 800-90A, with SHA-256.

use hmac::{Hmac, Mac};
use hydra_mac::{Sha256, hmac_sha256};

/// A generator. The standard allows it 2⁴⁸ requests of up to 64 KiB, so it is never reseeded.
pub struct HmacDrbg {
    keyed: Hmac<Sha256>,
    value: [u8; 32],
}

impl HmacDrbg {
    pub fn new(entropy: &[u8], nonce: &[u8]) -> Self {
        let mut drbg = Self { keyed: hmac_sha256(&[0; _]), value: [1; _] };
        drbg.update([entropy, nonce]);
        drbg
    }

    /// Fills `bytes`. `additional` may be empty.
    pub fn generate(&mut self, bytes: &mut [u8], additional: &[u8]) {
        if !additional.is_empty() {
            self.update([additional, &[]]);
        }
        for block in bytes.chunks_mut(self.value.len()) {
            self.value = self.tag(&[]);
            block.copy_from_slice(&self.value[..block.len()]);
        }
        self.update([additional, &[]]);
    }

    fn update(&mut self, [first, second]: [&[u8]; 2]) {
        let rounds = if first.is_empty() && second.is_empty() { 1 } else { 2 };
        for round in 0..rounds {
            self.keyed = hmac_sha256(&self.tag(&[&[round], first, second]));
            self.value = self.tag(&[]);
        }
    }

    /// Returns the HMAC of the value, followed by `parts`.
    fn tag(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = self.keyed.clone().chain_update(self.value);
        parts.iter().for_each(|part| mac.update(part));
        mac.finalize().into_bytes().into()
    }
}

#[cfg(test)]
mod tests {
    use nist_drbg_rs::{Drbg, HmacSha256Drbg, Policy};

    use super::*;

    #[test]
    fn its_output_is_that_of_another_implementation() {
        let mut ours = HmacDrbg::new(&[7; 64], &[9; 24]);
        let mut theirs = HmacSha256Drbg::new(&[7; 64], &[9; 24], &[], Policy::default()).unwrap();
        for length in 1..200 {
            let additional = &[length as u8; 8][..length % 3 * 4];
            let [mut made, mut expected] = [[0; 200]; 2];
            ours.generate(&mut made[..length], additional);
            theirs.generate_ctx(&mut expected[..length], additional).unwrap();
            assert_eq!(made, expected);
        }
    }
}
