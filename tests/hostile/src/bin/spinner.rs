//! A workload that never gives up the core.
#![no_std]
#![no_main]

use hydra_microkit::{Channel, Domain, mapping};

hydra_microkit::domain!(Spinner);

struct Spinner;

impl Domain for Spinner {
    fn init() -> Self {
        let _ = (mapping!("config"), mapping!("tables"));
        loop {
            core::hint::spin_loop();
        }
    }

    fn notified(&mut self, _timer: Channel) {}
}
