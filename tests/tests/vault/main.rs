//! The real vault, in the simulator.

mod clean;
mod commands;
mod entropy;
mod fall_back;
mod header;
mod keys;
mod rig;
mod sharing;
mod store;
