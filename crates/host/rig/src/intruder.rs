//! Drives `tests/hostile/src/bin/intruder.rs`, a test program that plays a compromised domain.
//!
//! Both sides share a control panel: a region of memory that the rig reaches through the debugger.

use anyhow::Result;

use crate::{Qemu, Variant, poll};

const PANEL_BYTES: u64 = 0x4000;

// The indices of the panel's words, as in the intruder's source.
const ATTACK: usize = 0;
const STEPS: usize = 2;
const WHILE_BUSY: usize = 3;
const SUCCESSES: usize = 4;
const CHANGED: usize = 32;
const ARGUMENTS: usize = 128;
const RESULTS: usize = 1024;

/// The domain whose place the intruder takes. The value is the physical address of its panel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Victim {
    Workload = 0xb000_0000,
    Net = 0xb000_0000 + PANEL_BYTES,
}

/// What the intruder tries, step by step.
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
    /// Keep changing each request while attest reads it. This attack has no steps and no end.
    Race,
}

pub struct AttackResults {
    /// Each call, receive, read or write that did not fault: its step, and the words it returned.
    pub successes: Vec<(usize, Vec<u64>)>,
    /// The registers that ever lost the intruder's marks. General registers have numbers below 32.
    pub changed_registers: Vec<usize>,
}

/// The intruder in one domain of a running device.
pub struct Intruder<'a>(pub &'a Qemu, pub Victim);

impl Variant {
    /// Puts the intruder in the place of the workload and of net. Both can read attest's rings.
    pub fn with_intruders(self) -> Self {
        let region = |victim: Victim| {
            let address = victim as u64;
            format!(
                r#"<memory_region name="{victim:?}" phys_addr="{address}" size="{PANEL_BYTES}"/>"#
            )
        };
        let panel = |victim: Victim| {
            format!(r#"<map mr="{victim:?}" vaddr="0x3000_0000" hydra:as="panel"/>"#)
        };
        let wiretaps = r#"<map mr="requests" vaddr="0x3100_0000" perms="r" hydra:as="requests"/>
            <map mr="replies" vaddr="0x3200_0000" perms="r" hydra:as="replies"/>"#;
        let budget = r#"budget="400" period="1000""#;
        let as_net = format!(r#"path="intruder.elf"/>{}"#, panel(Victim::Net));
        self.running("intruder")
            .replace(budget, &format!(r#"{budget} stack_size="0x1_0000""#))
            .in_workload(&(panel(Victim::Workload) + wiretaps))
            .replace(r#"path="net.elf"/>"#, &as_net)
            .in_system(&(region(Victim::Workload) + &region(Victim::Net)))
    }
}

impl Intruder<'_> {
    /// Tells the intruder to make `steps` steps of an attack.
    pub fn start(&self, attack: Attack, steps: u64, arguments: &[u64]) -> Result<()> {
        let mut panel = vec![0; ARGUMENTS];
        panel[ATTACK] = attack as u64;
        panel[STEPS] = steps;
        let bytes: Vec<_> =
            panel.iter().chain(arguments).flat_map(|word| word.to_le_bytes()).collect();
        self.0.poke(self.1 as u64, &bytes)
    }

    pub fn is_done(&self) -> Result<bool> {
        Ok(self.read(1)?[ATTACK] == 0)
    }

    /// Returns whether the intruder has ever woken to read its registers while attest was at work.
    pub fn has_preempted(&self) -> Result<bool> {
        Ok(self.read(WHILE_BUSY + 1)?[WHILE_BUSY] > 0)
    }

    /// Tells the intruder to stop after its current step.
    pub fn stop(&self) -> Result<()> {
        self.0.poke(self.1 as u64 + 8 * STEPS as u64, &[0; 8])
    }

    pub fn wait_for_results(&self) -> Result<AttackResults> {
        poll(|| self.is_done())?;
        let panel = self.read(PANEL_BYTES as usize / 8)?;
        let successes = panel[RESULTS..][..8 * panel[SUCCESSES] as usize].chunks(8);
        Ok(AttackResults {
            successes: successes.map(|words| (words[0] as usize, words[1..].into())).collect(),
            changed_registers: (0..96).filter(|index| panel[CHANGED + index] != 0).collect(),
        })
    }

    fn read(&self, words: usize) -> Result<Vec<u64>> {
        let bytes = self.0.gdb()?.read(self.1 as u64, 8 * words)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
