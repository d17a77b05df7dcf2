//! Polled output on a UART that the boot loader has set up.

use core::fmt;

use hydra_microkit::mapping;

use crate::board::UART;
use crate::mmio::Mmio;

/// The offsets of a UART's data and status registers, which have the width of `T`.
pub(crate) struct Layout<T> {
    pub data: usize,
    pub status: usize,
    /// A bit of the status, and whether it is set when there is room for a byte.
    pub room: (T, bool),
}

impl<T: Copy + From<u8> + Into<u32>> Layout<T> {
    fn put(&self, registers: &Mmio, byte: u8) {
        let (bit, is_set) = self.room;
        while (registers.get::<T>(self.status).into() & bit.into() != 0) != is_set {}
        registers.put(self.data, T::from(byte));
    }
}

pub struct Uart(Mmio);

impl Uart {
    pub fn take() -> Self {
        Self(Mmio::new(mapping!("uart")))
    }
}

impl fmt::Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if byte == b'\n' {
                UART.put(&self.0, b'\r');
            }
            UART.put(&self.0, byte);
        }
        Ok(())
    }
}
