//! Polled output on an Arm PL011 UART that the boot loader has set up.

use core::fmt;
use core::ptr::NonNull;

use hydra_microkit::Mapping;

const DATA: usize = 0;
const FLAGS: usize = 0x18;
const TRANSMIT_FULL: u32 = 1 << 5;

/// The UART.
pub struct Pl011(NonNull<u32>);

impl Pl011 {
    /// Takes the UART's page of registers.
    pub fn new(registers: Mapping) -> Self {
        Self(registers.into_raw().cast())
    }

    fn put(&mut self, byte: u8) {
        // SAFETY: Both registers lie in the page that this driver owns.
        unsafe {
            while self.0.byte_add(FLAGS).read_volatile() & TRANSMIT_FULL != 0 {}
            self.0.byte_add(DATA).write_volatile(byte.into());
        }
    }
}

impl fmt::Write for Pl011 {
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
