//! The limits that each architecture's figures must stay within.

use hydra_builder::Architecture;
use hydra_rig::MACHINE;
use hydra_verifier_core::Algorithm;

/// Instructions, and per KiB where that makes sense.
pub struct Limits {
    /// For each MAC that the core offers.
    pub macs: &'static [(Algorithm, f64)],
    /// For `copy-lazy` with small pages, for the other locks with those, and for any with large ones.
    pub locks: [f64; 3],
    /// For dropping a stale request, and a forged one.
    pub drops: [f64; 2],
    /// Attest's size, in KiB.
    pub size: f64,
    pub stall: f64,
    pub busy_core: f64,
    /// OpenSSL's routines, in the order in which its domain times them.
    pub peers: &'static [&'static str],
    /// The sizes of RSA that it times after those.
    pub peer_rsa_bits: &'static [u32],
    /// Whether there is a model of cycles for it. The plots in the docs are of this one too.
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
            peers: &["SHA-256", "AES-256-CBC", "GHASH", "Poly1305"],
            peer_rsa_bits: &[2048, 3072, 4096],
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
            peers: &["SHA-256"],
            peer_rsa_bits: &[],
            is_modelled: false,
        },
    }
}
