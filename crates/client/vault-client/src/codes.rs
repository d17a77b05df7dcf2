//! The operations, kinds, errors and flags of a mailbox. `hydra_vault.h` has the same numbers.

/// Declares an enum whose variants each have a numeric code and a text for display.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $code:literal, $text:literal;)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = $text] $variant = $code,)+
        }

        impl $name {
            /// Every value, in order of code.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// Returns the value that has this code, if there is one.
            pub fn from_code(code: u64) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| *value as u64 == code)
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)+
                })
            }
        }
    };
}

codes! {
    /// What a request asks for. [`crate::Request`] has a function for each.
    Operation {
        Random = 1, "random";
        Generate = 2, "generate";
        Import = 3, "import";
        PublicKey = 4, "public key";
        List = 5, "list";
        Delete = 6, "delete";
        Sign = 7, "sign";
        Verify = 8, "verify";
        Encrypt = 9, "encrypt";
        Decrypt = 10, "decrypt";
        Agree = 11, "agree";
        Derive = 12, "derive";
        Seal = 13, "seal";
        Unseal = 14, "unseal";
        Put = 15, "put";
        Get = 16, "get";
        Secret = 17, "secret";
        CertificateRequest = 18, "certificate request";
        Evidence = 19, "evidence";
    }
}

codes! {
    /// The kind of an item: data, or a key for some algorithm.
    Kind {
        Data = 1, "data";
        Aes128 = 2, "AES-128";
        Aes256 = 3, "AES-256";
        P256 = 4, "P-256";
        Ed25519 = 5, "Ed25519";
        Rsa2048 = 6, "RSA-2048";
        Rsa3072 = 7, "RSA-3072";
        Rsa4096 = 8, "RSA-4096";
        MlDsa44 = 9, "ML-DSA-44";
        MlDsa65 = 10, "ML-DSA-65";
        MlDsa87 = 11, "ML-DSA-87";
    }
}

codes! {
    /// The reason that a request failed.
    Error {
        Busy = 1, "the last request has not been answered yet";
        TooLong = 2, "the request or its answer is too long";
        BadRequest = 3, "the request has a name, a flag or an input that makes no sense";
        NotFound = 4, "the domain has nothing with that name";
        Exists = 5, "the name is taken";
        WrongKind = 6, "that kind of item cannot do this";
        BadKey = 7, "the bytes are not a key of that kind";
        BadSignature = 8, "the signature is wrong";
        BadCiphertext = 9, "the bytes were changed, or are for another key or domain";
        NoEntropy = 10, "the device has no working entropy source";
        OverQuota = 11, "the domain's quota, or the store, is full";
        TooOften = 12, "the domain writes to the card too often";
        NoStore = 13, "the vault has no card in this system, so only volatile items can be kept";
        StoreFailed = 14, "the card could not be read or written, or has no room set aside for the vault";
        StoreLocked = 15, "the store is damaged, another identity's, or of a later version";
        Changed = 16, "the domain's memory differs from the release";
        Written = 17, "the domain's measured memory has been written since boot";
        CannotCheck = 18, "memory cannot be measured just now; try again";
        NoIdentity = 19, "the device has no identity, or no boot id";
    }
}

impl core::error::Error for Error {}

/// The options of a request, or the properties of an item. Combine flags with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub u64);

impl Flags {
    /// No flags.
    pub const NONE: Self = Self(0);
    /// Only a domain whose memory matches the release can use the item or unseal the bytes.
    pub const CLEAN: Self = Self(1);
    /// The item is not written to the card, so it is lost at the next reboot.
    pub const VOLATILE: Self = Self(2);
    /// The input is a SHA-256 digest, for P-256 and RSA. PSS also takes SHA-384 and SHA-512.
    pub const DIGEST: Self = Self(4);
    /// RSA signs with PSS, and not with PKCS #1 v1.5.
    pub const PSS: Self = Self(8);
    /// A P-256 signature is r and s in 32 bytes each, and not DER.
    pub const FIXED: Self = Self(16);
    /// In a list: the key came from the vault's own generator.
    pub const GENERATED: Self = Self(32);
    /// In a list: the vault has only the key's public half.
    pub const PUBLIC: Self = Self(64);
    /// The input is a `DigestInfo` for any hash, to which RSA only adds PKCS #1 v1.5 padding.
    pub const DIGEST_INFO: Self = Self(128);

    /// Returns whether every flag of `other` is set.
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl core::ops::BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
