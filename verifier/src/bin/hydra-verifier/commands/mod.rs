//! The commands that read and change a fleet.

pub mod device;
mod import;
pub mod operate;
pub mod output;
pub mod reference;
pub mod report;
mod sources;
