//! A client's end of the sectors that the driver lends to it.

use hydra_block::{BlockDevice, DiskError, READ, RUN, SECTOR, Sector, WRITE};

use crate::{Channel, Message, PAGE, Page, Window};

type Run = [Page; RUN * SECTOR / PAGE];

/// Sectors that pass through shared memory, on a call to the driver.
pub struct BorrowedDisk {
    pub channel: Channel,
    /// The memory shared with the driver, which has room for [`RUN`] sectors.
    pub shared: Window,
}

impl BorrowedDisk {
    fn ask(&self, label: u64, first: u64, count: usize) -> Result<(), DiskError> {
        let reply = self.channel.call(Message::with_words(label, [first, count as u64]));
        reply.value().ok_or(DiskError)
    }
}

impl BlockDevice for BorrowedDisk {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        let mut sectors = [[0; SECTOR]];
        self.read_run(number, &mut sectors).map(|()| sectors[0])
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.write_run(number, &[*sector])
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        let mut pages: Run = [[0; _]; _];
        for (first, to) in (first..).step_by(RUN).zip(sectors.chunks_mut(RUN)) {
            self.ask(READ, first, to.len())?;
            self.shared.read(0, &mut pages[..size_of_val(to).div_ceil(PAGE)]);
            to.copy_from_slice(&pages.as_flattened().as_chunks().0[..to.len()]);
        }
        Ok(())
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        let mut pages: Run = [[0; _]; _];
        for (first, from) in (first..).step_by(RUN).zip(sectors.chunks(RUN)) {
            pages.as_flattened_mut().as_chunks_mut().0[..from.len()].copy_from_slice(from);
            let used = &pages[..size_of_val(from).div_ceil(PAGE)];
            used.iter().enumerate().for_each(|(index, page)| self.shared.write(index, page));
            self.ask(WRITE, first, from.len())?;
        }
        Ok(())
    }
}
