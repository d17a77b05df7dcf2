//! Holds all that the builder knows about processor architectures. To add one, add a variant of
//! [`Architecture`], and the compiler lists each `match` that needs an arm.

mod instructions;
mod stores;

pub use instructions::INSTRUCTION;
pub use stores::Stub;

use std::fmt;

use serde::{Deserialize, Serialize};

/// The address bits that one page table resolves, below its root.
pub const TABLE_INDEX_BITS: u8 = 9;

/// The size of the Linux-style header that U-Boot finds in front of the loader.
pub const LINUX_HEADER: u64 = 4096;

/// A processor architecture, as `board.toml` names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// Microkit's AArch64 kernels run at EL2, and give a domain 40 bits of addresses.
    #[default]
    Aarch64,
    /// RV64GC with Sv39, which gives a domain 38 bits of addresses.
    Riscv64,
}

/// The virtual addresses of the mappings that the builder adds, far above any that a description
/// would choose. A window is a mapping through which one domain sees another's memory.
pub struct Addresses {
    /// The distance between two windows on attestable regions.
    pub stride: u64,
    /// The distance between two windows on a child's state.
    pub child_stride: u64,
    /// The first window on an attestable region, in attest and in the fault handler.
    windows: u64,
    /// The first window on a child, in the fault handler. Each child's id has two windows.
    pub child_windows: u64,
    /// The hash trees, in attest.
    pub trees: u64,
    /// The queues that `integrate` adds or moves, in sDDF's virtualisers and driver.
    pub sddf_queues: u64,
    /// Attest's rings, in the application's domain that carries the datagrams.
    pub rings: u64,
    /// The clients' mailboxes, in the vault. Each client sees its own mailbox here too.
    pub mailboxes: u64,
    /// The page of the routine that a restarted child runs first.
    pub restart_routine: u64,
    /// The store stubs, in a child whose tracked symbols share a page with variables.
    pub stubs: u64,
}

/// A kind of capDL object: its tag in an image, and its name in the Microkit tool's listing.
pub type CapdlKind = (u8, &'static str);

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Aarch64, Self::Riscv64];

    /// Returns whether seL4 lets any capability to a frame change the frame's mapping. Otherwise
    /// only the capability that made a mapping can, so the fault handler must map lockable pages
    /// itself.
    pub fn remaps_by_any_capability(self) -> bool {
        match self {
            Self::Aarch64 => true,
            Self::Riscv64 => false,
        }
    }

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

    /// Returns where attest and the fault handler both see the attestable region with this number.
    pub const fn window(self, region: usize) -> u64 {
        self.addresses().windows + region as u64 * self.addresses().stride
    }

    /// Returns where the recovery domain sees the erasable memory with this number. That domain has
    /// no children, so the addresses for windows on children are free in it.
    pub const fn erasable_window(self, number: usize) -> u64 {
        self.addresses().child_windows + number as u64 * self.addresses().stride
    }

    /// Returns where the recovery domain sees the digests of the pages that it can heal.
    pub const fn digests(self) -> u64 {
        self.erasable_window(hydra_manifest::MAX_ERASABLE)
    }

    /// Returns how many address bits one slot spans in a page table of this level.
    pub fn span_bits(self, level: u8) -> u8 {
        let last_level: u8 = match self {
            Self::Aarch64 => 3,
            Self::Riscv64 => 2,
        };
        12 + TABLE_INDEX_BITS * last_level.saturating_sub(level)
    }

    /// Returns the kind of capDL object behind an `<irq>`.
    pub fn interrupt_kind(self) -> CapdlKind {
        match self {
            Self::Aarch64 => (12, "ArmIrq"),
            Self::Riscv64 => (15, "RiscvIrq"),
        }
    }

    /// Returns the kind of capDL object that lets a domain call the firmware, if there is one.
    pub fn firmware_kind(self) -> Option<CapdlKind> {
        match self {
            Self::Aarch64 => Some((19, "ArmSmc")),
            Self::Riscv64 => None,
        }
    }

    /// Returns the architecture of an ELF file, if HYDRA supports it.
    pub fn of_elf(machine: object::Architecture) -> Option<Self> {
        match machine {
            object::Architecture::Aarch64 => Some(Self::Aarch64),
            object::Architecture::Riscv64 => Some(Self::Riscv64),
            _ => None,
        }
    }

    /// Returns the architecture's name in a U-Boot FIT image.
    pub fn u_boot_name(self) -> &'static str {
        match self {
            Self::Aarch64 => "arm64",
            Self::Riscv64 => "riscv",
        }
    }

    /// Returns the first words of a header that makes U-Boot take `size` bytes for a Linux kernel.
    /// The header lies `offset` bytes into RAM, and starts with a jump to the end of its page.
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
