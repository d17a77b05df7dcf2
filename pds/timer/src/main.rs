//! The 1 kHz tick. No untrusted domain can reach this one, so nothing can make it run more often.
#![no_std]
#![no_main]

use hydra_drivers::generic_timer::GenericTimer;
use hydra_microkit::{Channel, Domain};

const IRQ: Channel = Channel::new(0);
const WORKLOAD: Channel = Channel::new(1);
const NET: Channel = Channel::new(2);
const FAULT_HANDLER: Channel = Channel::new(3);

const HERTZ: u64 = 1000;

/// Net's timers are DHCP's and ARP's, which count in seconds.
const TICKS_PER_NET_POLL: u64 = 100;

hydra_microkit::domain!(Timer);

struct Timer {
    device: GenericTimer,
    ticks: u64,
    /// The fault handler has asked for the next tick.
    wake_fault_handler: bool,
}

impl Domain for Timer {
    fn init() -> Self {
        Self { device: GenericTimer::start(HERTZ), ticks: 0, wake_fault_handler: false }
    }

    fn notified(&mut self, channel: Channel) {
        if channel == FAULT_HANDLER {
            self.wake_fault_handler = true;
            return;
        }
        self.device.acknowledge();
        IRQ.ack_irq();
        self.ticks += 1;
        WORKLOAD.notify();
        if self.ticks.is_multiple_of(TICKS_PER_NET_POLL) {
            NET.notify();
        }
        if core::mem::take(&mut self.wake_fault_handler) {
            FAULT_HANDLER.notify();
        }
    }
}
