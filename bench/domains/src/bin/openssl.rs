//! A domain that times the bare assembly routines of Debian's OpenSSL, for comparison with attest.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "calls OpenSSL")]

#[cfg_attr(target_arch = "aarch64", path = "../arch/aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "../arch/riscv64.rs")]
mod arch;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Clock, Domain, mapping};

/// The nanoseconds for each routine, over the whole input.
#[used]
static TIMES: [AtomicU64; 7] = [const { AtomicU64::new(0) }; _];

hydra_microkit::domain!(OpenSsl);

struct OpenSsl;

impl Domain for OpenSsl {
    fn init() -> Self {
        let input = mapping!("input").into_raw();
        let clock = Clock::default();
        let mut times = TIMES.iter();
        let time = |work: &mut dyn FnMut()| {
            let start = clock.now_ns();
            work();
            times.next().expect("there is room").store(clock.now_ns() - start, SeqCst);
        };
        // SAFETY: The input is whole pages that only this domain maps.
        unsafe { arch::each_routine(input.cast().as_ptr(), input.len(), time) };
        Self
    }

    fn notified(&mut self, _: Channel) {}
}
