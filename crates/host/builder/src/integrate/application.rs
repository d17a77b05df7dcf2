//! Holds the user's system and its declarations, which every step of `integrate` reads.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::config::{AttestConfig, Name, means};
use crate::board::Board;
use crate::build::load_programs;
use crate::description::{Element, Fill, NAMESPACE, System};
use crate::domains::{Naming, SPECS};
use crate::elf::Program;

/// The prefixes of the names of the memory regions whose number or size depends on the system.
const SIZED_REGIONS: [&str; 18] = [
    "live_",
    "voter_",
    "stubs",
    "faults",
    "sddf_",
    "device_",
    "window_",
    "state_",
    "initial_",
    "trees",
    "frame_table",
    "digests",
    "erasable_",
    "mailbox_",
    "stores",
    "before_stores",
    "restart_routine",
    "health_windows",
];

/// The user's system. Each other file of this module adds the methods for one step. Domains go by
/// their index in [`System::domains`].
pub struct Application<'a> {
    pub system: System<'a>,
    pub programs: Vec<Program>,
    pub config: AttestConfig,
    pub board: Board,
}

impl<'a> Application<'a> {
    pub fn new(
        system: System<'a>,
        search_path: &[PathBuf],
        config: AttestConfig,
        board: Board,
    ) -> Result<Self> {
        for element in system.root.descendants() {
            let problem = "this system has HYDRA in it already; use `hydra-image build`";
            ensure!(element.node.lookup_prefix(NAMESPACE).is_none(), element.error(problem));
            let problem =
                format!("HYDRA adds something of the same name; rename {}", element.name());
            ensure!(!is_reserved(element), element.error(problem));
        }
        let programs = load_programs(&system, search_path, board.architecture)?;
        Ok(Self { system, programs, config, board })
    }

    pub fn domain(&self, name: &Name) -> Result<usize> {
        let names = || self.system.domains.iter().map(|domain| domain.name);
        let found = names().position(|known| known == name.get_ref());
        found.or_else(|| names().position(|known| means(name, known))).ok_or_else(|| {
            let problem = match self.system.threads().any(|guest| means(name, guest.name())) {
                true => format!("{name} is a guest, and only a domain will do here; name its VMM, or take it out"),
                false => format!("the system has no domain {name}; it has {}", Vec::from_iter(names()).join(", ")),
            };
            self.config.error(name, problem)
        })
    }
}

/// Returns whether an element of the user's has the name of one that HYDRA may add.
fn is_reserved(element: Element) -> bool {
    let name = element.name();
    let naming = Naming::Prefixed;
    let mut specs = SPECS.iter().filter(|spec| spec.integrated.is_some());
    if element.is("memory_region") {
        let described = specs.flat_map(|spec| &spec.regions).map(|region| region.name.as_str());
        described.chain(Fill::ALL.map(|(_, own, _)| own)).any(|own| naming.region(own) == name)
            || SIZED_REGIONS.iter().any(|start| name.starts_with(&naming.region(start)))
    } else {
        element.is_thread() && specs.any(|spec| naming.domain(&spec.name) == name)
    }
}
