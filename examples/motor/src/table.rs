//! The calibration table: currents for 40 temperatures, 256 speeds and 256 torques.
//!
//! A real table is measured on a dynamometer. This table comes from a formula of the same shape.

use crate::{Currents, Sensors};

const TEMPERATURES: usize = 40;
const CELSIUS_PER_STEP: usize = 4;
const RPM_PER_STEP: usize = 48;

/// Above this speed step the field must be weakened to stay within the supply voltage.
const BASE_SPEED: i32 = 96;

/// The number of entries in the table. At four bytes each, they take 10 MiB.
pub const ENTRIES: usize = TEMPERATURES << 16;

pub(crate) fn index(at: Sensors, torque: u8) -> usize {
    let temperature = (usize::from(at.celsius) / CELSIUS_PER_STEP).min(TEMPERATURES - 1);
    let speed = (usize::from(at.rpm) / RPM_PER_STEP).min(u8::MAX.into());
    temperature << 16 | speed << 8 | usize::from(torque)
}

pub(crate) fn decode(entry: u32) -> Currents {
    Currents { direct: entry as i16, quadrature: (entry >> 16) as i16 }
}

/// Returns the entry that the shipped table has at `index`.
pub fn entry(index: usize) -> u32 {
    let [torque, speed, temperature, _] = (index as u32).to_le_bytes().map(i32::from);
    // Magnets weaken as they warm, and iron losses grow with speed.
    let quadrature = torque * 80_000 / (1000 - 4 * temperature) + speed;
    let direct = -(torque * torque / 16) - (speed - BASE_SPEED).max(0) * 60;
    u32::from(quadrature as u16) << 16 | u32::from(direct as u16)
}
