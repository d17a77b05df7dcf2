//! A fault-injection campaign: flips single bits in a running gateway, and classifies each effect.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use hydra_builder::Program;
use object::{Object, ObjectSection};

use super::{Counts, Gateway, Options, Running, copy_name};
use crate::gdb::Gdb;
use crate::{MACHINE, TIMEOUT, kernel_elf};

/// With these settings two copies restart after a difference, so QEMU need not be rebooted. A
/// restart counts as [`Effect::Stopped`].
const SETTINGS: &str = "on-difference = 'restart'\ntimeout-ms = 30\ncheck-ms = 20";

/// How long each flip is observed: enough to time out a hang, and to compare every page twice.
const WATCH_MS: u64 = 90;

/// A gateway that sends nothing for this long has stopped.
const SILENCE_MS: u64 = 10;

/// If the guest's clock stands still for this long, its kernel has crashed.
const DEAD: Duration = Duration::from_secs(10);

/// Where a bit is flipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A copy's instructions and constants.
    Code,
    /// A copy's variables.
    Data,
    /// The part of a copy's stack that is in use.
    Stack,
    /// A copy's general registers, or its program counter.
    Register,
    /// The voter's code, its state or its registers.
    Voter,
    /// The kernel's code or its variables.
    Kernel,
}

/// The effect of one flip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nobody noticed, and all output was right.
    None,
    /// The voter reported a fault, and all output was right.
    Masked,
    /// No output was wrong, but the gateway fell silent or had to start afresh.
    Stopped,
    /// A wrong packet or reply got out.
    Wrong,
}

/// How often each effect came, by the number of copies and the target.
#[derive(Default)]
pub struct Tally(BTreeMap<(usize, Target), [u32; 4]>);

impl Target {
    /// The targets that replication protects.
    pub const IN_COPIES: [Self; 4] = [Self::Code, Self::Data, Self::Stack, Self::Register];
}

impl Tally {
    /// Counts the flips with this effect, leaving out those in the voter and the kernel.
    pub fn count(&self, copies: usize, effect: Effect) -> u32 {
        let rows = Target::IN_COPIES.iter().filter_map(|target| self.0.get(&(copies, *target)));
        rows.map(|row| row[effect as usize]).sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Copies | Flips in | No effect | Masked | Stopped | Silently wrong |\n|--:|---|--:|--:|--:|--:|"
        )?;
        self.0.iter().try_for_each(|((copies, target), [none, masked, stopped, wrong])| {
            let target = format!("{target:?}").to_lowercase();
            writeln!(f, "| {copies} | {target} | {none} | {masked} | {stopped} | {wrong} |")
        })
    }
}

/// Runs a campaign. Each step of `plan` is a number of copies, the targets, and the number of flips
/// in each target. The seed decides which bits are flipped.
pub fn run(kit: &Path, seed: u64, plan: &[(usize, &[Target], u32)]) -> Result<Tally> {
    let single = Gateway::new(kit, Options::with_copies(1))?;
    let mut campaign =
        Campaign { rng: Rng::with_seed(seed), trace: trace(&single.boot()?)?, kernel: kernel()? };
    let mut tally = Tally::default();
    for &(copies, targets, flips) in plan {
        let settings = if copies > 1 { SETTINGS } else { "" };
        let gateway = Gateway::new(kit, Options { settings, ..Options::with_copies(copies) })?;
        let mut reusable: Option<(Running, VoterReport)> = None;
        for target in (0..flips).flat_map(|_| targets).copied() {
            let (running, before) = match reusable.take() {
                Some(reusable) => reusable,
                None => (gateway.boot()?, VoterReport::default()),
            };
            running.serves(2)?;
            let what = campaign.flip(&running, target, copies)?;
            let (effect, after) = observe(&running, before, copies > 1, target)
                .with_context(|| format!("after {what}"))?;
            if matches!((copies, effect), (2.., Effect::Wrong) | (3.., Effect::Stopped)) {
                eprintln!("{copies} copies: {effect:?} after {what}");
            }
            tally.0.entry((copies, target)).or_default()[effect as usize] += 1;
            // An unrepaired flip would add to the next flip, which therefore needs a new boot.
            let is_repaired = after.serving == copies
                && effect != Effect::Wrong
                && Target::IN_COPIES.contains(&target);
            reusable = is_repaired.then_some((running, after));
        }
    }
    Ok(tally)
}

struct Campaign {
    rng: Rng,
    /// The address of each instruction that the gateway runs for one packet.
    trace: Vec<u64>,
    /// The physical addresses of the kernel's code and variables.
    kernel: Vec<Range<u64>>,
}

/// What the voter has reported.
#[derive(Clone, Copy, Default)]
struct VoterReport {
    faults: u32,
    restarts: u32,
    serving: usize,
}

