//! Tests the polynomials against Project Wycheproof's answers for the standards that use them.

use chacha20::ChaCha20;
use cipher::{BlockCipherEncrypt, KeyInit, KeyIvInit, StreamCipher};
use hydra_mac::{Ghash, Poly1305, Polynomial};
use wycheproof::{TestResult, aead, mac_with_nonce};

fn encrypt<C: KeyInit + BlockCipherEncrypt>(key: &[u8], block: &[u8]) -> Option<u128> {
    let mut block = block.try_into().unwrap();
    C::new_from_slice(key).ok()?.encrypt_block(&mut block);
    Some(u128::from_be_bytes(block.as_slice().try_into().unwrap()))
}

/// AES-GMAC is GHASH under the encryption of zero, masked with that of the nonce.
#[test]
fn ghash() {
    let set = mac_with_nonce::TestSet::load(mac_with_nonce::TestName::Gmac).unwrap();
    let groups = set.test_groups.iter().filter(|group| group.nonce_size == 96);
    let mut matched = 0;
    for test in groups.flat_map(|group| &group.tests) {
        let ciphers = [encrypt::<aes::Aes128>, encrypt::<aes::Aes192>, encrypt::<aes::Aes256>];
        let aes =
            |block: &[u8]| ciphers.iter().find_map(|cipher| cipher(&test.key, block)).unwrap();
        let hash_key = [aes(&[0; 16]).to_be_bytes(); 2].concat().try_into().unwrap();
        let hash = u128::from_be_bytes(Ghash::of(&hash_key, &test.msg));
        let tag = (hash ^ aes(&[&test.nonce[..], &[0, 0, 0, 1]].concat())).to_be_bytes();
        assert_eq!(tag == test.tag[..], test.result == TestResult::Valid, "case {}", test.tc_id);
        matched += usize::from(tag == test.tag[..]);
    }
    assert!(matched >= 40, "{matched}");
}

/// ChaCha20-Poly1305's tag, as in RFC 8439. Many of these cases aim at the carries.
#[test]
fn poly1305() {
    let set = aead::TestSet::load(aead::TestName::ChaCha20Poly1305).unwrap();
    let groups = set.test_groups.iter().filter(|group| group.nonce_size == 96);
    let mut matched = 0;
    for test in groups.flat_map(|group| &group.tests) {
        let mut key = [0; 32];
        let mut message = Vec::new();
        ChaCha20::new_from_slices(&test.key, &test.nonce).unwrap().apply_keystream(&mut key);
        for part in [&test.aad, &test.ct] {
            message.extend(part.iter());
            message.resize(message.len().next_multiple_of(16), 0);
        }
        message
            .extend([&test.aad, &test.ct].map(|part| (part.len() as u64).to_le_bytes()).concat());
        let tag = Poly1305::of(&key, &message);
        assert_eq!(tag == test.tag[..], test.result == TestResult::Valid, "case {}", test.tc_id);
        matched += usize::from(tag == test.tag[..]);
    }
    assert!(matched >= 250, "{matched}");
}
