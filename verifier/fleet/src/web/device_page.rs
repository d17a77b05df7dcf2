//! The page of one device: its verdict, its memory and its timeline.

use std::collections::BTreeSet;

use anyhow::Result;
use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use maud::{Markup, html};

use super::layout::{self, Frame, Visitor, badge, platform_mark};
use super::memory_map::{self, Mark};
use super::paging::HistoryPage;
use super::site::Site;
use crate::model::{Cause, DeviceStatus, HistoryFilter};
use crate::transaction::View;
use hydra_verifier_core::{Pages, text};

pub(super) async fn page(
    State(site): State<Site>,
    Extension(visitor): Extension<Visitor>,
    Path(id): Path<String>,
    Query(paging): Query<HistoryPage>,
) -> Response {
    let frame = Frame { visitor, problems: site.health.problems() };
    let database = site.database.clone();
    site.list(paging.limit() as usize, move |view| {
        let device = view.device(&id)?;
        let number = device.number;
        let device = view.device_status(device)?;
        let policy = view.policy()?;
        // A finding outlives an update, and its pages are those of the release it was found in.
        let releases = device.findings.iter().map(|finding| &finding.release);
        let releases: BTreeSet<_> =
            releases.chain(device.release.as_ref().map(|r| &r.id)).collect();
        // A damaged release has no map, and the verdict says so.
        let mut maps = Vec::new();
        for id in releases {
            let regions = view.regions(id).unwrap_or_default();
            maps.push(memory_map::map(&policy.name_of(id), &regions, &marks(&device, id)));
        }
        let content = html! {
            (summary(&device, &frame, &database))
            div.columns {
                div { @for map in maps { (map) } }
                (timeline(view, number, paging)?)
            }
        };
        Ok(frame.page(&device.id, view.time(), content))
    })
    .await
}

/// Returns the marks in the order of drawing, so that `Differs` covers a page's other marks.
fn marks<'a>(device: &'a DeviceStatus, release: &str) -> Vec<(Mark, &'a Pages)> {
    let is_present = device.release.as_ref().is_some_and(|named| named.id == release);
    let differing = if is_present { &device.differences[..] } else { &[] };
    let mut marks: Vec<_> = differing.iter().map(|pages| (Mark::Differs, pages)).collect();
    for finding in device.findings.iter().filter(|finding| finding.release == release) {
        let mark =
            if finding.cause == Cause::ChangedMemory { Mark::Differed } else { Mark::Written };
        let past =
            finding.pages.iter().filter(|pages| !differing.iter().any(|run| run.contains(pages)));
        marks.extend(past.map(|pages| (mark, pages)));
    }
    marks.sort_by_key(|(mark, _)| *mark);
    marks
}

fn summary(device: &DeviceStatus, frame: &Frame, database: &str) -> Markup {
    html! {
        section #summary {
            div.heading {
                h1 { (device.id) " " (layout::verdict(device)) (platform_mark(&device.platform)) }
                (frame.actions(Some(device)))
            }
            p.reason { (layout::reason(device)) }
            @if let Some(first) = device.findings.first() {
                p.quiet #hint {
                    "Open since " (first.since) ". To clear it: "
                    code { "hydra-verifier ack " (device.id) " " (database) " --note …" }
                }
            }
            dl #facts {
                @for (label, value) in device.facts().into_iter().filter(|(label, _)| *label != "Hardware") { div { dt { (label) } dd { (value) } } }
                @if let Some(faults) = &device.hardware_faults {
                    div.wide #hardware { dt { "Hardware" } @for line in faults.lines() { dd { (line) } } }
                }
                @if device.assumptions.is_some() {
                    div.wide { dt { "Not checked" } @for (label, text) in device.assumed() { dd { (label) ": " (text) } } }
                }
                @if !device.not_measured.is_empty() {
                    div.wide { dt { "Left out" } @for line in text::left_out(&device.not_measured) { dd { (line) } } }
                }
            }
        }
    }
}

fn timeline(view: &View, device: i64, paging: HistoryPage) -> Result<Markup> {
    let own = HistoryFilter { device: Some(device), ..HistoryFilter::default() };
    let events = view.history(&paging.of(own.clone()))?;
    let any = |before: Option<i64>, after: Option<i64>| {
        let one = HistoryFilter { before, after, limit: Some(1), ..own.clone() };
        view.history(&one).map(|found| !found.is_empty())
    };
    let newest = events.first().map(|e| e.number);
    let oldest = events.last().map(|e| e.number);
    let has_newer = any(None, newest)?;
    let has_older = oldest.is_some() && any(oldest, None)?;
    let to = |side: &str, number: Option<i64>| {
        let limit = paging.limit.map(|limit| format!("&limit={limit}")).unwrap_or_default();
        format!("?{side}={}{limit}", number.unwrap_or(0))
    };
    Ok(html! {
        section #timeline {
            h2 { "Timeline" }
            ol.timeline {
                @for event in &events {
                    li id={ "event-" (event.number) } {
                        time.quiet { (event.time) } " "
                        @match &event.verdict {
                            Some(verdict) => (badge(verdict)),
                            None => span.tag { (event.kind) },
                        }
                        @if let Some(operator) = &event.by { " " span.quiet.by { "by " (operator) } }
                        div { (event.text) }
                        @for place in text::places(&event.pages) { div.quiet { code { (place) } } }
                    }
                }
            }
            nav.pages aria-label="Pages" {
                @if has_newer { a #newer rel="prev" href=(to("after", newest)) { "Newer" } }
                @if has_older { a #older rel="next" href=(to("before", oldest)) { "Older" } }
            }
        }
    })
}
