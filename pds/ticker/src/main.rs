//! The domain that stands in for the timer in a system that `hydra-image integrate` made, so that
//! the application keeps every timer. It ticks once in each period of its budget, which is 10 ms.
#![no_std]
#![no_main]

use hydra_drivers::Watchdog;
use hydra_manifest::replicas::FIRST_TICK_CHANNEL;
use hydra_microkit::{Channel, Domain, sleep_until_next_period};
use hydra_protocol::MAX_VOTERS;

const TICKS_PER_POLL: u32 = 10;

hydra_microkit::channels!();
hydra_microkit::domain!(Ticker);

struct Ticker;

impl Domain for Ticker {
    fn init() -> Self {
        let watchdog = Watchdog::take();
        loop {
            watchdog.feed();
            channels::DRIVER_TICK.notify();
            channels::NET_TICK.notify();
            channels::RECOVERY_TICK.notify();
            for _ in 0..TICKS_PER_POLL {
                channels::FAULT_HANDLER_TICK.notify();
                channels::INSPECTOR_TICK.notify();
                (FIRST_TICK_CHANNEL..).take(MAX_VOTERS).for_each(|id| Channel::new(id).notify());
                sleep_until_next_period();
            }
        }
    }

    fn notified(&mut self, _: Channel) {}
}
