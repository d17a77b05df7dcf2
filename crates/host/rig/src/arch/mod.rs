//! All that the tests know of an architecture and its `virt` machine. The Makefile chooses one.

mod aarch64;
mod riscv64;

use std::ops::Range;
use std::sync::LazyLock;

use hydra_builder::Architecture;
use hydra_verifier_core::Algorithm;

/// The one that `ARCHITECTURE` names.
pub static MACHINE: LazyLock<Machine> =
    LazyLock::new(|| match std::env::var("ARCHITECTURE").as_deref() {
        Ok("riscv64") => riscv64::MACHINE,
        _ => aarch64::MACHINE,
    });

/// An architecture, and the board that most tests use.
pub struct Machine {
    /// The board's name.
    pub board: &'static str,
    /// As the image tool knows it.
    pub architecture: Architecture,
    /// The MACs that its attest prefers, in order.
    pub macs_by_speed: &'static [Algorithm],
    /// Its folder within `HYDRA_THIRD_PARTY`.
    pub third_party: &'static str,

    /// Its RAM.
    pub ram: Range<u64>,
    /// Where QEMU itself puts a device tree and any firmware.
    pub filled_ram: &'static [Range<u64>],
    /// Some RAM that the kernel is not given, if there is any, and else any other.
    pub spare_ram: u64,
    /// Where the loader runs.
    pub loader: u64,
    /// Where the identity is loaded.
    pub identity: u64,
    /// HYDRA's memory for DMA.
    pub dma: u64,
    /// The serial port's registers.
    pub uart: u64,
    /// The watchdog's.
    pub watchdog: u64,
    /// Those of the network card, the disk and the entropy source.
    pub virtio: [u64; 3],
    /// The attributes of the network card's `<irq>`.
    pub nic_irq: &'static str,
    /// The registers of three devices that HYDRA leaves alone and that can do DMA. The first is a
    /// virtio slot.
    pub other_dma: [u64; 3],
    /// That slot's interrupt.
    pub other_irq: u32,
    /// The registers of such a device that cannot.
    pub harmless: u64,

    /// The first address past a domain's.
    pub user_top: u64,
    /// The page in which Microkit maps a thread's IPC buffer.
    pub ipc_buffer: u64,
    /// What the kernel adds to a physical address to reach it.
    pub kernel_window: u64,
    /// The pages in the root of an address space.
    pub root_pages: u64,
    /// What an entry of a page table leads to. Its slots each span so many bits.
    pub entry: fn(u64, u32) -> Option<Entry>,

    /// How a report names the crash that a misaligned atomic store is.
    pub misaligned: &'static str,

    /// The debugger's numbers for the program counter, the link register and the first argument.
    pub registers: [usize; 3],
    /// Its number for the stack pointer.
    pub stack_pointer: usize,
    /// The registers that hold a system call's first argument and its number.
    pub syscall_registers: [usize; 2],
    /// An instruction that loops in place.
    pub branch_to_self: &'static [u8],
    /// One that reads the counter into the first argument.
    pub read_counter: u32,
    /// The time between two of its counts.
    pub ns_per_count: u64,
    /// The register that a store instruction stores, unless it stores zero.
    pub source_of_store: fn(u32) -> Option<usize>,
    /// Where the instructions of a function at an address can go on. `None` is a trap, or a jump
    /// that depends on a register.
    pub jumps: fn(u64, &[u8]) -> Vec<Option<u64>>,
}

impl Machine {
    /// Every MAC that its attest offers.
    pub fn macs(&self) -> Vec<Algorithm> {
        let is_offered =
            |mac: &Algorithm| *mac != Algorithm::Gmac || self.macs_by_speed.contains(mac);
        Algorithm::ALL.into_iter().filter(is_offered).collect()
    }
}

/// An entry of a page table, with its physical address.
pub enum Entry {
    /// Another table.
    Table(u64),
    /// Memory.
    Frame(u64),
}

/// So many bits of an instruction, from `shift` up.
fn bits(instruction: u32, shift: u32, count: u32) -> u32 {
    instruction >> shift & !(u32::MAX << count)
}

/// A number of so many bits, of which the top one is the sign.
fn signed(number: u32, count: u32) -> i64 {
    i64::from((number << (32 - count)) as i32 >> (32 - count))
}
