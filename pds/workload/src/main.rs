//! The example workload: a 1 kHz motor controller. It knows nothing about attestation.
#![no_std]
#![no_main]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hydra_control::{Config, Controller, Motor, PERIOD_NS};
use hydra_microkit::{Channel, Clock, Domain, mapping};

/// How the loop is doing, for a debugger to read.
#[repr(C)]
struct Telemetry {
    ticks: AtomicU64,
    missed_ticks: AtomicU64,
    rpm: AtomicU64,
}

#[used]
static TELEMETRY: Telemetry =
    Telemetry { ticks: AtomicU64::new(0), missed_ticks: AtomicU64::new(0), rpm: AtomicU64::new(0) };

hydra_microkit::domain!(Workload);

struct Workload {
    config: &'static [AtomicU64],
    tables: &'static [AtomicU64],
    controller: Controller,
    motor: Motor,
    clock: Clock,
    last_tick_ns: Option<u64>,
}

impl Domain for Workload {
    fn init() -> Self {
        Self {
            config: mapping!("config").into_shared(),
            tables: mapping!("tables").into_shared(),
            controller: Controller::default(),
            motor: Motor::default(),
            clock: Clock::default(),
            last_tick_ns: None,
        }
    }

    fn notified(&mut self, _timer: Channel) {
        let config = Config::from_word(self.config[0].load(Relaxed));
        // A word holds two entries. Beyond the end of a short table the motor gets no current.
        let entry = |index: usize| {
            let word = self.tables.get(index / 2).map_or(0, |word| word.load(Relaxed));
            (word >> (index % 2 * 32)) as u32
        };
        let sensors = self.motor.sensors();
        self.motor.step(self.controller.step(config, sensors, entry));

        let now_ns = self.clock.now_ns();
        if let Some(last_ns) = self.last_tick_ns.replace(now_ns) {
            let periods = (now_ns - last_ns + PERIOD_NS / 2) / PERIOD_NS;
            TELEMETRY.missed_ticks.fetch_add(periods.saturating_sub(1), Relaxed);
        }
        TELEMETRY.ticks.fetch_add(1, Relaxed);
        TELEMETRY.rpm.store(sensors.rpm.into(), Relaxed);
    }
}
