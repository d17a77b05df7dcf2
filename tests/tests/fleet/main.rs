//! The fleet commands and the watcher, against simulated devices.

mod alerts;
mod browser;
mod coverage;
mod enrolment;
mod failures;
mod hook;
mod nat;
mod rig;
mod storage;
mod web;
