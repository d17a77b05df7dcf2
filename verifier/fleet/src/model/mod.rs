//! The fleet's plain data. The logic that changes it is in [`rules`](crate::rules).

mod alert;
mod device;
mod filter;
mod history;
mod job;
mod key_storage;
mod ledger;
mod names;
mod policy;
mod rollout;
mod secret;
mod status;
mod time;
mod verdict;
mod watched_time;
mod watcher;

pub use alert::{Alert, AlertFilter, AlertKind, AlertState, StoredAlert};
pub use device::{
    Attempt, DataSeen, DeviceState, GivenBytes, Observations, OpenFinding, Outcome, Validity,
};
pub use filter::{Filter, blank_as_none};
pub use history::{Event, EventKind, HistoryFilter, NewEvent};
pub use job::{AutomaticAction, Begun, Job, Origin, Work};
pub use key_storage::{KeySource, KeyStorage};
pub use ledger::{Change, LedgerEntry, NamedAssignee, random_id};
pub use names::{DEFAULT_GROUP, NameIndex, folded, name, note, word};
pub use policy::{Assignee, Assignment, Policy, Release, ReleaseName};
pub use rollout::{
    FailedDevice, Interruption, LatestBoot, RolloutPlan, RolloutState, StagedRollout, StagedStatus,
    Wave,
};
pub use secret::{EnrolledVault, Offer, SecretStatus, StoredSecret};
pub use status::{
    DeviceStatus, FleetStatus, ReleaseStatus, Rollout, WatcherCondition, WatcherStatus,
};
pub use time::{Now, Time, millis};
pub use verdict::{Cause, FleetVerdict};
pub use watched_time::WatchedTime;
pub use watcher::{Moment, WatcherInfo, WatcherState};
