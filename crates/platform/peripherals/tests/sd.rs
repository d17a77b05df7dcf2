//! Tests the SD driver against a model of a uSDHC that a boot loader has used.
//!
//! The model keeps through a reset each register that U-Boot's `fsl_esdhc_imx.c` clears by hand.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use hydra_block::{BlockDevice, SECTOR};
use hydra_peripherals::Registers;
use hydra_peripherals::sd::{Card, Usdhc};

const BLK_ATT: usize = 0x04;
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

const IPP_RST_N: u32 = 1 << 23;
const RSTA: u32 = 1 << 24;
const RSTC: u32 = 1 << 25;
const RSTD: u32 = 1 << 26;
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
    sectors: BTreeMap<u32, [u32; SECTOR / 4]>,
    /// The words that the controller has yet to move, each by its sector and its index there.
    to_move: VecDeque<(u32, usize)>,
    /// Whether the card is sending or receiving, so that it takes only CMD12 and CMD13.
    card_is_busy: bool,
    /// Whether the data lines are inhibited, which after an error lasts until RSTD.
    is_inhibited: bool,
    /// Whether the next transfer is to end in a CRC error.
    will_fail: bool,
    commands: Vec<u32>,
}

impl Model {
    fn left_with(bits: &[(usize, u32)]) -> Self {
        let mut model = Self::default();
        for (offset, bits) in
            [(VEND_SPEC, 0x2000_7809), (SYS_CTRL, IPP_RST_N | 0x1f)].iter().chain(bits)
        {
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
        assert_ne!(value & IPP_RST_N, 0, "an eMMC is held in reset");
        *self.at(SYS_CTRL) = value & !(RSTA | RSTC | RSTD | RSTT | INITA);
        self.resets = (value & (RSTA | RSTC | RSTD | RSTT), self.now_ns + 100_000);
        self.is_inhibited &= value & RSTD == 0;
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
            || (index != 13 && self.card_is_busy != (index == 12))
        {
            *self.at(INT_STATUS) |= 1 << 16;
            return;
        }
        *self.at(INT_STATUS) |= 1;
        *self.at(CMD_RSP0) = match index {
            3 => 0x1234_0000,
            8 => argument,
            41 => 0xc0ff_8000,
            13 if self.card_is_busy => 0xd00,
            _ => 0x900,
        };
        self.commands.push(index);
        if [17, 18, 24, 25].contains(&index) {
            let count = *self.at(BLK_ATT) >> 16;
            assert_eq!(*self.at(MIX_CTRL) & 0x22 == 0x22, index == 18 || index == 25);
            assert_eq!(*self.at(MIX_CTRL) & 0x10 != 0, index < 24);
            let words = |sector| (0..SECTOR / 4).map(move |word| (sector, word));
            self.to_move = (argument..argument + count).flat_map(words).collect();
            self.card_is_busy = true;
        } else if index == 12 {
            self.card_is_busy = false;
        }
    }

    /// Returns the word of the card that the data port stands for, and moves on to the next.
    fn next_word(&mut self) -> &mut u32 {
        let (sector, word) = self.to_move.pop_front().unwrap();
        if self.to_move.is_empty() {
            self.is_inhibited = std::mem::take(&mut self.will_fail);
            *self.at(INT_STATUS) |= if self.is_inhibited { 1 << 21 } else { 1 << 1 };
            self.card_is_busy = self.is_inhibited || matches!(self.commands.last(), Some(18 | 25));
        }
        &mut self.sectors.entry(sector).or_insert([0; _])[word]
    }
}

struct Controller(RefCell<Model>);

impl Registers for &Controller {
    fn read(&self, offset: usize) -> u32 {
        let model = &mut *self.0.borrow_mut();
        match offset {
            // The clock is stable, and the buffer is always ready.
            PRES_STATE => 0xc08 | u32::from(model.is_inhibited) << 1,
            SYS_CTRL => *model.at(SYS_CTRL) | model.busy(),
            DATA_BUFF_ACC_PORT => *model.next_word(),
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
            DATA_BUFF_ACC_PORT => *model.next_word() = value,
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

#[test]
fn a_run_of_sectors_takes_one_transfer() {
    let controller = Controller(Model::left_with(&[]).into());
    let mut card = Card::select(Usdhc(&controller)).unwrap();
    controller.0.borrow_mut().commands.clear();
    let sectors = [1, 2, 3].map(|n| std::array::from_fn(|index| (index * n % 251) as u8));
    let mut read = [[0; SECTOR]; 3];
    assert_eq!((card.write_run(7, &sectors), card.read_run(7, &mut read)), (Ok(()), Ok(())));
    assert!(read == sectors && controller.0.borrow().sectors.keys().eq(&[7, 8, 9]));
    assert_eq!(controller.0.borrow().commands, [25, 12, 13, 18, 12, 13]);
}

#[test]
fn the_card_works_again_after_an_error_in_its_data() {
    let controller = Controller(Model::left_with(&[]).into());
    let mut card = Card::select(Usdhc(&controller)).unwrap();
    for count in [1, 3] {
        let sectors = vec![[count; SECTOR]; count.into()];
        let mut read = vec![[0; SECTOR]; count.into()];
        controller.0.borrow_mut().will_fail = true;
        assert!(card.write_run(7, &sectors).is_err() && card.write_run(7, &sectors).is_ok());
        controller.0.borrow_mut().will_fail = true;
        assert!(card.read_run(7, &mut read).is_err() && card.read_run(7, &mut read).is_ok());
        assert_eq!(read, sectors);
    }
}
