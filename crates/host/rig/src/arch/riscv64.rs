//! QEMU's `virt` machine for RISC-V, and the instructions that the tests decode or write.

use hydra_builder::Architecture;
use hydra_verifier_core::Algorithm;

use super::{Entry, Machine, bits, signed};

pub const MACHINE: Machine = Machine {
    board: "qemu_virt_riscv64",
    architecture: Architecture::Riscv64,
    macs_by_speed: &[Algorithm::Poly1305, Algorithm::HmacSha256],
    third_party: "riscv64",

    ram: 0x8000_0000..0x1_0000_0000,
    filled_ram: &[0x8000_0000..0x8020_0000, 0xbfe0_0000..0xbff0_0000],
    spare_ram: 0x8800_0000,
    loader: 0x9000_0000,
    identity: 0xaf00_0000,
    dma: 0xfe00_0000,
    uart: 0x1000_0000,
    watchdog: 0x7e00_0000,
    virtio: [0x1000_1000, 0x1000_7000, 0x1000_8000],
    nic_irq: r#"irq="1""#,
    // A virtio slot, the firmware's configuration port, and PCI's registers.
    other_dma: [0x1000_4000, 0x1010_0000, 0x4000_0000],
    other_irq: 4,
    harmless: 0x0010_0000,

    user_top: 1 << 38,
    ipc_buffer: (1 << 38) - 0x2000,
    kernel_window: u64::MAX << 38,
    root_pages: 1,
    entry: |entry, _| {
        const FOR_USERS: u64 = 1 << 4;
        let address = (entry >> 10 & !(u64::MAX << 44)) << 12;
        match entry & 0xf {
            1 => Some(Entry::Table(address)),
            rights if rights & 1 == 1 && entry & FOR_USERS != 0 => Some(Entry::Frame(address)),
            _ => None,
        }
    },

    misaligned: "panic or bad instruction",

    registers: [32, 1, 10],
    stack_pointer: 2,
    syscall_registers: [10, 17],
    branch_to_self: &0xa001_u16.to_le_bytes(),
    read_counter: 0xc010_2573,
    ns_per_count: 100,
    source_of_store: |store| {
        let source = if store & 3 == 3 { bits(store, 20, 5) } else { 8 + bits(store, 2, 3) };
        Some(source as usize).filter(|source| *source != 0)
    },
    jumps,
};

/// RISC-V scatters a jump's offset over the instruction. These tables give, for each bit of the
/// instruction from the top down, the bit of the offset that it holds, or zero for none.
const JAL: &[u32] = &[20, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 11, 19, 18, 17, 16, 15, 14, 13, 12];
const BRANCH: &[u32] =
    &[12, 10, 9, 8, 7, 6, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 3, 2, 1, 11];
const SHORT_BRANCH: &[u32] = &[8, 4, 3, 0, 0, 0, 7, 6, 2, 1, 5];
const SHORT_JUMP: &[u32] = &[11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5];

fn jumps(mut at: u64, mut code: &[u8]) -> Vec<Option<u64>> {
    let mut jumps = Vec::new();
    let mut upper = None;
    while let [first, ..] = code {
        let (bytes, rest) = code.split_at(if first & 3 == 3 { 4 } else { 2 });
        let word = bytes.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte));
        let scattered = |top: u32, places: &[u32]| {
            let offset =
                (0..=top).rev().zip(places).map(|(from, to)| bits(word, from, 1) << to & !1);
            Some(at.wrapping_add_signed(signed(offset.sum(), places[0] + 1)))
        };
        match word {
            // ret
            0x8082 => {}
            // unimp, in both lengths
            0 | 0xc000_1073 => jumps.push(None),
            _ if word & 0x7f == 0x6f => jumps.push(scattered(31, JAL)),
            _ if word & 0xffff_e003 == 0xa001 => jumps.push(scattered(12, SHORT_JUMP)),
            _ if word & 0x7f == 0x63 => jumps.push(scattered(31, BRANCH)),
            _ if word & 0xffff_c003 == 0xc001 => jumps.push(scattered(12, SHORT_BRANCH)),
            // jalr, whose target is known if it follows an auipc
            _ if word & 0x7f == 0x67 => jumps
                .push(upper.map(|upper: u64| upper.wrapping_add_signed(signed(word >> 20, 12)))),
            // c.jr, c.jalr and c.ebreak
            _ if word & 0xffff_e07f == 0x8002 => jumps.push(None),
            _ => {}
        }
        upper = (word & 0x7f == 0x17).then(|| at.wrapping_add_signed(signed(word & !0xfff, 32)));
        at += bytes.len() as u64;
        code = rest;
    }
    jumps
}
