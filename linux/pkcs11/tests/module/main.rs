//! The built module, loaded as an application loads it, against the simulator.

mod clients;
mod command;
mod keys;
mod objects;
mod pins;
mod raw;
mod rig;
