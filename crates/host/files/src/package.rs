//! Loads a signed release, in the form that is put on a boot card or sent to a device as an update.

use std::path::Path;

use hydra_protocol::Service;
use hydra_recovery::card::SLOT_BYTES;
use hydra_recovery::signed::{HEADER, Signed};
use sha2::{Digest, Sha256};
use zerocopy::FromBytes;

use crate::{FileError, Reference};

/// The remedy that errors suggest when a package's file is missing or wrong.
const SIGN: &str = "run `hydra-image sign` on the release, and copy its folder whole";

#[derive(Clone)]
pub struct Package {
    /// The manifest, which names the release and gives the image's size and digest, and its
    /// signature. Loading does not check the signature, because the device does that.
    pub signed: Signed,
    /// The FIT image that U-Boot starts.
    pub image: Vec<u8>,
}

impl Package {
    /// The name of the image's file in a release's folder.
    pub const IMAGE: &str = "release.itb";

    /// The name of the signature's file in that folder.
    pub const SIGNATURE: &str = "release.sig";

    /// Reads the package in a release's folder, and checks that it belongs to `reference`.
    pub fn load(folder: &Path, reference: &Reference) -> Result<Self, FileError> {
        // A device keeps a new release only if a verifier confirms it through the update service.
        if !reference.offers().has(Service::Update) {
            let problem = "this release does not offer updates, so it could never be confirmed";
            return Err(FileError::new(folder, problem, "build it as docs/guides/updates.md says"));
        }
        let path = folder.join(Self::SIGNATURE);
        let bytes = crate::read(&path, 1 << 20, SIGN)?;
        let signed = Signed::read_from_bytes(&bytes).ok().filter(|s| s.manifest.header == HEADER);
        let signed = signed
            .ok_or_else(|| FileError::new(&path, "it is damaged, or of a later version", SIGN))?;
        if signed.manifest.release != reference.release() {
            return Err(FileError::new(&path, "it is of another build than reference.bin", SIGN));
        }

        let path = folder.join(Self::IMAGE);
        let size = signed.manifest.size.get();
        // A missing file passes this check, so that `read` below reports the real cause.
        let length = path.metadata().map_or(size, |file| file.len());
        let refuse = |problem: String| Err(FileError::new(&path, problem, SIGN));
        if length != size {
            let what = if length < size { "truncated" } else { "oversized" };
            return refuse(format!("{what} image: it has {length} bytes, and {size} were signed"));
        }
        let image = crate::read(&path, SLOT_BYTES, "oversized image: no slot holds more")?;
        if Sha256::digest(&image) != signed.manifest.digest {
            return refuse("damaged image: it is not what was signed".into());
        }
        Ok(Self { signed, image })
    }
}
