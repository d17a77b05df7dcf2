//! Derives from a domain's ELF file what the domain's live state may be, as tables for the
//! inspector and names for the verifier.
//!
//! This crate runs on the host, in `hydra-image`. `code` reads the instructions, and needs only the
//! symbols. `data` reads the types, and needs debug information. Both leave out what they cannot
//! check soundly, as `docs/design/live-state.md` explains.

mod arch;
mod binary;
mod code;
mod data;
mod instruction;
mod intervals;

pub use binary::Binary;
pub use data::{Number, Rule, RuleError, RuleKind, numbers};

use std::ops::Range;

use hydra_files::{Inspected, ThreadCheck};
use hydra_manifest::live::{Area, Call, Interval, Item, Pool, Row, Tables, Target};

use code::Code;
use data::Data;
use intervals::Intervals;

/// What the system says about a domain, besides its program.
#[derive(Default)]
pub struct Setting<'a> {
    pub name: &'a str,
    /// Why HYDRA cannot read the domain's registers, if it cannot.
    pub why_no_thread: Option<&'a str>,
    /// Whether the domain can run code that is not in its program.
    pub runs_other_code: bool,
    /// The memory regions that only this domain maps, and in which it may keep objects.
    pub private_regions: &'a [Range<u64>],
    pub rules: &'a [Rule],
}

/// The result for one domain. The builder adds the addresses of the stack and of the windows.
#[derive(Default)]
pub struct Analysis {
    pub target: Target,
    pub rows: Vec<Row>,
    pub calls: Vec<Call>,
    pub items: Vec<Item>,
    pub intervals: Vec<Interval>,
    pub pools: Vec<Pool>,
    pub areas: Vec<Area>,
    /// The domain's entry in the reference.
    pub inspected: Inspected,
    /// A sentence for each thing that is not checked.
    pub left_out: Vec<String>,
}

impl Analysis {
    /// Analyses a program. Only a rule can make this fail, since all else can be left out.
    pub fn new(binary: &Binary, setting: &Setting) -> Result<Self, RuleError> {
        let mut analysis = Self::default();
        analysis.inspected.pd = setting.name.into();
        let why_unknown = match (setting.runs_other_code, binary.has_local_symbols) {
            (true, _) => Some("it can run code that is not in its program"),
            (_, false) => Some("its program is stripped of its local symbols"),
            _ => None,
        };
        let code = why_unknown.is_none().then(|| Code::new(binary));
        let why = why_unknown.map(|why| format!("its thread and its code pointers, since {why}"));
        analysis.left_out.extend(why);
        if let (Some(first), Some(last)) = (binary.executable.first(), binary.executable.last()) {
            analysis.target.code = Interval { low: first.start, high: last.end - 1 };
        }

        let mut intervals = Intervals::default();
        match (&code, setting.why_no_thread) {
            (Some(code), None) => analysis.add_thread(code, &mut intervals),
            (Some(_), Some(why)) => analysis.left_out.push(format!("its thread, since {why}")),
            (None, _) => {}
        }
        Data::new(binary, code.as_ref(), setting).add_to(&mut analysis, &mut intervals)?;
        Ok(Self { intervals: intervals.into_table(), ..analysis })
    }

    fn add_thread(&mut self, code: &Code, intervals: &mut Intervals) {
        self.target.has_thread = 1;
        self.rows = code.rows();
        if let Some(function) = code.stack_switcher() {
            self.inspected.thread = ThreadCheck::ProgramCounter;
            self.left_out.push(format!("its stack, since {function} switches stacks"));
            return;
        }
        self.inspected.thread = ThreadCheck::Stack;
        self.target.checks_stack = 1;
        self.calls = code.calls(intervals);
        if let functions @ [_, ..] = &code.functions_with_unknown_frames()[..] {
            let functions = some_of(functions);
            self.left_out.push(format!("the callers of {functions}, whose frames are not known"));
        }
    }

    pub fn tables(&self) -> Tables<'_> {
        let Self { target, rows, calls, items, intervals, pools, areas, .. } = self;
        Tables { target, rows, calls, items, intervals, pools, areas }
    }
}

/// Joins the first few names, and counts the rest.
fn some_of(names: &[impl AsRef<str>]) -> String {
    const MOST_NAMED: usize = 6;
    let named = Vec::from_iter(names.iter().take(MOST_NAMED).map(AsRef::as_ref)).join(", ");
    match names.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
