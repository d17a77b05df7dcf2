//! Turns the numbers in an inspector's record into the names of fields, functions and lines.

use std::fmt;

use hydra_protocol::{AnomalyKind, AnomalyRecord, PathStep};
use serde::{Deserialize, Serialize};

use crate::{Inspected, Reference};

/// Something wrong with a domain's thread, code pointers or data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Anomaly {
    pub domain: String,
    /// What is wrong, such as `code-pointer`.
    pub kind: String,
    /// The variable or field that is wrong, such as `valve.alarms[1].on_alarm`.
    pub field: Option<String>,
    /// Where the wrong pointer, return address or register points, if it holds an address.
    pub points_to: Option<Location>,
    /// The thread's call stack at the time, from the innermost frame out, as far as it was sound.
    pub stack: Vec<Location>,
    /// The device's uptime when it found the anomaly.
    pub uptime_ms: u64,
    /// Whether the domain has been restarted since.
    pub restarted: bool,
}

/// An address in a domain, with what the reference knows of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub address: u64,
    pub function: Option<String>,
    /// The distance from the start of the function.
    pub offset: Option<u64>,
    pub file: Option<String>,
    pub line: Option<u64>,
}

impl Reference {
    /// Resolves a record of one of this release's inspected domains.
    pub fn anomaly(&self, domain: &Inspected, record: &AnomalyRecord) -> Anomaly {
        let frames =
            record.stack.iter().map(|address| address.get()).take_while(|address| *address != 0);
        // A return address follows its call, and so may have the next line or the next function.
        let frame =
            |(depth, address): (usize, u64)| self.locate(domain, address, (depth > 0).into());
        Anomaly {
            domain: domain.pd.clone(),
            kind: AnomalyKind::from_code(record.kind).map_or("unknown", AnomalyKind::text).into(),
            field: (record.steps > 0).then(|| field_name(domain, record)),
            points_to: (record.target != 0).then(|| self.locate(domain, record.target.get(), 0)),
            stack: frames.enumerate().map(frame).collect(),
            uptime_ms: record.time_ns.get() / 1_000_000,
            restarted: record.is_open == 0,
        }
    }

    /// Describes an address by the function and the line that lie `back` bytes before it.
    fn locate(&self, domain: &Inspected, address: u64, back: u64) -> Location {
        let regions = self.regions().iter().filter(|region| region.pd == domain.pd);
        let symbols = regions.flat_map(|region| &region.symbols);
        let around =
            symbols.filter(|symbol| (symbol.start..symbol.end).contains(&(address - back)));
        let symbol = around.min_by_key(|symbol| symbol.end - symbol.start);
        let place = domain.lines.at(address - back);
        Location {
            address,
            function: symbol.map(|symbol| symbol.name.clone()),
            offset: symbol.map(|symbol| address - symbol.start),
            file: place.map(|(file, _)| file.into()),
            line: place.map(|(_, line)| line),
        }
    }
}

fn field_name(domain: &Inspected, record: &AnomalyRecord) -> String {
    let name = |step: &PathStep| {
        let name = domain.fields.get(step.item.get() as usize).map_or("?", String::as_str);
        name.replace("[]", &format!("[{}]", step.element))
    };
    let mut names = Vec::from_iter(record.path.iter().take(record.steps.into()).map(name));
    if usize::from(record.steps) > record.path.len() {
        names.insert(AnomalyRecord::FIRST_STEPS, "…".into());
    }
    let name = names.concat().replace("->.", "->").replace("….", "…->");
    name.strip_suffix("->").map_or(name.clone(), |pointer| format!("{pointer}[0]"))
}

impl Anomaly {
    /// Describes an anomaly of which only the report has arrived, and not the record.
    pub fn without_details() -> Self {
        let unknown = String::from("unknown");
        Self {
            domain: unknown.clone(),
            kind: unknown,
            field: None,
            points_to: None,
            stack: Vec::new(),
            uptime_ms: 0,
            restarted: false,
        }
    }

    /// Returns the field that is wrong or, for a thread, the function in which it was found.
    pub fn subject(&self) -> Option<&String> {
        self.field.as_ref().or(self.stack.first().and_then(|frame| frame.function.as_ref()))
    }

    /// Returns the call stack as one line, if it is known.
    pub fn call_stack(&self) -> Option<String> {
        let frames = Vec::from_iter(self.stack.iter().map(ToString::to_string));
        (!frames.is_empty()).then(|| frames.join(" < "))
    }
}

/// Writes, for example, `valve: valve.alarms[1].on_alarm points to ramp_down+0x4 (valve.c:11)`.
impl fmt::Display for Anomaly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = self.field.as_deref().unwrap_or_default();
        let target =
            self.points_to.as_ref().map_or("no valid address".into(), |to| format!("{to:#}"));
        let problem = match AnomalyKind::from_text(&self.kind) {
            Some(AnomalyKind::ProgramCounter) => {
                format!("it runs {target}, to which no path of its program leads")
            }
            Some(AnomalyKind::StackPointer) => {
                format!("a frame lies outside its stack, at {target}")
            }
            Some(AnomalyKind::ReturnAddress) => {
                format!(
                    "a return address points to {target}, which follows no call of that frame's function"
                )
            }
            Some(AnomalyKind::CodePointer) => format!("{field} points to {target}"),
            Some(AnomalyKind::Value) => format!("{field} has a value that its rule does not allow"),
            Some(AnomalyKind::Constant) => format!("{field} has changed since `init` returned"),
            Some(AnomalyKind::StackProtector) => {
                "its stack protector has found a frame overwritten".into()
            }
            Some(AnomalyKind::ControlFlowCheck) => {
                "a control-flow check has stopped an indirect call".into()
            }
            None => {
                return f.write_str("the device reports an anomaly, whose details are not known");
            }
        };
        let since = if self.restarted { "; it has been restarted since" } else { "" };
        write!(f, "{}: {problem}{since}", self.domain)
    }
}

/// Writes the function and the line. The alternate form, `{:#}`, also has any offset.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(function) = &self.function else { return write!(f, "{:#x}", self.address) };
        f.write_str(function)?;
        if let Some(offset @ 1..) = self.offset.filter(|_| f.alternate() || self.line.is_none()) {
            write!(f, "+{offset:#x}")?;
        }
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => write!(f, " ({file}:{line})"),
            None => Ok(()),
        }
    }
}
