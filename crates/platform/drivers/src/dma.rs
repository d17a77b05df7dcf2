//! A network card's memory, on a board whose DMA does not see the caches.
//!
//! Descriptors are small and shared with the card word by word, so they are uncached. Buffers are
//! cached, and are flushed after every write and before every read.

use core::ptr::NonNull;

use hydra_manifest::Hardware;
use hydra_microkit::arch::flush_data_cache;
use hydra_microkit::mapping;
use hydra_peripherals::Registers;
use hydra_peripherals::ethernet::{BUFFER, Memory, RING};

use crate::mmio::Mmio;

/// The network card's memory: the devices named `descriptors` and `dma`.
pub struct NicMemory {
    descriptors: Mmio,
    buffers: NonNull<[[u8; BUFFER]; 2 * RING]>,
    addresses: [u32; 2],
}

impl NicMemory {
    pub(crate) fn take(hardware: &Hardware) -> Self {
        let buffers = mapping!("dma").into_raw();
        assert!(buffers.len() >= BUFFER * 2 * RING);
        // Cache lines that zeroing left dirty would be written back over received frames. The
        // kernel flushes the descriptors' page itself when it makes that page.
        flush_data_cache(buffers.cast().as_ptr(), buffers.len());
        Self {
            descriptors: Mmio::new(mapping!("descriptors")),
            buffers: buffers.cast(),
            addresses: [hardware.descriptors.get(), hardware.dma.get()],
        }
    }

    fn buffer(&self, index: usize, length: usize) -> *mut u8 {
        assert!(index < 2 * RING && length <= BUFFER);
        self.buffers.cast::<u8>().as_ptr().wrapping_add(index * BUFFER)
    }
}

impl Memory for NicMemory {
    fn addresses(&self) -> [u32; 2] {
        self.addresses
    }

    fn descriptor(&self, word: usize) -> u32 {
        self.descriptors.read(word * size_of::<u32>())
    }

    fn set_descriptor(&mut self, word: usize, value: u32) {
        self.descriptors.write(word * size_of::<u32>(), value);
    }

    fn read_buffer(&mut self, index: usize, bytes: &mut [u8]) {
        let buffer = self.buffer(index, bytes.len());
        // The core may have fetched these lines ahead, before the card wrote them.
        flush_data_cache(buffer, bytes.len());
        // SAFETY: The buffer lies in the region, and the card has handed it back.
        unsafe { buffer.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    fn write_buffer(&mut self, index: usize, bytes: &[u8]) {
        let buffer = self.buffer(index, bytes.len());
        // SAFETY: The buffer lies in the region, and has not been handed to the card.
        unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
        flush_data_cache(buffer, bytes.len());
    }
}
