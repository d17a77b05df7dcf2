//! Flips single bits in a running gateway, and sorts out what comes of each.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use hydra_builder::Program;
use object::{Object, ObjectSection};

use super::{Counts, Gateway, Recipe, Running, copy_name};
use crate::gdb::Gdb;
use crate::{MACHINE, TIMEOUT, in_checkout};

/// Two copies start afresh after a difference, which counts as a stop and spares a reboot.
const SETTINGS: &str = "on-difference = 'restart'\ntimeout-ms = 30\ncheck-ms = 20";

/// Long enough for a hang to be timed out, and for every page to be compared twice.
const WATCH_MS: u64 = 90;

/// A gateway that sends nothing for this long has stopped.
const SILENCE_MS: u64 = 10;

/// A guest whose clock stands still for this long has lost its kernel.
const DEAD: Duration = Duration::from_secs(10);

/// Where a bit is flipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A copy's instructions and constants.
    Code,
    /// Its variables.
    Data,
    /// What is in use of its stack.
    Stack,
    /// Its general registers, with the program counter.
    Register,
    /// The voter's code, its state or its registers.
    Voter,
    /// The kernel's code or its variables.
    Kernel,
}

/// What came of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nobody noticed, and all output was right.
    None,
    /// The voter reported it, and all output was right.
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
    /// Those that replication protects.
    pub const IN_COPIES: [Self; 4] = [Self::Code, Self::Data, Self::Stack, Self::Register];
}

impl Tally {
    /// In the copies alone.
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

/// Makes so many flips at each target, with each number of copies. The seed chooses every one.
pub fn run(kit: &Path, seed: u64, plan: &[(usize, &[Target], u32)]) -> Result<Tally> {
    let single = Gateway::new(kit, Recipe::with(1))?;
    let mut campaign =
        Campaign { rng: Rng::with_seed(seed), trace: trace(&single.boot()?)?, kernel: kernel()? };
    let mut tally = Tally::default();
    for &(copies, targets, flips) in plan {
        let gateway = Gateway::new(
            kit,
            Recipe { settings: if copies > 1 { SETTINGS } else { "" }, ..Recipe::with(copies) },
        )?;
        let mut kept: Option<(Running, Seen)> = None;
        for target in (0..flips).flat_map(|_| targets).copied() {
            let (running, before) = match kept.take() {
                Some(kept) => kept,
                None => (gateway.boot()?, Seen::default()),
            };
            running.serves(2)?;
            let what = campaign.flip(&running, target, copies)?;
            let (effect, after) = watch(&running, before, copies > 1, target)
                .with_context(|| format!("after {what}"))?;
            if copies > 1 && effect >= [Effect::Wrong, Effect::Stopped][copies - 2] {
                eprintln!("{copies} copies: {effect:?} after {what}");
            }
            tally.0.entry((copies, target)).or_default()[effect as usize] += 1;
            // Where nothing repairs a flip, the next needs a new boot to be a single one.
            let is_whole = after.serving == copies
                && effect != Effect::Wrong
                && Target::IN_COPIES.contains(&target);
            kept = is_whole.then_some((running, after));
        }
    }
    Ok(tally)
}

struct Campaign {
    rng: Rng,
    /// The instructions that one packet takes.
    trace: Vec<u64>,
    /// The physical addresses of the kernel's code and variables.
    kernel: Vec<Range<u64>>,
}

/// What the voter has reported.
#[derive(Clone, Copy, Default)]
struct Seen {
    faults: u32,
    restarts: u32,
    serving: usize,
}

impl Campaign {
    /// Flips a bit in the middle of a packet, and says which.
    fn flip(&mut self, running: &Running, target: Target, copies: usize) -> Result<String> {
        let program = &running.gateway.program;
        let mut held = running.hold()?;
        let domain = copy_name(self.rng.usize(..copies));
        let pc = self.trace[self.rng.usize(..self.trace.len())];
        held.run_to(&domain, self.trace[0])?;
        if pc != self.trace[0] {
            held.run_to(&domain, pc)?;
        }
        let what = match target {
            Target::Kernel => {
                let address = pick(&mut self.rng, self.kernel.iter().cloned());
                let byte = held.gdb.read(address, 1)?[0] ^ 1 << self.rng.u8(..8);
                held.gdb.write(address, &[byte]).map(|()| format!("{address:#x}"))?
            }
            Target::Voter => {
                held.run_to_voter()?;
                let part = Target::IN_COPIES[[0, 2, 3][self.rng.usize(..3)]];
                format!(
                    "its {part:?}, {}",
                    flip_here(&mut self.rng, &mut held.gdb, &running.gateway.voter, part)?
                )
            }
            _ => flip_here(&mut self.rng, &mut held.gdb, program, target)?,
        };
        Ok(format!("a flip in {target:?} {what}, with {domain} at {pc:#x}"))
    }
}

/// In the domain that is running.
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
            // The first of RISC-V's is always zero, and the program counter is the last of either's.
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

/// Any address in these, each as likely as another.
fn pick(rng: &mut Rng, ranges: impl Iterator<Item = Range<u64>> + Clone) -> u64 {
    let all = ranges.flatten();
    all.clone().nth(rng.usize(..all.count())).unwrap_or_default()
}

fn watch(
    running: &Running,
    before: Seen,
    has_voter: bool,
    target: Target,
) -> Result<(Effect, Seen)> {
    let is_protected = Target::IN_COPIES.contains(&target);
    let late = run_for(running, WATCH_MS)?;
    let last = run_for(running, SILENCE_MS)?;
    let is_silent = last.encrypted == late.encrypted;
    let mut after = Seen::default();
    if has_voter && (is_protected || !is_silent) {
        let attestation = running.attest_within(if is_protected { TIMEOUT } else { DEAD })?;
        anyhow::ensure!(!is_protected || attestation.report.is_some(), "the device gave no report");
        after = match attestation.hardware_faults.as_ref().and_then(|faults| faults.domains.first())
        {
            Some(domain) => Seen {
                faults: domain.count,
                restarts: domain.restarts,
                serving: domain.serving.into(),
            },
            None => Seen {
                serving: running.qemu.device()?.reference.replicated()[0].copies.len(),
                ..after
            },
        };
    }
    let effect = match running.counts()? {
        Counts { wrong: 1.., .. } => Effect::Wrong,
        _ if is_silent || after.restarts > before.restarts => Effect::Stopped,
        _ if after.faults > before.faults => Effect::Masked,
        _ => Effect::None,
    };
    Ok((effect, after))
}

/// Lets the guest run for so long, or until it is dead.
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

/// Steps through one packet, up to its first system call.
fn trace(running: &Running) -> Result<Vec<u64>> {
    let program = &running.gateway.program;
    let mut held = running.hold()?;
    let mut trace = vec![program.symbol("protected")?.start];
    held.run_to("gateway", trace[0])?;
    loop {
        match held.gdb.step()? {
            pc if program.code.contains(&(pc & !0xfff)) => trace.push(pc),
            _ => return Ok(trace),
        }
    }
}

fn kernel() -> Result<Vec<Range<u64>>> {
    let sdk = in_checkout(std::env::var_os("MICROKIT_SDK").context("run this through make")?);
    let file = std::fs::read(sdk.join("board").join(MACHINE.board).join("release/elf/sel4.elf"))?;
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
