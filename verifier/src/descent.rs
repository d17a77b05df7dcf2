//! Finds the pages that differ or were written, by going down the device's hash trees.

use std::ops::Range;

use hydra_files::{Looks, Region};
use hydra_protocol::{BootId, Extent, Inspect, Nodes, PAGE, Query, Selection};
use serde::Serialize;

use crate::device::random_nonce;
use crate::udp::Connection;
use crate::{Attestation, Device, Error, Finding};

/// A run of pages in a target domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pages {
    /// The domain.
    pub pd: String,
    /// The region.
    pub region: String,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The functions and objects that lie in these pages.
    pub symbols: Vec<String>,
}

impl Pages {
    fn new(region: &Region, pages: &Range<usize>) -> Self {
        let [start, end] = [pages.start, pages.end].map(|page| region.start + (page * PAGE) as u64);
        let inside =
            region.symbols.iter().filter(|symbol| symbol.start < end && start < symbol.end);
        let symbols = inside.map(|symbol| symbol.name.clone()).collect();
        Self { pd: region.pd.clone(), region: region.name.clone(), start, end, symbols }
    }
}

/// What is suspected of the pages below a node.
#[derive(Clone, Copy)]
struct Suspicion {
    differs: bool,
    /// That they were written after this look.
    written_since: Option<u64>,
}

impl Suspicion {
    fn any(self) -> bool {
        self.differs || self.written_since.is_some()
    }
}

impl Device {
    /// After a full measurement has differed, has the device rehash its trees and searches them.
    pub(crate) fn locate(
        &self,
        connection: &mut Connection,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        // Another release's trees cannot be compared with this reference's.
        if attestation.welcome.is_some_and(|welcome| welcome.release != self.reference.release()) {
            return Ok(());
        }
        let extents = self.extents(attestation.query);
        let mut query = Query::new(Selection::Regions(extents.iter().map(|e| e.region).collect()));
        // The change may be one that tracking cannot see, so no old digest will do.
        query.incremental = Some(0);
        let rehashed = self.challenge(connection, query)?;
        let boot_id =
            |attestation: &Attestation| attestation.welcome.map(|welcome| welcome.boot_id);
        match (&rehashed.finding, boot_id(attestation).filter(|id| Some(*id) == boot_id(&rehashed)))
        {
            (Finding::Matches, Some(_)) => {}
            (Finding::Differs, Some(boot_id)) => {
                for extent in extents {
                    let suspicion = Suspicion { differs: true, written_since: None };
                    self.search(connection, boot_id, &extent, suspicion, attestation)?;
                }
            }
            _ => attestation.cut_short = true,
        }
        Ok(())
    }

    /// After an incremental measurement, finds what differs and what was written since `looks`.
    pub(crate) fn follow_up_look(
        &self,
        connection: &mut Connection,
        attestation: &mut Attestation,
        looks: &mut Looks,
    ) -> Result<(), Error> {
        let (Some(report), Some(welcome)) = (attestation.report, attestation.welcome) else {
            return Ok(());
        };
        let (boot, extents) = (welcome.boot_id.to_string(), self.extents(attestation.query));
        attestation.rebooted = looks.predate(&boot);
        for extent in &extents {
            let region = &self.reference.regions()[extent.region];
            let written_since = Some(looks.last(&boot, region))
                .filter(|last| region.writable && report.last_written > *last);
            let suspicion =
                Suspicion { differs: attestation.finding == Finding::Differs, written_since };
            let before = attestation.written.len();
            self.search(connection, welcome.boot_id, extent, suspicion, attestation)?;
            if attestation.written.len() > before
                && !region.writes_expected
                && attestation.finding == Finding::Matches
            {
                attestation.finding = Finding::Restored;
            }
        }
        // What has not been seen in full is left for the next look.
        for extent in extents.iter().filter(|_| !attestation.cut_short) {
            looks.record(&boot, &self.reference.regions()[extent.region], report.sequence.get());
        }
        Ok(())
    }

    fn extents(&self, query: Query) -> Vec<Extent> {
        query.selection.extents(self.reference.regions()).into_iter().flatten().collect()
    }

    fn search(
        &self,
        connection: &mut Connection,
        boot_id: BootId,
        extent: &Extent,
        suspicion: Suspicion,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        if !suspicion.any() {
            return Ok(());
        }
        let (differing, written) = Default::default();
        let mut descent = Descent {
            device: self,
            connection,
            boot_id,
            extent,
            differing,
            written,
            cut_short: false,
        };
        descent.visit(self.reference.trees()[extent.region].shape.top() + 1, 0, suspicion)?;
        let region = &self.reference.regions()[extent.region];
        attestation
            .differences
            .extend(descent.differing.iter().map(|pages| Pages::new(region, pages)));
        attestation.written.extend(descent.written.iter().map(|pages| Pages::new(region, pages)));
        attestation.cut_short |= descent.cut_short;
        Ok(())
    }
}

/// The search of one region's tree.
struct Descent<'a> {
    device: &'a Device,
    connection: &'a mut Connection,
    boot_id: BootId,
    extent: &'a Extent,
    differing: Vec<Range<usize>>,
    written: Vec<Range<usize>>,
    cut_short: bool,
}

impl Descent<'_> {
    /// Narrows a suspicion from a node to its pages. If the device stops answering, all pages
    /// below the node stay under it.
    fn visit(&mut self, level: u8, index: usize, suspicion: Suspicion) -> Result<(), Error> {
        let tree = &self.device.reference.trees()[self.extent.region];
        let (below, wanted) = (tree.shape.pages_below(level, index), self.extent.frames(PAGE));
        let pages = below.start.max(wanted.start)..below.end.min(wanted.end);
        if pages.is_empty() || !suspicion.any() {
            return Ok(());
        }
        if level > 0 && !self.cut_short {
            let keys = &self.device.keys;
            let inspect = keys.seal(Inspect {
                region: self.extent.region as u8,
                level: level - 1,
                reserved: [0; _],
                parent: (index as u32).into(),
                nonce: random_nonce(),
                padding: [0; _],
            });
            let answers = |nodes: &Nodes| nodes.inspect == *inspect.sealed().tag();
            let reply = self
                .connection
                .ask(&inspect, |datagram| keys.open(datagram).filter(|n| answers(n)))?;
            if let Some(reply) = reply.filter(|reply| reply.boot_id == self.boot_id) {
                let fingerprint = keys.fingerprints(&inspect, reply.now_ns.get());
                let expected =
                    tree.shape.children(level - 1, index).zip(tree.children(level - 1, index));
                for (position, ((child, expected), node)) in expected.zip(reply.nodes).enumerate() {
                    let differs = suspicion.differs
                        && node.fingerprint != fingerprint(position, &expected.digest);
                    let written_since = suspicion.written_since.filter(|last| node.written > *last);
                    self.visit(level - 1, child, Suspicion { differs, written_since })?;
                }
                return Ok(());
            }
            self.cut_short = true;
        }
        if suspicion.differs {
            append(&mut self.differing, pages.clone());
        }
        if suspicion.written_since.is_some() {
            append(&mut self.written, pages);
        }
        Ok(())
    }
}

/// Adds pages to a sorted list of runs.
fn append(runs: &mut Vec<Range<usize>>, pages: Range<usize>) {
    match runs.last_mut() {
        Some(last) if last.end == pages.start => last.end = pages.end,
        _ => runs.push(pages),
    }
}
