//! A workload that forges faults, makes attest's calls, and tries to receive them in place of the
//! fault handler. The test also gives it a channel of its own to the fault handler.
//!
//! If a receive ever returns, the workload changes `config`, which the verifier then sees.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "it is malware")]

use core::sync::atomic::Ordering::SeqCst;

use hostile::arch::{WRITE_FORBIDDEN, syscall};
use hydra_microkit::{Channel, Domain, Message, mapping};

const FAULT_HANDLER: Channel = Channel::new(1);

/// The slots in which the stock SDK puts the fault endpoint, and the endpoint of `FAULT_HANDLER`.
const ENDPOINT_SLOTS: [u64; 2] = [2, 75];

const SYS_NB_SEND: i64 = -6;
const SYS_RECV: i64 = -7;

hydra_microkit::domain!(Forger);

struct Forger;

impl Domain for Forger {
    fn init() -> Self {
        let config = mapping!("config").into_shared();
        let tables = mapping!("tables").into_shared();
        let run = mapping!("scratch").into_shared()[0].fetch_add(1, SeqCst);

        // Label 1 would start a run that locks region 2 for good.
        let mut begin = Message { label: 1, ..Message::default() };
        begin.payload[3] = 0b100;
        begin.payload[24] = 0xff;
        FAULT_HANDLER.call(begin);

        // Imitate the fault message for a write to `tables`, with a send that cannot wait or fault.
        let vm_fault = 6 << 12 | 4;
        let address = tables.as_ptr() as u64;
        for slot in 2..512 {
            // SAFETY: The system call changes no memory that Rust code of this domain uses.
            unsafe { syscall(SYS_NB_SEND, [slot, vm_fault, 0, address, 0, WRITE_FORBIDDEN]) };
        }

        // SAFETY: The system call changes no memory that Rust code of this domain uses.
        unsafe { syscall(SYS_RECV, [ENDPOINT_SLOTS[run as usize % 2], 0, 0, 0, 0, 0]) };
        config[0].store(0, SeqCst);
        Self
    }

    fn notified(&mut self, _timer: Channel) {}
}
