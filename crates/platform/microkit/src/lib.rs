//! A small Rust binding to Microkit 2.3.0, which all of HYDRA's domains use.
//!
//! A protection domain is a struct that implements [`Domain`] and is named in [`domain!`]. The
//! SDK's `libmicrokit.a` runs the event loop. The rest of its API is inline C, so this crate makes
//! those few system calls itself. All that depends on the processor is in [`arch`].
#![no_std]
#![allow(unsafe_code, reason = "this is the binding")]

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "arch/riscv64.rs")]
pub mod arch;
mod channel;
mod child;
mod clock;
mod disk;
mod domain;
mod label;
mod memory;
pub mod proxy;
mod stack;
mod syscall;
mod watched;

pub use channel::{Channel, Message, Payload, serve_waiting_call, take_notifications};
pub use child::{Access, Child, Fault, Frame, MappedFrame, Thread, Trap, table_slot};
pub use clock::Clock;
pub use disk::BorrowedDisk;
pub use domain::{Domain, Instance};
pub use memory::{Mapping, PAGE, Page, Variable, Window};
pub use stack::Stack;
pub use syscall::{sleep_until_next_period, wait};
pub use watched::Watched;

/// Turns a panic into a fault, which the domain's parent records.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    arch::trap()
}
