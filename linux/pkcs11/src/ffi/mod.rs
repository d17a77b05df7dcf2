//! The table of PKCS #11 functions. Only `C_GetFunctionList` is exported.
//!
//! # Safety
//! Every function requires that each non-null pointer is valid, as PKCS #11 demands, for as long as
//! the call lasts. The `memory` module turns those pointers into references.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, reason = "callers are in C")]

mod memory;
mod objects;
mod operations;
mod parameters;
mod process;
mod sessions;
mod slots;

use cryptoki_sys::*;

use crate::operation::Function;
use memory::{Bytes, Handle, Length, Mechanism, Template};

/// Defines a function with these parameter types that does nothing but return an error code.
macro_rules! refuse {
    ($code:expr; $($parameter:ty),*) => {{
        extern "C" fn refuse($(_: $parameter),*) -> CK_RV {
            $code
        }
        Some(refuse)
    }};
    ($($parameter:ty),*) => {
        refuse!(CKR_FUNCTION_NOT_SUPPORTED; $($parameter),*)
    };
}

const SIGN: usize = Function::Sign as usize;
const VERIFY: usize = Function::Verify as usize;
const ENCRYPT: usize = Function::Encrypt as usize;
const DECRYPT: usize = Function::Decrypt as usize;
const DIGEST: usize = Function::Digest as usize;

static FUNCTIONS: CK_FUNCTION_LIST = CK_FUNCTION_LIST {
    version: slots::STANDARD,
    C_Initialize: Some(process::initialize),
    C_Finalize: Some(process::finalize),
    C_GetFunctionList: Some(C_GetFunctionList),

    C_GetInfo: Some(slots::info),
    C_GetSlotList: Some(slots::list),
    C_GetSlotInfo: Some(slots::slot_info),
    C_GetTokenInfo: Some(slots::token_info),
    C_GetMechanismList: Some(slots::mechanisms),
    C_GetMechanismInfo: Some(slots::mechanism_info),
    C_InitToken: Some(slots::init_token),

    C_OpenSession: Some(sessions::open),
    C_CloseSession: Some(sessions::close),
    C_CloseAllSessions: Some(sessions::close_all),
    C_GetSessionInfo: Some(sessions::info),
    C_Login: Some(sessions::login),
    C_Logout: Some(sessions::logout),
    C_InitPIN: Some(sessions::init_pin),
    C_SetPIN: Some(sessions::set_pin),
    C_GenerateRandom: Some(sessions::random),

    C_CreateObject: Some(objects::create),
    C_GenerateKeyPair: Some(objects::generate_pair),
    C_DeriveKey: Some(objects::derive),
    C_DestroyObject: Some(objects::destroy),
    C_GetObjectSize: Some(objects::size),
    C_GetAttributeValue: Some(objects::get),
    C_SetAttributeValue: Some(objects::set),
    C_FindObjectsInit: Some(objects::begin_search),
    C_FindObjects: Some(objects::search),
    C_FindObjectsFinal: Some(objects::end_search),

    C_SignInit: Some(operations::begin::<SIGN>),
    C_Sign: Some(operations::whole::<SIGN>),
    C_SignUpdate: Some(operations::update::<SIGN>),
    C_SignFinal: Some(operations::finish::<SIGN>),
    C_VerifyInit: Some(operations::begin::<VERIFY>),
    C_Verify: Some(operations::verify),
    C_VerifyUpdate: Some(operations::update::<VERIFY>),
    C_VerifyFinal: Some(operations::finish_verifying),
    C_EncryptInit: Some(operations::begin::<ENCRYPT>),
    C_Encrypt: Some(operations::whole::<ENCRYPT>),
    C_DecryptInit: Some(operations::begin::<DECRYPT>),
    C_Decrypt: Some(operations::whole::<DECRYPT>),
    C_DigestInit: Some(operations::begin_digest),
    C_Digest: Some(operations::whole::<DIGEST>),
    C_DigestUpdate: Some(operations::update::<DIGEST>),
    C_DigestFinal: Some(operations::finish::<DIGEST>),

    C_SeedRandom: refuse!(CKR_RANDOM_SEED_NOT_SUPPORTED; Handle, Bytes, Length),
    C_GenerateKey: refuse!(CKR_MECHANISM_INVALID; Handle, Mechanism, Template, Length, *mut Handle),
    C_GetFunctionStatus: refuse!(CKR_FUNCTION_NOT_PARALLEL; Handle),
    C_CancelFunction: refuse!(CKR_FUNCTION_NOT_PARALLEL; Handle),
    C_WaitForSlotEvent: refuse!(CK_FLAGS, *mut CK_SLOT_ID, CK_VOID_PTR),
    C_GetOperationState: refuse!(Handle, Bytes, *mut Length),
    C_SetOperationState: refuse!(Handle, Bytes, Length, Handle, Handle),
    C_CopyObject: refuse!(Handle, Handle, Template, Length, *mut Handle),
    C_EncryptUpdate: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_EncryptFinal: refuse!(Handle, Bytes, *mut Length),
    C_DecryptUpdate: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_DecryptFinal: refuse!(Handle, Bytes, *mut Length),
    C_DigestKey: refuse!(Handle, Handle),
    C_SignRecoverInit: refuse!(Handle, Mechanism, Handle),
    C_SignRecover: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_VerifyRecoverInit: refuse!(Handle, Mechanism, Handle),
    C_VerifyRecover: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_DigestEncryptUpdate: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_DecryptDigestUpdate: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_SignEncryptUpdate: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_DecryptVerifyUpdate: refuse!(Handle, Bytes, Length, Bytes, *mut Length),
    C_WrapKey: refuse!(Handle, Mechanism, Handle, Handle, Bytes, *mut Length),
    C_UnwrapKey: refuse!(Handle, Mechanism, Handle, Bytes, Length, Template, Length, *mut Handle),
};

#[unsafe(no_mangle)]
unsafe extern "C" fn C_GetFunctionList(list: *mut *mut CK_FUNCTION_LIST) -> CK_RV {
    process::guard(|| memory::put(list, || Ok((&raw const FUNCTIONS).cast_mut())))
}
