//! An object's attributes, and the encoding in which the token stores them.

use std::collections::BTreeMap;

use cryptoki_sys::{CK_ATTRIBUTE_TYPE, CK_ULONG};
use zeroize::Zeroize;

/// Attributes by their type. Each value has the bytes that PKCS #11 gives it.
#[derive(Clone, Default)]
pub struct Attributes(BTreeMap<CK_ATTRIBUTE_TYPE, Vec<u8>>);

impl Attributes {
    pub fn with(mut self, which: CK_ATTRIBUTE_TYPE, value: impl Into<Vec<u8>>) -> Self {
        self.set(which, value);
        self
    }

    pub fn with_number(self, which: CK_ATTRIBUTE_TYPE, value: CK_ULONG) -> Self {
        self.with(which, value.to_ne_bytes())
    }

    pub fn with_flag(self, which: CK_ATTRIBUTE_TYPE, value: bool) -> Self {
        self.with(which, [value.into()])
    }

    pub fn get(&self, which: CK_ATTRIBUTE_TYPE) -> Option<&[u8]> {
        self.0.get(&which).map(Vec::as_slice)
    }

    /// Returns an attribute's value, if it is present and has the size of a `CK_ULONG`.
    pub fn number(&self, which: CK_ATTRIBUTE_TYPE) -> Option<CK_ULONG> {
        self.get(which)?.try_into().ok().map(CK_ULONG::from_ne_bytes)
    }

    /// Returns whether a `CK_BBOOL` attribute is present and true.
    pub fn is(&self, which: CK_ATTRIBUTE_TYPE) -> bool {
        matches!(self.get(which), Some([flag]) if *flag != 0)
    }

    /// Returns whether every attribute of `template` is present with the same value.
    pub fn matches(&self, template: &Self) -> bool {
        template.iter().all(|(which, value)| self.get(which) == Some(value))
    }

    pub(crate) fn set(&mut self, which: CK_ATTRIBUTE_TYPE, value: impl Into<Vec<u8>>) {
        self.0.insert(which, value.into());
    }

    pub(crate) fn take(&mut self, which: CK_ATTRIBUTE_TYPE) -> Option<Vec<u8>> {
        self.0.remove(&which)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (CK_ATTRIBUTE_TYPE, &[u8])> {
        self.0.iter().map(|(which, value)| (*which, value.as_slice()))
    }

    /// Encodes each attribute as its type and its length, in four bytes each, and then its value.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let one = |(which, value): (CK_ATTRIBUTE_TYPE, &[u8])| {
            [&(which as u32).to_le_bytes(), &(value.len() as u32).to_le_bytes(), value].concat()
        };
        self.iter().flat_map(one).collect()
    }

    /// Decodes attributes up to the first malformed one, since any process can store any bytes.
    pub(crate) fn decode(mut bytes: &[u8]) -> Self {
        let one = || {
            let mut number = || Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
            let which = number()?;
            let length = number()?;
            Some((which.into(), bytes.split_off(..length as usize)?.into()))
        };
        Self(std::iter::from_fn(one).collect())
    }
}

/// Wipes the values, because a template may hold a private key that is being imported.
impl Drop for Attributes {
    fn drop(&mut self) {
        self.0.values_mut().for_each(Zeroize::zeroize);
    }
}
