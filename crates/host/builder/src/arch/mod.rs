//! All that this tool knows of a processor architecture. A new one is a variant, and an arm in each `match`.

mod instructions;
mod stores;

pub use instructions::INSTRUCTION;
pub use stores::Stub;

use std::fmt;

use serde::{Deserialize, Serialize};

/// The address bits that one page table resolves, below its root.
pub const TABLE_INDEX_BITS: u8 = 9;

/// The bytes that a signed image has in front of the loader.
pub const LINUX_HEADER: u64 = 4096;

/// As `board.toml` names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// With Microkit's kernels, which run at EL2 and give a domain 40 bits of addresses.
    #[default]
    Aarch64,
    /// RV64GC with Sv39, which gives a domain 38 bits of addresses.
    Riscv64,
}

/// Where the tool adds mappings: far above anything that a description would choose.
pub struct Addresses {
    /// The room for each window on a target.
    pub stride: u64,
    /// The room for each window on a child's state.
    pub child_stride: u64,
    /// In attest and in the fault handler, a window on each target.
    windows: u64,
    /// In the fault handler, two windows for each child's id.
    pub child_windows: u64,
    /// In attest, its hash trees.
    pub trees: u64,
    /// In sDDF's virtualisers and driver, the queues that are added or moved.
    pub sddf_queues: u64,
    /// In a domain that carries the datagrams, the rings.
    pub rings: u64,
    /// In the vault, its clients' mailboxes, and in each of them its own.
    pub mailboxes: u64,
    /// In a child that is restarted, the page of the routine that it runs first.
    pub restart_routine: u64,
    /// In a child whose tracked symbols lie among variables, the stubs for its stores.
    pub stubs: u64,
}

/// A kind of capDL object: its tag in an image, and its name in the Microkit tool's listing.
pub type CapdlKind = (u8, &'static str);

impl Architecture {
    /// Every one.
    pub const ALL: [Self; 2] = [Self::Aarch64, Self::Riscv64];

    /// Whether seL4 lets any capability to a frame change the frame's mapping. If not, only the one
    /// that made the mapping can, and so the fault handler must make those that it is to lock.
    pub fn remaps_by_any_capability(self) -> bool {
        match self {
            Self::Aarch64 => true,
            Self::Riscv64 => false,
        }
    }

    /// Whether U-Boot's `go` can start the loader. On RISC-V the loader would take `go`'s count of
    /// arguments for the number of its core, and stop that core.
    pub fn starts_by_go(self) -> bool {
        match self {
            Self::Aarch64 => true,
            Self::Riscv64 => false,
        }
    }

    /// Where the tool adds mappings.
    pub const fn addresses(self) -> Addresses {
        match self {
            Self::Aarch64 => Addresses {
                stride: 0x8000_0000,
                child_stride: 0x8000_0000,
                windows: 0x80_0000_0000,
                child_windows: 0x40_0000_0000,
                trees: 0x40_0000_0000,
                sddf_queues: 0x7e_0000_0000,
                rings: 0x7f_0000_0000,
                mailboxes: 0x7f_0020_0000,
                restart_routine: 0x7f_001f_e000,
                stubs: 0x7f_1000_0000,
            },
            Self::Riscv64 => Addresses {
                stride: 0x4000_0000,
                child_stride: 0x1000_0000,
                windows: 0x1f_0000_0000,
                child_windows: 0x10_0000_0000,
                trees: 0x10_0000_0000,
                sddf_queues: 0x3d_0000_0000,
                rings: 0x3e_0000_0000,
                mailboxes: 0x3e_0020_0000,
                restart_routine: 0x3e_001f_e000,
                stubs: 0x3e_1000_0000,
            },
        }
    }

    /// Where attest and the fault handler both see the target with this number.
    pub const fn window(self, target: usize) -> u64 {
        self.addresses().windows + target as u64 * self.addresses().stride
    }

    /// Where the recovery domain sees the erasable memory with this number. It has no children.
    pub const fn erasable_window(self, number: usize) -> u64 {
        self.addresses().child_windows + number as u64 * self.addresses().stride
    }

    /// Where it sees the digests of the pages that it can heal.
    pub const fn digests(self) -> u64 {
        self.erasable_window(hydra_manifest::MAX_ERASABLE)
    }

    /// The address bits that one slot spans, in a page table of this level.
    pub fn span_bits(self, level: u8) -> u8 {
        let last_level: u8 = match self {
            Self::Aarch64 => 3,
            Self::Riscv64 => 2,
        };
        12 + TABLE_INDEX_BITS * last_level.saturating_sub(level)
    }

    /// The object behind an `<irq>`.
    pub fn interrupt_kind(self) -> CapdlKind {
        match self {
            Self::Aarch64 => (12, "ArmIrq"),
            Self::Riscv64 => (15, "RiscvIrq"),
        }
    }

    /// The object that lets a domain call the firmware, if there is one.
    pub fn firmware_kind(self) -> Option<CapdlKind> {
        match self {
            Self::Aarch64 => Some((19, "ArmSmc")),
            Self::Riscv64 => None,
        }
    }

    /// The one that an ELF file is for.
    pub fn of_elf(machine: object::Architecture) -> Option<Self> {
        match machine {
            object::Architecture::Aarch64 => Some(Self::Aarch64),
            object::Architecture::Riscv64 => Some(Self::Riscv64),
            _ => None,
        }
    }

    /// Its name in a FIT.
    pub fn u_boot_name(self) -> &'static str {
        match self {
            Self::Aarch64 => "arm64",
            Self::Riscv64 => "riscv",
        }
    }

    /// The first words of a header that makes U-Boot take `size` bytes for Linux, and that jumps to
    /// the end of its page. They lie `offset` bytes into RAM.
    pub fn linux_header(self, offset: u64, size: u64) -> [u64; 8] {
        match self {
            Self::Aarch64 => {
                const JUMP: u64 = 0x1400_0000 | (LINUX_HEADER / 4);
                const PLACE_ANYWHERE: u64 = 1 << 3;
                const MAGIC: u64 = u64::from_le_bytes(*b"ARM\x64\0\0\0\0");
                [JUMP, offset % (2 << 20), size, PLACE_ANYWHERE, 0, 0, 0, MAGIC]
            }
            Self::Riscv64 => {
                const JUMP: u64 = 0x6f | LINUX_HEADER;
                const MAGIC: u64 = u64::from_le_bytes(*b"RSC\x05\0\0\0\0");
                [JUMP, offset, size, 0, 0, 0, 0, MAGIC]
            }
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Aarch64 => "AArch64",
            Self::Riscv64 => "RISC-V",
        })
    }
}

/// Where attest and the fault handler both see the target with this number, on AArch64.
pub const fn window(target: usize) -> u64 {
    Architecture::Aarch64.window(target)
}
