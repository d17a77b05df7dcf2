//! A model of a motor that drives a fan. A real product has sensors and an inverter in its place.

use crate::{Currents, Sensors};

const AMBIENT_CELSIUS: i64 = 25;

/// The motor, which starts cold and at rest. Speed and temperature are stored in 65,536ths.
#[derive(Default)]
pub struct Motor {
    rpm: i64,
    above_ambient: i64,
}

impl Motor {
    pub fn sensors(&self) -> Sensors {
        let celsius = (AMBIENT_CELSIUS + (self.above_ambient >> 16)).min(u8::MAX.into());
        Sensors { rpm: (self.rpm >> 16).min(u16::MAX.into()) as u16, celsius: celsius as u8 }
    }

    /// Drives the motor for one period.
    pub fn step(&mut self, currents: Currents) {
        let direct = i64::from(currents.direct);
        let quadrature = i64::from(currents.quadrature);
        let drag = (self.rpm >> 16).pow(2) / 32;
        self.rpm = (self.rpm + quadrature * 40 - drag).max(0);
        let heat = (direct * direct + quadrature * quadrature) >> 20;
        self.above_ambient += heat - (self.above_ambient >> 16);
    }
}
