//! Tests the real vault's code, in the simulator.

mod clean;
mod commands;
mod entropy;
mod fall_back;
mod header;
mod keys;
mod rig;
mod sharing;
mod store;
