//! Collects edits to the user's description, and remembers where each line of the result came from.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use hydra_protocol::PAGE;

use crate::description::{Element, Piece, Splice};

pub struct Draft<'a> {
    splice: Splice<'a>,
    path: &'a Path,
    /// The folder for files that the result refers to.
    scratch: &'a Path,
    /// The `<memory_region>`s to add.
    pub regions: Vec<String>,
    /// The physical addresses that those regions take.
    pub placed: Vec<Range<u64>>,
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
            splice: Splice::new(root),
            path,
            scratch,
            regions: Vec::new(),
            placed: Vec::new(),
            changes: Vec::new(),
        }
    }

    pub fn set(&mut self, element: Element, name: &str, value: impl Display) {
        self.splice.set(element, name, value);
    }

    /// Adds a last child on a line of its own, which stands for the line at `origin`.
    pub fn append(&mut self, parent: Element, xml: String, origin: String) {
        self.splice.append(parent, format!("\n      {xml}\n"), Some(origin));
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
            self.note(region, format!("gets 4 KiB pages, so that {so_that}"));
        }
        Ok(())
    }

    /// Notes a change for the user to read.
    pub fn note(&mut self, element: Element, change: impl Display) {
        self.changes.push(format!("{}: {change}", element.name()));
    }

    /// Appends a range of the original to `to`, with its edits.
    pub fn copy(&self, bytes: Range<usize>, to: &mut Description) {
        let original = self.splice.original;
        for piece in self.splice.pieces(bytes) {
            match piece {
                Piece::Edited(edit) => to.push(&edit.text, edit.origin.clone()),
                Piece::Kept(bytes) => {
                    let first = original[..bytes.start].matches('\n').count() + 1;
                    for (line, text) in (first..).zip(original[bytes].split_inclusive('\n')) {
                        to.push(text, Some(format!("{}:{line}", self.path.display())));
                    }
                }
            }
        }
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
