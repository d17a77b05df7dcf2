//! The real recovery service, on the model's memory and a simulated card.

use std::collections::VecDeque;

use hydra_block::{BlockDevice, DiskError, Sector};
use hydra_files::Reference;
use hydra_locking::{Call, Page, Port, Reply, Source};
use hydra_manifest::{Area, List, Recovery as Settings};
use hydra_protocol::{Command, CommandResult, CrashLog, Health, PAGE, Piece, Platform};
use hydra_recovery::{Buffers, Recovery};
use hydra_supervisor::Condition;
use sha2::{Digest, Sha256};
use zerocopy::FromZeros;

use crate::card::{Behaviour, Card};
use crate::machine::Model;

/// The service sees region `n` at `n` times this address. A page's digest has its page number.
const STRIDE: u64 = 1 << 32;

/// The address of the erasable memory, where a region after the last would be.
const ERASABLE: u64 = hydra_protocol::MAX_REGIONS as u64 * STRIDE;

/// How long after the boot the domains of a healthy release report their health.
const HEALTHY_AFTER_NS: u64 = 2_000_000_000;

/// The recovery service, with its buffers and the state that only it uses.
#[derive(Clone)]
pub struct Service {
    recovery: Recovery<Box<Settings>>,
    buffers: Box<Buffers>,
    pub state: State,
}

/// What recovery has done in this boot, and the memory that only it knows of.
#[derive(Clone, Default)]
pub struct State {
    pub erasable: Vec<u8>,
    pub restarts: u32,
    pub is_reset: bool,
    booted_ns: u64,
}

/// The machine as the service sees it.
struct View<'a> {
    model: &'a mut Model,
    card: &'a mut Option<Card>,
    state: &'a mut State,
}

/// The machine as attest sees it.
pub struct WithService<'a> {
    pub model: &'a mut Model,
    pub card: &'a mut Option<Card>,
    pub service: Option<&'a mut Service>,
    pub for_vault: Option<&'a mut VecDeque<Command>>,
}

impl Service {
    /// Starts the service, or returns `None` for a release that offers no recovery.
    pub fn start(
        reference: &Reference,
        model: &mut Model,
        card: &mut Option<Card>,
    ) -> Option<Box<Self>> {
        let offers = Some(reference.offers()).filter(|offers| !offers.is_empty())?;
        let area = |window: u64, size: u64, can_be_written: bool| Area {
            window: window.into(),
            size: size.into(),
            domains: u64::from(can_be_written).into(),
            first_digest: ((window / PAGE as u64) as u32).into(),
            executable: 0,
        };
        let regions = reference.regions().iter().enumerate();
        let regions = regions
            .map(|(n, r)| area(n as u64 * STRIDE, r.end - r.start, offers.healable.contains(&n)));
        let size: u64 = offers.erasable.iter().map(|piece| piece.size).sum();
        let settings = Settings {
            release: reference.release(),
            services: offers.services(),
            trial_s: offers.trial_s.into(),
            ticket_s: offers.ticket_s.into(),
            regions: List::new(&Vec::from_iter(regions))?,
            kept: List::new(&reference.kept_in_healing())?,
            erasable: List::new(&[area(ERASABLE, size, true)])?,
        };
        let mut state = State {
            erasable: vec![0xa5; (size as usize).next_multiple_of(PAGE)],
            booted_ns: hydra_attest::Machine::now_ns(model),
            ..State::default()
        };
        let recovery =
            Recovery::new(Box::new(settings), &mut View { model, card, state: &mut state });
        Some(Box::new(Self { recovery, buffers: Buffers::new_box_zeroed().ok()?, state }))
    }

    pub fn tick(&mut self, model: &mut Model, card: &mut Option<Card>) {
        self.recovery.tick(&mut View { model, card, state: &mut self.state });
    }
}

impl hydra_recovery::Machine for View<'_> {
    fn now_ns(&self) -> u64 {
        hydra_attest::Machine::now_ns(self.model)
    }

    fn condition(&mut self) -> Condition {
        let is_healthy = self.now_ns() >= self.state.booted_ns + HEALTHY_AFTER_NS
            && self.card.as_ref().is_none_or(|card| card.booted != Some(Behaviour::Unhealthy));
        let reporters = self.model.memory.shipped.offers().health_reports.len();
        let awaited: u64 = if is_healthy { 0 } else { (0..reporters).map(|bit| 1 << bit).sum() };
        Condition {
            crashes: self.model.crashes.into(),
            first_crash: self.model.crash(),
            awaited: awaited.into(),
            ..Condition::default()
        }
    }

    fn halt(&mut self, _: u64) -> bool {
        self.model.halt()
    }

    fn release(&mut self, _: u64) {
        self.state.restarts += 1;
        self.model.release();
    }

    fn read_page(&self, address: u64) -> Page {
        let page = (address % STRIDE) as usize / PAGE;
        match address >= ERASABLE {
            true => self.state.erasable.as_chunks().0[page],
            false => *self.model.memory.page((address / STRIDE) as usize, page),
        }
    }

    fn write_page(&mut self, address: u64, bytes: &Page, _: bool) {
        let page = (address % STRIDE) as usize / PAGE;
        match address >= ERASABLE {
            true => self.state.erasable.as_chunks_mut().0[page] = *bytes,
            false => self.model.memory.set_page((address / STRIDE) as usize, page, *bytes),
        }
    }

    fn digest(&self, index: usize) -> [u8; 32] {
        let pages = STRIDE as usize / PAGE;
        let region = &self.model.memory.shipped.regions()[index / pages];
        Sha256::digest(region.common_page(index % pages)).into()
    }

    fn set_deadline(&mut self, _: u64) {}

    fn reset(&mut self) {
        self.state.is_reset = true;
    }
}

impl BlockDevice for View<'_> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        self.card.read(number)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.card.write(number, sector)
    }
}

impl Port for WithService<'_> {
    fn call(&mut self, call: Call) -> Reply {
        self.model.call(call)
    }

    fn read(&mut self, source: Source, first_page: usize, pages: &mut [Page]) {
        self.model.read(source, first_page, pages);
    }
}

impl hydra_attest::Machine for WithService<'_> {
    const PLATFORM: Platform = Model::PLATFORM;

    fn now_ns(&self) -> u64 {
        self.model.now_ns()
    }

    fn health(&mut self) -> Health {
        self.model.health()
    }

    fn crash_log(&mut self) -> CrashLog {
        CrashLog { health: self.model.health(), latest: self.model.crash() }
    }

    fn faults(&self, voter: u8) -> Option<hydra_protocol::Faults> {
        self.model.faults(voter)
    }

    fn call_recovery(&mut self, command: &Command) -> Option<CommandResult> {
        let Service { recovery, buffers, state } = self.service.as_mut()?;
        let mut view = View { model: self.model, card: self.card, state };
        Some(recovery.serve(command, buffers, &mut view))
    }

    fn pass_to_recovery(&mut self, piece: &Piece) {
        if let Some(Service { recovery, buffers, .. }) = &mut self.service {
            recovery.stage(piece, buffers);
        }
    }

    fn queue_for_vault(&mut self, command: &Command) -> bool {
        self.for_vault.as_mut().map(|commands| commands.push_back(*command)).is_some()
    }
}
