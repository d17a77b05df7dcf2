//! Patches a program so that its system calls go to the voter.
//!
//! seL4 shows a parent a child's registers only in the fault for an unknown system call. So each
//! system call becomes a jump to a stub, which makes an unknown system call and jumps back. A call
//! that the patch misses can do nothing, since a copy has no capabilities, and ends as a crash.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use hydra_protocol::PAGE;

use crate::arch::INSTRUCTION;
use crate::elf::Program;

/// The start of the name of each copy's memory region for stubs.
pub const STUBS_REGION: &str = "hydra_stubs";

/// The bytes for each of the two routines at the start of that region, and for each stub.
const ROUTINE: u64 = 256;
const STUB: u64 = 16;

pub struct Stubs<'p> {
    program: &'p Program,
    /// The stubs' pages, which lie just below the program so that a jump can reach them.
    pub addresses: Range<u64>,
    /// The addresses of the program's system calls.
    sites: BTreeSet<u64>,
}

/// The instructions that a voter's program has for its copies.
pub struct Routines {
    pub trap_syscall: Vec<u8>,
    pub save_floats: Vec<u8>,
    pub load_floats: Vec<u8>,
}

impl<'p> Stubs<'p> {
    pub fn new(program: &'p Program) -> Result<Self> {
        let found =
            program.functions_with(|instruction| program.architecture.is_syscall(instruction));
        let sites = BTreeSet::from_iter(found.into_iter().map(|(_, address)| address));
        let problem = "no function of its program makes a system call; do not strip its symbols";
        ensure!(!sites.is_empty(), problem);
        let size = (2 * ROUTINE + STUB * sites.len() as u64).next_multiple_of(PAGE as u64);
        let end = program.code.iter().chain(&program.data).copied().min().unwrap_or(0);
        ensure!(end > size, "there is no room below its program; link that at a higher address");
        Ok(Self { program, addresses: end - size..end, sites })
    }

    pub fn save(&self) -> u64 {
        self.addresses.start
    }

    pub fn load(&self) -> u64 {
        self.addresses.start + ROUTINE
    }

    /// Returns the bytes to write into a copy, with their addresses.
    pub fn patches(&self, routines: &Routines) -> Result<Vec<(u64, Vec<u8>)>> {
        let Routines { trap_syscall, save_floats, load_floats } = routines;
        let fits = trap_syscall.len() + INSTRUCTION <= STUB as usize
            && save_floats.len().max(load_floats.len()) <= ROUTINE as usize;
        ensure!(fits, "the kit's voter is of another version than this tool");
        let mut patches =
            vec![(self.save(), save_floats.clone()), (self.load(), load_floats.clone())];
        for (stub, site) in (self.load() + ROUTINE..).step_by(STUB as usize).zip(&self.sites) {
            let jump = |from: u64, to: u64| {
                let problem = "is too far from the start of its program for a jump";
                let jump = self.program.architecture.jump(from, to);
                jump.with_context(|| format!("the system call at {site:#x} {problem}"))
            };
            let back = jump(stub + trap_syscall.len() as u64, site + INSTRUCTION as u64)?;
            patches.push((*site, jump(*site, stub)?.into()));
            patches.push((stub, [&trap_syscall[..], &back].concat()));
        }
        Ok(patches)
    }
}
