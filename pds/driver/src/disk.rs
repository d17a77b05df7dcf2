//! The disk on which HYDRA keeps its state: a card that it drives, or a partition that sDDF lends.

use hydra_block::shared::SharedCard;
use hydra_block::{BlockDevice, DiskError, Sector};
use hydra_drivers::board;
use hydra_microkit::{Clock, mapping, sleep_until_next_period};
use hydra_sddf::{DiskClient, DiskMemory, Virtualiser};

use crate::channels;

#[allow(clippy::large_enum_variant, reason = "there is one, and no heap")]
pub enum Disk {
    Own(board::Disk),
    Shared(SharedCard<DiskClient<'static, BlockVirtualiser>>),
}

pub struct BlockVirtualiser;

impl Virtualiser for BlockVirtualiser {
    fn notify(&self) {
        channels::SDDF_DISK.notify();
    }

    /// Sleeps, and does not wait for a notification, because that wait would also accept a call
    /// while the driver is still serving one.
    fn pause(&self) -> u64 {
        sleep_until_next_period();
        Clock::default().now_ns()
    }
}

impl Disk {
    /// Returns HYDRA's partition of the application's disk, if the system has one and it is there.
    pub fn shared() -> Option<Self> {
        let memory = DiskMemory {
            description: mapping!(optional "disk_description")?.into_shared(),
            requests: mapping!(optional "disk_requests")?.into_shared(),
            responses: mapping!(optional "disk_responses")?.into_shared(),
            buffer: mapping!(optional "disk_buffer")?.into_shared(),
        };
        SharedCard::open(DiskClient::connect(memory, BlockVirtualiser)?).map(Self::Shared)
    }
}

impl BlockDevice for Disk {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        match self {
            Self::Own(card) => card.read(number),
            Self::Shared(card) => card.read(number),
        }
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        match self {
            Self::Own(card) => card.write(number, sector),
            Self::Shared(card) => card.write(number, sector),
        }
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        match self {
            Self::Own(card) => card.read_run(first, sectors),
            Self::Shared(card) => card.read_run(first, sectors),
        }
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        match self {
            Self::Own(card) => card.write_run(first, sectors),
            Self::Shared(card) => card.write_run(first, sectors),
        }
    }
}
