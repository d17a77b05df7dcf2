//! Calls the assembly routines of Debian's arm64 OpenSSL.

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
    fn bn_mul_mont(
        product: *mut u64,
        a: *const u64,
        b: *const u64,
        modulus: &[u64; 32],
        inverse: &u64,
        words: i32,
    ) -> i32;
    /// Also fills `routines` with the functions that suit this processor.
    fn poly1305_init(
        state: &mut Poly1305,
        key: &[u8; 16],
        routines: &mut [Option<Blocks>; 2],
    ) -> i32;
}

/// What OpenSSL would find by probing a Cortex-A53: NEON, AES, SHA-1, SHA-256 and PMULL.
#[unsafe(export_name = "OPENSSL_armcap_P")]
static CAPABILITIES: u32 = 0b11_1101;

/// OpenSSL would not use NEON for RSA on a Cortex-A53.
#[unsafe(export_name = "OPENSSL_armv8_rsa_neonized")]
static RSA_USES_NEON: u32 = 0;

/// Passes to `time`, in turn: SHA-256, AES-256-CBC, GHASH, Poly1305, and the multiplications of an
/// RSA signature of each size.
///
/// # Safety
///
/// The bytes must be whole pages that nothing else uses.
pub unsafe fn each_routine(bytes: *mut u8, length: usize, mut time: impl FnMut(&mut dyn FnMut())) {
    let mut schedule = [0; _];
    let mut table = [0; _];
    let mut state = [0; _];
    let mut routines = [None; _];
    // SAFETY: The caller guarantees that the bytes are ours alone. CBC may work in place.
    unsafe {
        aes_v8_set_encrypt_key(&[1; _], 256, &mut schedule);
        gcm_init_v8(&mut table, &[1; _]);
        poly1305_init(&mut state, &[1; _], &mut routines);
        let poly1305 = routines[0].expect("OpenSSL has chosen a routine");
        time(&mut || sha256_block_data_order(&mut [0; _], bytes, length / 64));
        time(&mut || aes_v8_cbc_encrypt(bytes, bytes, length, &schedule, &mut [0; _], 1));
        time(&mut || gcm_ghash_v8(&mut [0; _], &table, bytes, length));
        time(&mut || poly1305(&mut state, bytes, length, 1));
    }
    [16, 24, 32].into_iter().for_each(|words| time(&mut || multiply_for_rsa(words)));
}

/// Does the multiplications of one RSA signature. For each of two primes, that is a squaring for
/// each bit, and a multiplication for each window of five bits.
fn multiply_for_rsa(words: i32) {
    let mut power = [3; 32];
    let base = [5; 32];
    let power = power.as_mut_ptr();
    for bit in 0..2 * 64 * words {
        for factor in
            [power.cast_const(), base.as_ptr()].into_iter().take(1 + usize::from(bit % 5 == 0))
        {
            // SAFETY: Each number has room for `words` words, and `bn_mul_mont` may work in place.
            unsafe { bn_mul_mont(power, power, factor, &[u64::MAX; _], &1, words) };
        }
    }
}
