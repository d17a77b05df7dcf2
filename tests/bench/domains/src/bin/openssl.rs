//! Times the assembly routines of Debian's arm64 OpenSSL, with nothing around them.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "calls OpenSSL")]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Clock, Domain, mapping};

/// An `AES_KEY`.
type Schedule = [u32; 61];

#[link(name = "crypto", kind = "static")]
unsafe extern "C" {
    fn sha256_block_data_order(state: &mut [u32; 8], input: *const u8, blocks: usize);
    fn aes_v8_set_encrypt_key(key: &[u8; 32], bits: i32, schedule: &mut Schedule) -> i32;
    fn aes_v8_cbc_encrypt(
        input: *const u8,
        output: *mut u8,
        length: usize,
        schedule: &Schedule,
        iv: &mut [u8; 16],
        encrypt: i32,
    );
}

/// What OpenSSL would find by probing a Cortex-A53: NEON, AES, SHA-1, SHA-256 and PMULL.
#[unsafe(export_name = "OPENSSL_armcap_P")]
static CAPABILITIES: u32 = 0b11_1101;

/// The nanoseconds for SHA-256 and for AES-256-CBC, over the whole input.
#[used]
static TIMES: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];

hydra_microkit::domain!(OpenSsl);

struct OpenSsl;

impl Domain for OpenSsl {
    fn init() -> Self {
        let (input, clock) = (mapping!("input").into_raw(), Clock::default());
        let (bytes, length, mut schedule) = (input.cast().as_ptr(), input.len(), [0; _]);
        // SAFETY: The input is whole pages that only this domain maps, and CBC may work in place.
        unsafe {
            aes_v8_set_encrypt_key(&[1; _], 256, &mut schedule);
            let start = clock.now_ns();
            sha256_block_data_order(&mut [0; _], bytes, length / 64);
            let middle = clock.now_ns();
            aes_v8_cbc_encrypt(bytes, bytes, length, &schedule, &mut [0; _], 1);
            TIMES[1].store(clock.now_ns() - middle, SeqCst);
            TIMES[0].store(middle - start, SeqCst);
        }
        Self
    }

    fn notified(&mut self, _: Channel) {}
}
