//! Polled output on a UART that the boot loader has set up.

use core::fmt;

use hydra_microkit::mapping;
use hydra_peripherals::Registers;

use crate::board::UART;
use crate::mmio::Mmio;

/// The offsets of a UART's data and status, and the status bit that says "no room".
pub(crate) struct Layout {
    pub data: usize,
    pub status: usize,
    pub full: u32,
}

/// The board's console.
pub struct Uart(Mmio);

impl Uart {
    /// Takes the device named `uart`.
    pub fn take() -> Self {
        Self(Mmio::new(mapping!("uart")))
    }

    fn put(&self, byte: u8) {
        while self.0.read(UART.status) & UART.full != 0 {}
        self.0.write(UART.data, byte.into());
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
