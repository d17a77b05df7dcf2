//! Converts keys between PKCS #11 attributes and the DER that the vault uses.

use cryptoki_sys::*;
use hydra_vault_client::Kind;
use pkcs1::{RsaPrivateKeyRef, RsaPublicKeyRef};
use spki::der::asn1::{BitStringRef, OctetStringRef, UintRef};
use spki::der::{self, AnyRef, Decode, Encode};
use spki::{AlgorithmIdentifierRef, ObjectIdentifier, SubjectPublicKeyInfoRef};
use zeroize::Zeroizing;

use crate::attributes::Attributes;
use crate::error::{Error, Result, require};

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const EC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");

/// Each curve's `CKA_EC_PARAMS`: its object identifier in DER.
const P256_NAME: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const ED25519_NAME: &[u8] = b"\x06\x03\x2b\x65\x70";

/// PKCS #11 3.0 names Ed25519 in words, and older versions of OpenSC use GnuPG's identifier.
const ED25519_NAMES: [&[u8]; 3] =
    [ED25519_NAME, b"\x13\x0cedwards25519", b"\x06\x09\x2b\x06\x01\x04\x01\xda\x47\x0f\x01"];

const RSA_SIZES: [(Kind, CK_ULONG); 3] =
    [(Kind::Rsa2048, 2048), (Kind::Rsa3072, 3072), (Kind::Rsa4096, 4096)];

/// The secret parts of a private key, in the order of PKCS #1. A curve's key has only the last.
pub const SECRETS: [CK_ATTRIBUTE_TYPE; 7] = [
    CKA_PRIVATE_EXPONENT,
    CKA_PRIME_1,
    CKA_PRIME_2,
    CKA_EXPONENT_1,
    CKA_EXPONENT_2,
    CKA_COEFFICIENT,
    CKA_VALUE,
];

/// The attributes that give a public key or a key's kind. They are derived from the key's DER.
const PUBLIC_PARTS: [CK_ATTRIBUTE_TYPE; 7] = [
    CKA_KEY_TYPE,
    CKA_MODULUS,
    CKA_MODULUS_BITS,
    CKA_PUBLIC_EXPONENT,
    CKA_EC_PARAMS,
    CKA_EC_POINT,
    CKA_PUBLIC_KEY_INFO,
];

/// Returns the attributes that ask for a kind of key.
pub fn template_for(kind: Kind) -> Attributes {
    let of_type = |key_type: CK_KEY_TYPE| Attributes::default().with_number(CKA_KEY_TYPE, key_type);
    match (kind, modulus_bits(kind)) {
        (_, Some(bits)) => of_type(CKK_RSA).with_number(CKA_MODULUS_BITS, bits),
        (Kind::P256, _) => of_type(CKK_EC).with(CKA_EC_PARAMS, P256_NAME),
        _ => of_type(CKK_EC_EDWARDS).with(CKA_EC_PARAMS, ED25519_NAME),
    }
}

pub fn modulus_bits(kind: Kind) -> Option<CK_ULONG> {
    RSA_SIZES.into_iter().find(|(own, _)| *own == kind).map(|(_, bits)| bits)
}

/// Returns the kind of key that a template or an object describes.
pub fn kind(attributes: &Attributes) -> Result<Kind> {
    match attributes.number(CKA_KEY_TYPE).ok_or(CKR_TEMPLATE_INCOMPLETE)? {
        CKK_RSA => {
            let bits = match attributes.get(CKA_MODULUS) {
                Some(modulus) => bit_length(modulus),
                None => attributes.number(CKA_MODULUS_BITS).ok_or(CKR_TEMPLATE_INCOMPLETE)?,
            };
            Ok(RSA_SIZES.into_iter().find(|(_, own)| *own == bits).ok_or(CKR_KEY_SIZE_RANGE)?.0)
        }
        CKK_EC if part(attributes, CKA_EC_PARAMS)? == P256_NAME => Ok(Kind::P256),
        CKK_EC_EDWARDS if ED25519_NAMES.contains(&part(attributes, CKA_EC_PARAMS)?) => {
            Ok(Kind::Ed25519)
        }
        CKK_EC | CKK_EC_EDWARDS => Err(CKR_CURVE_NOT_SUPPORTED.into()),
        _ => Err(CKR_ATTRIBUTE_VALUE_INVALID.into()),
    }
}

/// Refuses any public exponent but 65,537, the only one with which the vault generates keys.
pub fn check_exponent(template: &Attributes) -> Result<()> {
    let is_usual = |exponent: &[u8]| significant(exponent) == [1, 0, 1];
    require(template.get(CKA_PUBLIC_EXPONENT).is_none_or(is_usual), CKR_ATTRIBUTE_VALUE_INVALID)
}

/// Returns a template without the attributes that make up the key itself.
pub fn without_key(template: &Attributes) -> Attributes {
    let is_key =
        |which: &CK_ATTRIBUTE_TYPE| PUBLIC_PARTS.contains(which) || SECRETS.contains(which);
    let others = template.iter().filter(|(which, _)| !is_key(which));
    others.fold(Attributes::default(), |all, (which, value)| all.with(which, value))
}

