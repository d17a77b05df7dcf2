//! Tests the ODROID-C4's watchdog and card on models. QEMU has neither, and no board has run them.
//!
//! The models follow Linux's `meson_gxbb_wdt.c` and U-Boot's `meson_gx_mmc.c`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use hydra_block::{BlockDevice, SECTOR};
use hydra_peripherals::Registers;
use hydra_peripherals::sd::{Card, MesonHost};
use hydra_peripherals::watchdog::MesonWatchdog;

/// Counts the 24 MHz crystal through a divider, up to a limit of 16 bits.
#[derive(Default)]
struct Watchdog {
    control: Cell<u32>,
    limit: Cell<u32>,
    cycles: Cell<u64>,
}

impl Watchdog {
    /// Lets `ms` pass, and returns whether the watchdog has reset the board.
    fn resets_after(&self, ms: u64) -> bool {
        let control = self.control.get();
        let needed = 1 << 25 | 1 << 24 | 1 << 21 | 1 << 18;
        self.cycles.set(self.cycles.get() + ms * 24_000);
        control & needed == needed
            && self.cycles.get() / u64::from(control & 0x3_ffff) >= self.limit.get().into()
    }
}

impl Registers for &Watchdog {
    fn read(&self, _: usize) -> u32 {
        unreachable!()
    }

    fn write(&self, offset: usize, value: u32) {
        match offset {
            0xd0 => self.control.set(value),
            0xd8 => self.limit.set(value & 0xffff),
            0xdc => self.cycles.set(0),
            _ => panic!("{offset:#x} is the timer's"),
        }
        assert!(!self.resets_after(0));
    }

    fn now_ns(&self) -> u64 {
        unreachable!()
    }
}

#[test]
fn the_watchdog_bites_a_minute_after_its_last_meal() {
    let model = Watchdog::default();
    let watchdog = MesonWatchdog(&model);
    watchdog.feed();
    assert!(!model.resets_after(100_000));
    watchdog.start();
    assert!(!model.resets_after(59_999));
    watchdog.feed();
    assert!(!model.resets_after(59_999) && model.resets_after(1));
}

const PHYSICAL: u32 = 0xffe0_5000;

/// A controller with a high-capacity SD card.
#[derive(Default)]
struct Controller {
    registers: RefCell<BTreeMap<usize, u32>>,
    sectors: RefCell<BTreeMap<u32, Vec<u32>>>,
    now_ns: Cell<u64>,
    is_pulled: Cell<bool>,
}

impl Controller {
    fn start(&self, argument: u32) {
        let command = self.read(0x50);
        let registers = &mut *self.registers.borrow_mut();
        let index = command >> 24 & 0x3f;
        let hertz = 24_000_000 / (registers[&0] & 0x3f);
        assert!(command >> 31 == 1 && registers[&0x44] & 3 == 0, "wrong owner or bus width");
        assert!(hertz <= if [17, 24, 12, 13].contains(&index) { 25_000_000 } else { 400_000 });
        assert_eq!(command >> 18 & 1 == 1, [17, 24].contains(&index));
        assert_eq!(command >> 19 & 1 == 1, index == 24);
        // Any other address would be in RAM, or in the controller's registers.
        assert_eq!(registers[&0x58], PHYSICAL + 0x400);
        let buffer = (0x400..0x400 + SECTOR).step_by(4);
        match index {
            17 => registers.extend(buffer.zip(self.sectors.borrow()[&argument].clone())),
            24 => {
                let words = buffer.map(|at| registers[&at]).collect();
                self.sectors.borrow_mut().insert(argument, words);
            }
            _ => {}
        }
        let response =
            [(3, 0x1234_0000), (8, argument), (41, 0xc0ff_8000)].into_iter().find(|r| r.0 == index);
        let timed_out = u32::from(self.is_pulled.get()) << 11;
        registers.extend([(0x5c, response.map_or(0x900, |r| r.1)), (0x48, 1 << 13 | timed_out)]);
    }
}

impl Registers for &Controller {
    fn read(&self, offset: usize) -> u32 {
        self.registers.borrow().get(&offset).copied().unwrap_or_default()
    }

    fn write(&self, offset: usize, value: u32) {
        let value = if offset == 0x48 { self.read(offset) & !value } else { value };
        self.registers.borrow_mut().insert(offset, value);
        if offset == 0x54 {
            self.start(value);
        }
    }

    fn now_ns(&self) -> u64 {
        self.now_ns.replace(self.now_ns.get() + 10_000)
    }
}

#[test]
fn the_card_stores_a_run_of_sectors_and_fails_once_it_is_pulled() {
    let controller = Controller::default();
    // U-Boot leaves the controller on four data lines.
    (&controller).write(0x44, 1);
    let mut card = Card::select(MesonHost::new(&controller, PHYSICAL)).unwrap();
    let sectors = [1, 2, 3].map(|n| std::array::from_fn(|index| (index * n % 251) as u8));
    let mut read = [[0; SECTOR]; 3];
    assert_eq!((card.write_run(7, &sectors), card.read_run(7, &mut read)), (Ok(()), Ok(())));
    assert!(read == sectors && controller.sectors.borrow().keys().eq(&[7, 8, 9]));
    controller.is_pulled.set(true);
    assert!(card.read(7).is_err() && card.write(7, &sectors[0]).is_err());
}
