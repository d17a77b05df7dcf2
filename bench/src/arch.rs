//! The limits that each architecture's figures must stay within.

use hydra_builder::Architecture;
use hydra_rig::MACHINE;
use hydra_verifier_core::Algorithm;

/// The limits of one architecture. Unless a field says otherwise, they are in instructions.
pub struct Limits {
    /// Per KiB, for each MAC that the core offers.
    pub macs: &'static [(Algorithm, f64)],
    /// The overhead per KiB of `copy-lazy` with small pages, of the other locks with small pages,
    /// and of any lock with large pages.
    pub locks: [f64; 3],
    /// For dropping a stale request, and a forged one.
    pub drops: [f64; 2],
    /// Attest's size, in KiB.
    pub size: f64,
    /// For the control loop's longest stall.
    pub stall: f64,
    /// Per KiB, for a verdict on a core that is never idle.
    pub busy_core: f64,
    /// For 32 random bytes, AES-256-GCM of 8 KiB, and signatures by P-256 and by RSA-2048.
    pub vault: [Option<f64>; 4],
    /// For the vault's check that its caller is clean.
    pub clean_caller: f64,
    /// For a packet through two and three copies, as a multiple of one through the plain gateway.
    pub packets: [Option<f64>; 2],
    /// The names of OpenSSL's routines, in the order in which the `openssl` domain times them.
    pub openssl_routines: &'static [&'static str],
    /// The sizes of RSA key that the `openssl` domain times after those routines.
    pub openssl_rsa_bits: &'static [u32],
    /// Whether the benchmark models cycles for this architecture, and draws the docs' plots.
    pub is_modelled: bool,
}

pub fn limits() -> Limits {
    match MACHINE.architecture {
        Architecture::Aarch64 => Limits {
            macs: &[
                (Algorithm::HmacSha256, 1650.0),
                (Algorithm::Blake2s, 20_900.0),
                (Algorithm::AesCbc, 2100.0),
                (Algorithm::Speck, 17_000.0),
                (Algorithm::Simon, 38_000.0),
                (Algorithm::Gmac, 700.0),
                (Algorithm::Poly1305, 1100.0),
            ],
            locks: [200.0, 600.0, 20.0],
            drops: [200.0, 2500.0],
            size: 128.0,
            stall: 50_000.0,
            busy_core: 9000.0,
            vault: [20_000.0, 60_000.0, 300_000.0, 10e6].map(Some),
            clean_caller: 50_000.0,
            packets: [Some(2.8), Some(3.9)],
            openssl_routines: &["SHA-256", "AES-256-CBC", "GHASH", "Poly1305"],
            openssl_rsa_bits: &[2048, 3072, 4096],
            is_modelled: true,
        },
        Architecture::Riscv64 => Limits {
            macs: &[
                (Algorithm::HmacSha256, 61_000.0),
                (Algorithm::Blake2s, 40_000.0),
                (Algorithm::AesCbc, 360_000.0),
                (Algorithm::Speck, 40_000.0),
                (Algorithm::Simon, 90_000.0),
                (Algorithm::Poly1305, 3600.0),
            ],
            locks: [300.0, 1500.0, 20.0],
            drops: [300.0, 13_000.0],
            size: 160.0,
            stall: 70_000.0,
            busy_core: 320_000.0,
            vault: [None; _],
            clean_caller: 100_000.0,
            packets: [None; _],
            openssl_routines: &["SHA-256"],
            openssl_rsa_bits: &[],
            is_modelled: false,
        },
    }
}
