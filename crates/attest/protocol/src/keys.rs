//! Key derivation, and everything that needs a key.

use core::fmt;
use core::ops::Deref;

use hmac::{Hmac, Mac as _};
use hydra_mac::Sha256;
use subtle::ConstantTimeEq;
use zerocopy::IntoBytes;
use zeroize::Zeroizing;

use crate::types::KEY_LABELS;
use crate::{Algorithm, BootId, Inspect, Mac, Message, Request, Sealed, Shuffle, Tag};

/// HKDF's salt. HMAC pads its key with zeros, so the trailing zeros change nothing.
const SALT: hydra_mac::Key = *b"HYDRA 1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// A device's one secret. It prints as a placeholder and is wiped when dropped.
#[derive(Clone)]
pub struct DeviceKey(Zeroizing<[u8; 32]>);

impl DeviceKey {
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    /// Returns the secret itself, for writing into a key file or an identity.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for DeviceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DeviceKey(..)")
    }
}

/// The keys derived from a device key: one per message type, and one per measurement.
#[derive(Clone)]
pub struct Keys {
    /// The HMAC under HKDF's pseudorandom key.
    root: Hmac<Sha256>,
    tags: [Hmac<Sha256>; KEY_LABELS.len()],
}

/// A message whose tag is right. Only [`Keys`] can make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Authentic<M>(Sealed<M>);

impl<M> Authentic<M> {
    pub fn sealed(&self) -> &Sealed<M> {
        &self.0
    }
}

impl<M: Message> Deref for Authentic<M> {
    type Target = M;

    fn deref(&self) -> &M {
        self.0.unverified()
    }
}

impl Keys {
    pub fn new(key: &DeviceKey) -> Self {
        // Do HKDF-Extract by hand: the `hkdf` crate would put more copies of SHA-256 in attest.
        let extracted = Zeroizing::new(tag_of(&hydra_mac::hmac_sha256(&SALT), &[key.expose()]));
        let root = hydra_mac::hmac_sha256(&extracted);
        let tags = KEY_LABELS
            .map(|label| hydra_mac::hmac_sha256(&expand(&root, &[b"tag ", label.as_bytes()])));
        Self { root, tags }
    }

    pub fn seal<M: Message>(&self, body: M) -> Authentic<M> {
        let mut sealed = Sealed::untagged(body);
        sealed.tag = self.tag(&sealed);
        Authentic(sealed)
    }

    /// Checks the tag, in constant time.
    pub fn verify<M: Message>(&self, sealed: Sealed<M>) -> Option<Authentic<M>> {
        let words = |tag: Tag| -> [u64; 4] { zerocopy::transmute!(tag) };
        bool::from(words(self.tag(&sealed)).ct_eq(&words(sealed.tag))).then_some(Authentic(sealed))
    }

    pub fn open<M: Message>(&self, datagram: &[u8]) -> Option<Authentic<M>> {
        self.verify(Sealed::parse(datagram)?)
    }

    /// Starts the measurement that `request` asks for. Exactly `bytes` more must follow.
    ///
    /// Each request gets its own key, which keeps the 64-bit ciphers far from their birthday
    /// bound and costs the others one HMAC.
    pub fn measurement(&self, request: &Authentic<Request>, mac: Algorithm, bytes: u64) -> Mac {
        let request = request.sealed();
        let key = expand(&self.root, &[b"measure ", mac.name().as_bytes(), b" ", request.tag()]);
        Mac::new(mac, &key, request.as_bytes(), bytes)
    }

    /// Derives the vault's root secret from this device key.
    pub fn vault_root(&self) -> Zeroizing<[u8; 32]> {
        expand(&self.root, &[b"vault"])
    }

    /// Derives the secret from which the inspector draws the instants of its checks in one boot.
    pub fn inspector_seed(&self, boot_id: &BootId) -> Zeroizing<[u8; 32]> {
        expand(&self.root, &[b"inspector ", boot_id.as_bytes()])
    }

    /// Returns the keyed order in which `request` visits frames, if it asks for a shuffle.
    pub fn shuffle(&self, request: &Authentic<Request>) -> Shuffle {
        Shuffle::new(&expand(&self.root, &[b"shuffle ", request.sealed().tag()]))
    }

    /// Returns the function that makes the fingerprints of a reply to `inspect`, each from a node's
    /// position and digest.
    pub fn fingerprints(
        &self,
        inspect: &Authentic<Inspect>,
        now_ns: u64,
    ) -> impl Fn(usize, &[u8; 32]) -> [u8; 8] + use<> {
        let key = expand(&self.root, &[b"fingerprint ", inspect.sealed().tag()]);
        let keyed = hydra_mac::hmac_sha256(&key);
        move |position, digest| {
            let tag = tag_of(&keyed, &[&now_ns.to_be_bytes(), &[position as u8], digest]);
            core::array::from_fn(|index| tag[index])
        }
    }

    fn tag<M: Message>(&self, sealed: &Sealed<M>) -> Tag {
        tag_of(&self.tags[M::KEY], &[&[M::TYPE], sealed.before_tag()])
    }
}

/// Returns the HMAC of `parts`. Inlining would put a copy of SHA-256 into attest for each use.
#[inline(never)]
fn tag_of(keyed: &Hmac<Sha256>, parts: &[&[u8]]) -> Tag {
    let mut mac = keyed.clone();
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().into()
}

/// Computes one block of HKDF-Expand (RFC 5869): the HMAC of `info` and the block's number.
#[inline(never)]
fn expand(root: &Hmac<Sha256>, info: &[&[u8]]) -> Zeroizing<hydra_mac::Key> {
    let mut mac = root.clone();
    info.iter().for_each(|part| mac.update(part));
    Zeroizing::new(tag_of(&mac, &[&[1]]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_derived_as_the_hkdf_crate_derives_them() {
        let secret = [0x5a; 32];
        let root = Keys::new(&DeviceKey::new(secret)).root;
        let reference = hkdf::Hkdf::<Sha256>::new(Some(b"HYDRA 1"), &secret);
        for length in 0..200 {
            let info: &[&[u8]] = &[b"measure ", &[7; 200][..length]];
            let mut expected = [0; 32];
            reference.expand_multi_info(info, &mut expected).unwrap();
            assert_eq!(*expand(&root, info), expected, "{length}");
        }
    }
}
