//! The fleet commands and the watcher, against simulated devices.

mod actions;
mod alerts;
mod browser;
mod commands;
mod coverage;
mod enrolment;
mod failures;
mod hook;
mod nat;
mod own_bytes;
mod peers;
mod restore;
mod rig;
mod service;
mod storage;
mod web;
