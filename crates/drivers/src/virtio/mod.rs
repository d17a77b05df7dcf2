//! QEMU's network card, disk and entropy source, on the `virtio-drivers` crate.

mod dma;
mod net;

pub use dma::Dma;
pub use net::Nic;

use hydra_boot_id::{SECTOR, Salt, Sector, Store, StoreError};
use hydra_microkit::Mapping;
use virtio_drivers::device::blk::VirtIOBlk;
use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};

/// The device at the start of `registers`, if there is one of this type.
fn transport(registers: Mapping, expected: DeviceType) -> Option<MmioTransport<'static>> {
    let registers = registers.into_raw();
    // SAFETY: The mapping was the only handle on these registers, and lasts for good.
    let transport = unsafe { MmioTransport::new(registers.cast(), registers.len()) }.ok()?;
    (transport.device_type() == expected).then_some(transport)
}

/// A disk whose first two sectors hold the boot counter.
pub struct Disk(VirtIOBlk<Dma, MmioTransport<'static>>);

impl Disk {
    /// The disk, if one is attached.
    pub fn probe(registers: Mapping, _: &Dma) -> Option<Self> {
        VirtIOBlk::new(transport(registers, DeviceType::Block)?).ok().map(Self)
    }
}

impl Store for Disk {
    fn read(&mut self, index: usize) -> Result<Sector, StoreError> {
        let mut sector = [0; SECTOR];
        self.0.read_blocks(index, &mut sector).map_err(|_| StoreError)?;
        Ok(sector)
    }

    fn write(&mut self, index: usize, sector: &Sector) -> Result<(), StoreError> {
        self.0.write_blocks(index, sector).and_then(|()| self.0.flush()).map_err(|_| StoreError)
    }
}

/// Two draws from the entropy source, if one is attached and works.
pub fn entropy(registers: Mapping, _: &Dma) -> Option<[Salt; 2]> {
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
