//! The virtio-blk driver, which waits for each request and takes no interrupt.

use hydra_block::{BlockDevice, DiskError, RUN, SECTOR, Sector};
use hydra_microkit::Mapping;
use virtio_drivers::device::blk::VirtIOBlk;
use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::mmio::MmioTransport;

use super::{Dma, transport};

pub struct Disk {
    device: VirtIOBlk<Dma, MmioTransport<'static>>,
    buffer: &'static mut [Sector; RUN],
}

impl Disk {
    pub(super) fn probe(registers: Mapping, dma: &Dma) -> Option<Self> {
        let device = VirtIOBlk::new(transport(registers, DeviceType::Block)?).ok()?;
        Some(Self { device, buffer: dma.buffers() })
    }
}

impl BlockDevice for Disk {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        let mut sectors = [[0; SECTOR]];
        self.read_run(number, &mut sectors).map(|()| sectors[0])
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.write_run(number, &[*sector])
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        for (first, to) in (first as usize..).step_by(RUN).zip(sectors.chunks_mut(RUN)) {
            let buffer = &mut self.buffer[..to.len()];
            self.device.read_blocks(first, buffer.as_flattened_mut()).map_err(|_| DiskError)?;
            to.copy_from_slice(buffer);
        }
        Ok(())
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        for (first, from) in (first as usize..).step_by(RUN).zip(sectors.chunks(RUN)) {
            let buffer = &mut self.buffer[..from.len()];
            buffer.copy_from_slice(from);
            self.device.write_blocks(first, buffer.as_flattened()).map_err(|_| DiskError)?;
        }
        self.device.flush().map_err(|_| DiskError)
    }
}
