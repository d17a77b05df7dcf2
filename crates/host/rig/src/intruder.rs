//! Gives orders to the intruder of `tests/hostile`, and collects its loot.

use anyhow::Result;

use crate::{Qemu, Variant, poll};

const PANEL_BYTES: u64 = 0x4000;

// Words of the panel.
const ATTACK: usize = 0;
const STEPS: usize = 2;
const WHILE_BUSY: usize = 3;
const FINDS: usize = 4;
const CHANGED: usize = 32;
const ARGUMENTS: usize = 128;
const LOOT: usize = 1024;

/// The domain that it has taken over. The value is its panel's physical address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Seat {
    /// The workload.
    Workload = 0xb000_0000,
    /// Net.
    Net = 0xb000_0000 + PANEL_BYTES,
}

/// What it does, step by step.
#[derive(Clone, Copy)]
pub enum Attack {
    /// For each capability address: send, call and receive.
    Slots = 1,
    /// For each address: read and write.
    Memory,
    /// Sleep, and look through the registers.
    Registers,
    /// Fill every ring with junk.
    Rings,
    /// Keep changing each request while attest reads it. It has no steps and no end.
    Race,
}

/// What an attack has brought.
pub struct Loot {
    /// Each call, receive, read or write that came back: its step, and what it gave.
    pub finds: Vec<(usize, Vec<u64>)>,
    /// The registers that ever held anything but its marks: the general ones, and from 32 on the others.
    pub changed_registers: Vec<usize>,
}

/// The intruder in one domain of a running device.
pub struct Intruder<'a>(pub &'a Qemu, pub Seat);

impl Variant {
    /// With the intruder as the workload, able to read attest's rings, and as net.
    pub fn with_intruders(self) -> Self {
        let region = |seat: Seat| {
            format!(
                r#"<memory_region name="{seat:?}" phys_addr="{}" size="{PANEL_BYTES}"/>"#,
                seat as u64
            )
        };
        let panel =
            |seat: Seat| format!(r#"<map mr="{seat:?}" vaddr="0x3000_0000" hydra:as="panel"/>"#);
        let wiretaps = r#"<map mr="requests" vaddr="0x3100_0000" perms="r" hydra:as="requests"/>
            <map mr="replies" vaddr="0x3200_0000" perms="r" hydra:as="replies"/>"#;
        self.running("intruder")
            .replace(
                r#"budget="400" period="1000""#,
                r#"budget="400" period="1000" stack_size="0x1_0000""#,
            )
            .in_workload(&(panel(Seat::Workload) + wiretaps))
            .replace(
                r#"path="net.elf"/>"#,
                &format!(r#"path="intruder.elf"/>{}"#, panel(Seat::Net)),
            )
            .replace("</system>", &(region(Seat::Workload) + &region(Seat::Net) + "</system>"))
    }
}

impl Intruder<'_> {
    /// Has it make so many steps of an attack.
    pub fn start(&self, attack: Attack, steps: u64, arguments: &[u64]) -> Result<()> {
        let mut panel = vec![0; ARGUMENTS];
        (panel[ATTACK], panel[STEPS]) = (attack as u64, steps);
        let bytes: Vec<_> =
            panel.iter().chain(arguments).flat_map(|word| word.to_le_bytes()).collect();
        self.0.poke(self.1 as u64, &bytes)
    }

    /// Whether it has made them all.
    pub fn is_done(&self) -> Result<bool> {
        Ok(self.read(1)?[ATTACK] == 0)
    }

    /// Whether any of its looks at the registers has interrupted attest.
    pub fn has_preempted(&self) -> Result<bool> {
        Ok(self.read(WHILE_BUSY + 1)?[WHILE_BUSY] > 0)
    }

    /// Has it stop after this step.
    pub fn stop(&self) -> Result<()> {
        self.0.poke(self.1 as u64 + 8 * STEPS as u64, &[0; 8])
    }

    /// Waits for the attack to end.
    pub fn loot(&self) -> Result<Loot> {
        poll(|| self.is_done())?;
        let panel = self.read(PANEL_BYTES as usize / 8)?;
        let finds = panel[LOOT..][..8 * panel[FINDS] as usize].chunks(8);
        Ok(Loot {
            finds: finds.map(|find| (find[0] as usize, find[1..].into())).collect(),
            changed_registers: (0..96).filter(|index| panel[CHANGED + index] != 0).collect(),
        })
    }

    fn read(&self, words: usize) -> Result<Vec<u64>> {
        let bytes = self.0.gdb()?.read(self.1 as u64, 8 * words)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
