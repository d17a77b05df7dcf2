//! What is known of a fleet, as plain data.

mod device;
mod history;
mod names;
mod policy;
mod status;
mod time;
mod verdict;

pub use device::{Attempt, DeviceState, Evidence, OpenFinding, Outcome};
pub use history::{Event, EventKind, NewEvent, Retention};
pub use names::{DEFAULT_GROUP, name, note, word};
pub use policy::{Assignee, Assignment, Policy, Release, ReleaseName};
pub use status::{Alert, DeviceStatus, Filter, FleetStatus, ReleaseStatus, Rollout};
pub use time::{Now, Time, millis};
pub use verdict::{Cause, FleetVerdict};
