//! Searches a device's hash trees, from the root down, for pages that differ or were written.

use std::ops::Range;

use hydra_files::Region;
use hydra_protocol::{Authentic, BootId, Extent, Inspect, Nodes, PAGE};

use super::Examiner;
use crate::backoff::Backoff;
use crate::transport::{ask_all, random_nonce};
use crate::{Attestation, Error, Pages, Transport};

/// The number of nodes to ask about in one round trip: half of what a device's socket holds.
const WINDOW: usize = 8;

/// What is suspected of the pages below a node.
#[derive(Clone, Copy)]
pub struct Suspicion {
    pub differs: bool,
    /// The pages may have been written after the attestation with this number.
    pub written_since: Option<u64>,
}

/// A node under suspicion. At level zero it is a page.
#[derive(Clone, Copy)]
struct Suspect {
    level: u8,
    index: usize,
    suspicion: Suspicion,
    /// The number of the latest attestation that found a write below this node, or 0 if unknown.
    last_written: u64,
}

/// The result of searching one extent.
pub struct Searched {
    /// False if the device answered nothing about the extent, so the suspicion may be groundless.
    pub was_answered: bool,
    /// The number of the latest attestation that found one of the suspected pages written.
    pub last_written: u64,
}

impl Examiner<'_> {
    /// Narrows a suspicion about an extent to its pages, and adds them to `attestation`. If the
    /// device stops answering, all pages below the remaining nodes are added as approximate.
    pub(super) async fn search(
        &self,
        transport: &mut impl Transport,
        boot_id: BootId,
        extent: &Extent,
        suspicion: Suspicion,
        attestation: &mut Attestation,
    ) -> Result<Searched, Error> {
        let shape = self.reference.trees()[extent.region].shape;
        let wanted = extent.frames(PAGE);
        let pages = |node: &Suspect| {
            let below = shape.pages_below(node.level, node.index);
            below.start.max(wanted.start)..below.end.min(wanted.end)
        };
        let matters = |node: &Suspect| {
            (node.suspicion.differs || node.suspicion.written_since.is_some())
                && !pages(node).is_empty()
        };
        let above_root = Suspect { level: shape.top() + 1, index: 0, suspicion, last_written: 0 };
        let mut to_visit = Vec::from_iter(Some(above_root).filter(matters));
        let mut found = Vec::new();
        while !to_visit.is_empty() && !attestation.cut_short {
            let parents = to_visit.split_off(to_visit.len().saturating_sub(WINDOW));
            let answers = self.inspect(transport, boot_id, extent.region, &parents).await?;
            for (parent, children) in parents.into_iter().zip(answers) {
                attestation.cut_short |= children.is_none();
                for node in children.unwrap_or(vec![parent]).into_iter().rev().filter(matters) {
                    let list = if node.level == 0 { &mut found } else { &mut to_visit };
                    list.push(node);
                }
            }
        }
        found.extend(to_visit);
        found.sort_by_key(|node| pages(node).start);

        let region = &self.reference.regions()[extent.region];
        let runs_of = |is_meant: fn(Suspicion) -> bool| {
            let nodes = found.iter().filter(|node| is_meant(node.suspicion));
            runs(region, nodes.map(|node| (pages(node), node.level > 0)))
        };
        attestation.differences.extend(runs_of(|suspicion| suspicion.differs));
        attestation.written.extend(runs_of(|suspicion| suspicion.written_since.is_some()));
        Ok(Searched {
            was_answered: found.iter().all(|node| node.level < above_root.level),
            last_written: found.iter().map(|node| node.last_written).max().unwrap_or(0),
        })
    }

    /// Fetches the children of each parent. An entry is `None` if the device did not answer.
    async fn inspect(
        &self,
        transport: &mut impl Transport,
        boot_id: BootId,
        region: usize,
        parents: &[Suspect],
    ) -> Result<Vec<Option<Vec<Suspect>>>, Error> {
        let seal = |parent: &Suspect| {
            self.keys.seal(Inspect {
                region: region as u8,
                level: parent.level - 1,
                reserved: [0; _],
                parent: (parent.index as u32).into(),
                nonce: random_nonce(),
                padding: [0; _],
            })
        };
        let inspects: Vec<_> = parents.iter().map(seal).collect();
        let datagrams: Vec<_> = inspects.iter().map(|i| i.sealed().to_datagram()).collect();
        let accept = |datagram: &[u8]| {
            let nodes = self.keys.open::<Nodes>(datagram)?;
            Some((inspects.iter().position(|i| nodes.inspect == *i.sealed().tag())?, nodes))
        };
        let replies = ask_all(transport, &datagrams, Backoff::default(), accept).await?;
        let answered = parents.iter().zip(&inspects).zip(replies);
        let children = answered.map(|((parent, inspect), reply)| {
            let reply = reply.filter(|reply| reply.boot_id == boot_id)?;
            Some(self.narrow(region, *parent, inspect, &reply))
        });
        Ok(children.collect())
    }

    /// Returns the children of a node, each with the part of the suspicion that still holds for it.
    fn narrow(
        &self,
        region: usize,
        Suspect { level, index, suspicion, .. }: Suspect,
        inspect: &Authentic<Inspect>,
        reply: &Nodes,
    ) -> Vec<Suspect> {
        let level = level - 1;
        let fingerprint = self.keys.fingerprints(inspect, reply.now_ns.get());
        let children = self.reference.trees()[region].shape.children(level, index);
        let narrowed = children.zip(reply.nodes).enumerate().map(|(position, (index, node))| {
            let expected = self.reference.digest(self.own, region, level, index);
            let suspicion = Suspicion {
                differs: suspicion.differs && node.fingerprint != fingerprint(position, expected),
                written_since: suspicion.written_since.filter(|last| node.written > *last),
            };
            Suspect { level, index, suspicion, last_written: node.written.get() }
        });
        narrowed.collect()
    }
}

/// Joins adjacent pages into runs. The flag marks approximate pages, which never join exact ones.
fn runs(region: &Region, found: impl Iterator<Item = (Range<usize>, bool)>) -> Vec<Pages> {
    let mut runs: Vec<_> = found.collect();
    runs.dedup_by(|next, run| {
        let joins = (run.0.end, run.1) == (next.0.start, next.1);
        if joins {
            run.0.end = next.0.end;
        }
        joins
    });
    let pages = |(pages, approximate): (Range<usize>, bool)| Pages {
        approximate,
        ..Pages::new(region, &pages)
    };
    runs.into_iter().map(pages).collect()
}
