//! Narrows differing pages to the functions and objects that differ, by bisecting with requests.

use std::time::Duration;

use hydra_files::Region;
use hydra_protocol::{Query, Selection};

use super::Examiner;
use crate::transport::pause;
use crate::{Attestation, Diagnosis, Error, Pages, Transport};

/// This many requests find one or two changed symbols among the hundreds in a few pages.
const MOST_REQUESTS: usize = 16;

/// The `production` profile's request interval. Keeping to it leaves the burst to other verifiers.
const PAUSE: Duration = Duration::from_millis(250);

impl Examiner<'_> {
    /// Fills in [`Pages::changed`], as far as the requests and the time allow.
    pub(crate) async fn pinpoint(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        let mut requests_left = MOST_REQUESTS;
        for pages in attestation.differences.iter_mut().filter(|pages| pages.symbols.len() > 1) {
            let number = pages.region_number(self.reference);
            let region = &self.reference.regions()[number];
            let edges = edges(region, pages);
            // The stack holds runs of edges. A second half must differ if its first half matched.
            let mut to_visit = halves(&edges);
            let mut last_matched = false;
            while let Some((stretch, is_second_half)) = to_visit.pop() {
                let start = stretch[0];
                let end = stretch[stretch.len() - 1];
                // Memory may change meanwhile, so no symbol is named by inference alone.
                let must_differ = is_second_half && last_matched && stretch.len() > 2;
                if !must_differ {
                    if requests_left == 0 || !pause(transport, PAUSE).await? {
                        return Ok(());
                    }
                    requests_left -= 1;
                    let query = Query::new(Selection::Range { region: number as u8, start, end });
                    match self.challenge(transport, query).await?.diagnosis {
                        Diagnosis::Matches => {
                            last_matched = !is_second_half;
                            continue;
                        }
                        Diagnosis::Differs => {}
                        _ => return Ok(()),
                    }
                }
                last_matched = false;
                if stretch.len() > 2 {
                    to_visit.extend(halves(stretch));
                } else {
                    pages.changed.extend(region.symbol_names(start..end));
                    pages.changed.dedup();
                }
            }
        }
        Ok(())
    }
}

/// Returns the sorted addresses at which the pages, or a symbol in them, start or end.
fn edges(region: &Region, pages: &Pages) -> Vec<u64> {
    let edges = region.symbols.iter().flat_map(|symbol| [symbol.start, symbol.end]);
    let inside = edges.filter(|edge| (pages.start..pages.end).contains(edge));
    let mut edges: Vec<_> = inside.chain([pages.start, pages.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    edges
}

/// Splits a run of edges for the stack: the second half, flagged true, and then the first. A run
/// with only two edges is its own first half.
fn halves(edges: &[u64]) -> Vec<(&[u64], bool)> {
    let middle = edges.len() / 2;
    let both = [(&edges[middle..], true), (&edges[..=middle], false)];
    both.into_iter().filter(|(half, _)| half.len() > 1).collect()
}
