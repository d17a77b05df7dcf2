//! Describes each architecture and its QEMU `virt` machine, so that one test can run on both.

mod aarch64;
mod riscv64;

use std::ops::Range;
use std::sync::LazyLock;

use hydra_builder::Architecture;
use hydra_verifier_core::Algorithm;

/// The machine that the environment variable `ARCHITECTURE` names. The default is AArch64.
pub static MACHINE: LazyLock<Machine> =
    LazyLock::new(|| match std::env::var("ARCHITECTURE").as_deref() {
        Ok("riscv64") => riscv64::MACHINE,
        _ => aarch64::MACHINE,
    });

/// An architecture and its `virt` board. Addresses are physical unless a field says otherwise.
pub struct Machine {
    pub board: &'static str,
    pub architecture: Architecture,
    /// The MACs that attest prefers on this architecture, quickest first.
    pub macs_by_speed: &'static [Algorithm],
    /// This architecture's folder within `HYDRA_THIRD_PARTY`.
    pub third_party: &'static str,

    pub ram: Range<u64>,
    /// Where QEMU itself puts a device tree and any firmware.
    pub filled_ram: &'static [Range<u64>],
    /// RAM that the kernel is not given or, if the kernel gets all of it, any RAM.
    pub spare_ram: u64,
    /// Where the loader runs.
    pub loader: u64,
    /// Where the identity is loaded.
    pub identity: u64,
    /// HYDRA's memory for DMA.
    pub dma: u64,
    pub uart: u64,
    pub watchdog: u64,
    /// The registers of the network card, the disk and the entropy source.
    pub virtio: [u64; 3],
    /// The attributes of the network card's `<irq>`.
    pub nic_irq: &'static str,
    /// The registers of three DMA-capable devices that HYDRA ignores. The first is a virtio slot.
    pub other_dma: [u64; 3],
    /// The interrupt of the virtio slot in `other_dma`.
    pub other_irq: u32,
    /// The registers of a device that HYDRA does not use and that cannot do DMA.
    pub harmless: u64,

    /// The first virtual address above a domain's address space.
    pub user_top: u64,
    /// The virtual address at which Microkit maps a thread's IPC buffer.
    pub ipc_buffer: u64,
    /// What the kernel adds to a physical address to reach it.
    pub kernel_window: u64,
    /// The size of an address space's root page table, in pages.
    pub root_pages: u64,
    /// Decodes an entry of a page table, given the number of address bits that the entry spans.
    pub entry: fn(u64, u32) -> Option<Entry>,

    /// The name that a report gives to the crash caused by a misaligned atomic store.
    pub misaligned: &'static str,

    /// The debugger's numbers for the program counter, the link register and the first argument.
    pub registers: [usize; 3],
    pub stack_pointer: usize,
    /// The registers that hold a system call's first argument and its number.
    pub syscall_registers: [usize; 2],
    /// An instruction that loops in place.
    pub branch_to_self: &'static [u8],
    /// An instruction that reads the hardware counter into the first argument's register.
    pub read_counter: u32,
    /// The period of the hardware counter.
    pub ns_per_count: u64,
    /// Returns the register that a store instruction stores, or `None` if it stores zero.
    pub source_of_store: fn(u32) -> Option<usize>,
    /// Returns the target of each jump in a function, given its address and its code. `None` stands
    /// for a trap, or for a jump whose target is in a register.
    pub jumps: fn(u64, &[u8]) -> Vec<Option<u64>>,
}

impl Machine {
    /// Returns every MAC that attest offers on this architecture.
    pub fn macs(&self) -> Vec<Algorithm> {
        let is_offered =
            |mac: &Algorithm| *mac != Algorithm::Gmac || self.macs_by_speed.contains(mac);
        Algorithm::ALL.into_iter().filter(is_offered).collect()
    }
}

/// An entry of a page table, with the physical address that it points to.
pub enum Entry {
    Table(u64),
    Frame(u64),
}

/// Extracts `count` bits of an instruction, from bit `shift` up.
fn bits(instruction: u32, shift: u32, count: u32) -> u32 {
    instruction >> shift & !(u32::MAX << count)
}

/// Sign-extends a number of `count` bits.
fn signed(number: u32, count: u32) -> i64 {
    i64::from((number << (32 - count)) as i32 >> (32 - count))
}
