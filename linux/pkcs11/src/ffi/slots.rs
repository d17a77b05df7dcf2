//! The PKCS #11 functions that describe the module, its one slot and the token in that slot.

use cryptoki_sys::*;
use hydra_token::messages::{Description, PIN_BYTES, PinState};

use super::memory::{Bytes, Length, array, put, put_all};
use super::process::with_library;
use crate::error::{Result, require};
use crate::library::Library;
use crate::mechanism::{MECHANISMS, Mechanism};
use crate::token::padded;

/// The version of PKCS #11 that the module implements.
pub const STANDARD: CK_VERSION = CK_VERSION { major: 2, minor: 40 };

pub const SLOT: CK_SLOT_ID = 0;

const MAKER: &str = "HYDRA";

/// The version that the module and the token report, which is that of the token's messages.
const VERSION: CK_VERSION = CK_VERSION { major: hydra_token::messages::VERSION, minor: 0 };

const OFFICER_PIN_FLAGS: [CK_FLAGS; 4] =
    [CKF_TOKEN_INITIALIZED, CKF_SO_PIN_COUNT_LOW, CKF_SO_PIN_FINAL_TRY, CKF_SO_PIN_LOCKED];
const USER_PIN_FLAGS: [CK_FLAGS; 4] =
    [CKF_USER_PIN_INITIALIZED, CKF_USER_PIN_COUNT_LOW, CKF_USER_PIN_FINAL_TRY, CKF_USER_PIN_LOCKED];

pub fn with_slot(slot: CK_SLOT_ID, call: impl FnOnce(&mut Library) -> Result<()>) -> CK_RV {
    with_library(|library| require(slot == SLOT, CKR_SLOT_ID_INVALID).and_then(|()| call(library)))
}

pub unsafe extern "C" fn info(place: *mut CK_INFO) -> CK_RV {
    let info = CK_INFO {
        cryptokiVersion: STANDARD,
        manufacturerID: padded(MAKER),
        flags: 0,
        libraryDescription: padded("HYDRA vault"),
        libraryVersion: VERSION,
    };
    with_library(|_| put(place, || Ok(info)))
}

pub unsafe extern "C" fn list(
    with_token: CK_BBOOL,
    slots: *mut CK_SLOT_ID,
    count: *mut Length,
) -> CK_RV {
    with_library(|library| {
        let is_listed = with_token == CK_FALSE || library.token.ping().is_ok();
        put_all(slots, count, is_listed.then_some(SLOT).as_slice())
    })
}

pub unsafe extern "C" fn slot_info(slot: CK_SLOT_ID, place: *mut CK_SLOT_INFO) -> CK_RV {
    with_slot(slot, |library| {
        let presence = library.token.ping().map_or(0, |()| CKF_TOKEN_PRESENT);
        let info = CK_SLOT_INFO {
            slotDescription: padded("The link to HYDRA's vault"),
            manufacturerID: padded(MAKER),
            flags: CKF_HW_SLOT | CKF_REMOVABLE_DEVICE | presence,
            hardwareVersion: VERSION,
            firmwareVersion: VERSION,
        };
        put(place, || Ok(info))
    })
}

pub unsafe extern "C" fn token_info(slot: CK_SLOT_ID, place: *mut CK_TOKEN_INFO) -> CK_RV {
    with_slot(slot, |library| {
        let Description { label, serial, pins: [officer, user] } = library.describe_token()?;
        let pins = pin_flags(officer, OFFICER_PIN_FLAGS) | pin_flags(user, USER_PIN_FLAGS);
        let writers = library.sessions.values().filter(|session| session.can_write).count();
        let info = CK_TOKEN_INFO {
            label,
            manufacturerID: padded(MAKER),
            model: padded("vault"),
            serialNumber: padded(&hex::encode(serial)),
            flags: CKF_RNG | CKF_LOGIN_REQUIRED | pins,
            ulMaxSessionCount: CK_EFFECTIVELY_INFINITE,
            ulSessionCount: library.sessions.len() as CK_ULONG,
            ulMaxRwSessionCount: CK_EFFECTIVELY_INFINITE,
            ulRwSessionCount: writers as CK_ULONG,
            ulMaxPinLen: *PIN_BYTES.end() as CK_ULONG,
            ulMinPinLen: *PIN_BYTES.start() as CK_ULONG,
            ulTotalPublicMemory: CK_UNAVAILABLE_INFORMATION,
            ulFreePublicMemory: CK_UNAVAILABLE_INFORMATION,
            ulTotalPrivateMemory: CK_UNAVAILABLE_INFORMATION,
            ulFreePrivateMemory: CK_UNAVAILABLE_INFORMATION,
            hardwareVersion: VERSION,
            firmwareVersion: VERSION,
            utcTime: padded(""),
        };
        put(place, || Ok(info))
    })
}

/// Returns those of `flags` that apply. They mean: set, wrong lately, one try left, and locked.
fn pin_flags(pin: PinState, flags: [CK_FLAGS; 4]) -> CK_FLAGS {
    let facts = [pin.is_set != 0, pin.had_wrong_try != 0, pin.tries_left == 1, pin.tries_left == 0];
    facts.into_iter().zip(flags).filter(|(holds, _)| *holds).map(|(_, flag)| flag).sum()
}

pub unsafe extern "C" fn mechanisms(
    slot: CK_SLOT_ID,
    list: *mut CK_MECHANISM_TYPE,
    count: *mut Length,
) -> CK_RV {
    with_slot(slot, |_| put_all(list, count, &MECHANISMS.map(|(name, ..)| name)))
}

pub unsafe extern "C" fn mechanism_info(
    slot: CK_SLOT_ID,
    name: CK_MECHANISM_TYPE,
    place: *mut CK_MECHANISM_INFO,
) -> CK_RV {
    with_slot(slot, |_| put(place, || Ok(Mechanism::named(name)?.scheme.info())))
}

pub unsafe extern "C" fn init_token(
    slot: CK_SLOT_ID,
    pin: Bytes,
    pin_length: Length,
    label: Bytes,
) -> CK_RV {
    with_slot(slot, |library| {
        require(library.sessions.is_empty(), CKR_SESSION_EXISTS)?;
        let label = label.cast::<[u8; 32]>().as_ref().ok_or(CKR_ARGUMENTS_BAD)?;
        library.token.init(array(pin, pin_length)?, label)
    })
}
