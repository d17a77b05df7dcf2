//! Reads the caller's `CK_MECHANISM`, and refuses any parameters that the vault could not honour.

use cryptoki_sys::*;

use super::memory::array;
use crate::error::{Result, require};
use crate::keys;
use crate::mechanism::{Hash, Mechanism, Scheme};

pub unsafe fn mechanism(given: *mut CK_MECHANISM) -> Result<Mechanism> {
    let given = given.as_ref().ok_or(CKR_ARGUMENTS_BAD)?;
    let mut mechanism = Mechanism::named(given.mechanism)?;
    require(read(given, &mut mechanism).is_some(), CKR_MECHANISM_PARAM_INVALID).map(|()| mechanism)
}

/// Copies the parameters into `mechanism`. Returns `None` if they are malformed or unsupported.
unsafe fn read(given: &CK_MECHANISM, mechanism: &mut Mechanism) -> Option<()> {
    let is_right = match mechanism.scheme {
        Scheme::Pss => {
            let pss: CK_RSA_PKCS_PSS_PARAMS = parameters(given)?;
            let hash = Hash::named(pss.hashAlg, pss.mgf)?;
            mechanism.digest_bytes = Some(hash.bytes());
            // Plain `CKM_RSA_PKCS_PSS` names no hash. The vault's salt is as long as the digest.
            mechanism.hash.is_none_or(|own| own == hash) && pss.sLen == hash.bytes() as CK_ULONG
        }
        Scheme::Oaep => {
            let oaep: CK_RSA_PKCS_OAEP_PARAMS = parameters(given)?;
            mechanism.parameter = array(oaep.pSourceData.cast(), oaep.ulSourceDataLen).ok()?.into();
            let has_source = oaep.source == CKZ_DATA_SPECIFIED || mechanism.parameter.is_empty();
            has_source && Hash::named(oaep.hashAlg, oaep.mgf)? == Hash::Sha256
        }
        Scheme::Ecdh => {
            let ecdh: CK_ECDH1_DERIVE_PARAMS = parameters(given)?;
            let peer = array(ecdh.pPublicData, ecdh.ulPublicDataLen).ok()?;
            // A P-256 point has 33 bytes when compressed, and 65 otherwise.
            mechanism.parameter = keys::point(peer, &[33, 65]).ok()?.into();
            ecdh.kdf == CKD_NULL && ecdh.ulSharedDataLen == 0
        }
        // Parameters would select Ed25519ctx or Ed25519ph, but some callers always pass empty ones.
        Scheme::EdDsa if given.ulParameterLen != 0 => {
            let eddsa: CK_EDDSA_PARAMS = parameters(given)?;
            eddsa.phFlag == CK_FALSE && eddsa.ulContextDataLen == 0
        }
        _ => given.ulParameterLen == 0,
    };
    is_right.then_some(())
}

unsafe fn parameters<T>(given: &CK_MECHANISM) -> Option<T> {
    let is_there =
        !given.pParameter.is_null() && given.ulParameterLen == size_of::<T>() as CK_ULONG;
    is_there.then(|| given.pParameter.cast::<T>().read_unaligned())
}
