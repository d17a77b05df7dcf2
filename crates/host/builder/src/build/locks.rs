//! Gives the fault handler the capabilities to lock pages, and write-protects those pages before
//! anything runs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hydra_manifest::{List, Locks, MAX_FRAMES, Region, WatchSlot, Writer};

use super::editor::Editor;
use crate::capdl::Cap;

/// The memory region whose one large frame becomes the table of frame capabilities.
pub const FRAME_TABLE: &str = "hydra_frame_table";

/// How many mappings the fault handler changes in one call. At 700 to 1,000 instructions each, the
/// example's control loop waits for about a twentieth of its period.
const REMAPS_PER_CALL: usize = 60;

impl Editor<'_> {
    /// Builds the fault handler's one table of capabilities, which also gets `other_entries`, and
    /// returns the settings for its locks.
    pub fn prepare_locks(&mut self, other_entries: BTreeMap<u32, Cap>) -> Result<Locks> {
        let mut regions = vec![];
        let mut writers = vec![];
        let mut capabilities = vec![];
        let mut frames = 0;
        let code = self.image.executable_frames();
        let mut executable = 0_u128;
        let start_unmapped = !self.plan.architecture.remaps_by_any_capability();
        for (number, region) in self.plan.regions.iter().enumerate() {
            let size = self.addresses_of(region).end - region.start;
            let frame_size =
                self.image.mapping(self.system.name(region.domain), region.start)?.size;
            for writer in &region.writers {
                let domain = self.system.domains[writer.domain].name;
                writers.push(Writer {
                    child: writer.id,
                    region: number as u8,
                    executable: self.image.mapping(domain, writer.start)?.cap.executable.into(),
                    start: writer.start.into(),
                    first_capability: (capabilities.len() as u32).into(),
                });
                // A frame capability binds to one address space, so each writer needs its own.
                for address in (writer.start..writer.start + size).step_by(frame_size as usize) {
                    let mapping = self.image.mapping(domain, address)?;
                    capabilities.push(mapping.cap);
                    executable |= u128::from(code.contains(&mapping.cap.object)) << number;
                    match start_unmapped {
                        true => self.image.defer(mapping),
                        false => self.image.forbid_writes(mapping),
                    }
                }
            }
            let writer_ids = region.writers.iter().fold(0, |set: u64, writer| set | 1 << writer.id);
            // A passive domain never runs again once it is suspended, so it is not listed among the
            // users that a lock may suspend. Its writes wait for the lock instead.
            let active = self.plan.children.iter().filter(|child| !child.passive);
            let users = active.filter(|child| {
                writer_ids >> child.id & 1 == 1
                    || (child.domain == region.domain && !region.by_default)
            });
            regions.push(Region {
                start: region.start.into(),
                size: size.into(),
                window: self.plan.architecture.window(number).into(),
                frame_size: (frame_size as u32).into(),
                first_frame: (frames as u32).into(),
                writers: writer_ids.into(),
                users: users.fold(0, |set: u64, child| set | 1 << child.id).into(),
            });
            frames += (size / frame_size) as usize;
        }
        ensure!(
            frames <= MAX_FRAMES && capabilities.len() <= WatchSlot::FIRST as usize,
            "over {MAX_FRAMES} attestable pages; use page_size=\"0x20_0000\""
        );

        let handler = self.system.domains[self.plan.fault_handler].name;
        let table = (0..).zip(capabilities).chain(other_entries).collect();
        self.image.make_table(FRAME_TABLE, table, handler)?;
        let most_writers =
            self.plan.regions.iter().map(|region| region.writers.len()).fold(1, usize::max);
        Ok(Locks {
            regions: List::new(&regions).expect("the plan counted them"),
            writers: List::new(&writers)
                .context("over 256 writable mappings of attestable regions")?,
            executable: executable.into(),
            policy: self.plan.policy as u8,
            slice: (REMAPS_PER_CALL / most_writers).max(1) as u8,
            start_unmapped: start_unmapped.into(),
        })
    }
}
