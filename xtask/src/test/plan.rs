//! Decides which tests a job runs, where, and why it leaves out the others.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::Result;

use super::catalog::Test;
use super::needs;
use crate::arch::{self, Architecture};
use crate::settings::Board;

/// What a test is run against.
#[derive(Clone, Copy)]
pub enum Place {
    /// The host alone, with the simulator and SQLite.
    Host,
    /// The host, with the fleet on PostgreSQL.
    Postgres,
    /// seL4, in QEMU.
    Sel4(&'static Architecture),
}

impl Place {
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Postgres => needs::POSTGRESQL,
            Self::Sel4(arch) => arch.title,
        }
    }

    /// Returns the board whose variables a test is given.
    pub fn board(self) -> Result<Board> {
        Board::virt(if let Self::Sel4(arch) = self { arch } else { &arch::AARCH64 })
    }

    /// Returns whether the test means anything in this place.
    pub fn suits(self, test: &Test) -> bool {
        match self {
            Self::Host => !test.needs(needs::SEL4),
            // A fleet test that needs anything more either is about SQLite or starts its own server.
            Self::Postgres => test.name.starts_with("fleet::") && test.needs.is_empty(),
            Self::Sel4(arch) => {
                let is_foreign = arch::ALL
                    .iter()
                    .any(|other| other.name != arch.name && test.needs(other.title));
                test.needs(needs::SEL4) && !is_foreign
            }
        }
    }
}

/// One test in one place.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub test: &'a Test,
    pub place: Place,
}

/// The runs that this machine can do, and a count of the others.
#[derive(Default)]
pub struct Plan<'a> {
    pub runs: Vec<Run<'a>>,
    /// How many runs are left out for each need, which is given with its fix.
    pub not_run: BTreeMap<String, usize>,
}

impl<'a> Plan<'a> {
    /// Sorts the runs that a job wants by whether this machine has what they need.
    pub fn new(wanted: Vec<Run<'a>>) -> Result<Self> {
        let mut plan = Self::default();
        let mut lacks = BTreeMap::new();
        for run in wanted {
            let implied = match run.place {
                Place::Host => None,
                Place::Postgres => Some(needs::POSTGRESQL),
                Place::Sel4(_) => Some(needs::SEL4),
            };
            let mut cause = None;
            for need in implied.into_iter().chain(run.test.needs.iter().map(String::as_str)) {
                let place = run.place.name();
                let fix = match lacks.entry((place, need)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(needs::lack(need, &run.place.board()?)?),
                };
                cause = cause.or(fix.as_ref().map(|fix| format!("{need} ({place}): {fix}")));
            }
            match cause {
                Some(cause) => *plan.not_run.entry(cause).or_default() += 1,
                None => plan.runs.push(run),
            }
        }
        Ok(plan)
    }
}
