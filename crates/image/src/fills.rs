//! Pages that get their bytes from outside the description: now, or from the card at boot.

use anyhow::{Context, Result, bail};
use hydra_files::Reference;
use hydra_identity::Record;
use hydra_protocol::PAGE;
use zerocopy::{Immutable, IntoBytes};

use crate::board::Boot;
use crate::capdl::{self, Image, Move};
use crate::system::{Fill, System};

/// A reader and its address for each `hydra:fill` region. One that nothing maps has none.
pub struct Fills(Vec<Option<(String, u64)>>);

impl Fills {
    pub fn find(system: &System) -> Result<Self> {
        let find = |(fill, name, _): (Fill, &str, usize)| {
            let is_optional = matches!(fill, Fill::Network | Fill::Labels | Fill::Hardware);
            if is_optional && system.root.descendants().all(|e| e.get("hydra:fill") != Some(name)) {
                return Ok(None);
            }
            system
                .reader_of(fill)
                .map(|(reader, at)| Some((system.domains[reader].name.to_owned(), at)))
        };
        Fill::ALL.into_iter().map(find).collect::<Result<_>>().map(Self)
    }

    pub fn write(
        &self,
        image: &mut Image,
        fill: Fill,
        value: &(impl IntoBytes + Immutable),
    ) -> Result<()> {
        self.0[fill as usize]
            .iter()
            .try_for_each(|(domain, at)| image.write(domain, *at, value.as_bytes()))
    }

    /// The finished image, whose loader moves the identity and the device's own bytes into place.
    pub fn finish(&self, image: &Image, boot: &Boot, reference: &Reference) -> Result<Vec<u8>> {
        let (mut moves, size) = (Vec::new(), size_of::<Record>());
        for (from, fill) in (boot.identity..).step_by(size).zip([Fill::Secret, Fill::Network]) {
            if let Some((domain, page)) = &self.0[fill as usize] {
                let to =
                    image.physical(domain, *page)?.context("a filled page is not in the image")?;
                moves.push(Move { from, to, size });
            }
        }
        let mut from = boot.data();
        for region in reference.regions() {
            for part in region.per_device.iter().filter(|part| part.placed) {
                for page in crate::elf::pages_of(part.start..part.end) {
                    let (start, end) = (part.start.max(page), part.end.min(page + PAGE as u64));
                    let to = image.physical(&region.pd, page)?.with_context(|| {
                        format!(
                            "{} is per-device, so it needs page_size=\"0x1000\" and a prefill_path",
                            part.name
                        )
                    })?;
                    moves.push(Move {
                        from,
                        to: to + (start - page),
                        size: (end - start) as usize,
                    });
                    from += end - start;
                }
            }
        }

        let finished = capdl::with_moves(image.bytes(), boot.image, &moves)
            .context("the image has no table")?;
        let used = capdl::footprint(image.bytes(), boot.image..boot.image + finished.len() as u64);
        if let Some(used) = used.iter().find(|used| used.start < from && boot.identity < used.end) {
            bail!(
                "board.toml: boot.identity lies in {:#x}..{:#x}, which the image uses; move it",
                used.start,
                used.end
            );
        }
        Ok(finished)
    }
}
