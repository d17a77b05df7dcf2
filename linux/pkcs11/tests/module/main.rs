//! Loads the built module as an application does, and tests it against the simulator.

mod clients;
mod command;
mod keys;
mod objects;
mod pins;
mod raw;
mod rig;
