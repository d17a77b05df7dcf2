//! Tests the streaming interface, and the designers' own vectors for the two small ciphers.

use cipher::{BlockCipherEncrypt, KeyInit};
use hydra_mac::{Algorithm, Mac, Output, Simon64_128, Speck64_128};

fn mac(algorithm: Algorithm, pieces: &[&[u8]]) -> Output {
    let length = pieces.iter().map(|piece| piece.len() as u64).sum();
    let mut mac = Mac::new(algorithm, &[9; 32], &[], length);
    pieces.iter().for_each(|piece| mac.update(piece));
    mac.finish()
}

#[test]
fn the_result_does_not_depend_on_how_the_message_is_cut() {
    let message: Vec<u8> = (0..140).collect();
    for algorithm in Algorithm::ALL {
        let whole = mac(algorithm, &[&message]);
        for a in 0..=message.len() {
            for b in a..=message.len().min(a + 20) {
                let pieces = [&message[..a], &message[a..b], &message[b..]];
                assert_eq!(mac(algorithm, &pieces), whole, "{algorithm} cut at {a} and {b}");
            }
        }
    }
}

#[test]
fn trailing_zeros_change_the_result() {
    for algorithm in Algorithm::ALL {
        assert_ne!(mac(algorithm, &[b"abc"]), mac(algorithm, &[b"abc\0"]), "{algorithm}");
    }
}

#[test]
fn the_designers_vectors_hold() {
    let key = 0x1b1a1918_13121110_0b0a0908_03020100_u128.to_le_bytes().into();
    let mut block = 0x656b696c_20646e75_u64.to_le_bytes().into();
    Simon64_128::new(&key).encrypt_block(&mut block);
    assert_eq!(u64::from_le_bytes(block.0), 0x44c8fc20_b9dfa07a);

    let mut block = 0x3b726574_7475432d_u64.to_le_bytes().into();
    Speck64_128::new(&key).encrypt_block(&mut block);
    assert_eq!(u64::from_le_bytes(block.0), 0x8c6fa548_454e028b);
}
