//! Tests the fleet commands and the watcher against simulated devices.
//!
//! With `HYDRA_TEST_STORE=postgres` the fleet is on a PostgreSQL server. Tests with `sqlite` or
//! `postgres` in their names always need that store.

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
mod incidents;
mod interruptions;
mod key_file;
mod limits;
mod nat;
mod passes;
mod peers;
mod per_device;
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
