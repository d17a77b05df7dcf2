//! The front page: findings, counts of verdicts, roll-outs, devices and watchers.

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use maud::{Markup, html};

use super::filters::{self, link};
use super::layout::{self, Frame, Visitor, platform_mark};
use super::paging::DevicePage;
use super::site::Site;
use crate::model::{
    DeviceStatus, Filter, FleetStatus, FleetVerdict, StagedStatus, WatcherStatus, word,
};
use hydra_verifier_core::text::{self, count, or_dash};

/// The most devices, and symbols of each, in the list of findings at the top.
const MOST_FINDINGS: usize = 5;
const MOST_SYMBOLS: usize = 4;

pub(super) async fn page(
    State(site): State<Site>,
    Extension(visitor): Extension<Visitor>,
    Query(filter): Query<Filter>,
    Query(paging): Query<DevicePage>,
) -> Response {
    let frame = Frame { visitor, problems: site.health.problems() };
    let answer = site.list(paging.size(), move |view| {
        let fleet = view.fleet_page(&filter, |all| paging.within(all).range(all))?;
        let newest = fleet.newest_findings.iter().take(MOST_FINDINGS).copied();
        let newest = view.device_statuses(&Vec::from_iter(newest))?;
        let findings = findings(&fleet, &newest, &frame);
        let paging = paging.within(fleet.matching);
        let content = html! {
            (findings)
            @if let Some(caution) = fleet.key_storage.caution() { p.reason #keys { (caution) } }
            (hardware(&fleet))
            (counts(&fleet, &filter))
            (rollouts(&fleet, &filter))
            section #devices {
                h2 { "Devices" }
                (filters::form(&filter, view.policy()?))
                (filters::active(&filter))
                (selection(&fleet, &filter, &frame))
                (table(&fleet.devices, &frame))
                (pages(&fleet, &filter, paging))
            }
            (watchers(&fleet.watchers))
        };
        let title = match fleet.with_findings {
            0 => "Fleet".into(),
            devices => format!("({devices}) Fleet"),
        };
        Ok(frame.page(&title, fleet.time, content))
    });
    answer.await
}

fn name(device: &DeviceStatus) -> Markup {
    html! { a href={ "/devices/" (device.id) } { (device.id) } (platform_mark(&device.platform)) }
}

/// Renders the newest findings among the devices that the filter admits.
fn findings(fleet: &FleetStatus, newest: &[DeviceStatus], frame: &Frame) -> Markup {
    let open = newest.iter().filter_map(|device| Some((device.findings.last()?, device)));
    let hidden = fleet.with_findings - fleet.newest_findings.len();
    html! {
        @if fleet.with_findings > 0 {
            section #findings {
                div.heading {
                    h2 { "Open findings on " (count(fleet.with_findings as u64, "device")) }
                    a href=(link(&Filter::default(), |f| f.findings = true)) { "List them all" }
                }
                @for (finding, device) in open {
                    div.finding id={ "finding-" (device.id) } {
                        span { (name(device)) " " (layout::verdict(device)) }
                        span.what {
                            @let symbols = device.changed_symbols();
                            @for symbol in symbols.iter().take(MOST_SYMBOLS) { mark { (symbol) } " " }
                            @if symbols.len() > MOST_SYMBOLS { "and " (symbols.len() - MOST_SYMBOLS) " more " }
                            @if let Some(pages) = finding.pages.first().filter(|_| symbols.is_empty()) { code { (text::place(pages)) } " " }
                            span.quiet { "since " (finding.since) }
                        }
                        (frame.actions(Some(device)))
                    }
                }
                @if hidden > 0 {
                    p.quiet { "The filter hides " (hidden) " of them." }
                }
            }
        }
    }
}

fn hardware(fleet: &FleetStatus) -> Markup {
    html! {
        @if fleet.with_hardware_faults > 0 {
            section #hardware {
                div.heading {
                    h2 {
                        "Hardware faults on " (count(fleet.with_hardware_faults as u64, "device"))
                        @if fleet.with_stopped_domains > 0 { ", " (fleet.with_stopped_domains) " with a stopped domain" }
                    }
                    a href=(link(&Filter::default(), |f| f.hardware = true)) { "List them all" }
                }
            }
        }
    }
}

/// Renders a count of trusted devices, which becomes "?" once the first could have expired.
fn of_trusted(number: usize, fleet: &FleetStatus) -> Markup {
    html! { span data-lapses=[fleet.trust_lasts_ms] data-then="?" { (number) } }
}

fn counts(fleet: &FleetStatus, filter: &Filter) -> Markup {
    html! {
        nav.counts #counts aria-label="Verdicts in the whole fleet" {
            a.count href=(link(filter, |f| f.verdict = None)) { b { (fleet.counts.values().sum::<usize>()) } "devices" }
            @for (verdict, count) in &fleet.counts {
                @let is_chosen = filter.verdict == Some(*verdict);
                a.count.(verdict).zero[*count == 0].chosen[is_chosen] aria-current=[is_chosen.then_some("true")]
                    href=(link(filter, |f| f.verdict = Some(*verdict))) {
                    b { @if *verdict == FleetVerdict::Trusted { (of_trusted(*count, fleet)) } @else { (count) } }
                    (verdict)
                }
            }
        }
    }
}

