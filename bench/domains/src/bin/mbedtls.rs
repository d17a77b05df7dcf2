//! A domain that times Debian's Mbed TLS, for comparison with the vault. The library is called
//! directly, so its figures have none of the copying and switching that the vault's have.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "calls Mbed TLS")]

#[path = "../libc.rs"]
mod libc;

use core::ffi::c_void;
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Clock, Domain, mapping};

/// The mean nanoseconds for 32 random bytes, AES-256-GCM of 8 KiB, and P-256 and RSA signatures.
#[used]
static TIMES: [AtomicU64; 4] = [const { AtomicU64::new(0) }; _];

const REPEATS: u64 = 4;

/// More than enough room for any of the library's contexts.
type Context = [u64; 256];

type Source = unsafe extern "C" fn(state: *mut c_void, bytes: *mut u8, length: usize) -> i32;

const CIPHER_AES: i32 = 2;
const ENCRYPT: i32 = 1;
const SECP256R1: i32 = 3;
const SHA256: i32 = 9;

#[link(name = "mbedcrypto", kind = "static")]
unsafe extern "C" {
    fn mbedtls_ctr_drbg_init(drbg: *mut c_void);
    fn mbedtls_ctr_drbg_seed(
        drbg: *mut c_void,
        entropy: Source,
        state: *mut c_void,
        label: *const u8,
        length: usize,
    ) -> i32;
    fn mbedtls_ctr_drbg_random(drbg: *mut c_void, bytes: *mut u8, length: usize) -> i32;
    fn mbedtls_gcm_setkey(gcm: &mut Context, cipher: i32, key: &[u8; 32], bits: u32) -> i32;
    fn mbedtls_gcm_crypt_and_tag(
        gcm: &mut Context,
        mode: i32,
        length: usize,
        nonce: *const u8,
        nonce_length: usize,
        aad: *const u8,
        aad_length: usize,
        input: *const u8,
        output: *mut u8,
        tag_length: usize,
        tag: &mut [u8; 16],
    ) -> i32;
    fn mbedtls_ecdsa_init(key: &mut Context);
    fn mbedtls_ecdsa_genkey(
        key: &mut Context,
        curve: i32,
        random: Source,
        drbg: *mut c_void,
    ) -> i32;
    fn mbedtls_ecdsa_write_signature(
        key: &mut Context,
        hash: i32,
        digest: &[u8; 32],
        length: usize,
        signature: *mut u8,
        room: usize,
        written: &mut usize,
        random: Source,
        drbg: *mut c_void,
    ) -> i32;
    fn mbedtls_rsa_init(key: &mut Context);
    fn mbedtls_rsa_gen_key(
        key: &mut Context,
        random: Source,
        drbg: *mut c_void,
        bits: u32,
        exponent: i32,
    ) -> i32;
    fn mbedtls_rsa_pkcs1_sign(
        key: &mut Context,
        random: Source,
        drbg: *mut c_void,
        hash: i32,
        length: u32,
        digest: &[u8; 32],
        signature: *mut u8,
    ) -> i32;
}

/// Gives the same seed each time, so that the search for an RSA key always takes as long.
unsafe extern "C" fn fixed_entropy(_: *mut c_void, bytes: *mut u8, length: usize) -> i32 {
    // SAFETY: The library passes a buffer of that length.
    unsafe { bytes.write_bytes(1, length) };
    0
}

hydra_microkit::domain!(MbedTls);

struct MbedTls;

impl Domain for MbedTls {
    fn init() -> Self {
        libc::start_heap(mapping!("input"));
        let clock = Clock::default();
        let mut times = TIMES.iter();
        let mut time = |work: &mut dyn FnMut() -> i32| {
            // The first call may compute tables, as the vault's does.
            assert_eq!(work(), 0);
            let start = clock.now_ns();
            (0..REPEATS).for_each(|_| assert_eq!(work(), 0));
            times.next().expect("there is room").store((clock.now_ns() - start) / REPEATS, SeqCst);
        };
        let [mut drbg, mut gcm, mut curve, mut rsa]: [Context; _] = [[0; _]; _];
        let drbg = drbg.as_mut_ptr().cast();
        let random = mbedtls_ctr_drbg_random;
        let input = [0; 8192];
        let mut output = [0; 8192];
        let output = output.as_mut_ptr();
        // SAFETY: Each context is set up before its use and stays in place. Each buffer is as long
        // as its call says or needs.
        unsafe {
            mbedtls_ctr_drbg_init(drbg);
            assert_eq!(mbedtls_ctr_drbg_seed(drbg, fixed_entropy, null_mut(), null(), 0), 0);
            time(&mut || random(drbg, output, 32));

            assert_eq!(mbedtls_gcm_setkey(&mut gcm, CIPHER_AES, &[1; _], 256), 0);
            let from = input.as_ptr();
            time(&mut || {
                mbedtls_gcm_crypt_and_tag(
                    &mut gcm,
                    ENCRYPT,
                    8192,
                    from,
                    12,
                    null(),
                    0,
                    from,
                    output,
                    16,
                    &mut [0; _],
                )
            });

            mbedtls_ecdsa_init(&mut curve);
            assert_eq!(mbedtls_ecdsa_genkey(&mut curve, SECP256R1, random, drbg), 0);
            time(&mut || {
                mbedtls_ecdsa_write_signature(
                    &mut curve,
                    SHA256,
                    &[1; _],
                    32,
                    output,
                    8192,
                    &mut 0,
                    random,
                    drbg,
                )
            });

            mbedtls_rsa_init(&mut rsa);
            assert_eq!(mbedtls_rsa_gen_key(&mut rsa, random, drbg, 2048, 65_537), 0);
            time(&mut || {
                mbedtls_rsa_pkcs1_sign(&mut rsa, random, drbg, SHA256, 32, &[1; _], output)
            });
        }
        Self
    }

    fn notified(&mut self, _: Channel) {}
}
