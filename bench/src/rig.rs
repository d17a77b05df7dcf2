//! Boots a device whose clock counts instructions, and times attestations of it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hydra_builder::Program;
use hydra_protocol::{PAGE, Report};
use hydra_rig::{COUNTING, Probe, Qemu, Setup, Variant, poll};
use hydra_verifier_core::{Algorithm, Device, Diagnosis, Lock, Query, Selection, Session};
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;
pub const SMALL: u64 = PAGE as u64;
pub const LARGE: u64 = 2 * MIB;

/// The indices of the words of `PANEL` in `bench/domains/src/bin/pacer.rs`.
pub mod panel {
    pub const WRITES_LEFT: usize = 0;
    pub const STRIDE: usize = 1;
    pub const ROAMING: usize = 2;
    pub const WRITING_NS: usize = 3;
    pub const WORST_STALL_NS: usize = 4;
    pub const MISSED: usize = 5;
}

pub struct Rig {
    pub qemu: Qemu,
    pub device: Device,
    pacer: Program,
    _files: TempDir,
}

/// Returns the shipped system, with the pacer as its workload and a blank table.
pub fn paced(bytes: u64, page_size: u64) -> Variant {
    let table = format!(r#"page_size="{page_size}" size="{bytes}""#);
    Variant::shipped()
        .running("pacer")
        .replace(r#"page_size="0x1000" prefill_path="tables.bin""#, &table)
        .replace(r#" hydra:as="config""#, "")
        .replace(r#"name="tables" mr="tables""#, r#"name="tables" mr="tables" writes="expected""#)
}

/// Returns a query for the first `bytes` bytes of `tables`.
pub fn head(bytes: u64, mac: Algorithm, lock: Lock) -> Query {
    let start = 0x2000_0000;
    let mut query = Query::new(Selection::Range { region: 2, start, end: start + bytes });
    query.mac = mac;
    query.lock = lock;
    query
}

/// Attests once, and returns the report. Memory must match, unless `detect` saw a write.
pub fn attest(device: &Device, query: Query) -> Result<Report> {
    // Send nothing twice: retransmissions depend on the host's speed, and would add to the count.
    let mut session = Session::new(&device.keys, query, || fastrand::u128(..).to_be_bytes());
    let probe = Probe::new(hydra_verifier_core::resolve_all(&device.address)?[0], &device.keys)?;
    let mut exchange = || {
        let datagram = session.transmit(Duration::ZERO).remove(0);
        anyhow::Ok(session.receive(&probe.exchange(&datagram)?))
    };
    let answer = exchange().and_then(|_welcome| exchange())?.context("there is no answer")?;
    let attestation = device.appraise(&session, &answer);
    let flagged =
        query.lock == Lock::Detect && matches!(attestation.diagnosis, Diagnosis::Interrupted(_));
    let diagnosis = &attestation.diagnosis;
    ensure!(*diagnosis == Diagnosis::Matches || flagged, "{query:?}: {diagnosis:?}");
    Ok(*attestation.report.context("there is no report")?)
}

impl Rig {
    pub fn boot(programs: &Path, variant: Variant) -> Result<Self> {
        let files = hydra_rig::provision(&variant.with_programs(programs).build()?);
        let qemu = Qemu::boot(files.path(), &Setup::default().with(COUNTING))?;
        let pacer = Program::load(&programs.join("pacer.elf"))?;
        Ok(Self { device: qemu.device()?, qemu, pacer, _files: files })
    }

    pub fn attest(&self, query: Query) -> Result<Report> {
        attest(&self.device, query)
    }

    /// Returns the instructions that one attestation takes.
    pub fn time(&self, query: Query) -> Result<f64> {
        Ok(self.attest(query)?.device_time_ns.get() as f64)
    }

    /// Returns the most instructions that any of five attestations takes.
    pub fn worst_time(&self, query: Query) -> Result<f64> {
        (0..5).try_fold(0.0, |worst, _| Ok(self.time(query)?.max(worst)))
    }

    pub fn panel<R>(&self, change: impl FnOnce(&mut [u64]) -> R) -> Result<R> {
        self.qemu.variable("workload", self.pacer.symbol("pacer::PANEL")?, change)
    }

    /// Makes the pacer do `count` writes `stride` bytes apart, and returns their instructions.
    pub fn write(&self, count: u64, stride: u64) -> Result<f64> {
        self.panel(|words| {
            words[panel::WRITES_LEFT] = count;
            words[panel::STRIDE] = stride / SMALL;
            words[panel::WRITING_NS] = 0;
        })?;
        poll(|| self.panel(|words| words[panel::WRITES_LEFT] == 0))?;
        self.panel(|words| words[panel::WRITING_NS] as f64)
    }
}
