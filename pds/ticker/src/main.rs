//! Stands in for the timer in a system that `hydra-image integrate` made, so that the application
//! keeps every timer. It ticks once in each period of its own budget, which is 10 ms.
#![no_std]
#![no_main]

use hydra_drivers::board::Watchdog;
use hydra_microkit::{Channel, Domain, sleep_until_next_period};

const NET: Channel = Channel::new(2);
const FAULT_HANDLER: Channel = Channel::new(3);
const DRIVER: Channel = Channel::new(4);

const TICKS_PER_POLL: u32 = 10;

hydra_microkit::domain!(Ticker);

struct Ticker;

impl Domain for Ticker {
    fn init() -> Self {
        let watchdog = Watchdog::take();
        loop {
            watchdog.feed();
            DRIVER.notify();
            NET.notify();
            for _ in 0..TICKS_PER_POLL {
                FAULT_HANDLER.notify();
                sleep_until_next_period();
            }
        }
    }

    fn notified(&mut self, _: Channel) {}
}