impl Campaign {
    /// Flips a bit while a copy is in the middle of a packet, and returns a description of it.
    fn flip(&mut self, running: &Running, target: Target, copies: usize) -> Result<String> {
        let program = &running.gateway.program;
        let mut paused = running.pause()?;
        let domain = copy_name(self.rng.usize(..copies));
        let pc = self.trace[self.rng.usize(..self.trace.len())];
        paused.run_to(&domain, self.trace[0])?;
        if pc != self.trace[0] {
            paused.run_to(&domain, pc)?;
        }
        let what = match target {
            Target::Kernel => {
                let address = pick(&mut self.rng, self.kernel.iter().cloned());
                let byte = paused.gdb.read(address, 1)?[0] ^ 1 << self.rng.u8(..8);
                paused.gdb.write(address, &[byte]).map(|()| format!("{address:#x}"))?
            }
            Target::Voter => {
                paused.run_to_voter()?;
                let part = [Target::Code, Target::Stack, Target::Register][self.rng.usize(..3)];
                let place =
                    flip_here(&mut self.rng, &mut paused.gdb, &running.gateway.voter, part)?;
                format!("its {part:?}, {place}")
            }
            _ => flip_here(&mut self.rng, &mut paused.gdb, program, target)?,
        };
        Ok(format!("a flip in {target:?} {what}, with {domain} at {pc:#x}"))
    }
}

/// Flips a random bit in the domain that is running, and returns where.
fn flip_here(rng: &mut Rng, gdb: &mut Gdb, program: &Program, target: Target) -> Result<String> {
    let sections = |pages: &[u64]| {
        let all = program.sections.iter().map(|section| section.start..section.end);
        Vec::from_iter(all.filter(|section| pages.contains(&(section.start & !0xfff))))
    };
    let ranges = match target {
        Target::Code => sections(&program.code),
        Target::Data => sections(&program.data),
        // A guard page lies between the stack and the IPC buffer.
        Target::Stack => vec![gdb.register(MACHINE.stack_pointer)?..MACHINE.ipc_buffer - 0x1000; 1],
        _ => {
            // RISC-V's register 0 is always zero, so it is left out. On both architectures the
            // program counter is the last register.
            let register =
                rng.usize(usize::from(MACHINE.stack_pointer < 31)..=MACHINE.registers[0]);
            let bit = rng.u8(..64);
            return gdb.flip_register(register, bit).map(|()| format!("{register}, bit {bit}"));
        }
    };
    let address = pick(rng, ranges.into_iter());
    let bit = rng.u8(..8);
    gdb.flip_virtual(address, bit).map(|()| format!("{address:#x}, bit {bit}"))
}

/// Picks an address from `ranges`, each as likely as another.
fn pick(rng: &mut Rng, ranges: impl Iterator<Item = Range<u64>> + Clone) -> u64 {
    let all = ranges.flatten();
    all.clone().nth(rng.usize(..all.count())).unwrap_or_default()
}

/// Lets the gateway run after a flip. Returns the effect, and all that the voter has reported.
fn observe(
    running: &Running,
    before: VoterReport,
    has_voter: bool,
    target: Target,
) -> Result<(Effect, VoterReport)> {
    let is_protected = Target::IN_COPIES.contains(&target);
    let late = run_for(running, WATCH_MS)?;
    let last = run_for(running, SILENCE_MS)?;
    let is_silent = last.encrypted == late.encrypted;
    let mut after = VoterReport::default();
    if has_voter && (is_protected || !is_silent) {
        let attestation = running.attest_within(if is_protected { TIMEOUT } else { DEAD })?;
        anyhow::ensure!(!is_protected || attestation.report.is_some(), "the device gave no report");
        match attestation.hardware_faults.as_ref().and_then(|faults| faults.domains.first()) {
            Some(domain) => {
                after = VoterReport {
                    faults: domain.count,
                    restarts: domain.restarts,
                    serving: domain.serving.into(),
                }
            }
            None => after.serving = running.qemu.device()?.reference.replicated()[0].copies.len(),
        }
    }
    let effect = match running.counts()? {
        Counts { wrong: 1.., .. } => Effect::Wrong,
        _ if is_silent || after.restarts > before.restarts => Effect::Stopped,
        _ if after.faults > before.faults => Effect::Masked,
        _ => Effect::None,
    };
    Ok((effect, after))
}

/// Lets the guest run for `milliseconds` by its own clock, or until that clock stops.
fn run_for(running: &Running, milliseconds: u64) -> Result<Counts> {
    let mut latest = running.counts()?;
    let mut moved = Instant::now();
    let end = latest.milliseconds + milliseconds;
    while latest.milliseconds < end && moved.elapsed() < DEAD {
        std::thread::sleep(Duration::from_millis(5));
        let before = std::mem::replace(&mut latest, running.counts()?);
        if latest.milliseconds != before.milliseconds {
            moved = Instant::now();
        }
    }
    Ok(latest)
}

/// Returns the addresses of the instructions for one packet, up to the first system call.
fn trace(running: &Running) -> Result<Vec<u64>> {
    let program = &running.gateway.program;
    let mut paused = running.pause()?;
    let mut trace = vec![program.symbol("protected")?.start];
    paused.run_to("gateway", trace[0])?;
    loop {
        match paused.gdb.step()? {
            pc if program.code.contains(&(pc & !0xfff)) => trace.push(pc),
            _ => return Ok(trace),
        }
    }
}

fn kernel() -> Result<Vec<Range<u64>>> {
    let file = std::fs::read(kernel_elf()?)?;
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*file)?;
    let first = elf.elf_program_headers().first().context("the kernel has no segment")?;
    let offset = first.p_vaddr.get(object::LittleEndian) - first.p_paddr.get(object::LittleEndian);
    let sections = elf
        .sections()
        .filter(|section| [Ok(".text"), Ok(".data"), Ok(".bss")].contains(&section.name()));
    Ok(sections
        .map(|section| section.address() - offset..section.address() - offset + section.size())
        .collect())
}
