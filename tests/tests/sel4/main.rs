//! The product on the real kernel, in QEMU. `make test` builds the domains and runs these.

mod attestation;
mod boards;
mod boot;
mod caches;
mod crashes;
mod deploy;
mod ethernet;
mod fleet;
mod image;
mod integrate;
mod isolation;
mod leaks;
mod load;
mod locks;
mod network;
mod one_time;
mod panics;
mod races;
mod ram;
mod recovery;
mod reproducible;
mod rig;
mod tracking;
mod u_boot;
mod updates;
mod vault;
