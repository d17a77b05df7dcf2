//! Reads and writes the caller's memory through the pointers that it passes.

use std::{ptr, slice};

use cryptoki_sys::*;

use crate::attributes::Attributes;
use crate::error::{Result, require};

pub type Handle = CK_ULONG;
pub type Bytes = *mut CK_BYTE;
pub type Length = CK_ULONG;
pub type Mechanism = *mut CK_MECHANISM;
pub type Template = *mut CK_ATTRIBUTE;

/// The longest array that is accepted. A longer one is a bad argument, and could overflow a slice.
const MOST_ITEMS: Length = i32::MAX as Length;

/// Borrows the caller's array. The pointer may be null if the array is empty.
pub unsafe fn array<'a, T>(first: *const T, count: Length) -> Result<&'a [T]> {
    require(count == 0 || (!first.is_null() && count <= MOST_ITEMS), CKR_ARGUMENTS_BAD)?;
    Ok(if count == 0 { &[] } else { slice::from_raw_parts(first, count as usize) })
}

pub unsafe fn array_mut<'a, T>(first: *mut T, count: Length) -> Result<&'a mut [T]> {
    let is_empty = array(first, count)?.is_empty();
    Ok(if is_empty { &mut [] } else { slice::from_raw_parts_mut(first, count as usize) })
}

/// Writes the result of `value` to `place`. If `place` is null, fails without calling `value`.
pub unsafe fn put<T>(place: *mut T, value: impl FnOnce() -> Result<T>) -> Result<()> {
    require(!place.is_null(), CKR_ARGUMENTS_BAD)?;
    value().map(|value| place.write(value))
}

/// Returns `items` as PKCS #11 does: `room` gets the length, and a null array asks only for that.
pub unsafe fn put_all<T: Copy>(first: *mut T, room: *mut Length, items: &[T]) -> Result<()> {
    let room = room.as_mut().ok_or(CKR_ARGUMENTS_BAD)?;
    let fits = std::mem::replace(room, items.len() as Length) >= items.len() as Length;
    if !first.is_null() {
        require(fits, CKR_BUFFER_TOO_SMALL)?;
        ptr::copy_nonoverlapping(items.as_ptr(), first, items.len());
    }
    Ok(())
}

/// Copies the caller's template. Refuses a template that gives one attribute two values.
pub unsafe fn template(first: Template, count: Length) -> Result<Attributes> {
    array(first, count)?.iter().try_fold(Attributes::default(), |all, attribute| {
        let value = array(attribute.pValue.cast::<u8>(), attribute.ulValueLen)?;
        let is_consistent = all.get(attribute.type_).is_none_or(|earlier| earlier == value);
        require(is_consistent, CKR_TEMPLATE_INCONSISTENT)?;
        Ok(all.with(attribute.type_, value))
    })
}
