//! The benchmark's workload: a 1 kHz loop that writes to its table on demand, and times itself.
//! Each write stores the value that was there, so the device stays trusted.
#![no_std]
#![no_main]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Clock, Domain, PAGE, mapping};

const PERIOD_NS: u64 = 1_000_000;

/// The most writes in one tick. Each may trap, and the traps must fit in the tick's budget.
const BURST: u64 = 64;

/// The benchmark reads and writes these words through the debugger.
#[repr(C)]
struct Panel {
    /// The writes left to make in bursts.
    writes_left: AtomicU64,
    /// The distance between two writes, in pages.
    stride: AtomicU64,
    /// If not zero, the loop makes one more write in every tick.
    roaming: AtomicU64,
    /// The time spent in bursts.
    writing_ns: AtomicU64,
    /// The longest delay of a tick's work, compared with a tick that nothing delayed.
    worst_stall_ns: AtomicU64,
    /// Ticks whose work had not ended when the next was due.
    missed: AtomicU64,
}

#[used]
static PANEL: Panel = Panel {
    writes_left: AtomicU64::new(0),
    stride: AtomicU64::new(0),
    roaming: AtomicU64::new(0),
    writing_ns: AtomicU64::new(0),
    worst_stall_ns: AtomicU64::new(0),
    missed: AtomicU64::new(0),
};

hydra_microkit::domain!(Pacer);

struct Pacer {
    tables: &'static [[AtomicU64; PAGE / 8]],
    page: usize,
    clock: Clock,
    due_ns: u64,
}

impl Domain for Pacer {
    fn init() -> Self {
        let tables = mapping!("tables").into_shared().as_chunks().0;
        Self { tables, page: 0, clock: Clock::default(), due_ns: u64::MAX }
    }

    fn notified(&mut self, _timer: Channel) {
        let burst = PANEL.writes_left.load(SeqCst).min(BURST);
        let start_ns = self.clock.now_ns();
        for _ in 0..burst + PANEL.roaming.load(SeqCst).min(1) {
            self.page = (self.page + PANEL.stride.load(SeqCst) as usize) % self.tables.len();
            let word = &self.tables[self.page][0];
            word.store(word.load(SeqCst), SeqCst);
        }
        let now_ns = self.clock.now_ns();
        if burst > 0 {
            PANEL.writing_ns.fetch_add(now_ns - start_ns, SeqCst);
            PANEL.writes_left.fetch_sub(burst, SeqCst);
        }
        // The earliest that any tick has ended sets the schedule.
        self.due_ns = self.due_ns.min(now_ns);
        let late_ns = now_ns - self.due_ns;
        PANEL.worst_stall_ns.fetch_max(late_ns, SeqCst);
        PANEL.missed.fetch_add(late_ns / PERIOD_NS, SeqCst);
        self.due_ns += (late_ns / PERIOD_NS + 1) * PERIOD_NS;
    }
}
