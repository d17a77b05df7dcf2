//! A valve controller that is steered by code pointers of each kind that Rust has. It does nothing
//! wrong by itself: the tests and the demo divert it, as a memory bug would.
#![no_std]
#![no_main]

use core::hint::black_box;

use hydra_microkit::{Channel, Domain, mapping};
use static_cell::StaticCell;

hydra_microkit::domain!(Valve);

/// The word that comes before each code pointer that a test looks for.
const MARK: u64 = u64::from_le_bytes(*b"HERE IT ");

trait Curve {
    fn at(&self, step: u32) -> u32;
}

struct Rising;
struct Falling(u32);

impl Curve for Rising {
    fn at(&self, step: u32) -> u32 {
        step / 2
    }
}

impl Curve for Falling {
    fn at(&self, step: u32) -> u32 {
        self.0 - step / 2
    }
}

#[repr(C)]
struct Alarm {
    threshold: u64,
    mark: u64,
    on_alarm: fn(&mut u32),
}

/// The same word holds a function in one variant, and a peer's bytes in the other.
enum Pending {
    Call(fn(&mut u32)),
    Received(usize),
}

#[repr(C)]
struct Valve {
    alarms: [Alarm; 3],
    mark: u64,
    curve: &'static dyn Curve,
    spare: &'static mut Alarm,
    pending: Pending,
    ticks: u32,
    opening: u32,
}

fn close(opening: &mut u32) {
    *opening = 0;
}

/// This routine is for the factory. Nothing calls it, and nothing takes its address.
#[allow(unsafe_code, reason = "it keeps the routine in the program")]
mod factory {
    core::arch::global_asm!(
        ".pushsection .text.open_fully, \"axR\"",
        ".balign 4",
        ".type open_fully, %function",
        "open_fully: nop",
        #[cfg(target_arch = "aarch64")]
        "b open_fully",
        #[cfg(target_arch = "riscv64")]
        "j open_fully",
        ".size open_fully, . - open_fully",
        ".popsection",
    );
}

impl Domain for Valve {
    fn init() -> Self {
        static SPARE: StaticCell<Alarm> = StaticCell::new();
        let _ = (mapping!("config"), mapping!("tables"));
        let alarm = |number: u64| Alarm { threshold: 5000, mark: MARK + number, on_alarm: close };
        black_box(Self {
            alarms: [0, 1, 2].map(alarm),
            mark: MARK + 3,
            curve: &Rising,
            spare: SPARE.init(alarm(4)),
            pending: Pending::Received(0),
            ticks: 0,
            opening: 0,
        })
    }

    fn notified(&mut self, _timer: Channel) {
        let this = black_box(self);
        this.ticks = this.ticks.wrapping_add(1);
        if this.ticks == u32::MAX {
            this.curve = &Falling(100);
        }
        this.opening = if this.ticks == 0 { this.curve.at(100) } else { this.ticks % 100 };
        for alarm in this.alarms.iter().chain([&*this.spare]) {
            if u64::from(this.opening) > alarm.threshold {
                (alarm.on_alarm)(&mut this.opening);
            }
        }
        this.pending = match this.pending {
            Pending::Call(action) => Pending::Received(action as usize + 4),
            Pending::Received(bytes) => Pending::Call(black_box((bytes, close)).1),
        };
    }
}
