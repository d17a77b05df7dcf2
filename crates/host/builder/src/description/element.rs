//! Reads one element of a description, and its attributes as Microkit reads them.

use std::ops::Range;
use std::path::Path;

use anyhow::{Error, Result, anyhow, ensure};
use hydra_protocol::PAGE;
use roxmltree::Node;

pub const NAMESPACE: &str = "urn:hydra:system:1";

/// No address, size or time comes near this, and sums and products of smaller numbers are safe.
const NUMBER_LIMIT: u64 = 1 << 48;

/// An element of the description, which knows its file and line for error messages.
#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub node: Node<'a, 'a>,
    pub(super) path: &'a Path,
}

impl<'a> Element<'a> {
    pub fn error(self, problem: impl std::fmt::Display) -> Error {
        anyhow!("{}: {problem}", self.place())
    }

    /// Returns the element's file and line, as `FILE:LINE`.
    pub fn place(self) -> String {
        format!("{}:{}", self.path.display(), self.line())
    }

    /// Returns the `name` attribute, or an empty string.
    pub fn name(self) -> &'a str {
        self.get("name").unwrap_or_default()
    }

    pub fn is(self, name: &str) -> bool {
        let tag = self.node.tag_name();
        match name.strip_prefix("hydra:") {
            Some(name) => tag.namespace() == Some(NAMESPACE) && tag.name() == name,
            None => tag.namespace().is_none() && tag.name() == name,
        }
    }

    pub fn children(self, name: &'a str) -> impl Iterator<Item = Self> {
        self.node.children().map(move |node| Self { node, ..self }).filter(move |e| e.is(name))
    }

    /// Yields this domain's or guest's `<map>` elements for a memory region.
    pub fn maps(self, region: &str) -> impl Iterator<Item = Self> {
        self.children("map").filter(move |map| map.get("mr") == Some(region))
    }

    pub fn parent(self) -> Self {
        Self { node: self.node.parent().unwrap_or(self.node), ..self }
    }

    pub fn line(self) -> u32 {
        self.node.document().text_pos_at(self.node.range().start).row
    }

    pub fn number_or(self, attribute: &str, default: u64) -> Result<u64> {
        self.get(attribute).map_or(Ok(default), |_| self.number(attribute))
    }

    /// Returns a domain's or a guest's budget and period, in microseconds.
    pub fn budget(self) -> Result<(u64, u64)> {
        let budget = self.number_or("budget", 1000)?;
        Ok((budget, self.number_or("period", budget)?))
    }

    pub fn descendants(self) -> impl Iterator<Item = Self> {
        self.node.descendants().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    pub fn get(self, attribute: &str) -> Option<&'a str> {
        let (namespace, name) = match attribute.strip_prefix("hydra:") {
            Some(name) => (Some(NAMESPACE), name),
            None => (None, attribute),
        };
        let mut attributes = self.node.attributes();
        Some(attributes.find(|a| a.namespace() == namespace && a.name() == name)?.value())
    }

    pub fn text(self, attribute: &str) -> Result<&'a str> {
        let tag = self.node.tag_name().name();
        self.get(attribute).ok_or_else(|| self.error(format!("<{tag}> needs `{attribute}`")))
    }

    /// Returns an attribute that becomes part of a symbol's name, and checks its characters.
    pub fn identifier(self, attribute: &str) -> Result<&'a str> {
        let name = self.text(attribute)?;
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
        let problem = format!("{name:?} must be 1 to 32 of A-Z, a-z, 0-9, _, - and .");
        ensure!(plain && (1..=32).contains(&name.len()), self.error(problem));
        Ok(name)
    }

    /// Parses a number as Microkit does: decimal, or hexadecimal after `0x`.
    pub fn number(self, attribute: &str) -> Result<u64> {
        let text = self.text(attribute)?.replace('_', "");
        let number =
            text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
        let number = number.ok().filter(|number| *number < NUMBER_LIMIT);
        number.ok_or_else(|| self.error(format!("`{attribute}` is not a number below 2^48")))
    }

    /// Returns whether a `<map>` allows writing, as one without `perms` does.
    pub fn is_writable(self) -> bool {
        self.get("perms").is_none_or(|perms| perms.contains('w'))
    }

    pub fn is_executable(self) -> bool {
        self.get("perms").is_some_and(|perms| perms.contains('x'))
    }

    /// Returns whether the element is a domain or a guest.
    pub fn is_trusted(self) -> bool {
        self.is_set("hydra:trusted") || self.is_set("hydra:steers_dma")
    }

    pub fn is_thread(self) -> bool {
        self.is("protection_domain") || self.is("virtual_machine")
    }

    pub fn is_set(self, flag: &str) -> bool {
        self.get(flag) == Some("true")
    }

    /// Returns the physical addresses of a `<memory_region>`, if it gives them.
    pub fn physical(self) -> Result<Option<Range<u64>>> {
        let start = self.get("phys_addr").map(|_| self.number("phys_addr")).transpose()?;
        let size = self.number_or("size", PAGE as u64)?;
        Ok(start.map(|start| start..start + size))
    }
}
