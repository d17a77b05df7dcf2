//! Lets an application's domain report its health to HYDRA, and give a static its own pages. The
//! crate has no dependencies, and works with any Microkit binding. C programs use `hydra_app.h`.
#![no_std]
#![warn(missing_docs)]

use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicU64, Ordering};

/// The value of `hydra_health` after a report. A single flipped bit cannot turn zero into it.
pub const HEALTHY: u64 = 0x600d_0001;

/// HYDRA's fault handler reads this word through a read-only window.
#[allow(unsafe_code, reason = "hydra-image finds the word by its name")]
#[unsafe(export_name = "hydra_health")]
#[used]
static HEALTH: AtomicU64 = AtomicU64::new(0);

/// Reports that this domain is working. The call never blocks.
///
/// A release on trial is confirmed only after every domain that `attest.toml` names in
/// `health-reports` has called this function.
pub fn report_healthy() {
    HEALTH.store(HEALTHY, Ordering::Relaxed);
}

/// Gives a static its own pages, so that tracking it does not slow writes to other statics.
///
/// The static's symbol then takes whole pages, and so does its file if it is `per-device`.
///
/// ```
/// use core::sync::atomic::{AtomicU16, Ordering};
///
/// static MAX_FLOW: hydra_app::OwnPage<AtomicU16> = hydra_app::OwnPage(AtomicU16::new(400));
///
/// assert_eq!(MAX_FLOW.load(Ordering::Relaxed), 400);
/// assert_eq!((size_of_val(&MAX_FLOW), align_of_val(&MAX_FLOW)), (4096, 4096));
/// ```
#[repr(C, align(4096))]
pub struct OwnPage<T>(pub T);

impl<T> Deref for OwnPage<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for OwnPage<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
