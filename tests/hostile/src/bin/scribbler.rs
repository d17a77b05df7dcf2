//! A workload that never yields, and keeps rewriting each page with the bytes that it already has.
#![no_std]
#![no_main]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Domain, PAGE, mapping};

hydra_microkit::domain!(Scribbler);

struct Scribbler([&'static [AtomicU64]; 2]);

impl Domain for Scribbler {
    fn init() -> Self {
        Self([mapping!("config").into_shared(), mapping!("tables").into_shared()])
    }

    fn notified(&mut self, _timer: Channel) {
        for word in self.0.iter().flat_map(|region| region.iter().step_by(PAGE / 8)).cycle() {
            word.store(word.load(SeqCst), SeqCst);
        }
    }
}
