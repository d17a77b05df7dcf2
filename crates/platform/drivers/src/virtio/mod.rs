//! The virtio network card, disk and entropy source of QEMU's `virt` machines, and their watchdog.

mod disk;
mod dma;
mod net;
mod watchdog;

pub use disk::Disk;
pub use net::Nic;
pub use watchdog::PciWatchdog;

use hydra_boot_id::Salt;
use hydra_manifest::Hardware;
use hydra_microkit::{Mapping, mapping};
use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};

use crate::Entropy;
use dma::Dma;

pub fn disk(hardware: &Hardware) -> Option<Disk> {
    Disk::probe(mapping!(optional "disk")?, &Dma::get(hardware))
}

/// Takes the network card. It filters nothing, so it need not be told the address.
pub fn nic(hardware: &Hardware, _mac: [u8; 6]) -> Option<Nic> {
    Nic::probe(mapping!("nic"), &Dma::get(hardware))
}

/// Returns the device at the start of `registers`, if it has the expected type.
fn transport(registers: Mapping, expected: DeviceType) -> Option<MmioTransport<'static>> {
    let registers = registers.into_raw();
    // SAFETY: The mapping was the only handle on these registers, and lasts for good.
    let transport = unsafe { MmioTransport::new(registers.cast(), registers.len()) }.ok()?;
    (transport.device_type() == expected).then_some(transport)
}

pub fn entropy(hardware: &Hardware) -> Option<Entropy> {
    let transport = transport(mapping!(optional "rng")?, DeviceType::EntropySource)?;
    Dma::get(hardware);
    let mut rng = VirtIORng::<Dma, _>::new(transport).ok()?;
    let mut draws = [[Salt::default(); 2]; 2];
    let mut missing = draws.as_flattened_mut().as_flattened_mut();
    while !missing.is_empty() {
        let filled = rng.request_entropy(missing).ok().filter(|filled| *filled > 0)?;
        missing = missing.get_mut(filled..)?;
    }
    Some(draws)
}
