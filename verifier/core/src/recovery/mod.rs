//! Acts on a verdict: resets, heals, erases and updates a device. `docs/guides/recovery.md` is the manual.
//!
//! A device's word that it has obeyed counts for nothing. Each task ends with a measurement, and
//! its [`Effect`] is what that shows. A task that destroys evidence also starts with one.
//!
//! ```no_run
//! use hydra_verifier_core::Device;
//! use hydra_verifier_core::recovery::{Effect, Patience, Task};
//!
//! let device = Device::load("build/qemu_virt_aarch64/device.toml".as_ref())?;
//! let outcome = device.recover(&Task::Reset, Patience::default(), &mut |_| ())?;
//! assert_eq!(outcome.effect, Effect::Shown);
//! # Ok::<(), hydra_verifier_core::Error>(())
//! ```

mod commands;
mod delta;
mod first_measurement;
mod heal;
mod journal;
mod meter;
mod operation;
mod outcome;
mod run;
mod slots;
mod steps;
mod transfer;
mod update;

pub use commands::{CommandSession, Opcodes, Stop};
pub use journal::{Journal, Recording};
pub use operation::{Expected, Operation, Progress, Timeouts, Update};
pub use outcome::{Before, Effect, Outcome};
pub use slots::slot_damage;
pub use steps::OperationRun;
pub(crate) use steps::{POLL, Step};
