//! The functions that sign, verify, encrypt, decrypt and digest. `F` is a [`Function`]'s number.
//!
//! A result or an error ends an operation, but a length query or a short buffer does not.

use std::ptr;

use cryptoki_sys::*;

use super::memory::{Bytes, Handle, Length, Mechanism, array, put, put_all};
use super::parameters;
use super::process::with_session;
use crate::error::{Result, require};
use crate::library::Session;
use crate::mechanism::Input;
use crate::operation::{Function, Operation};

fn take(session: &mut Session, function: Function) -> Result<Operation> {
    Ok(session.operations.remove(&function).ok_or(CKR_OPERATION_NOT_INITIALIZED)?)
}

pub unsafe extern "C" fn begin<const F: usize>(
    session: Handle,
    mechanism: Mechanism,
    key: Handle,
) -> CK_RV {
    with_session(session, |session, token| {
        let function = Function::ALL[F];
        // In PKCS #11 3.0 a null mechanism cancels the operation, and applications rely on that.
        if mechanism.is_null() {
            return take(session, function).map(drop).map_err(|_| CKR_ARGUMENTS_BAD.into());
        }
        require(!session.operations.contains_key(&function), CKR_OPERATION_ACTIVE)?;
        let mechanism = parameters::mechanism(mechanism)?;
        let key = function.key(&mechanism, key, token)?;
        let input = Input::new(mechanism.hash);
        session.operations.insert(function, Operation { function, mechanism, key, input });
        Ok(())
    })
}

pub unsafe extern "C" fn begin_digest(session: Handle, mechanism: Mechanism) -> CK_RV {
    begin::<{ Function::Digest as usize }>(session, mechanism, CK_INVALID_HANDLE)
}

pub unsafe extern "C" fn update<const F: usize>(
    session: Handle,
    part: Bytes,
    length: Length,
) -> CK_RV {
    with_session(session, |session, _| {
        let mut operation = take(session, Function::ALL[F])?;
        operation.input.add(array(part, length)?)?;
        session.operations.insert(operation.function, operation);
        Ok(())
    })
}

pub unsafe extern "C" fn whole<const F: usize>(
    session: Handle,
    input: Bytes,
    length: Length,
    output: Bytes,
    room: *mut Length,
) -> CK_RV {
    with_session(session, |session, token| {
        let operation = take(session, Function::ALL[F])?;
        let outcome = match output.is_null() {
            true => put(room, || Ok(operation.most_bytes() as Length)),
            false => put_all(output, room, &operation.result(array(input, length)?, token)?),
        };
        let stays_active = match &outcome {
            Ok(()) => output.is_null(),
            Err(error) => error.code() == CKR_BUFFER_TOO_SMALL,
        };
        if stays_active {
            session.operations.insert(operation.function, operation);
        }
        outcome
    })
}

pub unsafe extern "C" fn finish<const F: usize>(
    session: Handle,
    output: Bytes,
    room: *mut Length,
) -> CK_RV {
    whole::<F>(session, ptr::null_mut(), 0, output, room)
}

pub unsafe extern "C" fn verify(
    session: Handle,
    input: Bytes,
    length: Length,
    signature: Bytes,
    signature_length: Length,
) -> CK_RV {
    with_session(session, |session, token| {
        let operation = take(session, Function::Verify)?;
        operation.verify(array(input, length)?, array(signature, signature_length)?, token)
    })
}

pub unsafe extern "C" fn finish_verifying(
    session: Handle,
    signature: Bytes,
    length: Length,
) -> CK_RV {
    verify(session, ptr::null_mut(), 0, signature, length)
}
