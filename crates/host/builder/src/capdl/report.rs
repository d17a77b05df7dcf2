//! Names an image's objects from the Microkit tool's `report.txt`, since a release image drops the
//! names. The tool's JSON listing has them too, but takes twenty bytes for each byte of the image.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::model::{Kind, Object, ObjectId};

const DIFFERS: &str = "the image's capDL spec differs from the Microkit tool's report";

/// Returns the objects by name. Fails unless the report agrees with `objects` on the kind of each
/// object that it lists, and on the slots and the badges in each CNode.
pub fn ids(report: &str, objects: &[Object]) -> Result<HashMap<String, ObjectId>> {
    let mut ids = HashMap::new();
    for line in section(report, "Kernel Objects Details")? {
        let (id, kind, name) = parse_object(line).with_context(|| unreadable(line))?;
        ensure!(objects.get(id).and_then(kind_in_report) == Some(kind), DIFFERS);
        ids.insert(name.to_owned(), id);
    }

    let cnodes = objects.iter().filter(|object| object.kind == Kind::CNode);
    let mut entries = cnodes.flat_map(|cnode| &cnode.slots);
    let mut cap = None;
    for line in section(report, "CNode Details")? {
        let (field, value) = line.split_once(": ").with_context(|| unreadable(line))?;
        let agrees = match (field, cap) {
            ("* Slot", _) => entries.next().is_some_and(|(slot, next)| {
                cap = Some(next);
                slot.to_string() == value
            }),
            // This also names the objects that take no memory, which the first list leaves out.
            ("-> Object", Some(cap)) => {
                let name = unquoted(value).with_context(|| unreadable(line))?;
                *ids.entry(name.into()).or_insert(cap.object) == cap.object
            }
            ("-> Badge", Some(cap)) => format!("{:#x}", cap.word) == value,
            _ => true,
        };
        ensure!(agrees, DIFFERS);
    }
    ensure!(entries.next().is_none(), DIFFERS);
    Ok(ids)
}

/// Yields the lines under a heading, without their indentation.
fn section<'a>(report: &'a str, heading: &str) -> Result<impl Iterator<Item = &'a str>> {
    let section = report.split("\n# ").find(|section| section.starts_with(heading));
    let section =
        section.with_context(|| format!("the Microkit tool's report has no {heading}"))?;
    Ok(section.lines().skip(1).map(str::trim_start).filter(|line| !line.is_empty()))
}

/// Parses a line such as `7 - TCB: 'tcb_pump' @ 0x000060240000`.
fn parse_object(line: &str) -> Option<(ObjectId, &str, &str)> {
    let (id, rest) = line.split_once(" - ")?;
    let (kind, rest) = rest.split_once(": ")?;
    Some((id.parse().ok()?, kind, unquoted(rest.rsplit_once(" @ ")?.0)?))
}

fn unquoted(text: &str) -> Option<&str> {
    text.strip_prefix('\'')?.strip_suffix('\'')
}

fn unreadable(line: &str) -> String {
    format!(
        "the Microkit tool's report has the line {line:?}; take any line break out of that name"
    )
}

fn kind_in_report(object: &Object) -> Option<&'static str> {
    Some(match (object.kind, object.size_bits) {
        (Kind::Endpoint, _) => "Endpoint",
        (Kind::Notification, _) => "Notification",
        (Kind::CNode, _) => "CNode",
        (Kind::Tcb, _) => "TCB",
        (Kind::VCpu, _) => "VCPU",
        (Kind::Frame, 12) => "Page(4 KiB)",
        (Kind::Frame, 21) => "Page(2 MiB)",
        (Kind::PageTable, _) => "PageTable",
        (Kind::SchedContext, _) => "SchedContext",
        (Kind::Reply, _) => "Reply",
        (Kind::Frame | Kind::Interrupt | Kind::Firmware, _) => return None,
    })
}
