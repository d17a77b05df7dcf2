//! Draws each region as a grid of pages, with those of interest marked, and lists the anomalies.

use std::collections::BTreeMap;

use hydra_files::Region;
use hydra_protocol::PAGE;
use maud::{Markup, html};
use serde::Serialize;

use crate::model::{ReleaseName, word};
use hydra_verifier_core::{Pages, text};

const COLUMNS: u64 = 64;

/// A region with more pages than this has several in each cell.
const MOST_CELLS: u64 = COLUMNS * 20;

/// The most runs of pages to list under a region. The API has them all.
const MOST_LISTED: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Written,
    /// The pages differed earlier, but not in the latest attempt.
    Differed,
    Differs,
}

pub fn map(release: &ReleaseName, regions: &[Region], marks: &[(Mark, &Pages)]) -> Markup {
    html! {
        section.memory {
            div.heading {
                h2 { "Memory of release " (release) }
                span.quiet.legend {
                    @for mark in [Mark::Differs, Mark::Differed, Mark::Written] {
                        @if marks.iter().any(|(used, _)| *used == mark) { span.key.(word(mark)) {} (word(mark)) }
                    }
                }
            }
            @if regions.is_empty() { p.quiet { "The fleet has no reference for it." } }
            @for anomaly in marks.iter().filter_map(|(_, pages)| pages.anomaly.as_ref()) {
                figure.anomaly {
                    figcaption { b { (anomaly) } }
                    ol { @for frame in &anomaly.stack { li { code { (frame) } } } }
                }
            }
            @for region in regions {
                @let is_here = |(_, pages): &&(Mark, &Pages)| (&pages.pd, &pages.region) == (&region.pd, &region.name);
                (grid(region, &marks.iter().filter(is_here).copied().collect::<Vec<_>>()))
            }
        }
    }
}

fn grid(region: &Region, marks: &[(Mark, &Pages)]) -> Markup {
    let size = region.end - region.start;
    let cell = (size / PAGE as u64).div_ceil(MOST_CELLS).next_power_of_two() * PAGE as u64;
    let cells = size.div_ceil(cell);
    let mut marked = BTreeMap::new();
    for mark @ (_, pages) in marks {
        let start = pages.start - region.start;
        let end = pages.end - region.start;
        marked.extend((start / cell..end.div_ceil(cell)).map(|index| (index, mark)));
    }
    let rows = cells.div_ceil(COLUMNS);
    // A dashed line draws a whole row of cells.
    let row = |row: u64| format!("M0 {row}.5h{}", COLUMNS.min(cells - row * COLUMNS));
    html! {
        figure {
            figcaption {
                b { (region) }
                span.quiet { (format!("{:#x}..{:#x}", region.start, region.end)) ", " (text::size(size)) ", " (text::size(cell)) " a cell" }
            }
            svg viewBox={ "0 0 " (COLUMNS) " " (rows) } role="img" aria-label={ (marked.len()) " of " (cells) " cells are marked" } {
                path d=((0..rows).map(row).collect::<String>()) {}
                @for (index, (mark, pages)) in &marked {
                    rect.(word(mark)) x=(index % COLUMNS) y={ (index / COLUMNS) ".1" } width=".8" height=".8" {
                        title { (text::place(pages)) }
                    }
                }
            }
            ul.marks {
                @for (mark, pages) in marks.iter().rev().take(MOST_LISTED) {
                    li {
                        span.key.(word(mark)) {} (word(mark)) " "
                        code { (format!("{:#x}..{:#x}", pages.start, pages.end)) }
                        @if pages.approximate { " " span.tag { "perhaps only in part" } }
                        @for symbol in &pages.symbols { " " mark { (symbol) } }
                    }
                }
                @if marks.len() > MOST_LISTED { li.quiet { "and " (marks.len() - MOST_LISTED) " more" } }
            }
        }
    }
}
