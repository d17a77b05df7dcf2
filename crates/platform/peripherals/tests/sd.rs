//! Tests the SD driver against a model of a uSDHC that a boot loader has used.
//!
//! The model keeps through a reset each register that U-Boot's `fsl_esdhc_imx.c` clears by hand.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use hydra_block::{BlockDevice, SECTOR};
use hydra_peripherals::Registers;
use hydra_peripherals::sd::{Card, Usdhc};

const CMD_ARG: usize = 0x08;
const CMD_XFR_TYP: usize = 0x0c;
const CMD_RSP0: usize = 0x10;
const DATA_BUFF_ACC_PORT: usize = 0x20;
const PRES_STATE: usize = 0x24;
const PROT_CTRL: usize = 0x28;
const SYS_CTRL: usize = 0x2c;
const INT_STATUS: usize = 0x30;
const AUTOCMD12_ERR_STATUS: usize = 0x3c;
const MIX_CTRL: usize = 0x48;
const DLL_CTRL: usize = 0x60;
const CLK_TUNE_CTRL_STATUS: usize = 0x68;
const VEND_SPEC: usize = 0xc0;
const MMC_BOOT: usize = 0xc4;
/// A pretend register for the tuning circuit's own state, which only RSTT clears.
const TUNING_CIRCUIT: usize = 0x1000;

const RSTA: u32 = 1 << 24;
const RSTC: u32 = 1 << 25;
const INITA: u32 = 1 << 27;
const RSTT: u32 = 1 << 28;
const DIVIDER: u32 = 0xfff0;
const VSELECT: u32 = 1 << 1;
const CKEN: u32 = 1 << 14;

/// Bits that the fast modes and fast boot set. While any is set, the card is not understood.
const LEFTOVERS: [(usize, u32); 8] = [
    (PROT_CTRL, 0b110),
    (AUTOCMD12_ERR_STATUS, 0b11 << 22),
    (MIX_CTRL, 0b1_1111 << 22 | 1 << 3),
    (DLL_CTRL, 1 << 8 | 1),
    (CLK_TUNE_CTRL_STATUS, 0x2a << 8),
    (VEND_SPEC, 1 << 8),
    (MMC_BOOT, 1 << 6),
    (TUNING_CIRCUIT, 1),
];

/// A controller with a high-capacity SD card.
#[derive(Default)]
struct Model {
    registers: BTreeMap<usize, u32>,
    /// The resets that are under way, and when they will be done.
    resets: (u32, u64),
    now_ns: u64,
    card_is_at_low_voltage: bool,
    sectors: BTreeMap<u32, Vec<u32>>,
    to_read: VecDeque<u32>,
}

impl Model {
    fn left_with(bits: &[(usize, u32)]) -> Self {
        let mut model = Self::default();
        for (offset, bits) in [(VEND_SPEC, 0x2000_7809), (SYS_CTRL, 0x1f)].iter().chain(bits) {
            *model.at(*offset) |= bits;
        }
        model.card_is_at_low_voltage = *model.at(VEND_SPEC) & VSELECT != 0;
        model
    }

    fn at(&mut self, offset: usize) -> &mut u32 {
        self.registers.entry(offset).or_default()
    }

    fn busy(&self) -> u32 {
        if self.now_ns < self.resets.1 { self.resets.0 } else { 0 }
    }

    fn control(&mut self, value: u32) {
        let changes_clock = (value ^ *self.at(SYS_CTRL)) & DIVIDER != 0;
        assert!(!changes_clock || *self.at(VEND_SPEC) & CKEN == 0, "the card's clock glitches");
        *self.at(SYS_CTRL) = value & !(RSTA | RSTC | RSTT | INITA);
        self.resets = (value & (RSTA | RSTC | RSTT), self.now_ns + 100_000);
        if value & RSTA != 0 {
            *self.at(PROT_CTRL) = 0x20;
        }
        if value & RSTT != 0 {
            *self.at(TUNING_CIRCUIT) = 0;
        }
    }

    fn command(&mut self, index: u32) {
        let vendor = *self.at(VEND_SPEC);
        let argument = *self.at(CMD_ARG);
        if LEFTOVERS.iter().any(|(offset, bits)| *self.at(*offset) & bits != 0)
            || vendor & CKEN == 0
            || (vendor & VSELECT != 0) != self.card_is_at_low_voltage
        {
            *self.at(INT_STATUS) |= 1 << 16;
            return;
        }
        *self.at(INT_STATUS) |= 1;
        *self.at(CMD_RSP0) = match index {
            3 => 0x1234_0000,
            8 => argument,
            41 => 0xc0ff_8000,
            _ => 0x900,
        };
        match index {
            17 => self.to_read = self.sectors[&argument].clone().into(),
            24 => drop(self.sectors.insert(argument, Vec::new())),
            _ => {}
        }
    }
}

struct Controller(RefCell<Model>);

impl Registers for &Controller {
    fn read(&self, offset: usize) -> u32 {
        let model = &mut *self.0.borrow_mut();
        match offset {
            // The clock is stable, and the buffer is always ready.
            PRES_STATE => 0xc08,
            SYS_CTRL => *model.at(SYS_CTRL) | model.busy(),
            DATA_BUFF_ACC_PORT => {
                *model.at(INT_STATUS) |= u32::from(model.to_read.len() == 1) << 1;
                model.to_read.pop_front().unwrap()
            }
            _ => *model.at(offset),
        }
    }

    fn write(&self, offset: usize, value: u32) {
        let model = &mut *self.0.borrow_mut();
        assert_eq!(model.busy(), 0, "{offset:#x} is written during a reset");
        match offset {
            SYS_CTRL => model.control(value),
            CMD_XFR_TYP => model.command(value >> 24),
            INT_STATUS => *model.at(INT_STATUS) &= !value,
            DATA_BUFF_ACC_PORT => {
                let sector = model.sectors.get_mut(&model.registers[&CMD_ARG]).unwrap();
                sector.push(value);
                *model.at(INT_STATUS) |= u32::from(sector.len() == SECTOR / 4) << 1;
            }
            _ => *model.at(offset) = value,
        }
    }

    fn now_ns(&self) -> u64 {
        let mut model = self.0.borrow_mut();
        model.now_ns += 10_000;
        model.now_ns
    }
}

fn stores_a_sector_after(left: &[(usize, u32)]) {
    let controller = Controller(Model::left_with(left).into());
    let mut card = Card::select(Usdhc(&controller)).unwrap_or_else(|| panic!("no card: {left:x?}"));
    let mut card = card.partition(100, 2);
    let sector = std::array::from_fn(|index| (index % 251) as u8);
    assert_eq!((card.write(1, &sector), card.read(1)), (Ok(()), Ok(sector)));
    assert_eq!(Vec::from_iter(controller.0.borrow().sectors.keys()), [&101]);
}

#[test]
fn what_the_fast_modes_left_is_cleared() {
    LEFTOVERS.chunks(1).for_each(stores_a_sector_after);
    stores_a_sector_after(&LEFTOVERS);
}

#[test]
fn the_signal_voltage_stays_the_cards() {
    stores_a_sector_after(&[]);
    stores_a_sector_after(&[(VEND_SPEC, VSELECT)]);
}
