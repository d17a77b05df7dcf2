//! Acts on a verdict: resets, heals, erases and updates a device. `docs/recovery.md` is the manual.
//!
//! A device's word that it has obeyed counts for nothing. Each task ends with a measurement, and
//! its [`Effect`] is what that shows. A task that destroys evidence also starts with one.
//!
//! ```no_run
//! use hydra_verifier::Device;
//! use hydra_verifier::recovery::{Effect, Patience, Task};
//!
//! let device = Device::load("build/qemu_virt_aarch64/device.toml".as_ref())?;
//! let outcome = device.recover(&Task::Reset, Patience::default(), &mut |_| ())?;
//! assert_eq!(outcome.effect, Effect::Shown);
//! # Ok::<(), hydra_verifier::Error>(())
//! ```

mod delta;
mod errand;
mod first_measurement;
mod heal;
mod journal;
mod meter;
mod orders;
mod outcome;
mod run;
mod slots;
mod task;
mod transfer;
mod update;

pub use errand::Errand;
pub(crate) use errand::{POLL, Step};
pub use journal::{Journal, Recording};
pub use orders::{Orders, Stop, Verbs};
pub use outcome::{Before, Effect, Outcome};
pub use slots::slot_damage;
pub use task::{Expected, Patience, Progress, Task, Update};
