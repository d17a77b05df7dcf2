//! Reads from a device tree where a board's RAM and registers lie.

use std::ops::Range;

use anyhow::{Context, Result};
use dtoolkit::error::FdtErrorKind::{InvalidNodeName, InvalidPropertyName};
use dtoolkit::fdt::{Fdt, FdtNode};
use dtoolkit::standard::NodeStandard;
use dtoolkit::{Node, Property};

/// The deepest nesting of nodes that is read. Real trees have under ten levels.
const DEEPEST: usize = 32;

/// A node that has registers or memory at a physical address.
pub struct Placed<'a> {
    pub node: FdtNode<'a>,
    pub path: String,
    pub addresses: Vec<Range<u64>>,
}

impl Placed<'_> {
    pub fn has(&self, property: &str) -> bool {
        self.node.property(property).is_some()
    }

    /// Returns the value of a property of one cell.
    pub fn number(&self, property: &str) -> Option<u32> {
        Some(u32::from_be_bytes(self.node.property(property)?.value().try_into().ok()?))
    }

    pub fn is_compatible(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.node.is_compatible(name))
    }
}

pub struct Tree<'a> {
    pub fdt: Fdt<'a>,
    pub nodes: Vec<Placed<'a>>,
}

/// A bus's addresses, and the physical address at which they start.
type Window = (Range<u64>, u64);

impl<'a> Tree<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        // A file may be padded beyond the size in its header.
        let size = bytes.as_chunks().0.get(1).map_or(0, |word| u32::from_be_bytes(*word));
        let bytes = bytes.get(..size as usize).unwrap_or(bytes);
        let fdt = match Fdt::new(bytes) {
            // Many boards' trees have names that are longer than the specification allows.
            Err(error) if matches!(error.kind, InvalidPropertyName | InvalidNodeName) => {
                Fdt::new_unchecked(bytes)
            }
            result => result.context("it is no device tree; compile a .dts with dtc first")?,
        };
        let mut tree = Self { fdt, nodes: Vec::new() };
        tree.add_children(fdt.root(), "", &[(0..u64::MAX, 0)]);
        Ok(tree)
    }

    fn add_children(&mut self, parent: FdtNode<'a>, path: &str, windows: &[Window]) {
        let translate = |start: u64, size: u64| {
            let (from, to) = windows.iter().find(|(from, _)| from.contains(&start))?;
            let start = to.checked_add(start - from.start)?;
            Some(start..start.checked_add(size)?)
        };
        for node in parent.children().filter(|_| path.matches('/').count() < DEEPEST) {
            let path = format!("{path}/{}", node.name());
            let registers = node.reg().ok().flatten().into_iter().flatten();
            let addresses =
                registers.filter_map(|it| translate(it.address().ok()?, it.size().ok()?));
            let addresses = Vec::from_iter(addresses.filter(|range| !range.is_empty()));

            // Only a node with `ranges` maps its children, and an empty one maps them unchanged.
            if let Some(property) = node.property("ranges") {
                let ranges = node.ranges().ok().flatten().into_iter().flatten().filter_map(|it| {
                    let (start, size): (u64, u64) =
                        (it.child_bus_address().ok()?, it.length().ok()?);
                    let to = translate(it.parent_bus_address().ok()?, size)?;
                    Some((start..start.checked_add(size)?, to.start))
                });
                let inner = Vec::from_iter(ranges);
                let is_identity = property.value().is_empty();
                self.add_children(node, &path, if is_identity { windows } else { &inner });
            } else if !addresses.is_empty() {
                self.nodes.push(Placed { node, path, addresses });
            }
        }
    }

    /// Returns the addresses of all nodes whose path starts like this.
    pub fn addresses_under(&self, prefix: &str) -> Vec<Range<u64>> {
        let nodes = self.nodes.iter().filter(|node| node.path.starts_with(prefix));
        nodes.flat_map(|node| node.addresses.clone()).collect()
    }

    /// Returns the UART that the tree chooses for the console, or else the one with the alias `serial0`.
    pub fn console(&self) -> Option<&Placed<'a>> {
        let text = |node: &str, property: &str| {
            let property = self.fdt.find_node(node)?.property(property)?;
            let text = str::from_utf8(property.value()).ok()?;
            text.split([':', '\0']).next().map(String::from)
        };
        let chosen = text("/chosen", "stdout-path").unwrap_or("serial0".into());
        let path = text("/aliases", &chosen).unwrap_or(chosen);
        self.nodes.iter().find(|node| node.path == path)
    }
}
