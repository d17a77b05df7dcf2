//! A workload that forges faults, makes attest's calls, and tries to receive them in place of the
//! fault handler. The test gives it a channel of its own to the fault handler, too.
//!
//! If a receive ever returns, it says so by changing `config`.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "it is malware")]

use core::arch::asm;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Domain, Message, mapping};

const FAULT_HANDLER: Channel = Channel::new(1);

/// Where the stock SDK puts the fault endpoint, and where it puts that channel's.
const ENDPOINT_SLOTS: [u64; 2] = [2, 75];
const REPLY_SLOT: u64 = 4;

hydra_microkit::domain!(Forger);

struct Forger;

impl Domain for Forger {
    fn init() -> Self {
        let (config, tables) = (mapping!("config").into_shared(), mapping!("tables").into_shared());
        let run = mapping!("scratch").into_shared()[0].fetch_add(1, SeqCst);

        // Label 1 would start a run that locks region 2 for good.
        let mut begin = Message { label: 1, ..Message::default() };
        (begin.payload[3], begin.payload[24]) = (0b100, 0xff);
        FAULT_HANDLER.call(begin);

        // A write to `tables` that the MMU refused, in a send that does not wait or fault.
        let (vm_fault, write_forbidden) = (6_u64 << 12 | 4, 0x4f_u64);
        for slot in 2..512_u64 {
            // SAFETY: None needed.
            unsafe {
                asm!("svc #0", in("x7") -6_i64, inout("x0") slot => _, inout("x1") vm_fault => _,
                    inout("x2") 0_u64 => _, inout("x3") tables.as_ptr() => _, inout("x4") 0_u64 => _,
                    inout("x5") write_forbidden => _);
            }
        }

        // SAFETY: None needed.
        unsafe {
            asm!("svc #0", in("x7") -7_i64, inout("x0") ENDPOINT_SLOTS[run as usize % 2] => _,
                in("x6") REPLY_SLOT, out("x1") _, out("x2") _, out("x3") _, out("x4") _, out("x5") _);
        }
        config[0].store(0, SeqCst);
        Self
    }

    fn notified(&mut self, _timer: Channel) {}
}
