//! Times the assembly routines of Debian's arm64 OpenSSL, with nothing around them.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "calls OpenSSL")]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Clock, Domain, mapping};

/// An `AES_KEY`.
type Schedule = [u32; 61];

type Poly1305 = [u64; 24];
type Blocks = unsafe extern "C" fn(state: &mut Poly1305, input: *const u8, length: usize, pad: u32);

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
    fn gcm_init_v8(table: &mut [u128; 16], key: &[u64; 2]);
    fn gcm_ghash_v8(sum: &mut [u64; 2], table: &[u128; 16], input: *const u8, length: usize);
    /// It chooses the routines for this processor.
    fn poly1305_init(
        state: &mut Poly1305,
        key: &[u8; 16],
        routines: &mut [Option<Blocks>; 2],
    ) -> i32;
}

/// What OpenSSL would find by probing a Cortex-A53: NEON, AES, SHA-1, SHA-256 and PMULL.
#[unsafe(export_name = "OPENSSL_armcap_P")]
static CAPABILITIES: u32 = 0b11_1101;

/// The nanoseconds for SHA-256, AES-256-CBC, GHASH and Poly1305, over the whole input.
#[used]
static TIMES: [AtomicU64; 4] = [const { AtomicU64::new(0) }; _];

hydra_microkit::domain!(OpenSsl);

struct OpenSsl;

impl Domain for OpenSsl {
    fn init() -> Self {
        let (input, clock) = (mapping!("input").into_raw(), Clock::default());
        let (bytes, length, mut schedule) = (input.cast().as_ptr(), input.len(), [0; _]);
        let (mut table, mut state, mut routines) = ([0; _], [0; _], [None; _]);
        let time = |index: usize, work: &mut dyn FnMut()| {
            let start = clock.now_ns();
            work();
            TIMES[index].store(clock.now_ns() - start, SeqCst);
        };
        // SAFETY: The input is whole pages that only this domain maps, and CBC may work in place.
        unsafe {
            aes_v8_set_encrypt_key(&[1; _], 256, &mut schedule);
            gcm_init_v8(&mut table, &[1; _]);
            poly1305_init(&mut state, &[1; _], &mut routines);
            let poly1305 = routines[0].expect("it has chosen one");
            time(0, &mut || sha256_block_data_order(&mut [0; _], bytes, length / 64));
            time(1, &mut || aes_v8_cbc_encrypt(bytes, bytes, length, &schedule, &mut [0; _], 1));
            time(2, &mut || gcm_ghash_v8(&mut [0; _], &table, bytes, length));
            time(3, &mut || poly1305(&mut state, bytes, length, 1));
        }
        Self
    }

    fn notified(&mut self, _: Channel) {}
}
