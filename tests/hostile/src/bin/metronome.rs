//! Wakes the two scripted clients of the vault, once in each period of this domain's budget.
#![no_std]
#![no_main]

use hydra_microkit::{Channel, Domain, sleep_until_next_period};

hydra_microkit::domain!(Metronome);

struct Metronome;

impl Domain for Metronome {
    fn init() -> Self {
        loop {
            [0, 1].map(Channel::new).into_iter().for_each(Channel::notify);
            sleep_until_next_period();
        }
    }

    fn notified(&mut self, _: Channel) {}
}
