//! Works out from a program's debug information which of its data can be checked, and against what.

mod dwarf;
mod items;
mod layout;
mod lines;
mod places;
mod pools;
mod rules;
mod targets;

pub use places::{Number, numbers};
pub use rules::{Rule, RuleError, RuleKind};

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::anyhow;
use hydra_manifest::live::{Area, Item, Pool, Slice};
use hydra_protocol::PAGE;

use crate::code::Code;
use crate::intervals::{Intervals, joined};
use crate::{Analysis, Binary, Setting, some_of};
use dwarf::{DebugInfo, Variable};
use items::{Reach, Writer};
use layout::{Field, Kind, Layouts};
use targets::Targets;

pub struct Data<'a> {
    binary: &'a Binary<'a>,
    /// The program's code, unless nothing is known of where a code pointer may point.
    code: Option<&'a Code<'a>>,
    setting: &'a Setting<'a>,
}

impl<'a> Data<'a> {
    pub fn new(binary: &'a Binary, code: Option<&'a Code>, setting: &'a Setting) -> Self {
        Self { binary, code, setting }
    }

    pub fn add_to(
        &self,
        analysis: &mut Analysis,
        intervals: &mut Intervals,
    ) -> Result<(), RuleError> {
        let loaded = DebugInfo::load(self.binary);
        let why_no_types = match &loaded {
            Ok(info) if self.has_own_types(info) => None,
            Ok(_) => Some(
                "its program has no debug information for its variables; compile with -g".into(),
            ),
            Err(error) => Some(format!("its debug information cannot be read: {error}")),
        };
        analysis.inspected.has_types = why_no_types.is_none() && self.code.is_some();
        analysis.left_out.extend(why_no_types.map(|why| format!("its code pointers, since {why}")));
        analysis.inspected.lines = lines::read(self.binary).unwrap_or_default();
        let info = loaded.unwrap_or_default();

        for (index, rule) in self.setting.rules.iter().enumerate() {
            let added = rules::add(rule, self.binary, &info, analysis, intervals);
            added.map_err(|error| RuleError(index, error))?;
        }
        let mut read = Vec::from_iter(
            analysis.items.iter().map(|item| item.offset..item.offset + u64::from(item.size)),
        );
        analysis.target.roots = Slice { first: 0, count: analysis.items.len() as u32 };
        if let Some(code) = self.code {
            read.extend(self.add_pointers(code, &info, analysis, intervals)?);
        }
        let pages =
            read.iter().map(|bytes| bytes.start / PAGE as u64..=(bytes.end - 1) / PAGE as u64);
        let area = |(first, last): (u64, u64)| Area {
            start: first * PAGE as u64,
            size: (last + 1 - first) * PAGE as u64,
            window: 0,
        };
        analysis.areas = joined(pages).into_iter().map(area).collect();
        Ok(())
    }

    /// Returns whether more than libmicrokit was compiled with debug information.
    fn has_own_types(&self, info: &DebugInfo) -> bool {
        let describes = |name: &str| {
            let is_it = |start: u64| {
                self.binary
                    .function_starting(start)
                    .is_some_and(|f| f.names.iter().any(|n| n == name))
            };
            info.functions.iter().any(|(start, _)| is_it(*start))
        };
        let is_own = |variable: &Variable| {
            !variable.name.starts_with("microkit_") && !variable.name.starts_with("__")
        };
        describes("init")
            || info.variables.iter().any(|v| self.binary.is_writable(v.address) && is_own(v))
    }

    /// Adds the items for the variables' pointers, and returns the memory that a walk reads.
    fn add_pointers(
        &self,
        code: &Code,
        info: &DebugInfo,
        analysis: &mut Analysis,
        intervals: &mut Intervals,
    ) -> Result<Vec<Range<u64>>, RuleError> {
        let mut layouts =
            Layouts::new(self.binary, info, Targets::new(self.binary, info, &code.taken));
        let mut fields = Vec::new();
        for variable in info.variables.iter().filter(|variable| self.is_all_writable(variable)) {
            let list = layouts.of(variable.of);
            let whole = layouts.lists[list].iter().map(|field| field.within(variable.name, 0));
            let start = variable.address.wrapping_sub(variable.offset);
            let piece =
                clip(whole.collect(), variable.offset..variable.offset + variable.size, &layouts);
            fields.extend(piece.iter().map(|field| field.within("", start)));
        }
        self.allow_free_lists(&fields, &mut layouts);

        let pools = self.pools(code, info);
        let writer = Writer::new(&layouts.lists, &pools);
        fields.retain(|field| writer.leads(field, Reach::Everything));
        let roots = self.choose_roots(fields, &writer, analysis)?;
        for (field, reach) in &roots {
            let [code_pointers, followed] = writer.count(field, *reach);
            analysis.inspected.code_pointers += code_pointers;
            analysis.inspected.followed_pointers += followed;
        }
        analysis.target.roots.count += roots.len() as u32;
        writer.write(&roots, analysis, intervals);

        let mut read = Vec::from_iter(roots.iter().map(|(field, _)| field.extent()));
        let pointers = || analysis.items.iter().filter(|item| item.kind == Item::POINTER);
        let is_used = |pool: &Pool| {
            pointers().any(|item| item.flags == 0 && [0, item.size.into()].contains(&pool.stride))
        };
        let pools = Vec::from_iter(pools.into_iter().filter(is_used));
        read.extend(pools.iter().map(|pool| pool.start..pool.end));
        if pointers().any(|item| item.flags != 0) {
            read.extend(self.binary.writable.iter().chain(self.setting.private_regions).cloned());
        }
        analysis.pools = pools;
        Ok(read)
    }