/// Returns the `SubjectPublicKeyInfo` of the public key in a template.
pub fn public_key_info(template: &Attributes) -> Result<Vec<u8>> {
    let (oid, parameters, key) = match kind(template)? {
        Kind::P256 => {
            let point = point(part(template, CKA_EC_POINT)?, &[33, 65])?;
            (EC, Some(AnyRef::from_der(P256_NAME)?), point.into())
        }
        Kind::Ed25519 => (ED25519, None, point(part(template, CKA_EC_POINT)?, &[32])?.into()),
        _ => {
            let modulus = integer(template, CKA_MODULUS)?;
            let public_exponent = integer(template, CKA_PUBLIC_EXPONENT)?;
            (RSA, Some(AnyRef::NULL), RsaPublicKeyRef { modulus, public_exponent }.to_der()?)
        }
    };
    let algorithm = AlgorithmIdentifierRef { oid, parameters };
    let subject_public_key = BitStringRef::from_bytes(&key)?;
    Ok(SubjectPublicKeyInfoRef { algorithm, subject_public_key }.to_der()?)
}

/// Returns the private key in a template, in the form that the vault imports.
pub fn private_key(template: &Attributes) -> Result<Zeroizing<Vec<u8>>> {
    let integer = |which: CK_ATTRIBUTE_TYPE| integer(template, which);
    let key = match kind(template)? {
        // A P-256 scalar may come without its leading zeros, but an Ed25519 seed must be whole.
        Kind::P256 => left_padded(significant(part(template, CKA_VALUE)?), 32),
        Kind::Ed25519 => part(template, CKA_VALUE)?.into(),
        _ => {
            let key = RsaPrivateKeyRef {
                modulus: integer(CKA_MODULUS)?,
                public_exponent: integer(CKA_PUBLIC_EXPONENT)?,
                private_exponent: integer(CKA_PRIVATE_EXPONENT)?,
                prime1: integer(CKA_PRIME_1)?,
                prime2: integer(CKA_PRIME_2)?,
                exponent1: integer(CKA_EXPONENT_1)?,
                exponent2: integer(CKA_EXPONENT_2)?,
                coefficient: integer(CKA_COEFFICIENT)?,
                other_prime_infos: None,
            };
            return Ok(key.to_der()?.into());
        }
    };
    require(key.len() == 32, CKR_ATTRIBUTE_VALUE_INVALID).map(|()| key.into())
}

/// Adds all that a `SubjectPublicKeyInfo` says to a key's attributes.
pub fn describe(key: &mut Attributes, public_key_info: &[u8]) -> Result<()> {
    let info = SubjectPublicKeyInfoRef::from_der(public_key_info)?;
    let bytes = info.subject_public_key.raw_bytes();
    let parts = if info.algorithm.oid == RSA {
        let RsaPublicKeyRef { modulus, public_exponent } = RsaPublicKeyRef::from_der(bytes)?;
        (Attributes::default().with_number(CKA_KEY_TYPE, CKK_RSA))
            .with(CKA_MODULUS, modulus.as_bytes())
            .with(CKA_PUBLIC_EXPONENT, public_exponent.as_bytes())
            .with_number(CKA_MODULUS_BITS, bit_length(modulus.as_bytes()))
    } else {
        let kind = if info.algorithm.oid == EC { Kind::P256 } else { Kind::Ed25519 };
        template_for(kind).with(CKA_EC_POINT, OctetStringRef::new(bytes)?.to_der()?)
    };
    parts.iter().for_each(|(which, value)| key.set(which, value));
    key.set(CKA_PUBLIC_KEY_INFO, public_key_info);
    Ok(())
}

/// Returns a point that has one of `lengths`. Some applications wrap it in an octet string.
pub fn point<'a>(bytes: &'a [u8], lengths: &[usize]) -> Result<&'a [u8]> {
    let inside = <&OctetStringRef>::from_der(bytes).map(OctetStringRef::as_bytes);
    let mut readings = [bytes].into_iter().chain(inside);
    Ok(readings.find(|point| lengths.contains(&point.len())).ok_or(CKR_ATTRIBUTE_VALUE_INVALID)?)
}

pub fn left_padded(bytes: &[u8], length: usize) -> Vec<u8> {
    [&vec![0; length.saturating_sub(bytes.len())], bytes].concat()
}

fn part(attributes: &Attributes, which: CK_ATTRIBUTE_TYPE) -> Result<&[u8]> {
    Ok(attributes.get(which).ok_or(CKR_TEMPLATE_INCOMPLETE)?)
}

fn integer(attributes: &Attributes, which: CK_ATTRIBUTE_TYPE) -> Result<UintRef<'_>> {
    Ok(UintRef::new(part(attributes, which)?)?)
}

fn significant(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}

fn bit_length(number: &[u8]) -> CK_ULONG {
    let number = significant(number);
    number.len() as CK_ULONG * 8
        - number.first().map_or(0, |first| CK_ULONG::from(first.leading_zeros()))
}

impl From<der::Error> for Error {
    fn from(_: der::Error) -> Self {
        CKR_ATTRIBUTE_VALUE_INVALID.into()
    }
}
