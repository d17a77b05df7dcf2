//! What the watcher's tasks share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic in any task ends the watcher, so what it left half done is of no concern.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
