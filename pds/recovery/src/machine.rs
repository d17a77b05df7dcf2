//! The recovery domain's windows, and its calls to the fault handler and the driver.
#![allow(unsafe_code, reason = "maps regions")]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hydra_block::{BlockDevice, DiskError, Sector};
use hydra_microkit::{BorrowedDisk, Clock, Mapping, Message, PAGE, Page, Window, mapping};
use hydra_recovery::Machine;
use hydra_supervisor::{Call, Condition};

use crate::channels;

/// The recovery domain's machine. Each mapping exists only if a service needs it.
pub struct Sel4 {
    clock: Clock,
    digests: &'static [[u8; 32]],
    card: Option<BorrowedDisk>,
    deadline_ns: Option<&'static AtomicU64>,
}

impl Sel4 {
    pub fn take() -> Self {
        Self {
            clock: Clock::default(),
            digests: mapping!(optional "digests").map_or(&[], Mapping::into_constants),
            card: mapping!(optional "sectors").map(|shared| BorrowedDisk {
                channel: channels::DISK,
                shared: shared.into_window(),
            }),
            deadline_ns: mapping!(optional "own_deadline").map(|page| &page.into_shared()[0]),
        }
    }

    fn ask_fault_handler(call: Call, domains: u64) -> Option<Condition> {
        channels::RESTARTS.call(Message::with_words(call as u64, [domains])).value()
    }
}

fn page_at(address: u64) -> Window {
    // SAFETY: `hydra-image` maps each area that it lists, and `hydra-recovery` keeps within them.
    unsafe { Window::new(address, 1) }
}

impl Machine for Sel4 {
    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn condition(&mut self) -> Condition {
        Self::ask_fault_handler(Call::Ask, 0).unwrap_or_default()
    }

    fn halt(&mut self, domains: u64) -> bool {
        Self::ask_fault_handler(Call::Halt, domains).is_some()
    }

    fn release(&mut self, domains: u64) {
        Self::ask_fault_handler(Call::Release, domains);
    }

    fn read_page(&self, address: u64) -> Page {
        let mut pages = [[0; PAGE]];
        page_at(address).read(0, &mut pages);
        pages[0]
    }

    fn write_page(&mut self, address: u64, page: &Page, executable: bool) {
        page_at(address).write(0, page);
        page_at(address).clean_to_ram(0);
        if executable {
            page_at(address).unify_caches(0);
        }
    }

    fn digest(&self, index: usize) -> [u8; 32] {
        self.digests[index]
    }

    fn set_deadline(&mut self, ns: u64) {
        self.deadline_ns.iter().for_each(|word| word.store(ns, Relaxed));
    }

    fn reset(&mut self) {
        hydra_drivers::board::reset();
    }
}

impl BlockDevice for Sel4 {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        self.card.read(number)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.card.write(number, sector)
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.card.read_run(first, sectors)
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.card.write_run(first, sectors)
    }
}
