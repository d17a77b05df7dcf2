//! Tests the MACs against published known answers, read from the folder in `HYDRA_VECTORS`.

use cipher::{BlockCipherEncrypt, KeyInit};
use hydra_mac::{Algorithm, Mac, Simon64_128, Speck64_128};

fn rows<const N: usize>(file: &str) -> Vec<[Vec<u8>; N]> {
    let folder = std::env::var("HYDRA_VECTORS").expect("HYDRA_VECTORS names the folder");
    let text = std::fs::read_to_string(format!("{folder}/{file}")).expect(file);
    let rows: Vec<_> = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split('\t').map(|field| hex::decode(field).unwrap()).collect::<Vec<_>>())
        .map(|fields| fields.try_into().unwrap())
        .collect();
    assert!(!rows.is_empty(), "{file} has no rows");
    rows
}

fn mac(algorithm: Algorithm, key: &[u8; 32], message: &[u8]) -> Vec<u8> {
    let mut mac = Mac::new(algorithm, key, &[], message.len() as u64);
    mac.update(message);
    mac.finish().to_vec()
}

fn check_cipher<C: KeyInit + BlockCipherEncrypt>(file: &str) {
    for [key, message, output] in rows(file) {
        let mut block = message.as_slice().try_into().unwrap();
        C::new_from_slice(&key).unwrap().encrypt_block(&mut block);
        assert_eq!(block.as_slice(), output);
    }
}

#[test]
#[ignore = "needs HYDRA_VECTORS"]
fn hmac_sha256() {
    // Our keys have 32 bytes. HMAC pads a shorter one with zeros, and a longer one never occurs.
    let mut rows = rows("hmac_sha256.tsv");
    rows.retain(|[key, _, _]| key.len() <= 32);
    assert!(!rows.is_empty());
    for [mut key, message, output] in rows {
        key.resize(32, 0);
        assert_eq!(mac(Algorithm::HmacSha256, &key.try_into().unwrap(), &message), output);
    }
}

#[test]
#[ignore = "needs HYDRA_VECTORS"]
fn blake2s() {
    for [key, message, output] in rows("blake2s_keyed.tsv") {
        assert_eq!(mac(Algorithm::Blake2s, &key.try_into().unwrap(), &message), output);
    }
}

#[test]
#[ignore = "needs HYDRA_VECTORS"]
fn speck() {
    check_cipher::<Speck64_128>("speck64_128.tsv");
}

#[test]
#[ignore = "needs HYDRA_VECTORS"]
fn simon() {
    check_cipher::<Simon64_128>("simon64_128.tsv");
}
