//! The fleet commands and the watcher, against simulated devices.
//!
//! `HYDRA_TEST_STORE=postgres` runs them on a server, but for those with a store in their names.

mod actions;
mod alerts;
mod browser;
mod chaos;
mod clocks;
mod commands;
mod coverage;
mod encryption;
mod enrolment;
mod failover;
mod failures;
mod hook;
mod incidents;
mod interruptions;
mod key_file;
mod limits;
mod nat;
mod own_bytes;
mod passes;
mod peers;
mod postgres;
mod recovery;
mod replicas;
mod restore;
mod rig;
mod rollouts;
mod secrets;
mod service;
mod storage;
mod tls;
mod watchers;
mod web;
mod webhook;
