//! Fills the pages whose bytes the description does not give. Some are written at build time, and
//! the loader copies others from the card at boot.

use std::ops::Range;

use anyhow::{Context, Result, bail};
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
use crate::ranges::pages_of;

pub struct Fills {
    /// The domain and the address of each kind of `hydra:fill` region that the system has.
    readers: Vec<Option<(String, u64)>>,
    /// The domain and the address of each `<hydra:mac>` that is HYDRA's own.
    macs: Vec<(String, u64)>,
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
        let macs = macs.map(|mac| Ok((mac.parent().text("name")?.into(), mac.number("vaddr")?)));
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
        for (domain, address) in &self.macs {
            let from = boot.identity + File::MAC_OFFSET as u64;
            let copies = moves_to(image, from, domain, *address..address + MAC_BYTES)?;
            let copies = copies.context("a <hydra:mac> must lie in its domain's program")?;
            moves.extend(copies.into_iter().map(|copy| Move { wipes: false, ..copy }));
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
        moves.extend(cleared.into_iter().flat_map(Move::clearing));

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
