//! The HTML that all pages share. Maud escapes every value.
//!
//! `page.js` keeps a page up to date, and relies on the ids and `data-` attributes given here.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use crate::model::{DeviceStatus, FleetVerdict, Time};

/// Seconds until a browser without scripts loads a page again.
const REFRESH: u32 = 30;

/// Who is asking. Each route behind the guard can take it as an extension.
#[derive(Clone)]
pub struct Visitor {
    /// The visitor's name, if their API token is an operator's.
    pub operator: Option<String>,
    /// Whether the watcher has any operator's token.
    pub can_sign_in: bool,
}

/// The header, the watcher's problems and the dialogs around a page about the fleet.
pub struct Frame {
    pub visitor: Visitor,
    pub problems: Vec<String>,
}

/// Renders a page that says nothing of the fleet.
pub fn plain(title: &str, content: Markup) -> Html<String> {
    document(title, html! {}, html! { header { (brand()) } main { (content) } })
}

fn brand() -> Markup {
    html! { a.brand href="/" { "HYDRA" } }
}

fn document(title: &str, head: Markup, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · HYDRA" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
                (head)
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

impl Frame {
    pub fn page(&self, title: &str, now: Time, content: Markup) -> Html<String> {
        let head = html! {
            script type="module" src="/page.js" {}
            noscript { meta http-equiv="refresh" content=(REFRESH); }
        };
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header {
                (brand())
                span.quiet #as-of { "as of " (now) }
                @if self.visitor.can_sign_in {
                    button #session type="button" data-operator=[&self.visitor.operator] { "Sign in" }
                }
            }
            p.problem.banner #offline role="alert" hidden { "The watcher does not answer, so this page is out of date." }
            main #main {
                div #problems { @for problem in &self.problems { p.problem role="alert" { (problem) } } }
                (content)
            }
            p #outcome role="status" {}
            @if self.visitor.can_sign_in { (dialogs()) }
        };
        document(title, head, body)
    }

    /// Renders the buttons that act on `device`, or else on the selection. Only operators see them.
    pub fn actions(&self, device: Option<&DeviceStatus>) -> Markup {
        let id = device.map(|device| &device.id);
        let has_key = device.is_none_or(|device| !device.revoked);
        let actions = [
            ("ack", "Acknowledge", device.is_none_or(|device| !device.findings.is_empty())),
            ("recheck", "Recheck", has_key),
            ("revoke", "Revoke", has_key),
        ];
        html! {
            @if self.visitor.can_sign_in {
                span.actions.for-operators {
                    @for (action, label, _) in actions.iter().filter(|(.., fits)| *fits) {
                        button type="button" id={ (action) "-" (id.map_or("", String::as_str)) }
                            data-action=(action) data-device=[id] { (label) }
                    }
                }
            }
        }
    }
}

fn dialogs() -> Markup {
    let buttons = |label: &str| {
        html! {
            p.problem role="alert" hidden {}
            div.buttons { button.primary { (label) } button.cancel type="button" { "Cancel" } }
        }
    };
    html! {
        dialog #sign-in aria-labelledby="sign-in-title" {
            form method="dialog" {
                h2 #sign-in-title { "Sign in" }
                label { "An operator's token" input #token type="password" autocomplete="current-password" required; }
                (buttons("Sign in"))
            }
        }
        dialog #confirm aria-labelledby="question" {
            form method="dialog" {
                h2 #question {}
                p #consequence {}
                p.quiet #affected {}
                label { "A note for the history" input #note maxlength="2000" autocomplete="off"; }
                (buttons("Confirm"))
            }
        }
    }
}

pub fn badge(verdict: &str) -> Markup {
    html! { span.badge.(verdict) { (verdict) } }
}

/// Returns the milliseconds until a verdict goes stale, if time alone can make it so.
fn lapses(device: &DeviceStatus) -> Option<i64> {
    let can_lapse = [FleetVerdict::Trusted, FleetVerdict::Inconclusive].contains(&device.verdict);
    device.expires_in_ms.filter(|_| can_lapse && device.findings.is_empty())
}

pub fn verdict(device: &DeviceStatus) -> Markup {
    html! { span.badge.(device.verdict) data-lapses=[lapses(device)] data-then="stale" { (device.verdict) } }
}

pub fn reason(device: &DeviceStatus) -> Markup {
    html! { span data-lapses=[lapses(device)] data-then="its last verdict has expired" { (device.reason) } }
}

pub fn platform_mark(platform: &str) -> Markup {
    html! { @if platform == hydra_verifier_core::Platform::Simulator.text() { " " span.tag { "simulated" } } }
}
