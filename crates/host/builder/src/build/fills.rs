//! Fills the pages whose bytes the description does not give. Some are written at build time, and
//! the loader copies others from the card at boot.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use hydra_files::Reference;
use hydra_identity::{File, Record};
use hydra_manifest::Seed;
use hydra_manifest::vault::BOOTED_BYTES;
use hydra_protocol::PAGE;
use zerocopy::{Immutable, IntoBytes};

use super::parts::MAC_BYTES;
use crate::board::Boot;
use crate::capdl::{self, Image, Move};
use crate::description::{Fill, System};
use crate::ranges::{pages_of, without};

/// An upper bound on what the moves add to an image: 128 bytes for each page of 64 MiB, and padding.
const MOST_TABLE_BYTES: usize = 4 << 20;

/// The first byte of a MAC address has six bits for the number of a client.
const MOST_CLIENTS: u64 = 64;

pub struct Fills {
    /// The domain and the address of each kind of `hydra:fill` region that the system has.
    readers: Vec<Option<(String, u64)>>,
    macs: Vec<Mac>,
}

/// A `<hydra:mac>` that the loader fills from the identity.
struct Mac {
    domain: String,
    address: u64,
    /// The number of the application's client whose address this is. HYDRA's own has none.
    client: Option<u8>,
}

impl Mac {
    /// Returns the runs of bytes to copy, each as its offsets in HYDRA's address and in this one.
    ///
    /// A client's address is one byte for its number, and then the last five of HYDRA's. Those are
    /// rotated, because HYDRA's own address may start with the same byte.
    fn copies(&self) -> &'static [(Range<u64>, u64)] {
        match self.client {
            None => &[(0..MAC_BYTES, 0)],
            Some(_) => &[(2..MAC_BYTES, 1), (1..2, MAC_BYTES - 1)],
        }
    }
}

impl Fills {
    pub fn find(system: &System) -> Result<Self> {
        let find = |(fill, name, _): (Fill, &str, usize)| {
            let is_optional = !matches!(fill, Fill::Secret | Fill::Targets | Fill::Supervision);
            if is_optional && system.root.descendants().all(|e| e.get("hydra:fill") != Some(name)) {
                return Ok(None);
            }
            let (reader, address) = system.reader_of(fill)?;
            anyhow::Ok(Some((system.name(reader).to_owned(), address)))
        };
        let macs = system.all("hydra:mac").filter(|mac| mac.get("of").is_none());
        let macs = macs.map(|mac| {
            let client = mac.get("client").map(|_| mac.number("client")).transpose()?;
            ensure!(client < Some(MOST_CLIENTS), mac.error("`client` is a number below 64"));
            let domain = mac.parent().text("name")?.into();
            Ok(Mac { domain, address: mac.number("vaddr")?, client: client.map(|n| n as u8) })
        });
        Ok(Self {
            readers: Fill::ALL.into_iter().map(find).collect::<Result<_>>()?,
            macs: macs.collect::<Result<_>>()?,
        })
    }

    pub fn write(
        &self,
        image: &mut Image,
        fill: Fill,
        value: &(impl IntoBytes + Immutable),
    ) -> Result<()> {
        let Some((domain, address)) = &self.readers[fill as usize] else { return Ok(()) };
        image.write(domain, *address, value.as_bytes())
    }

    /// Writes the vault's copy of the regions that have per-device bytes. The loader adds those
    /// bytes at boot.
    pub fn write_booted_bytes(&self, image: &mut Image, reference: &Reference) -> Result<()> {
        let bytes = reference.booted_bytes();
        match self.vault().filter(|_| !bytes.is_empty()) {
            Some(vault) => image.write(vault, BOOTED_BYTES, &bytes),
            None => Ok(()),
        }
    }

    /// Writes the first byte of each client's MAC address. The loader adds the others at boot.
    pub fn write_mac_prefixes(&self, image: &mut Image) -> Result<()> {
        const LOCAL_UNICAST: u8 = 2;
        for Mac { domain, address, client } in &self.macs {
            if let Some(client) = client {
                image.write(domain, *address, &[client << 2 | LOCAL_UNICAST])?;
            }
        }
        Ok(())
    }

