//! The fleet at a glance.

use axum::extract::{Query, State};
use axum::response::Response;
use maud::{Markup, html};

use super::layout::{self, badge, platform_mark};
use super::paging::DevicePage;
use super::site::Site;
use crate::fleet::model::{Filter, FleetStatus};
use crate::text::or_dash;

pub(super) async fn page(
    State(site): State<Site>,
    Query(filter): Query<Filter>,
    Query(paging): Query<DevicePage>,
) -> Response {
    let problems = site.health.problems();
    site.answer(move |view| {
        let mut fleet = view.fleet_status(&filter)?;
        paging.cut(&mut fleet.devices);
        let content = html! {
            (counts(&fleet, &filter))
            (rollouts(&fleet))
            (devices(&fleet, &filter, paging))
        };
        Ok(layout::page("Fleet", fleet.time, &problems, content))
    })
    .await
}

fn link(filter: &Filter, page: Option<(usize, usize)>) -> String {
    let page = page.map(|(number, size)| format!("&page={number}&per_page={size}"));
    format!(
        "/?{}{}",
        serde_urlencoded::to_string(filter).unwrap_or_default(),
        page.unwrap_or_default()
    )
}

fn counts(fleet: &FleetStatus, filter: &Filter) -> Markup {
    html! {
        nav.counts aria-label="Verdicts" {
            a.count href="/" { b { (fleet.counts.values().sum::<usize>()) } "devices" }
            @for (verdict, count) in &fleet.counts {
                a.count.(verdict).zero[*count == 0].chosen[filter.verdict == Some(*verdict)]
                    href=(link(&Filter { verdict: Some(*verdict), ..Filter::default() }, None)) {
                    b { (count) } (verdict)
                }
            }
        }
    }
}

fn rollouts(fleet: &FleetStatus) -> Markup {
    html! {
        @if !fleet.rollouts.is_empty() {
            section {
                h2 { "Roll-outs" }
                div.rollouts {
                    @for rollout in &fleet.rollouts {
                        a.rollout href=(link(&Filter { group: Some(rollout.group.clone()), ..Filter::default() }, None)) {
                            span { b { (rollout.group) } " → " (rollout.release) }
                            span.quiet { (rollout.done) " of " (rollout.devices) }
                            progress value=(rollout.done) max=(rollout.devices) {}
                        }
                    }
                }
            }
        }
    }
}

fn devices(fleet: &FleetStatus, filter: &Filter, paging: DevicePage) -> Markup {
    let (number, last) = (paging.number(), fleet.matching.div_ceil(paging.size()).max(1));
    let to = |number: usize| link(filter, Some((number, paging.size())));
    html! {
        section {
            div.heading {
                h2 { "Devices" @if let Some(group) = &filter.group { " in " (group) } }
                form action="/" role="search" {
                    @if let Some(verdict) = filter.verdict { input type="hidden" name="verdict" value=(verdict); }
                    @if let Some(group) = &filter.group { input type="hidden" name="group" value=(group); }
                    input type="search" name="search" value=[&filter.search] aria-label="Search"
                        placeholder="Id, group, address or release";
                    button { "Search" }
                }
            }
            div.scroll { table {
                thead { tr { @for heading in ["Device", "Verdict", "Why", "Group", "Release", "Last trusted"] { th { (heading) } } } }
                tbody {
                    @for device in &fleet.devices {
                        tr {
                            td.tight { a href={ "/devices/" (device.id) } { (device.id) } (platform_mark(&device.platform)) }
                            td { (badge(device.verdict.name())) }
                            td { (device.reason) }
                            td { (device.group) }
                            td { (or_dash(&device.release)) }
                            td.tight.quiet { (or_dash(&device.last_trusted)) }
                        }
                    }
                    @if fleet.devices.is_empty() { tr { td.quiet colspan="6" { "No device matches." } } }
                }
            } }
            nav.pages aria-label="Pages" {
                span.quiet { (fleet.matching) " matching, page " (number) " of " (last) }
                @if number > 1 { a rel="prev" href=(to(last.min(number - 1))) { "Previous" } }
                @if number < last { a rel="next" href=(to(number + 1)) { "Next" } }
            }
        }
    }
}
