//! One device's signed per-device bytes, which `hydra-image sign-data` writes for an update.

use std::path::{Path, PathBuf};

use hydra_recovery::signed::{DATA_HEADER, SignedData};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, IntoBytes};

use crate::{FileError, Package, PerDeviceBytes, PerDeviceRange, Reference};

const SIGN: &str = "run `hydra-image sign-data` for this device and this release";

#[derive(Clone)]
pub struct DataPackage {
    /// Loading does not check the signature, because the device does that.
    pub signed: SignedData,
    /// The bytes of each part that the boot loader puts in place, one after another.
    pub bytes: Vec<u8>,
    /// For each part, whether its bytes were given for this change. The others are from the device
    /// file, which may be out of date, so a verifier compares them with what it knows.
    pub is_given: Vec<bool>,
}

impl DataPackage {
    /// Returns the path of a device's package in a folder of packages.
    pub fn path(folder: &Path, id: &str) -> PathBuf {
        folder.join(format!("{id}.data"))
    }

    /// Reads a device's package, and checks that it suits the release.
    pub fn load(
        folder: &Path,
        id: &str,
        reference: &Reference,
        release: &Package,
    ) -> Result<Self, FileError> {
        if folder.is_file() {
            return Err(FileError::new(folder, "it is a file", "name the folder that has it"));
        }
        let path = Self::path(folder, id);
        let refuse = |problem: &str| FileError::new(&path, problem, SIGN);
        let file = crate::read(&path, 32 << 20, SIGN)?;
        let package =
            Self::decode(&file).ok_or_else(|| refuse("it is damaged, or of a later version"))?;
        let manifest = &package.signed.manifest;
        if hydra_identity::parse_id(&manifest.device) != Some(id) {
            return Err(refuse("it is signed for another device"));
        }
        let parts = reference.placed_parts();
        if manifest.layout != release.signed.manifest.layout
            || parts.clone().count() != package.is_given.len()
            || parts.map(PerDeviceRange::size).sum::<usize>() != package.bytes.len()
        {
            return Err(refuse("it is signed for a release with other per-device parts"));
        }
        Ok(package)
    }

    pub fn encode(&self) -> Vec<u8> {
        [self.signed.as_bytes(), &self.bytes, self.is_given.as_bytes()].concat()
    }

    /// Returns `None` if the file is of another format, or its bytes are not those of its manifest.
    pub fn decode(file: &[u8]) -> Option<Self> {
        let (signed, rest) = SignedData::read_from_prefix(file).ok()?;
        let manifest = &signed.manifest;
        let (bytes, flags) = rest.split_at_checked(manifest.size.get() as usize)?;
        (manifest.header == DATA_HEADER && Sha256::digest(bytes) == manifest.digest).then(|| Self {
            signed,
            bytes: bytes.into(),
            is_given: flags.iter().map(|flag| *flag != 0).collect(),
        })
    }

    /// Returns the bytes of each part, for a release that the package suits.
    pub fn parts(&self, reference: &Reference) -> PerDeviceBytes {
        reference.split_placed(&self.bytes)
    }

    /// Returns the name of a part that was not given, and whose bytes `is_current` does not accept.
    pub fn outdated_part<'a>(
        &self,
        reference: &'a Reference,
        is_current: impl Fn(&str, &[u8]) -> bool,
    ) -> Option<&'a str> {
        let parts = self.parts(reference);
        let names = reference.placed_parts().map(|part| part.name.as_str()).zip(&self.is_given);
        let mut kept = names.filter(|(_, is_given)| !**is_given).map(|(name, _)| name);
        kept.find(|name| !is_current(name, &parts[*name]))
    }
}