    /// Returns the name of the vault's domain, if there is one.
    fn vault(&self) -> Option<&str> {
        self.readers[Fill::Vault as usize].as_ref().map(|(domain, _)| domain.as_str())
    }

    /// Returns the finished image. Its loader moves the identity, the seed and the per-device bytes
    /// into place, and then fills the RAM in `cleared` with zeros.
    pub fn finish(
        &self,
        image: &Image,
        boot: &Boot,
        reference: &Reference,
        cleared: Vec<Range<u64>>,
    ) -> Result<Vec<u8>> {
        let mut moves = Vec::new();
        let size = size_of::<Record>();
        for mac in &self.macs {
            for (bytes, offset) in mac.copies() {
                let from = boot.identity + File::MAC_OFFSET as u64 + bytes.start;
                let to = mac.address + offset;
                let copies =
                    moves_to(image, from, &mac.domain, to..to + (bytes.end - bytes.start))?;
                let copies = copies.context("a <hydra:mac> must lie in its domain's program")?;
                moves.extend(copies.into_iter().map(|copy| Move { wipes: false, ..copy }));
            }
        }
        for (from, fill) in (boot.identity..).step_by(size).zip([Fill::Secret, Fill::Network]) {
            if let Some((domain, page)) = &self.readers[fill as usize] {
                let to =
                    image.physical(domain, *page)?.context("a filled page is not in the image")?;
                moves.push(Move { from, to, size, wipes: true });
            }
        }
        if let Some((domain, page)) = self.readers[Fill::Seed as usize].as_ref()
            && let Some(from) = boot.seed_address()
        {
            let copies = moves_to(image, from, domain, *page..page + size_of::<Seed>() as u64)?;
            moves.extend(copies.context("a filled page is not in the image")?);
        }
        let mut from = boot.data();
        let mut booted = BOOTED_BYTES;
        for region in reference.regions().iter().filter(|region| region.has_placed_bytes()) {
            for part in region.per_device.iter().filter(|part| part.placed) {
                if let Some(vault) = self.vault() {
                    let start = booted + (part.start - region.start);
                    let copies = moves_to(image, from, vault, start..start + part.size() as u64)?;
                    let copies = copies.context("the vault's copy is not in the image")?;
                    moves.extend(copies.into_iter().map(|copy| Move { wipes: false, ..copy }));
                }
                let needs = "so it needs page_size=\"0x1000\" and a prefill_path";
                let found = moves_to(image, from, &region.pd, part.start..part.end)?;
                let found = found.with_context(|| format!("{} is per-device, {needs}", part.name));
                moves.extend(found?);
                from += part.end - part.start;
            }
            booted += region.end - region.start;
        }
        // The loader must not clear itself, and this boot has overwritten that RAM anyway.
        let loader_size = (image.bytes().len() + MOST_TABLE_BYTES).next_multiple_of(PAGE) as u64;
        let loader = boot.image..boot.image + loader_size;
        moves.extend(without(&cleared, &[loader]).into_iter().flat_map(Move::clearing));

        let finished = capdl::with_moves(image.bytes(), boot.image, &moves)
            .context("the image has no table")?;
        let used = capdl::footprint(image.bytes(), boot.image..boot.image + finished.len() as u64);
        let is_in_the_way = |used: &&Range<u64>| used.start < from && boot.identity < used.end;
        if let Some(Range { start, end }) = used.iter().find(is_in_the_way) {
            bail!(
                "board.toml: boot.identity lies in {start:#x}..{end:#x}, which the image uses; move it"
            );
        }
        Ok(finished)
    }
}

/// Returns a move for each page of a domain's `addresses`, or `None` if the bytes of any such page
/// are not stored in the image.
fn moves_to(
    image: &Image,
    from: u64,
    domain: &str,
    addresses: Range<u64>,
) -> Result<Option<Vec<Move>>> {
    let into = |page: u64| {
        let start = addresses.start.max(page);
        let end = addresses.end.min(page + PAGE as u64);
        let from = from + (start - addresses.start);
        let size = (end - start) as usize;
        let physical = image.physical(domain, page)?;
        Ok(physical.map(|to| Move { from, to: to + (start - page), size, wipes: true }))
    };
    pages_of(addresses.clone()).map(into).collect()
}