    fn is_all_writable(&self, variable: &Variable) -> bool {
        let end = variable.address.saturating_add(variable.size);
        self.binary
            .writable
            .iter()
            .any(|pages| pages.contains(&variable.address) && end <= pages.end)
    }

    /// Lets a code pointer that starts an array's element point into the program's data. An
    /// allocator that hands such elements out keeps its list of the free ones there.
    fn allow_free_lists(&self, roots: &[Field], layouts: &mut Layouts) {
        for root in roots {
            let Kind::Array { element, stride: 9.., .. } = root.kind else { continue };
            if let Some(Field { offset: 0, kind: Kind::CodePointer(values), .. }) =
                layouts.lists[element].first_mut()
            {
                let array = root.extent();
                std::rc::Rc::make_mut(values).push(array.start..=array.end);
            }
        }
    }

    /// Returns the pools into which a C pointer can be followed, in order of address.
    fn pools(&self, code: &Code, info: &DebugInfo) -> Vec<Pool> {
        let mut pools = pools::of_lwip(self.binary, info);
        if pools.is_empty() && !pools::frees_memory(code) {
            let arenas = pools::arenas(self.binary, info)
                .into_iter()
                .chain(self.setting.private_regions.iter().cloned());
            pools.extend(arenas.map(|Range { start, end }| Pool { start, end, stride: 0 }));
        }
        pools.sort_by_key(|pool| pool.start);
        pools
    }

    /// Applies the rules about pointers to the variables' fields, and notes what is left out.
    fn choose_roots(
        &self,
        fields: Vec<Field>,
        writer: &Writer,
        analysis: &mut Analysis,
    ) -> Result<Vec<(Field, Reach)>, RuleError> {
        let covers = |rule: &Rule, field: &Field| {
            field
                .name
                .strip_prefix(&rule.path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[', '-']))
        };
        let rules = || self.setting.rules.iter();
        for (index, rule) in rules().enumerate() {
            if matches!(rule.kind, RuleKind::Follow | RuleKind::Ignore)
                && !fields.iter().any(|field| covers(rule, field))
            {
                let problem = "is no variable or member that leads to a code pointer; give no index, and compile with -g";
                return Err(RuleError(index, anyhow!("{} {problem}", rule.path)));
            }
        }
        let mut roots = Vec::new();
        let [mut in_unions, mut unfollowed] = [BTreeSet::new(), BTreeSet::new()];
        for field in fields {
            let has_rule =
                |kind: RuleKind| rules().any(|rule| rule.kind == kind && covers(rule, &field));
            let reach = if has_rule(RuleKind::Follow) { Reach::Pointers } else { Reach::Sound };
            let name = field.name.trim_end_matches(['[', ']', '-', '>']).to_owned();
            if has_rule(RuleKind::Ignore) {
                continue;
            } else if writer.leads(&field, reach) {
                roots.push((field, reach));
            } else if writer.leads(&field, Reach::Pointers) {
                unfollowed.insert(name);
            } else {
                in_unions.insert(name);
            }
        }
        for (names, what) in [
            (in_unions, "the code pointers in the unions of"),
            (unfollowed, "the objects that may have been freed, behind"),
        ] {
            let names = Vec::from_iter(names);
            analysis
                .left_out
                .extend((!names.is_empty()).then(|| format!("{what} {}", some_of(&names))));
        }
        Ok(roots)
    }
}

/// Returns the fields that lie wholly within these offsets. An array that lies partly within them
/// is taken apart.
fn clip(fields: Vec<Field>, offsets: Range<u64>, layouts: &Layouts) -> Vec<Field> {
    let mut inside = Vec::new();
    for field in fields {
        let extent = field.extent();
        if offsets.start <= extent.start && extent.end <= offsets.end {
            inside.push(field);
        } else if let Kind::Array { count, stride, element } = field.kind {
            let first = offsets.start.saturating_sub(field.offset) / stride;
            for index in
                (first..count).take_while(|index| field.offset + index * stride < offsets.end)
            {
                let name = format!("{}{index}]", field.name.trim_end_matches(']'));
                let members = layouts.lists[element]
                    .iter()
                    .map(|member| member.within(&name, field.offset + index * stride));
                inside.extend(clip(members.collect(), offsets.clone(), layouts));
            }
        }
    }
    inside
}
