//! Times a guest's answer to a frame by the guest's own clock, with nothing added to the guest.

use anyhow::Result;

use crate::{MACHINE, Qemu};

/// The virtio register that starts a queue, and the number of a network card's transmit queue.
const QUEUE_NOTIFY: u64 = 0x50;
const TRANSMIT: u64 = 1;

/// Whenever the debugger stops the guest, QEMU moves the guest's clock on to the next timer, which
/// is often the end of a budget. A network filter with this period adds a timer that keeps each
/// jump short.
const FILTER_PERIOD_NS: u64 = 1000;

impl Qemu {
    /// Returns the nanoseconds from a frame's arrival until the driver tells the card to send one.
    ///
    /// The driver maps the card at `registers`. The frame is sent while `interrupting` runs.
    pub fn time_to_answer(
        &self,
        registers: u64,
        interrupting: Option<&str>,
        send: impl FnOnce() -> std::io::Result<()>,
    ) -> Result<u64> {
        let interval = FILTER_PERIOD_NS / 1000;
        self.monitor(&format!(
            "object_add filter-buffer,id=metronome,netdev=net,queue=rx,interval={interval}"
        ))?;
        // Without the filter's timer, an idle guest skips to its next tick, and would always be paused
        // in one. With the timer, and after this wait, it is paused at any time of its own.
        std::thread::sleep(std::time::Duration::from_millis(20));
        let mut gdb = self.gdb()?;
        while let Some(domain) = interrupting
            && let pc = gdb.next_instruction()?
            && self.running(&mut gdb, domain, pc)?.is_none()
        {
            drop(gdb);
            std::thread::sleep(std::time::Duration::from_micros(200));
            gdb = self.gdb()?;
        }
        // QEMU holds the frame while the guest is paused, and delivers it before the guest goes on.
        send()?;
        let start = gdb.counter()?;
        // Subtract the most that the clock can have jumped. Jumps left in would add the same time
        // to two measurements, and make their ratio look closer to 1.
        let mut jumps = 0;
        loop {
            jumps += 2 * FILTER_PERIOD_NS;
            let pc = gdb.run_until_write(registers + QUEUE_NOTIFY)?;
            let store = u32::from_le_bytes(gdb.read_virtual(pc, 4)?.as_chunks().0[0]);
            // Other domains have plain memory at this address, so check for virtio's magic number.
            if gdb.read_virtual(registers, 4)? == b"virt"
                && let Some(source) = (MACHINE.source_of_store)(store)
                && gdb.register(source)? == TRANSMIT
            {
                let time = (gdb.counter()? - start) * MACHINE.ns_per_count;
                self.monitor("object_del metronome")?;
                return Ok(time.saturating_sub(jumps));
            }
            gdb.step()?;
        }
    }
}
