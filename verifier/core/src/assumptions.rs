//! What a verdict takes on trust. The text, the JSON and the fleet's page all show these facts.

use std::collections::BTreeSet;

use hydra_files::{Inspected, Reference, ThreadCheck, Unmeasured};
use serde::{Deserialize, Serialize};

use crate::text::{count, left_out};

/// A list that takes more characters than this is shortened to counts.
const LONGEST_LIST: usize = 100;

/// A list with more domains than this gives their number instead of their names.
const MOST_NAMED: usize = 3;

/// What the verdicts on one release take on trust, besides the memory that they leave out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Assumptions {
    /// Always false so far: no domain can read the kernel, so only verified boot vouches for it.
    pub kernel_measured: bool,
    /// The domains that can change any memory by DMA. References up to release 0.1.1 list none.
    pub trusted_for_dma: BTreeSet<String>,
    /// The measured regions in which a write that was put back is not seen.
    pub untracked: Vec<Unmeasured>,
    /// The checks that the release has turned off.
    pub opted_out: Vec<Unmeasured>,
    /// How much of the domains' live state is checked. Releases up to 0.1.1 check none.
    pub live_state: LiveCoverage,
}

/// How much of its domains' threads, code pointers and data a release checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LiveCoverage {
    /// The number of domains other than HYDRA's trusted ones, and other than those that opt out.
    pub domains: u64,
    /// The number of those whose call stacks are checked.
    pub stacks: u64,
    /// The number of those whose code pointers are checked, which takes debug information.
    pub with_code_pointers: u64,
    /// The number of code pointers in their variables.
    pub code_pointers: u64,
    /// The number of pointers in their variables that are followed to further code pointers.
    pub followed_pointers: u64,
    /// The number of rules for their data.
    pub rules: u64,
}

impl LiveCoverage {
    fn of(reference: &Reference) -> Self {
        let sum = |each: fn(&Inspected) -> u64| {
            reference.inspected().iter().map(each).fold(0, u64::saturating_add)
        };
        Self {
            domains: (reference.inspected().len() + reference.replicated().len()) as u64,
            stacks: sum(|domain| (domain.thread == ThreadCheck::Stack).into()),
            with_code_pointers: sum(|domain| domain.has_types.into()),
            code_pointers: sum(|domain| domain.code_pointers),
            followed_pointers: sum(|domain| domain.followed_pointers),
            rules: sum(|domain| domain.rules),
        }
    }

    fn line(&self) -> String {
        let Self { stacks, with_code_pointers, .. } = self;
        if stacks + with_code_pointers + self.rules == 0 {
            return "not checked, so a domain that is hijacked with its code intact is missed"
                .into();
        }
        let domains = count(self.domains, "domain");
        let pointers = count(self.code_pointers, "code pointer");
        let followed = match self.followed_pointers {
            0 => String::new(),
            followed => format!(" and those behind {}", count(followed, "pointer")),
        };
        let rules = count(self.rules, "rule");
        format!(
            "call stacks of {stacks} of {domains}; {pointers}{followed}, in {with_code_pointers}; {rules} for data"
        )
    }
}

impl Assumptions {
    /// Collects the assumptions from a release's reference.
    pub fn of(reference: &Reference) -> Self {
        let coverage = reference.coverage();
        let item = |pd: &str, what: &str| Unmeasured { pd: pd.into(), what: what.into() };
        let untracked = coverage.unlocked.iter().filter_map(|n| reference.regions().get(*n));
        let opted_out = coverage.opted_out.iter().cloned().chain(reference.unchecked_clients());
        Self {
            kernel_measured: false,
            trusted_for_dma: coverage.trusted_for_dma.clone(),
            untracked: untracked.map(|region| item(&region.pd, &region.name)).collect(),
            opted_out: opted_out.collect(),
            live_state: LiveCoverage::of(reference),
        }
    }

    /// Returns up to five labelled lines that describe these assumptions and `not_measured`.
    pub fn summary(&self, not_measured: &[Unmeasured]) -> Vec<(&'static str, String)> {
        // Opt-outs are skipped here, because they get a line of their own below.
        let memory = not_measured.iter().filter(|item| !self.opted_out.contains(item));
        let mut left_out = briefly(&Vec::from_iter(memory.cloned()));
        if !self.kernel_measured {
            left_out.insert(0, "the kernel".into());
        }
        let dma = match Vec::from_iter(self.trusted_for_dma.iter().map(String::as_str)).join(", ") {
            names if names.is_empty() => "its reference does not say who is trusted for DMA".into(),
            names => format!("trusted not to change memory by DMA: {names}"),
        };
        let lines = [
            ("live", self.live_state.line()),
            ("left out", left_out.join("; ")),
            ("DMA", dma),
            ("untracked", briefly(&self.untracked).join("; ")),
            ("opted out", crate::text::left_out(&self.opted_out).join("; ")),
        ];
        lines.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    }
}

/// Describes a list in full if it is short, and otherwise counts its items by kind.
pub(crate) fn briefly(all: &[Unmeasured]) -> Vec<String> {
    let whole = left_out(all);
    if whole.iter().map(String::len).sum::<usize>() <= LONGEST_LIST {
        return whole;
    }
    let is_variables = |item: &&Unmeasured| ["data", "other data", "stack"].contains(&&*item.what);
    let (variables, rest): (Vec<_>, Vec<_>) = all.iter().partition(is_variables);
    // An unmeasured guest is too important to hide in a count, so it is always named.
    let (guests, rest): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|item| item.what == "everything");
    let mut parts = Vec::from_iter(guests.iter().map(ToString::to_string));
    if !variables.is_empty() {
        parts.push(format!("data and stacks of {}", domains(&variables)));
    }
    match rest[..] {
        [] => {}
        [one] => parts.push(one.to_string()),
        _ => parts.push(format!("{} regions or sections of {}", rest.len(), domains(&rest))),
    }
    parts
}

fn domains(items: &[&Unmeasured]) -> String {
    let names = BTreeSet::from_iter(items.iter().map(|item| item.pd.as_str()));
    match names.len() {
        ..=MOST_NAMED => Vec::from_iter(names).join(", "),
        many => count(many as u64, "domain"),
    }
}
