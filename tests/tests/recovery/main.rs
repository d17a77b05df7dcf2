//! Tests the verifier's operations against the device's own logic, on a simulated clock.

mod card_errors;
mod commands;
mod damage;
mod data;
mod memory;
mod patches;
mod power_cuts;
mod rig;
mod simulator;
mod tickets;
mod updates;
