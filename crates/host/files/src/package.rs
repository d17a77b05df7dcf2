//! Loads a signed release, in the form that is put on a boot card or sent to a device as an update.

use std::path::{Path, PathBuf};

use hydra_protocol::{ReleaseId, Service};
use hydra_recovery::card::SLOT_BYTES;
use hydra_recovery::signed::{HEADER, Signed};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, IntoBytes};

use crate::{FileError, Reference, Visibility};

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
        Self::read([Self::SIGNATURE, Self::IMAGE].map(|name| folder.join(name)), reference)
    }

    /// Reads the package that lies beside the file of `reference`, if an intact one does. That is
    /// either a copy from [`Self::save_beside`], or the one in a release's own folder.
    pub fn beside(path: &Path, reference: &Reference) -> Option<Self> {
        let own = [Self::SIGNATURE, Self::IMAGE].map(|name| path.with_file_name(name));
        let places = [copies(path, &reference.release()), own];
        places.into_iter().find_map(|files| Self::read(files, reference).ok())
    }

    /// Keeps a copy beside the file of a reference. A verifier that has the image which a device
    /// runs can send it the next one as a patch.
    pub fn save_beside(&self, path: &Path, reference: &Reference) -> Result<(), FileError> {
        if Self::beside(path, reference).is_some_and(|kept| kept.image == self.image) {
            return Ok(());
        }
        let [signature, image] = copies(path, &reference.release());
        let files = [(image, self.image.clone()), (signature, self.signed.as_bytes().to_vec())];
        crate::replace_all(&files, Visibility::Public)
    }

    fn read([path, image_path]: [PathBuf; 2], reference: &Reference) -> Result<Self, FileError> {
        let bytes = crate::read(&path, 1 << 20, SIGN)?;
        let signed = Signed::read_from_bytes(&bytes).ok().filter(|s| s.manifest.header == HEADER);
        let signed = signed
            .ok_or_else(|| FileError::new(&path, "it is damaged, or of a later version", SIGN))?;
        if signed.manifest.release != reference.release() {
            return Err(FileError::new(&path, "it is of another build than reference.bin", SIGN));
        }

        let path = image_path;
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

/// Returns the paths of the copies of a release's signature and image, beside the file at `path`.
fn copies(path: &Path, release: &ReleaseId) -> [PathBuf; 2] {
    ["sig", "itb"].map(|kind| path.with_file_name(hex::encode(release)).with_extension(kind))
}