fn rollouts(fleet: &FleetStatus, filter: &Filter) -> Markup {
    html! {
        @if !fleet.rollouts.is_empty() || !fleet.staged_rollouts.is_empty() {
            section #rollouts {
                h2 { "Roll-outs" }
                @for staged in &fleet.staged_rollouts { (staged_rollout(staged)) }
                div.rollouts {
                    @for rollout in &fleet.rollouts {
                        @let group = Some(rollout.group.clone());
                        @let target = Some(rollout.release.to_string());
                        @let stragglers = Filter { group: group.clone(), target, stragglers: true, ..Filter::default() };
                        div.rollout {
                            a href=(link(filter, |f| f.group = group)) { b { (rollout.group) } " → " (rollout.release) }
                            span.quiet {
                                (of_trusted(rollout.done, fleet)) " of " (rollout.devices)
                                @if rollout.done < rollout.devices {
                                    ", " a.stragglers href=(link(&stragglers, |_| {})) { (rollout.devices - rollout.done) " to go" }
                                }
                            }
                            progress value=(rollout.done) max=(rollout.devices) aria-label={ "Roll-out to " (rollout.group) } {}
                        }
                    }
                }
            }
        }
    }
}

fn staged_rollout(rollout: &StagedStatus) -> Markup {
    html! {
        div.staged.(word(rollout.state)) {
            p { b { (rollout.group) } " → " (rollout.release) ": " b.state { (word(rollout.state)) } " " span.quiet { (rollout.counts()) } }
            p.quiet { (rollout.reason) }
            @for failed in rollout.failed.iter().take(MOST_FINDINGS) {
                p { a href={ "/devices/" (failed.id) } { (failed.id) } " " (failed.reason) }
            }
            @if rollout.failed.len() > MOST_FINDINGS { p.quiet { code { "rollout status" } " lists the others." } }
        }
    }
}

fn selection(fleet: &FleetStatus, filter: &Filter, frame: &Frame) -> Markup {
    html! {
        @if frame.visitor.can_sign_in {
            div.for-operators #selection {
                label { input #pick-page type="checkbox"; "This page" }
                // This box needs a filter, so that one tick never selects the whole fleet.
                @if !filter.is_empty() {
                    label {
                        input #pick-all type="checkbox" data-filter=(serde_json::to_string(filter).unwrap_or_default());
                        "All " (fleet.matching) " that match"
                    }
                }
                span.quiet #picked {}
                (frame.actions(None))
            }
        }
    }
}

fn table(devices: &[DeviceStatus], frame: &Frame) -> Markup {
    let can_pick = frame.visitor.can_sign_in;
    html! {
        table #list {
            thead { tr { @for heading in ["Device", "Verdict", "Why", "Group", "Release", "Last trusted"] { th scope="col" { (heading) } } } }
            tbody {
                @for device in devices {
                    tr id={ "device-" (device.id) } {
                        td.name {
                            @if can_pick { input.pick.for-operators type="checkbox" value=(device.id) aria-label={ "Select " (device.id) }; }
                            (name(device))
                        }
                        td { (layout::verdict(device)) }
                        td.why {
                            (layout::reason(device))
                            @for domain in device.hardware_faults.iter().flat_map(|faults| &faults.domains) { div { span.tag { "hardware" } " " (domain) } }
                        }
                        td data-label="Group" { (device.group) }
                        td data-label="Release" { (or_dash(&device.release)) }
                        td.time.quiet data-label="Last trusted" { (or_dash(&device.last_trusted)) }
                    }
                }
                @if devices.is_empty() { tr { td.quiet colspan="6" { "No device matches." } } }
            }
        }
    }
}

fn pages(fleet: &FleetStatus, filter: &Filter, paging: DevicePage) -> Markup {
    let number = paging.number();
    let last = paging.count(fleet.matching);
    let to = |number: usize| {
        format!("{}&page={number}&per_page={}", link(filter, |_| {}), paging.size())
    };
    html! {
        nav.pages #pages aria-label="Pages" {
            span.quiet { (fleet.matching) " matching, page " (number) " of " (last) }
            @if number > 1 { a #previous rel="prev" href=(to(number - 1)) { "Previous" } }
            @if number < last { a #next rel="next" href=(to(number + 1)) { "Next" } }
        }
    }
}

fn watchers(watchers: &[WatcherStatus]) -> Markup {
    html! {
        section #watchers {
            h2 { "Watchers" }
            table {
                thead { tr { @for heading in ["Host", "State", "Devices", "Page", "Since"] { th scope="col" { (heading) } } } }
                tbody {
                    @for watcher in watchers {
                        tr {
                            td.name { (watcher.host) span.quiet { " process " (watcher.process) } }
                            td data-label="State" { (word(watcher.state)) @if watcher.posts_alerts { ", posts alerts" } }
                            td data-label="Devices" { (watcher.devices) }
                            td data-label="Page" { (watcher.page) @for option in &watcher.without_tls { span.quiet { " " (option) } } }
                            td.time.quiet data-label="Since" { (watcher.since) }
                        }
                    }
                }
            }
        }
    }
}
