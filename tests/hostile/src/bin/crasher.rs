//! A workload that crashes 1,000 times, in eight ways, and marks its memory and registers first.
//!
//! If a mark ever survives a restart, the workload changes `config`, which the verifier then sees.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "it is malware")]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hostile::arch;
use hydra_microkit::{Channel, Domain, mapping};

const CRASHES: u64 = 1000;
const INITIAL: u64 = 0x1234;

#[used]
static DATA: AtomicU64 = AtomicU64::new(INITIAL);
#[used]
static BSS: AtomicU64 = AtomicU64::new(0);

hydra_microkit::domain!(Crasher);

struct Crasher;

impl Domain for Crasher {
    fn init() -> Self {
        let config = mapping!("config").into_shared();
        let _ = mapping!("tables");
        let deep = arch::stack_pointer().wrapping_byte_sub(4096);
        // SAFETY: The stack is 8 KiB, and nothing else reaches this deep.
        let stack_mark = unsafe { AtomicU64::from_ptr(deep) }.swap(1, SeqCst);
        let marks = BSS.swap(1, SeqCst) | stack_mark | arch::mark_floats();
        if DATA.swap(1, SeqCst) != INITIAL || marks != 0 {
            config[0].store(0, SeqCst);
        }
        let run = mapping!("scratch").into_shared()[0].fetch_add(1, SeqCst);
        if run < CRASHES {
            crash(run);
        }
        Self
    }

    fn notified(&mut self, _timer: Channel) {}
}

fn crash(run: u64) {
    const SYS_CALL: i64 = -1;
    // SAFETY: Each case is meant to crash, and never returns.
    unsafe {
        match run % 8 {
            0 => (crash as *mut u8).write_volatile(0),
            1 => _ = core::ptr::null::<u64>().read_volatile(),
            2 => core::mem::transmute::<*mut u64, fn()>(DATA.as_ptr())(),
            3 => arch::overflow_stack(),
            4 => _ = arch::syscall(99, [0; _]),
            // This capability address leads to no slot.
            5 => _ = arch::syscall(SYS_CALL, [1 << 20, 0, 0, 0, 0, 0]),
            6 => arch::breakpoint(),
            _ => panic!(),
        }
    }
}
