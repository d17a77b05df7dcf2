//! QEMU's `virt` machine for AArch64, and the instructions that the tests decode or write.

use std::ops::Range;

use hydra_builder::Architecture;
use hydra_verifier_core::Algorithm;

use super::{Entry, Machine, bits, signed};

pub const MACHINE: Machine = Machine {
    board: "qemu_virt_aarch64",
    architecture: Architecture::Aarch64,
    macs_by_speed: &[Algorithm::Gmac, Algorithm::Poly1305, Algorithm::HmacSha256],
    third_party: "",

    ram: 0x4000_0000..0xc000_0000,
    filled_ram: &[Range { start: 0x4000_0000, end: 0x4010_0000 }],
    spare_ram: 0x4000_0000,
    loader: 0x7000_0000,
    identity: 0x5f00_0000,
    dma: 0xbe00_0000,
    uart: 0x0900_0000,
    watchdog: 0x3e00_0000,
    virtio: [0x0a00_0000, 0x0a00_1000, 0x0a00_2000],
    nic_irq: r#"irq="48" trigger="edge""#,
    // A virtio slot, the firmware's configuration port, and PCI's registers.
    other_dma: [0x0a00_3000, 0x0902_0000, 0x1000_0000],
    other_irq: 79,
    harmless: 0x0901_0000,

    user_top: 1 << 40,
    ipc_buffer: (1 << 40) - 0x1000,
    kernel_window: 1 << 39,
    root_pages: 2,
    entry: |entry, span_bits| match (entry & 3, entry & 0xffff_ffff_f000) {
        (3, next) if span_bits > 12 => Some(Entry::Table(next)),
        (1 | 3, frame) => Some(Entry::Frame(frame)),
        _ => None,
    },

    misaligned: "bad write",

    registers: [32, 30, 0],
    stack_pointer: 31,
    syscall_registers: [0, 7],
    branch_to_self: &0x1400_0000_u32.to_le_bytes(),
    read_counter: 0xd53b_e020,
    ns_per_count: 16,
    source_of_store: |store| Some(bits(store, 0, 5) as usize).filter(|source| *source != 31),
    jumps,
};

fn jumps(start: u64, code: &[u8]) -> Vec<Option<u64>> {
    let jump = |(at, word): (u64, &[u8; 4])| {
        let word = u32::from_le_bytes(*word);
        let (shift, count) = match word >> 24 {
            0x14..=0x17 | 0x94..=0x97 => (0, 26),        // b, bl
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => (5, 19), // b.cond, cbz, cbnz
            0x36 | 0x37 | 0xb6 | 0xb7 => (5, 14),        // tbz, tbnz
            // udf, brk, and br and blr
            _ if word >> 16 == 0 || word >> 21 == 0x6a1 || word & 0xffdf_fc1f == 0xd61f_0000 => {
                return Some(None);
            }
            _ => return None,
        };
        Some(Some(at.wrapping_add_signed(4 * signed(bits(word, shift, count), count))))
    };
    (start..).step_by(4).zip(code.as_chunks().0).filter_map(jump).collect()
}
