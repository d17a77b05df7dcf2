//! Edits a description's text. The rest stays as it was typed, so errors can name the user's lines.

use std::fmt::Display;
use std::ops::Range;

use super::element::Element;

/// A description, and the edits to it so far.
pub struct Splice<'a> {
    pub original: &'a str,
    edits: Vec<Edit>,
}

pub struct Edit {
    /// The bytes of the original that `text` replaces.
    pub replaced: Range<usize>,
    pub text: String,
    /// The file and line that asked for the edit, if the edit is a line of its own.
    pub origin: Option<String>,
}

/// A stretch of the result.
pub enum Piece<'s> {
    /// A range of the original's bytes.
    Kept(Range<usize>),
    Edited(&'s Edit),
}

impl<'a> Splice<'a> {
    pub fn new(root: Element<'a>) -> Self {
        Self { original: root.node.document().input_text(), edits: Vec::new() }
    }

    pub fn replace(&mut self, replaced: Range<usize>, text: String) {
        self.edits.push(Edit { replaced, text, origin: None });
    }

    /// Adds an attribute, or changes it.
    pub fn set(&mut self, element: Element, name: &str, value: impl Display) {
        let after_tag = element.node.range().start + 1 + element.node.tag_name().name().len();
        match element.node.attribute_node(name) {
            Some(attribute) => self.replace(attribute.range(), format!(r#"{name}="{value}""#)),
            None => self.replace(after_tag..after_tag, format!(r#" {name}="{value}""#)),
        }
    }

    /// Adds a last child to an element that has children.
    pub fn append(&mut self, parent: Element, text: String, origin: Option<String>) {
        let end = parent.node.last_child().map_or(0, |child| child.range().end);
        self.edits.push(Edit { replaced: end..end, text, origin });
    }

    /// Returns the edited text, in which every line has kept its number.
    pub fn in_place(&self) -> String {
        let text = |piece: Piece| match piece {
            Piece::Kept(bytes) => self.original[bytes].to_owned(),
            Piece::Edited(edit) => {
                let lines = self.original[edit.replaced.clone()].matches('\n').count();
                edit.text.clone() + &"\n".repeat(lines)
            }
        };
        self.pieces(0..self.original.len()).into_iter().map(text).collect()
    }

    /// Returns a range of the original, cut up by the edits that lie inside it.
    pub fn pieces(&self, bytes: Range<usize>) -> Vec<Piece<'_>> {
        let is_inside = |edit: &&Edit| (bytes.start + 1..bytes.end).contains(&edit.replaced.start);
        let mut edits: Vec<_> = self.edits.iter().filter(is_inside).collect();
        edits.sort_by_key(|edit| (edit.replaced.start, edit.replaced.end));
        let mut pieces = Vec::new();
        let mut done = bytes.start;
        for edit in edits {
            pieces.extend([Piece::Kept(done..edit.replaced.start.max(done)), Piece::Edited(edit)]);
            done = done.max(edit.replaced.end);
        }
        pieces.push(Piece::Kept(done..bytes.end));
        pieces
    }
}

/// Escapes text for an XML attribute, so that it reads back the same.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '"' | '\t' | '\n' | '\r' => format!("&#{};", u32::from(c)),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}
