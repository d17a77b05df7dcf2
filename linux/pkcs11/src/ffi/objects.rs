//! The PKCS #11 functions that create, read, change and find objects.

use cryptoki_sys::*;

use super::memory::{self, Handle, Length, Mechanism, Template, array_mut, put, put_all};
use super::parameters;
use super::process::with_session;
use crate::error::{Result, require};
use crate::keys;
use crate::mechanism::Scheme;
use crate::operation::Function;
use crate::token::{Object, Token};

/// Reads an object. Without a login, the handle of a private object is reported as invalid.
fn read(handle: Handle, token: &mut Token) -> Result<Object> {
    let object = token.read(handle.try_into().map_err(|_| CKR_OBJECT_HANDLE_INVALID)?);
    object.map_err(|error| error.recode(CKR_USER_NOT_LOGGED_IN, CKR_OBJECT_HANDLE_INVALID))
}

pub unsafe extern "C" fn create(
    session: Handle,
    template: Template,
    count: Length,
    place: *mut Handle,
) -> CK_RV {
    with_session(session, |session, token| {
        let template = memory::template(template, count)?;
        session.check_writing(&template)?;
        put(place, || session.register(token.create(&template)?, &template, token))
    })
}

pub unsafe extern "C" fn generate_pair(
    session: Handle,
    mechanism: Mechanism,
    public: Template,
    public_count: Length,
    private: Template,
    private_count: Length,
    public_place: *mut Handle,
    private_place: *mut Handle,
) -> CK_RV {
    with_session(session, |session, token| {
        let Scheme::Generate(key_type) = parameters::mechanism(mechanism)?.scheme else {
            return Err(CKR_MECHANISM_INVALID.into());
        };
        require(!public_place.is_null() && !private_place.is_null(), CKR_ARGUMENTS_BAD)?;
        let public = memory::template(public, public_count)?;
        let private = memory::template(private, private_count)?;
        for half in [&public, &private] {
            session.check_writing(half)?;
            let is_consistent = half.number(CKA_KEY_TYPE).is_none_or(|own| own == key_type);
            require(is_consistent, CKR_TEMPLATE_INCONSISTENT)?;
        }
        let public = public.with_number(CKA_KEY_TYPE, key_type);
        let [public_id, private_id] = token.generate_pair(&public, &private)?;
        put(public_place, || session.register(public_id, &public, token))?;
        put(private_place, || session.register(private_id, &private, token))
    })
}

pub unsafe extern "C" fn derive(
    session: Handle,
    mechanism: Mechanism,
    base: Handle,
    template: Template,
    count: Length,
    place: *mut Handle,
) -> CK_RV {
    with_session(session, |session, token| {
        let mechanism = parameters::mechanism(mechanism)?;
        let template = memory::template(template, count)?;
        let key = Function::Derive.key(&mechanism, base, token)?.ok_or(CKR_MECHANISM_INVALID)?;
        session.check_writing(&template)?;
        put(place, || {
            session.register(token.derive(&key, &mechanism.parameter, &template)?, &template, token)
        })
    })
}

pub extern "C" fn destroy(session: Handle, object: Handle) -> CK_RV {
    with_session(session, |session, token| session.destroy(&read(object, token)?, token))
}

pub unsafe extern "C" fn size(session: Handle, object: Handle, place: *mut Length) -> CK_RV {
    with_session(session, |_, token| {
        put(place, || Ok(read(object, token)?.attributes.encode().len() as Length))
    })
}

/// Fills in a template. As PKCS #11 requires, a failed attribute does not stop the others.
pub unsafe extern "C" fn get(
    session: Handle,
    object: Handle,
    template: Template,
    count: Length,
) -> CK_RV {
    with_session(session, |_, token| {
        let object = read(object, token)?;
        let mut result = Ok(());
        for wanted in array_mut(template, count)? {
            let outcome = match object.attributes.get(wanted.type_) {
                Some(value) => put_all(wanted.pValue.cast(), &raw mut wanted.ulValueLen, value),
                None if object.is_a(CKO_PRIVATE_KEY) && keys::SECRETS.contains(&wanted.type_) => {
                    Err(CKR_ATTRIBUTE_SENSITIVE.into())
                }
                None => Err(CKR_ATTRIBUTE_TYPE_INVALID.into()),
            };
            if outcome.is_err() {
                wanted.ulValueLen = CK_UNAVAILABLE_INFORMATION;
                result = outcome;
            }
        }
        result
    })
}

pub unsafe extern "C" fn set(
    session: Handle,
    object: Handle,
    template: Template,
    count: Length,
) -> CK_RV {
    with_session(session, |session, token| {
        let object = read(object, token)?;
        session.check_writing(&object.attributes)?;
        token.change(&object, &memory::template(template, count)?)
    })
}

pub unsafe extern "C" fn begin_search(session: Handle, template: Template, count: Length) -> CK_RV {
    with_session(session, |session, token| {
        require(session.found.is_none(), CKR_OPERATION_ACTIVE)?;
        let found = token.find(&memory::template(template, count)?)?;
        session.found = Some(found.iter().map(|object| object.id.into()).collect());
        Ok(())
    })
}

pub unsafe extern "C" fn search(
    session: Handle,
    handles: *mut Handle,
    room: Length,
    count: *mut Length,
) -> CK_RV {
    with_session(session, |session, _| {
        let found = session.found.as_mut().ok_or(CKR_OPERATION_NOT_INITIALIZED)?;
        let handles = array_mut(handles, room)?;
        let given = found.len().min(handles.len());
        put(count, || Ok(given as Length))?;
        handles[..given].copy_from_slice(found.drain(..given).as_slice());
        Ok(())
    })
}

pub extern "C" fn end_search(session: Handle) -> CK_RV {
    with_session(session, |session, _| {
        require(session.found.take().is_some(), CKR_OPERATION_NOT_INITIALIZED)
    })
}
