//! Finds the pages that differ or were written, by going down the device's hash trees.

use std::ops::Range;

use hydra_protocol::{BootId, Extent, Inspect, Nodes, PAGE};

use super::Examiner;
use crate::backoff::Backoff;
use crate::transport::{ask, random_nonce};
use crate::{Attestation, Error, Pages, Transport};

/// What is suspected of the pages below a node.
#[derive(Clone, Copy)]
pub struct Suspicion {
    pub differs: bool,
    /// That they were written after this look.
    pub written_since: Option<u64>,
}

impl Suspicion {
    fn any(self) -> bool {
        self.differs || self.written_since.is_some()
    }
}

impl Examiner<'_> {
    /// Narrows a suspicion about an extent to its pages. If the device stops answering, all pages
    /// below the node that was reached stay under it.
    pub(super) async fn search(
        &self,
        transport: &mut impl Transport,
        boot_id: BootId,
        extent: &Extent,
        suspicion: Suspicion,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        let (shape, wanted) = (self.reference.trees()[extent.region].shape, extent.frames(PAGE));
        let (mut differing, mut written) = (Vec::new(), Vec::new());
        let mut to_visit = vec![(shape.top() + 1, 0, suspicion)];
        while let Some((level, index, suspicion)) = to_visit.pop() {
            let below = shape.pages_below(level, index);
            let pages = below.start.max(wanted.start)..below.end.min(wanted.end);
            if pages.is_empty() || !suspicion.any() {
                continue;
            }
            if level > 0 && !attestation.cut_short {
                let parent = (extent.region, level, index);
                if let Some(children) = self.inspect(transport, boot_id, parent, suspicion).await? {
                    let children = shape.children(level - 1, index).zip(children).rev();
                    to_visit
                        .extend(children.map(|(child, suspicion)| (level - 1, child, suspicion)));
                    continue;
                }
                attestation.cut_short = true;
            }
            if suspicion.differs {
                append(&mut differing, pages.clone());
            }
            if suspicion.written_since.is_some() {
                append(&mut written, pages);
            }
        }
        let region = &self.reference.regions()[extent.region];
        attestation.differences.extend(differing.iter().map(|pages| Pages::new(region, pages)));
        attestation.written.extend(written.iter().map(|pages| Pages::new(region, pages)));
        Ok(())
    }

    /// What is left of a suspicion for each child of a node.
    async fn inspect(
        &self,
        transport: &mut impl Transport,
        boot_id: BootId,
        (region, level, index): (usize, u8, usize),
        suspicion: Suspicion,
    ) -> Result<Option<Vec<Suspicion>>, Error> {
        let inspect = self.keys.seal(Inspect {
            region: region as u8,
            level: level - 1,
            reserved: [0; _],
            parent: (index as u32).into(),
            nonce: random_nonce(),
            padding: [0; _],
        });
        let accept = |datagram: &[u8]| {
            self.keys.open::<Nodes>(datagram).filter(|n| n.inspect == *inspect.sealed().tag())
        };
        let reply =
            ask(transport, &inspect.sealed().to_datagram(), Backoff::default(), accept).await?;
        let Some(reply) = reply.filter(|reply| reply.boot_id == boot_id) else { return Ok(None) };

        let fingerprint = self.keys.fingerprints(&inspect, reply.now_ns.get());
        let children = self.reference.trees()[region].shape.children(level - 1, index);
        let narrowed = children.zip(reply.nodes).enumerate().map(|(position, (child, node))| {
            let expected = self.reference.digest(self.own, region, level - 1, child);
            Suspicion {
                differs: suspicion.differs && node.fingerprint != fingerprint(position, expected),
                written_since: suspicion.written_since.filter(|last| node.written > *last),
            }
        });
        Ok(Some(narrowed.collect()))
    }
}

/// Adds pages to a sorted list of runs.
fn append(runs: &mut Vec<Range<usize>>, pages: Range<usize>) {
    match runs.last_mut() {
        Some(last) if last.end == pages.start => last.end = pages.end,
        _ => runs.push(pages),
    }
}
