//! Makes a periodic tick from a one-shot alarm. The tick follows the core's counter, without drift.

use crate::Registers;

/// A device that interrupts once.
pub trait Alarm {
    /// Clears the interrupt, and raises it again in about `ns`, which must be at most 50 ms.
    fn ring_in(&mut self, ns: u64);
}

pub struct Ticker<A> {
    alarm: A,
    period_ns: u64,
    due_ns: u64,
}

impl<A: Alarm> Ticker<A> {
    pub fn start(mut alarm: A, period_ns: u64, now_ns: u64) -> Self {
        alarm.ring_in(period_ns);
        Self { alarm, period_ns, due_ns: now_ns + period_ns }
    }

    /// Handles an interrupt, and returns whether a tick is due. Missed ticks are skipped.
    pub fn rang(&mut self, now_ns: u64) -> bool {
        let late_ns = now_ns.checked_sub(self.due_ns);
        self.due_ns += late_ns.map_or(0, |late_ns| (late_ns / self.period_ns + 1) * self.period_ns);
        self.alarm.ring_in(self.due_ns - now_ns);
        late_ns.is_some()
    }
}

/// The i.MX general purpose timer.
pub struct Gpt<R> {
    registers: R,
    /// How far the timer counts in [`Self::CALIBRATION_NS`].
    counts: u64,
}

impl<R: Registers> Gpt<R> {
    const CONTROL: usize = 0x00;
    const PRESCALER: usize = 0x04;
    const STATUS: usize = 0x08;
    const INTERRUPTS: usize = 0x0c;
    const COMPARE: usize = 0x10;
    const COUNT: usize = 0x24;
    const FREE_RUNNING_WITH_CRYSTAL: u32 = 1 << 9 | 1 << 10;
    const ENABLE: u32 = 1;
    const FIRST_COMPARE: u32 = 1;
    const CALIBRATION_NS: u64 = 10_000_000;

    /// Starts the timer on the first source that ticks: the peripheral clock, the crystal or the 32
    /// kHz clock. Their rates depend on the boot loader, so the rate is measured.
    pub fn start(registers: R) -> Option<Self> {
        let counts = [1, 5, 4].into_iter().find_map(|source| {
            let control = Self::FREE_RUNNING_WITH_CRYSTAL | source << 6;
            for (offset, value) in [
                (Self::CONTROL, 0),
                (Self::INTERRUPTS, 0),
                (Self::PRESCALER, 0),
                (Self::CONTROL, control),
                (Self::CONTROL, control | Self::ENABLE),
            ] {
                registers.write(offset, value);
            }
            let start = registers.read(Self::COUNT);
            let start_ns = registers.now_ns();
            registers.pause(Self::CALIBRATION_NS);
            let counts = u64::from(registers.read(Self::COUNT).wrapping_sub(start));
            Some(counts * Self::CALIBRATION_NS / (registers.now_ns() - start_ns)).filter(|n| *n > 0)
        })?;
        registers.write(Self::INTERRUPTS, Self::FIRST_COMPARE);
        Some(Self { registers, counts })
    }
}

impl<R: Registers> Alarm for Gpt<R> {
    fn ring_in(&mut self, ns: u64) {
        let mut counts = (ns * self.counts / Self::CALIBRATION_NS) as u32 + 2;
        self.registers.write(Self::STATUS, u32::MAX);
        // The timer rings only on equality. If the count has passed the target already, the next
        // match is minutes away, so try again with a later target.
        loop {
            let target = self.registers.read(Self::COUNT).wrapping_add(counts);
            self.registers.write(Self::COMPARE, target);
            if (target.wrapping_sub(self.registers.read(Self::COUNT)) as i32) > 0 {
                return;
            }
            counts = counts.saturating_mul(2).min(self.counts as u32);
        }
    }
}

/// Amlogic's timer A, given the page that it lies in.
pub struct MesonTimer<R>(pub R);

impl<R: Registers> Alarm for MesonTimer<R> {
    fn ring_in(&mut self, ns: u64) {
        const MUX: usize = 0x140;
        const TIMER_A: usize = 0x144;
        const ENABLE: u32 = 1 << 16;
        /// With these bits clear, the timer counts microseconds and rings once.
        const PERIODIC_AND_UNIT: u32 = 1 << 12 | 0b11;
        let stopped = self.0.read(MUX) & !(ENABLE | PERIODIC_AND_UNIT);
        self.0.write(MUX, stopped);
        self.0.write(TIMER_A, (ns / 1000 + 2).min(u16::MAX.into()) as u32);
        self.0.write(MUX, stopped | ENABLE);
    }
}

/// The Goldfish real-time clock, which counts nanoseconds.
pub struct GoldfishClock<R>(pub R);

impl<R: Registers> Alarm for GoldfishClock<R> {
    fn ring_in(&mut self, ns: u64) {
        const TIME: usize = 0x00;
        const ALARM: usize = 0x08;
        const ENABLE_INTERRUPT: usize = 0x10;
        const CLEAR_INTERRUPT: usize = 0x1c;
        self.0.write(CLEAR_INTERRUPT, 1);
        self.0.write(ENABLE_INTERRUPT, 1);
        // Reading the low word latches the high one, and writing it sets the alarm.
        let due = u64::from(self.0.read(TIME)) + (u64::from(self.0.read(TIME + 4)) << 32) + ns;
        self.0.write(ALARM + 4, (due >> 32) as u32);
        self.0.write(ALARM, due as u32);
    }
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;

    /// A model of Amlogic's mux, timer A, and what timer A held when it was last enabled.
    impl Registers for &[Cell<u32>; 3] {
        fn read(&self, offset: usize) -> u32 {
            self[(offset - 0x140) / 4].get()
        }

        fn write(&self, offset: usize, value: u32) {
            if offset == 0x140 && value & !self[0].get() & 1 << 16 != 0 {
                self[2].set(self[1].get());
            }
            self[(offset - 0x140) / 4].set(value);
        }

        fn now_ns(&self) -> u64 {
            unreachable!()
        }
    }

    #[test]
    fn early_and_late_interrupts_keep_to_the_schedule() {
        let model = [Cell::new(0x1_1103), Cell::new(0), Cell::new(0)];
        let mut ticker = Ticker::start(MesonTimer(&model), 1_000_000, 500_000);
        let steps = [1_400_000, 1_510_000, 4_750_000].map(|now| (ticker.rang(now), model[2].get()));
        assert_eq!(steps, [(false, 102), (true, 992), (true, 752)]);
        assert_eq!(model[0].get(), 0x1_0100, "the other timers' bits are kept");
    }
}
