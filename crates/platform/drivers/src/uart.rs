//! Polled output on a UART that the boot loader has set up.

use core::fmt;

use hydra_microkit::mapping;

use crate::board;
use crate::mmio::Mmio;

/// The offsets of a UART's data and status registers.
pub(crate) struct Layout {
    pub data: usize,
    pub status: usize,
    /// A bit of the status, and whether it is set when there is room for a byte.
    pub room: (u32, bool),
    /// Whether the registers have 8 bits, and not 32.
    pub has_bytes: bool,
}

pub struct Uart {
    registers: Mmio,
    layout: Layout,
}

impl Uart {
    pub fn take() -> Self {
        Self { registers: Mmio::new(mapping!("uart")), layout: board::uart() }
    }

    fn put(&self, byte: u8) {
        let Layout { data, status, room: (bit, is_set), has_bytes } = self.layout;
        let registers = &self.registers;
        let status = || match has_bytes {
            true => registers.get::<u8>(status).into(),
            false => registers.get::<u32>(status),
        };
        while (status() & bit != 0) != is_set {}
        if has_bytes { registers.put(data, byte) } else { registers.put(data, u32::from(byte)) }
    }
}

impl fmt::Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if byte == b'\n' {
                self.put(b'\r');
            }
            self.put(byte);
        }
        Ok(())
    }
}
