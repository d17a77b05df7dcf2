//! Edits to the user's description, and a result whose every line knows where it came from.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use hydra_protocol::PAGE;

use crate::system::Element;

pub struct Draft<'a> {
    original: &'a str,
    path: &'a Path,
    /// What to put in place of which bytes. A line of its own has its origin.
    edits: Vec<(Range<usize>, String, Option<String>)>,
    /// The folder for files that the result refers to.
    scratch: &'a Path,
    /// The `<memory_region>`s to add.
    pub regions: Vec<String>,
    pub changes: Vec<String>,
}

/// A description, and the file and line that each of its lines stands for.
#[derive(Default)]
pub struct Description {
    pub text: String,
    origins: Vec<Option<String>>,
}

impl<'a> Draft<'a> {
    pub fn new(root: Element<'a>, path: &'a Path, scratch: &'a Path) -> Self {
        Self {
            original: root.node.document().input_text(),
            path,
            edits: Vec::new(),
            scratch,
            regions: Vec::new(),
            changes: Vec::new(),
        }
    }

    pub fn set(&mut self, element: Element, name: &str, value: impl Display) {
        let after_tag = element.node.range().start + 1 + element.node.tag_name().name().len();
        self.edits.push(match element.node.attribute_node(name) {
            Some(attribute) => (attribute.range(), format!(r#"{name}="{value}""#), None),
            None => (after_tag..after_tag, format!(r#" {name}="{value}""#), None),
        });
    }

    /// Adds a last child to an element that has children.
    pub fn append(&mut self, parent: Element, xml: String, origin: String) {
        let end = parent.node.last_child().map_or(0, |child| child.range().end);
        self.edits.push((end..end, format!("\n      {xml}\n"), Some(origin)));
    }

    pub fn add_region(&mut self, name: &str, attributes: String) {
        self.regions.push(format!(r#"<memory_region name="{name}" {attributes}/>"#));
    }

    /// Writes a file where the build will find it, and returns its name.
    pub fn add_file(&self, name: String, bytes: &[u8]) -> Result<String> {
        std::fs::write(self.scratch.join(&name), bytes)?;
        Ok(name)
    }

    pub fn use_small_pages(&mut self, region: Element, so_that: &str) -> Result<()> {
        if region.number_or("page_size", 0)? != PAGE as u64 {
            self.set(region, "page_size", PAGE);
            self.tell(region, format!("gets 4 KiB pages, so that {so_that}"));
        }
        Ok(())
    }

    /// Notes a change for the user to read.
    pub fn tell(&mut self, element: Element, change: impl Display) {
        self.changes.push(format!("{}: {change}", element.get("name").unwrap_or_default()));
    }

    /// Writes out some bytes of the original, as edited.
    pub fn copy(&self, bytes: Range<usize>, to: &mut Description) {
        let mut edits: Vec<_> = self
            .edits
            .iter()
            .filter(|(at, ..)| bytes.start < at.start && at.start < bytes.end)
            .collect();
        edits.sort_by_key(|(at, ..)| (at.start, at.end));
        let mut done = bytes.start;
        let copy = |range: Range<usize>, to: &mut Description| {
            let first = self.original[..range.start].matches('\n').count() + 1;
            for (line, text) in (first..).zip(self.original[range].split_inclusive('\n')) {
                to.push(text, Some(format!("{}:{line}", self.path.display())));
            }
        };
        for (at, text, origin) in edits {
            copy(done..at.start, to);
            to.push(text, origin.clone());
            done = at.end;
        }
        copy(done..bytes.end, to);
    }
}

impl Description {
    pub fn push(&mut self, text: &str, origin: Option<String>) {
        for piece in text.split_inclusive('\n') {
            if self.text.is_empty() || self.text.ends_with('\n') {
                self.origins.push(None);
            }
            if let Some(last @ None) = self.origins.last_mut().filter(|_| !piece.trim().is_empty())
            {
                last.clone_from(&origin);
            }
            self.text += piece;
        }
    }

    /// Rewrites each `path:LINE` in a message as the place that the line came from.
    pub fn trace_back(&self, message: &str, path: &Path) -> String {
        let marker = format!("{}:", path.display());
        let mut pieces = message.split(&marker);
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |result, piece| {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let line: Option<usize> = piece[..piece.len() - rest.len()].parse().ok();
            let origin = line.and_then(|line| self.origins.get(line.checked_sub(1)?)?.as_deref());
            result + origin.unwrap_or("what HYDRA adds") + rest
        })
    }
}
