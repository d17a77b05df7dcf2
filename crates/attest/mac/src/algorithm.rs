//! The names and wire codes of the algorithms.

use core::fmt;

use crate::arch;

/// A measurement algorithm. The discriminant is its code on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Algorithm {
    #[default]
    HmacSha256 = 1,
    Blake2s = 2,
    AesCbc = 3,
    /// CBC-MAC with Speck-64/128, for comparison with the HYDRA paper.
    Speck = 4,
    /// CBC-MAC with Simon-64/128, for comparison with the HYDRA paper.
    Simon = 5,
    /// GHASH under a one-time key, finished through HMAC-SHA-256. Needs carry-less multiplication.
    Gmac = 6,
    /// Poly1305 under a one-time key, finished through HMAC-SHA-256. It suits any 64-bit core.
    Poly1305 = 7,
}

impl Algorithm {
    pub const ALL: [Self; 7] = [
        Self::HmacSha256,
        Self::Blake2s,
        Self::AesCbc,
        Self::Speck,
        Self::Simon,
        Self::Gmac,
        Self::Poly1305,
    ];

    /// The algorithms that suit a long measurement on this processor, the quickest first.
    ///
    /// `docs/reference/performance.md` has the figures behind the order.
    pub const BY_SPEED: &[Self] = match Self::Gmac.is_offered() {
        true => &[Self::Gmac, Self::Poly1305, Self::HmacSha256],
        false => &[Self::Poly1305, Self::HmacSha256],
    };

    /// Returns whether a device with this processor offers the algorithm. A host offers them all.
    pub const fn is_offered(self) -> bool {
        !matches!(self, Self::Gmac) || arch::HAS_CARRY_LESS || !cfg!(target_os = "none")
    }

    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|algorithm| *algorithm as u8 == code)
    }

    /// Returns the name that is used on the command line, in JSON and in key derivation.
    pub const fn name(self) -> &'static str {
        match self {
            Self::HmacSha256 => "hmac-sha256",
            Self::Blake2s => "blake2s",
            Self::AesCbc => "aes-cbc",
            Self::Speck => "speck",
            Self::Simon => "simon",
            Self::Gmac => "gmac",
            Self::Poly1305 => "poly1305",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
