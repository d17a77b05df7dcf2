//! The PKCS #11 functions for sessions, logins and random numbers.

use cryptoki_sys::*;
use hydra_token::messages::Role;

use super::memory::{Bytes, Handle, Length, array, array_mut, put};
use super::process::{with_library, with_session};
use super::slots::{SLOT, with_slot};
use crate::error::require;
use crate::library::Library;

pub unsafe extern "C" fn open(
    slot: CK_SLOT_ID,
    flags: CK_FLAGS,
    _: CK_VOID_PTR,
    _: CK_NOTIFY,
    place: *mut Handle,
) -> CK_RV {
    with_slot(slot, |library| {
        require(flags & CKF_SERIAL_SESSION != 0, CKR_SESSION_PARALLEL_NOT_SUPPORTED)?;
        put(place, || library.open(flags & CKF_RW_SESSION != 0))
    })
}

pub extern "C" fn close(session: Handle) -> CK_RV {
    with_library(|library| library.close(session))
}

pub extern "C" fn close_all(slot: CK_SLOT_ID) -> CK_RV {
    with_slot(slot, Library::close_all)
}

pub unsafe extern "C" fn info(session: Handle, place: *mut CK_SESSION_INFO) -> CK_RV {
    with_session(session, |session, token| {
        let flags = CKF_SERIAL_SESSION | if session.can_write { CKF_RW_SESSION } else { 0 };
        let state = session.state(token.role());
        put(place, || Ok(CK_SESSION_INFO { slotID: SLOT, state, flags, ulDeviceError: 0 }))
    })
}

pub unsafe extern "C" fn login(
    session: Handle,
    user: CK_USER_TYPE,
    pin: Bytes,
    length: Length,
) -> CK_RV {
    with_library(|library| {
        library.session(session)?;
        match user {
            CKU_SO => library.login(Role::Officer, array(pin, length)?),
            CKU_USER => library.login(Role::User, array(pin, length)?),
            // No key here asks for a login of its own.
            CKU_CONTEXT_SPECIFIC => Err(CKR_OPERATION_NOT_INITIALIZED.into()),
            _ => Err(CKR_USER_TYPE_INVALID.into()),
        }
    })
}

pub extern "C" fn logout(session: Handle) -> CK_RV {
    with_library(|library| library.session(session).map(drop).and_then(|()| library.logout()))
}

pub unsafe extern "C" fn init_pin(session: Handle, pin: Bytes, length: Length) -> CK_RV {
    with_session(session, |_, token| token.init_pin(array(pin, length)?))
}

pub unsafe extern "C" fn set_pin(
    session: Handle,
    old: Bytes,
    old_length: Length,
    new: Bytes,
    new_length: Length,
) -> CK_RV {
    with_session(session, |session, token| {
        require(session.can_write, CKR_SESSION_READ_ONLY)?;
        token.set_pin(array(old, old_length)?, array(new, new_length)?)
    })
}

pub unsafe extern "C" fn random(session: Handle, bytes: Bytes, length: Length) -> CK_RV {
    with_session(session, |_, token| token.random(array_mut(bytes, length)?))
}
