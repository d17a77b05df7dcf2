//! Copies all of a guest's RAM, and reads from its page tables which domains map each page.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hydra_protocol::PAGE;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::arch::Entry;
use crate::{MACHINE, Qemu, Setup};

const BLANK: [u8; PAGE] = [0; _];
/// The virtual address of every domain's code, whose page tells the address spaces apart.
const CODE: u64 = 0x20_0000;

/// The virt machine's RAM at one instant.
pub struct Dump {
    /// The pages that are not blank, by physical address.
    pub pages: BTreeMap<u64, Box<[u8; PAGE]>>,
    /// For each domain, a map from the virtual address of each page to its physical address.
    pub spaces: BTreeMap<String, BTreeMap<u64, u64>>,
}

impl Setup {
    /// Makes QEMU keep the guest's RAM in `file`, for [`Qemu::dump`] to read.
    pub fn with_ram_in(self, file: &Path) -> Self {
        let backend = format!(
            "memory-backend-file,id=ram,size={},share=on,mem-path={}",
            MACHINE.ram.end - MACHINE.ram.start,
            file.display()
        );
        self.with(&["-object", &backend, "-machine", "memory-backend=ram"])
    }
}

impl Qemu {
    /// Pauses the guest, and reads the file that holds its RAM.
    pub fn dump(&self, file: &Path) -> Result<Dump> {
        let paused = self.gdb()?;
        let mut dump = Dump { pages: read_pages(&File::open(file)?)?, spaces: BTreeMap::new() };
        drop(paused);

        // Every domain maps an IPC buffer, so a table that leads to one is the root of an address
        // space. The buffer's entry is in the root's last page, which is therefore not blank.
        let root_bytes = MACHINE.root_pages * PAGE as u64;
        let roots = dump.pages.keys().map(|last| last + PAGE as u64 - root_bytes);
        let roots: Vec<_> = roots
            .filter(|root| root.is_multiple_of(root_bytes) && dump.has_ipc_buffer(*root))
            .collect();
        for root in roots {
            let mut space = BTreeMap::new();
            dump.walk(root, 30, 0, &mut space);
            let mut domains = self.layout().0.iter();
            let name = domains.find(|(_, pages)| pages.get(&CODE) == space.get(&CODE));
            let (name, _) = name.context("an address space is no domain's")?;
            ensure!(
                dump.spaces.insert(name.into(), space).is_none(),
                "two address spaces pass for {name}"
            );
        }
        ensure!(dump.spaces.len() == self.layout().0.len(), "found only {:?}", dump.spaces.keys());
        Ok(dump)
    }
}

/// Returns the pages that are not blank. The guest has never touched most, and those are holes in
/// the file.
fn read_pages(file: &File) -> Result<BTreeMap<u64, Box<[u8; PAGE]>>> {
    let mut pages = BTreeMap::new();
    let mut page = BLANK;
    let mut end = 0;
    loop {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(pages),
            found => found?,
        };
        end = seek(file, SeekFrom::Hole(start))?;
        for offset in (start - start % PAGE as u64..end).step_by(PAGE) {
            file.read_exact_at(&mut page, offset)?;
            if page != BLANK {
                pages.insert(MACHINE.ram.start + offset, page.into());
            }
        }
    }
}

impl Dump {
    /// Returns the page at a physical address.
    pub fn page(&self, physical: u64) -> &[u8; PAGE] {
        self.pages.get(&physical).map_or(&BLANK, |page| page)
    }

    /// Returns the domains that map a physical address.
    pub fn users(&self, physical: u64) -> BTreeSet<&str> {
        let page = physical - physical % PAGE as u64;
        let spaces = self.spaces.iter().filter(|(_, space)| space.values().any(|own| *own == page));
        spaces.map(|(name, _)| name.as_str()).collect()
    }

    /// Decodes an entry of a page table whose entries each span `bits` bits of address.
    fn entry(&self, table: u64, index: u64, bits: u32) -> Option<Entry> {
        let page = table + index / 512 * PAGE as u64;
        let index = index as usize % 512;
        (MACHINE.entry)(u64::from_le_bytes(self.page(page).as_chunks().0[index]), bits)
    }

    fn has_ipc_buffer(&self, root: u64) -> bool {
        let follow = |table: u64, bits: u32| {
            let index = MACHINE.ipc_buffer >> bits & if bits == 30 { u64::MAX } else { 511 };
            match (self.entry(table, index, bits)?, bits) {
                (Entry::Table(next), 21 | 30) | (Entry::Frame(next), 12) => Some(next),
                _ => None,
            }
            .filter(|next| MACHINE.ram.contains(next))
        };
        [30, 21, 12].into_iter().try_fold(root, follow).is_some()
    }

    /// Adds to `space` every page that `table` maps, from the virtual address `base` on.
    fn walk(&self, table: u64, bits: u32, base: u64, space: &mut BTreeMap<u64, u64>) {
        for index in 0..if bits == 30 { MACHINE.user_top >> 30 } else { 512 } {
            let address = base + (index << bits);
            match self.entry(table, index, bits) {
                Some(Entry::Table(next)) => self.walk(next, bits - 9, address, space),
                Some(Entry::Frame(frame)) => {
                    space.extend((0..1 << bits).step_by(PAGE).map(|at| (address + at, frame + at)))
                }
                None => {}
            }
        }
    }
}
