//! The transactions for each feature, as methods of `View`, `Edit` and `Fleet`.

pub mod actions;
mod alerts;
mod data;
mod device_secrets;
pub mod jobs;
mod recording;
mod rollouts;
