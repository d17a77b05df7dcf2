//! A workload that crashes 1,000 times, in every way, and soils its memory first.
//!
//! If it ever finds its own dirt after a restart, it says so by changing `config`.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "it is malware")]

use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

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
        let (config, _) = (mapping!("config").into_shared(), mapping!("tables"));
        let stack_dirt: u64;
        // SAFETY: The stack is 8 KiB, and nothing else reaches this deep.
        unsafe {
            asm!("sub {at}, sp, #4096", "ldr {old}, [{at}]", "str {at}, [{at}]",
                at = out(reg) _, old = out(reg) stack_dirt);
        }
        if (DATA.swap(1, SeqCst), BSS.swap(1, SeqCst), stack_dirt) != (INITIAL, 0, 0) {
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

fn crash(run: u64) -> ! {
    // SAFETY: None of these returns.
    unsafe {
        match run % 8 {
            0 => asm!("adr x0, .", "str xzr, [x0]", options(noreturn)),
            1 => asm!("mov x0, #0", "ldr x0, [x0]", options(noreturn)),
            2 => asm!("br {}", in(reg) DATA.as_ptr(), options(noreturn)),
            3 => asm!("2:", "str xzr, [sp, #-16]!", "b 2b", options(noreturn)),
            4 => asm!("mov x7, #99", "svc #0", options(noreturn)),
            // A call on a slot that holds nothing.
            5 => asm!("mov x0, #500", "mov x1, #0", "mov x7, #-1", "svc #0", options(noreturn)),
            6 => asm!("brk #0", options(noreturn)),
            _ => panic!(),
        }
    }
}
