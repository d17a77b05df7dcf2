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

use crate::Devices;
use dma::Dma;

/// Makes this boot's id, and takes the network card if there is an address for it.
pub fn devices(hardware: &Hardware, mac: Option<[u8; 6]>) -> Devices {
    let dma = Dma::new(mapping!("dma"), hardware.dma.get());
    let draws = mapping!(optional "rng").and_then(|rng| entropy(rng, &dma));
    let salts = draws.map(|[salts, _]| salts);
    let seed = draws.map(|[_, seed]| seed);
    let mut disk = mapping!(optional "disk").and_then(|disk| Disk::probe(disk, &dma));
    let boot_id = crate::boot_id(hardware, &mut disk, salts);
    // The card filters nothing, so it need not be told the address.
    Devices { boot_id, seed, nic: mac.and_then(|_| Nic::probe(mapping!("nic"), &dma)), disk }
}

/// Returns the device at the start of `registers`, if it has the expected type.
fn transport(registers: Mapping, expected: DeviceType) -> Option<MmioTransport<'static>> {
    let registers = registers.into_raw();
    // SAFETY: The mapping was the only handle on these registers, and lasts for good.
    let transport = unsafe { MmioTransport::new(registers.cast(), registers.len()) }.ok()?;
    (transport.device_type() == expected).then_some(transport)
}

/// Returns two pairs of draws from the entropy source, if one is attached and works.
fn entropy(registers: Mapping, _: &Dma) -> Option<[[Salt; 2]; 2]> {
    let transport = transport(registers, DeviceType::EntropySource)?;
    let mut rng = VirtIORng::<Dma, _>::new(transport).ok()?;
    let mut draws = [[Salt::default(); 2]; 2];
    let mut missing = draws.as_flattened_mut().as_flattened_mut();
    while !missing.is_empty() {
        let filled = rng.request_entropy(missing).ok().filter(|filled| *filled > 0)?;
        missing = missing.get_mut(filled..)?;
    }
    Some(draws)
}
