//! The numbers of the kernel's invocations, which depend on how it was configured.

/// Each invocation's name and number, from the SDK. The list is empty if no SDK was given.
const NUMBERS: &[(&str, u64)] = include!(concat!(env!("OUT_DIR"), "/labels.rs"));

pub const IRQ_ACK: u64 = named("IRQAckIRQ");
pub const TCB_READ_REGISTERS: u64 = named("TCBReadRegisters");
pub const TCB_RESUME: u64 = named("TCBResume");
pub const TCB_SET_SPACE: u64 = named("TCBSetSpace");
pub const TCB_SUSPEND: u64 = named("TCBSuspend");
pub const TCB_WRITE_REGISTERS: u64 = named("TCBWriteRegisters");

/// Looks a label up at compile time. Without an SDK nothing can be linked, so any number will do.
pub const fn named(name: &str) -> u64 {
    let mut rest = NUMBERS;
    while let [(candidate, number), others @ ..] = rest {
        if candidate.eq_ignore_ascii_case(name) {
            return *number;
        }
        rest = others;
    }
    assert!(matches!(NUMBERS, []), "the SDK's kernel has no such invocation");
    0
}
