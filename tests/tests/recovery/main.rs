//! The verifier's tasks against the device's own logic, in one thread and on a clock of their own.

mod card_errors;
mod damage;
mod memory;
mod orders;
mod power_cuts;
mod rig;
mod simulator;
mod tickets;
mod updates;
