//! Turns a description with `hydra:` extensions into one for the stock Microkit tool.
//!
//! The text is edited in place and every line keeps its number, so the tool's errors point into
//! the user's file.

use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use hydra_protocol::PAGE;

use crate::board::Board;
use crate::plan::{Plan, Source};
use crate::system::{Element, Fill, NAMESPACE, System};

struct Expansion<'a> {
    scratch: &'a Path,
    edits: Vec<(Range<usize>, String)>,
    regions: String,
}

/// Returns the stock description. The prefill files that it names are written to `scratch`.
pub fn expand(system: &System, plan: &Plan, board: &Board, scratch: &Path) -> Result<String> {
    let mut expansion = Expansion { scratch, edits: Vec::new(), regions: String::new() };
    for element in system.root.descendants() {
        expansion.replace_extensions(element, board)?;
    }

    let attest = system.domains[plan.attest].element;
    for target in &plan.targets {
        let region = match target.source {
            Source::Region(name) => name.to_owned(),
            Source::Code => {
                expansion.placeholder(plan.programs[target.domain].code.len(), false)?
            }
        };
        expansion.map(attest, &region, target.window, "r");
    }

    let fault_handler = system.domains[plan.fault_handler].element;
    for restart in plan.children.iter().filter_map(|child| child.restart.as_ref()) {
        let state = expansion.placeholder(restart.state_pages, false)?;
        expansion.map(fault_handler, &state, restart.state, "rw");
        let initial = expansion.placeholder(restart.initial_pages, true)?;
        expansion.map(fault_handler, &initial, restart.initial, "r");
    }
    Ok(expansion.finish(system.root))
}

impl Expansion<'_> {
    fn replace_extensions(&mut self, element: Element, board: &Board) -> Result<()> {
        if element.node.tag_name().namespace() == Some(NAMESPACE) {
            let stock = if element.is("hydra:device") {
                self.device(element, board)?
            } else {
                String::new()
            };
            self.edits.push((element.node.range(), stock));
        }
        for attribute in element.node.attributes().filter(|a| a.namespace() == Some(NAMESPACE)) {
            let stock = if attribute.name() == "as" {
                setvars(element.name("hydra:as")?)
            } else {
                let fill = Fill::ALL.iter().find(|(_, name, _)| *name == attribute.value());
                let (_, _, size) =
                    fill.ok_or_else(|| element.error("this hydra:fill is unknown"))?;
                self.prefill(size.div_ceil(PAGE))?
            };
            self.edits.push((attribute.range(), stock));
        }
        Ok(())
    }

    fn device(&mut self, element: Element, board: &Board) -> Result<String> {
        let name = element.name("name")?;
        let lacks = |what: &str| element.error(format!("board.toml gives no {what} for {name}"));
        let device = board.devices.get(name).ok_or_else(|| lacks("entry"))?;
        let mut stock = String::new();
        if let Some(registers) = device.registers {
            let (region, vaddr) = (format!("hydra_device_{name}"), element.number("vaddr")?);
            write!(
                self.regions,
                r#"<memory_region name="{region}" size="{PAGE}" phys_addr="{registers:#x}"/>"#
            )?;
            let setvars = setvars(name);
            write!(stock, r#"<map mr="{region}" vaddr="{vaddr:#x}" cached="false" {setvars}/>"#)?;
        }
        if element.get("irq_id").is_some() {
            let (irq, id) = (device.irq.ok_or_else(|| lacks("irq"))?, element.number("irq_id")?);
            let trigger = if device.edge { "edge" } else { "level" };
            write!(stock, r#"<irq irq="{irq}" id="{id}" trigger="{trigger}"/>"#)?;
        }
        Ok(stock)
    }

    /// Attributes for a region whose bytes stand in the image, where they can be overwritten.
    fn prefill(&self, pages: usize) -> Result<String> {
        let file = format!("hydra_blank_{pages}.bin");
        std::fs::write(self.scratch.join(&file), vec![0; pages * PAGE])?;
        Ok(format!(r#"page_size="{PAGE}" prefill_path="{file}""#))
    }

    /// Declares a region of small pages, and returns its name.
    fn placeholder(&mut self, pages: usize, prefilled: bool) -> Result<String> {
        let name = format!("hydra_placeholder_{}", self.edits.len());
        let attributes = match prefilled {
            true => self.prefill(pages)?,
            false => format!(r#"page_size="{PAGE}" size="{}""#, pages * PAGE),
        };
        write!(self.regions, r#"<memory_region name="{name}" {attributes}/>"#)?;
        Ok(name)
    }

    fn map(&mut self, domain: Element, region: &str, vaddr: u64, perms: &str) {
        self.append(domain, format!(r#"<map mr="{region}" vaddr="{vaddr:#x}" perms="{perms}"/>"#));
    }

    /// Adds a last child to an element that has children.
    fn append(&mut self, parent: Element, text: String) {
        let end = parent.node.last_child().map_or(0, |child| child.range().end);
        self.edits.push((end..end, text));
    }

    fn finish(mut self, root: Element) -> String {
        let regions = std::mem::take(&mut self.regions);
        self.append(root, regions);
        self.edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (text, mut result, mut done) = (root.node.document().input_text(), String::new(), 0);
        for (range, replacement) in &self.edits {
            let newlines = "\n".repeat(text[range.clone()].matches('\n').count());
            result.extend([
                text.get(done..range.start).unwrap_or_default(),
                replacement,
                &newlines,
            ]);
            done = done.max(range.end);
        }
        result + &text[done..]
    }
}

fn setvars(name: &str) -> String {
    format!(r#"setvar_vaddr="{name}_vaddr" setvar_size="{name}_size""#)
}
