//! Keeps the module's state, which is separate for each process, even after a fork.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cryptoki_sys::*;

use super::memory::Handle;
use crate::error::{Result, require};
use crate::library::{Library, Session};
use crate::token::Token;

struct Process {
    id: u32,
    library: Mutex<Option<Library>>,
}

/// The current process's state. After a fork it is the parent's, whose lock may be held by a thread
/// that the child lacks. The child therefore makes a new state, and none is ever freed.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// Locks this process's state. The link carries one message at a time, so one lock is enough.
fn lock() -> MutexGuard<'static, Option<Library>> {
    let id = std::process::id();
    loop {
        let present = PROCESS.load(Ordering::Acquire);
        // SAFETY: The pointer is null, or comes from a box that is never freed.
        if let Some(process) = unsafe { present.as_ref() }.filter(|process| process.id == id) {
            return process.library.lock().unwrap_or_else(PoisonError::into_inner);
        }
        let own = Box::into_raw(Box::new(Process { id, library: Mutex::new(None) }));
        _ = PROCESS.compare_exchange(present, own, Ordering::AcqRel, Ordering::Relaxed);
    }
}

/// Turns a result into a PKCS #11 code, and keeps a panic from ending the calling program.
pub fn guard(call: impl FnOnce() -> Result<()>) -> CK_RV {
    catch_unwind(AssertUnwindSafe(call))
        .map_or(CKR_GENERAL_ERROR, |result| result.map_or_else(|error| error.code(), |()| CKR_OK))
}

pub fn with_library(call: impl FnOnce(&mut Library) -> Result<()>) -> CK_RV {
    guard(|| call(lock().as_mut().ok_or(CKR_CRYPTOKI_NOT_INITIALIZED)?))
}

pub fn with_session(
    handle: Handle,
    call: impl FnOnce(&mut Session, &mut Token) -> Result<()>,
) -> CK_RV {
    with_library(|library| {
        library.session(handle).and_then(|(session, token)| call(session, token))
    })
}

pub unsafe extern "C" fn initialize(arguments: CK_VOID_PTR) -> CK_RV {
    guard(|| {
        if let Some(given) = arguments.cast::<CK_C_INITIALIZE_ARGS>().as_ref() {
            let locks = [
                given.CreateMutex.is_some(),
                given.DestroyMutex.is_some(),
                given.LockMutex.is_some(),
                given.UnlockMutex.is_some(),
            ];
            require(given.pReserved.is_null() && locks == [locks[0]; 4], CKR_ARGUMENTS_BAD)?;
            require(!locks[0] || given.flags & CKF_OS_LOCKING_OK != 0, CKR_CANT_LOCK)?;
        }
        let mut library = lock();
        require(library.is_none(), CKR_CRYPTOKI_ALREADY_INITIALIZED)?;
        *library = Some(Library::new());
        Ok(())
    })
}

/// Drops the state. That closes the connection, so the token destroys the session objects.
pub unsafe extern "C" fn finalize(reserved: CK_VOID_PTR) -> CK_RV {
    guard(|| {
        require(reserved.is_null(), CKR_ARGUMENTS_BAD)?;
        require(lock().take().is_some(), CKR_CRYPTOKI_NOT_INITIALIZED)
    })
}
