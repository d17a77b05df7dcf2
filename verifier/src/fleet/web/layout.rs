//! What all pages share. Maud escapes every value, and no page has a script.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use crate::fleet::model::Time;

/// Seconds until a page loads itself again, so that one left open shows no old verdict.
const REFRESH: u32 = 30;

pub fn page(title: &str, now: Time, problems: &[String], content: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content=(REFRESH);
                title { (title) " · HYDRA" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
            }
            body {
                header {
                    a.brand href="/" { "HYDRA" }
                    span.quiet { "as of " (now) }
                }
                main {
                    @for problem in problems { p.problem role="alert" { (problem) } }
                    (content)
                }
            }
        }
    };
    Html(page.into_string())
}

pub fn badge(verdict: &str) -> Markup {
    html! { span.badge.(verdict) { (verdict) } }
}

pub fn platform_mark(platform: &str) -> Markup {
    html! { @if platform == crate::Platform::Simulator.text() { " " span.tag { "simulated" } } }
}
