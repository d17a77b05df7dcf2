//! The logic of the example workload's domain: speed control of an electric motor.
//!
//! Each millisecond a PI controller turns the speed error into a torque, and a calibration table
//! turns torque, speed and temperature into stator currents. Whoever changes the gains or the
//! table changes what the motor does, which is why both are attested.
#![no_std]

mod motor;
pub mod table;

pub use motor::Motor;

pub const PERIOD_NS: u64 = 1_000_000;

/// The set point and gains, which the `config` region holds as little-endian words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    pub target_rpm: u16,
    /// Torque steps per 256 rpm of error.
    pub proportional: u16,
    /// Torque steps per 65,536 rpm-milliseconds of error.
    pub integral: u16,
    /// The highest torque step to ask for.
    pub torque_limit: u16,
}

impl Config {
    pub const SHIPPED: Self =
        Self { target_rpm: 3000, proportional: 96, integral: 160, torque_limit: 220 };

    /// Decodes the first word of the `config` region.
    pub fn from_word(word: u64) -> Self {
        let [target_rpm, proportional, integral, torque_limit] =
            [0, 16, 32, 48].map(|shift| (word >> shift) as u16);
        Self { target_rpm, proportional, integral, torque_limit }
    }

    /// Encodes the first word of the `config` region.
    pub fn to_word(self) -> u64 {
        let fields = [self.torque_limit, self.integral, self.proportional, self.target_rpm];
        fields.into_iter().fold(0, |word, field| word << 16 | u64::from(field))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sensors {
    pub rpm: u16,
    pub celsius: u8,
}

/// What the controller commands, in units of 10 mA.
#[derive(Clone, Copy, Debug, Default)]
pub struct Currents {
    /// The current along the magnets' field. A negative value weakens the field at high speed.
    pub direct: i16,
    /// The current across the field, which produces the torque.
    pub quadrature: i16,
}

#[derive(Default)]
pub struct Controller {
    /// The accumulated error, in 65,536ths of a torque step.
    integral: i64,
}

impl Controller {
    /// Runs one period. `entry` reads the table by index. No configuration or table causes a panic.
    pub fn step(&mut self, config: Config, at: Sensors, entry: impl Fn(usize) -> u32) -> Currents {
        let error = i64::from(config.target_rpm) - i64::from(at.rpm);
        let limit = i64::from(config.torque_limit.min(u8::MAX.into())) << 16;
        self.integral = (self.integral + error * i64::from(config.integral)).clamp(0, limit);
        let torque =
            (self.integral + ((error * i64::from(config.proportional)) << 8)).clamp(0, limit);
        table::decode(entry(table::index(at, (torque >> 16) as u8)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn speed_after_five_seconds(config: Config, entry: impl Fn(usize) -> u32) -> u16 {
        let mut controller = Controller::default();
        let mut motor = Motor::default();
        for _ in 0..5000 {
            motor.step(controller.step(config, motor.sensors(), &entry));
        }
        motor.sensors().rpm
    }

    #[test]
    fn the_shipped_data_hold_the_set_point() {
        let config = Config::from_word(Config::SHIPPED.to_word());
        assert_eq!(config, Config::SHIPPED);
        let rpm = speed_after_five_seconds(config, table::entry);
        assert!(rpm.abs_diff(config.target_rpm) < 10, "{rpm} rpm");
    }

    #[test]
    fn a_tampered_table_sabotages_the_motor_without_a_crash() {
        assert_eq!(speed_after_five_seconds(Config::from_word(u64::MAX), |_| 0x8000_8000), 0);
        assert!(speed_after_five_seconds(Config::SHIPPED, |_| 0x7fff_0000) > 6000);
    }
}
