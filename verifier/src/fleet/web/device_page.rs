//! One device: its verdict, its memory and its timeline.

use std::collections::BTreeSet;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use maud::{Markup, html};

use super::layout::{self, badge, platform_mark};
use super::memory_map;
use super::paging::HistoryPage;
use super::site::Site;
use crate::fleet::model::{Cause, DeviceStatus, Event};
use crate::text;

pub(super) async fn page(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(paging): Query<HistoryPage>,
) -> Response {
    let problems = site.health.problems();
    site.answer_for(id, move |view, device| {
        let (number, device, policy) = (device.number, view.device_status(device)?, view.policy()?);
        // A finding outlives an update, and its pages are those of the release it was found in.
        let releases = device.findings.iter().map(|finding| &finding.release);
        let releases: BTreeSet<_> =
            releases.chain(device.release.as_ref().map(|r| &r.id)).collect();
        let mut maps = Vec::new();
        for id in releases {
            maps.push(memory_map::map(
                &policy.name_of(id),
                &view.regions(id)?,
                &marks(&device, id),
            ));
        }
        let events = view.history(Some(number), paging.before, paging.limit())?;
        let content = html! {
            (summary(&device))
            div.columns {
                div { @for map in maps { (map) } }
                (timeline(&events, paging))
            }
        };
        Ok(layout::page(&device.id, view.now.calendar, &problems, content))
    })
    .await
}

/// In the order of drawing, so that a page which differs shows as that.
fn marks<'a>(device: &'a DeviceStatus, release: &str) -> Vec<memory_map::Mark<'a>> {
    let findings = device.findings.iter().filter(|finding| finding.release == release);
    let mut marks: Vec<_> =
        findings.flat_map(|f| f.pages.iter().map(|pages| (f.cause, pages))).collect();
    let is_present = device.release.as_ref().is_some_and(|named| named.id == release);
    if is_present && marks.iter().all(|(cause, _)| *cause != Cause::ChangedMemory) {
        marks.extend(device.differences.iter().map(|pages| (Cause::ChangedMemory, pages)));
    }
    marks.sort_by_key(|(cause, _)| *cause == Cause::ChangedMemory);
    marks
}

fn summary(device: &DeviceStatus) -> Markup {
    html! {
        section {
            h1 { (device.id) " " (badge(device.verdict.name())) (platform_mark(&device.platform)) }
            p.reason { (device.reason) }
            @if let Some(first) = device.findings.first() {
                p.quiet {
                    "Open since " (first.since) ". To clear it: "
                    code { "hydra-verifier ack " (device.id) " --note …" }
                }
            }
            dl { @for (label, value) in device.facts() { div { dt { (label) } dd { (value) } } } }
        }
    }
}

fn timeline(events: &[Event], paging: HistoryPage) -> Markup {
    html! {
        section {
            h2 { "Timeline" }
            ol.timeline {
                @for event in events {
                    li {
                        time.quiet { (event.time) } " "
                        @match &event.verdict {
                            Some(verdict) => (badge(verdict)),
                            None => span.tag { (event.kind) },
                        }
                        div { (event.text) }
                        @for place in text::places(&event.pages) { div.quiet { code { (place) } } }
                    }
                }
            }
            @if let Some(oldest) = events.last().filter(|_| events.len() == paging.limit() as usize) {
                a rel="next" href={ "?before=" (oldest.number) } { "Older" }
            }
        }
    }
}
