//! The settings by which a generic board's file describes its UART, its watchdog and its reset.

use hydra_manifest::{DeviceWrites, List, PolledUart, RegisterWrite};
use hydra_protocol::PAGE;
use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

use super::{Board, Device};

/// How to print on a UART that U-Boot has set up.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Polled {
    /// The offset of the register that takes a byte.
    pub data: u32,
    pub status: u32,
    /// The bit of the status that says whether the UART has room for a byte.
    pub bit: u8,
    /// Whether that bit is set when there is room, and not when the UART is full.
    pub means_room: bool,
    #[serde(default = "word")]
    pub bits: u8,
}

/// A write to a register.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    offset: u32,
    value: u32,
    #[serde(default = "word")]
    bits: u8,
}

fn word() -> u8 {
    32
}

impl Write {
    fn encode(&self) -> RegisterWrite {
        RegisterWrite { offset: self.offset.into(), value: self.value.into(), bits: self.bits }
    }
}

impl Device {
    /// Checks that a device of a generic board has what its driver needs.
    pub(super) fn check_description(&self, name: &str) -> Result<(), &'static str> {
        let size = self.size.unwrap_or(PAGE as u64);
        let fits = |offset: u32, bits: u8| {
            u64::from(offset) < size && offset.is_multiple_of(u32::from(bits / 8))
        };
        let is_sound = |writes: &[Write]| {
            let is_sound = |it: &Write| [16, 32].contains(&it.bits) && fits(it.offset, it.bits);
            (1..=8).contains(&writes.len()) && writes.iter().all(is_sound)
        };
        let can_print = |Polled { data, status, bit, bits, .. }| {
            [8, 32].contains(&bits) && bit < bits && fits(data, bits) && fits(status, bits)
        };
        match name {
            _ if !self.registers.is_some_and(|start| start.is_multiple_of(PAGE as u64)) => {
                Err("`registers` must be the start of a page")
            }
            "uart" if !self.polled.is_some_and(can_print) => {
                Err("`polled` must give aligned registers of 8 or 32 bits, and a bit of the status")
            }
            "watchdog" | "reset" if !is_sound(&self.start) => {
                Err("`start` must have 1 to 8 aligned writes of 16 or 32 bits")
            }
            "watchdog" if !is_sound(&self.feed) => {
                Err("`feed` must have 1 to 8 aligned writes of 16 or 32 bits")
            }
            "uart" | "watchdog" | "reset" => Ok(()),
            _ => Err("a generic board has only a uart, a watchdog and a reset"),
        }
    }
}

impl Board {
    /// Returns the console's description of a generic board's UART.
    pub fn polled_uart(&self) -> PolledUart {
        let polled = self.devices.get("uart").and_then(|uart| uart.polled);
        polled.map_or(PolledUart::new_zeroed(), |Polled { data, status, bit, means_room, bits }| {
            let means_room = means_room.into();
            PolledUart { data: data.into(), status: status.into(), bit, means_room, bits }
        })
    }

    /// Returns the writes that work a generic board's watchdog or its reset.
    pub fn writes_for(&self, name: &str) -> DeviceWrites {
        let list = |of: fn(&Device) -> &[Write]| {
            let writes = self.devices.get(name).map_or(&[][..], of).iter().map(Write::encode);
            List::new(&Vec::from_iter(writes)).unwrap_or_else(List::new_zeroed)
        };
        DeviceWrites { start: list(|device| &device.start), feed: list(|device| &device.feed) }
    }

    /// Returns the U-Boot commands that start the watchdog before a trial.
    pub fn watchdog_commands(&self) -> Vec<String> {
        let mut commands = self.boot.watchdog.clone();
        if let Some(Device { registers: Some(base), start, feed, .. }) =
            self.devices.get("watchdog")
        {
            commands.extend(start.iter().chain(feed).map(|Write { offset, value, bits }| {
                let width = if *bits == 16 { 'w' } else { 'l' };
                format!("mw.{width} {:#x} {value:#x}", base + u64::from(*offset))
            }));
        }
        commands
    }
}
