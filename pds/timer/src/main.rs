//! The domain that gives the 1 kHz tick and feeds the watchdog. No untrusted domain can notify the
//! timer, so none can make it run more often.
#![no_std]
#![no_main]

use hydra_drivers::Watchdog;
use hydra_drivers::board::{self, Alarm};
use hydra_microkit::{Channel, Clock, Domain};
use hydra_peripherals::timer::Ticker;

const PERIOD_NS: u64 = 1_000_000;

/// Ten polls a second are enough: DHCP, ARP and the link count in seconds, and the watchdog's
/// shortest timeout is half a second.
const TICKS_PER_POLL: u64 = 100;

/// The inspector counts in the ticks of 10 ms that it gets in an integrated system.
const TICKS_PER_INSPECTOR_TICK: u64 = 10;

hydra_microkit::channels!();
hydra_microkit::domain!(Timer);

struct Timer {
    ticker: Ticker<Alarm>,
    watchdog: Watchdog,
    clock: Clock,
    ticks: u64,
    /// Whether the fault handler has asked for the next tick.
    wake_fault_handler: bool,
}

impl Domain for Timer {
    fn init() -> Self {
        let clock = Clock::default();
        let watchdog = Watchdog::take();
        let ticker = Ticker::start(board::alarm(), PERIOD_NS, clock.now_ns());
        Self { ticker, watchdog, clock, ticks: 0, wake_fault_handler: false }
    }

    fn notified(&mut self, channel: Channel) {
        if channel == channels::FAULT_HANDLER_TICK {
            self.wake_fault_handler = true;
            return;
        }
        let due = self.ticker.rang(self.clock.now_ns());
        channels::TIMER_IRQ.ack_irq();
        if !due {
            return;
        }
        self.ticks += 1;
        channels::WORKLOAD_TICK.notify();
        if self.ticks.is_multiple_of(TICKS_PER_INSPECTOR_TICK) {
            channels::INSPECTOR_TICK.notify();
        }
        if self.ticks.is_multiple_of(TICKS_PER_POLL) {
            self.watchdog.feed();
            channels::DRIVER_TICK.notify();
            channels::NET_TICK.notify();
            channels::RECOVERY_TICK.notify();
        }
        if core::mem::take(&mut self.wake_fault_handler) {
            channels::FAULT_HANDLER_TICK.notify();
        }
    }
}
