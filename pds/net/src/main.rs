//! The net domain's program.
#![no_std]
#![no_main]

hydra_microkit::domain!(net::Net);
