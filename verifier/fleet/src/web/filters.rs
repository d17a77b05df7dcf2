//! The controls that choose devices. The whole filter is in the URL, and each changes one part.

use maud::{Markup, html};

use crate::model::{Filter, FleetVerdict, Policy, folded};

/// Returns the URL of the fleet's page for `filter`, after `change`.
pub fn link(filter: &Filter, change: impl FnOnce(&mut Filter)) -> String {
    let mut filter = filter.clone();
    change(&mut filter);
    format!("/?{}", serde_urlencoded::to_string(filter).unwrap_or_default())
}

pub fn form(filter: &Filter, policy: &Policy) -> Markup {
    let mut groups: Vec<_> = policy.groups.iter().collect();
    // A chosen group that does not exist is listed too, because it explains why nothing matches.
    groups.extend(filter.group.iter().filter(|group| policy.find_group(group).is_none()));
    groups.sort_by_cached_key(|group| folded(group));
    let is_chosen =
        |group: &str| filter.group.as_ref().is_some_and(|chosen| folded(chosen) == folded(group));
    html! {
        form #filters action="/" role="search" {
            input #search type="search" name="search" value=[&filter.search] aria-label="Search"
                placeholder="Id, group, address or release";
            select name="verdict" aria-label="Verdict" {
                option value="" { "Any verdict" }
                @for verdict in FleetVerdict::ALL {
                    option selected[filter.verdict == Some(verdict)] { (verdict) }
                }
            }
            select name="group" aria-label="Group" {
                option value="" { "Any group" }
                @for group in groups { option id={ "group-" (group) } value=(group) selected[is_chosen(group)] { (group) } }
            }
            label { input type="checkbox" name="findings" value="true" checked[filter.findings]; "With findings" }
            label { input type="checkbox" name="stragglers" value="true" checked[filter.stragglers]; "Stragglers" }
            @if let Some(target) = &filter.target { input type="hidden" name="target" value=(target); }
            @if filter.hardware { input type="hidden" name="hardware" value="true"; }
            button { "Filter" }
        }
    }
}

/// Renders each condition in force as a link that removes it.
pub fn active(filter: &Filter) -> Markup {
    let labelled =
        |label: &str, text: &Option<String>| text.as_ref().map(|text| format!("{label} {text}"));
    let flag = |label: &str, is_set: bool| is_set.then(|| label.to_owned());
    let verdict = filter.verdict.map(|verdict| verdict.to_string());
    let chips = [
        (labelled("Search:", &filter.search), link(filter, |f| f.search = None)),
        (labelled("Verdict:", &verdict), link(filter, |f| f.verdict = None)),
        (labelled("Group:", &filter.group), link(filter, |f| f.group = None)),
        (labelled("Target:", &filter.target), link(filter, |f| f.target = None)),
        (flag("With findings", filter.findings), link(filter, |f| f.findings = false)),
        (flag("With hardware faults", filter.hardware), link(filter, |f| f.hardware = false)),
        (flag("Stragglers", filter.stragglers), link(filter, |f| f.stragglers = false)),
    ];
    html! {
        @if !filter.is_empty() {
            nav.chips aria-label="Active filters" {
                @for (label, without) in chips {
                    @if let Some(label) = label { a.chip href=(without) aria-label={ "Remove " (label) } { (label) } }
                }
                a href="/" { "Clear all" }
            }
        }
    }
}
