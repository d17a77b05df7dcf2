//! The names and wire codes of the algorithms.

use core::fmt;

/// A measurement algorithm. The discriminant is its code on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Algorithm {
    /// HMAC-SHA-256, the fastest on cores with the ARMv8 crypto instructions.
    #[default]
    HmacSha256 = 1,
    /// BLAKE2s-256 in keyed mode.
    Blake2s = 2,
    /// CBC-MAC with AES-256.
    AesCbc = 3,
    /// CBC-MAC with Speck-64/128, for comparison with the HYDRA paper.
    Speck = 4,
    /// CBC-MAC with Simon-64/128, for comparison with the HYDRA paper.
    Simon = 5,
}

impl Algorithm {
    /// Every algorithm, in order of code.
    pub const ALL: [Self; 5] =
        [Self::HmacSha256, Self::Blake2s, Self::AesCbc, Self::Speck, Self::Simon];

    /// The algorithm with this wire code.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|algorithm| *algorithm as u8 == code)
    }

    /// The name used on the command line, in JSON and in key derivation.
    pub const fn name(self) -> &'static str {
        match self {
            Self::HmacSha256 => "hmac-sha256",
            Self::Blake2s => "blake2s",
            Self::AesCbc => "aes-cbc",
            Self::Speck => "speck",
            Self::Simon => "simon",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
