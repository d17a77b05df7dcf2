//! The network card, disk and entropy source of QEMU's `virt` machines, by the `virtio-drivers` crate.

mod dma;
mod net;

pub use net::Nic;

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_boot_id::{BootId, Salt};
use hydra_manifest::Hardware;
use hydra_microkit::{Mapping, mapping};
use virtio_drivers::device::blk::VirtIOBlk;
use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};

use dma::Dma;

/// Makes this boot's id, and takes the network card if there is an address for it.
pub fn start(hardware: &Hardware, mac: Option<[u8; 6]>) -> (Option<BootId>, Option<Nic>) {
    let dma = Dma::new(mapping!("dma"), hardware.dma.get());
    let entropy = mapping!(optional "rng").and_then(|rng| entropy(rng, &dma));
    let mut disk = mapping!(optional "disk").and_then(|disk| Disk::probe(disk, &dma));
    // The card filters nothing, so it need not be told the address.
    (
        crate::boot_id(hardware, &mut disk, entropy),
        mac.and_then(|_| Nic::probe(mapping!("nic"), &dma)),
    )
}

/// The device at the start of `registers`, if there is one of this type.
fn transport(registers: Mapping, expected: DeviceType) -> Option<MmioTransport<'static>> {
    let registers = registers.into_raw();
    // SAFETY: The mapping was the only handle on these registers, and lasts for good.
    let transport = unsafe { MmioTransport::new(registers.cast(), registers.len()) }.ok()?;
    (transport.device_type() == expected).then_some(transport)
}

struct Disk(VirtIOBlk<Dma, MmioTransport<'static>>);

impl Disk {
    /// The disk, if one is attached.
    fn probe(registers: Mapping, _: &Dma) -> Option<Self> {
        Some(Self(VirtIOBlk::new(transport(registers, DeviceType::Block)?).ok()?))
    }
}

impl BlockDevice for Disk {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        let mut sector = [0; SECTOR];
        self.0.read_blocks(number as usize, &mut sector).map_err(|_| DiskError)?;
        Ok(sector)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.0
            .write_blocks(number as usize, sector)
            .and_then(|()| self.0.flush())
            .map_err(|_| DiskError)
    }
}

/// Two draws from the entropy source, if one is attached and works.
fn entropy(registers: Mapping, _: &Dma) -> Option<[Salt; 2]> {
    let transport = transport(registers, DeviceType::EntropySource)?;
    let mut rng = VirtIORng::<Dma, _>::new(transport).ok()?;
    let mut draws = [Salt::default(); 2];
    let mut missing = draws.as_flattened_mut();
    while !missing.is_empty() {
        let filled = rng.request_entropy(missing).ok().filter(|filled| *filled > 0)?;
        missing = missing.get_mut(filled..)?;
    }
    Some(draws)
}
