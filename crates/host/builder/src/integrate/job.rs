//! The user's system and its declarations, as every step reads them.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::config::{AttestConfig, Name, means};
use crate::board::Board;
use crate::build::load_programs;
use crate::description::{Element, Fill, NAMESPACE, System};
use crate::domains::{Naming, SPECS};
use crate::elf::Program;

/// How the names of the regions start whose number or size depends on the system.
const SIZED_REGIONS: [&str; 17] = [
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

/// Domains are named by their index in [`System::domains`].
pub struct Job<'a> {
    pub system: System<'a>,
    pub programs: Vec<Program>,
    pub config: AttestConfig,
    pub board: Board,
}

impl<'a> Job<'a> {
    pub fn new(
        system: System<'a>,
        search_path: &[PathBuf],
        config: AttestConfig,
        board: Board,
    ) -> Result<Self> {
        for element in system.root.descendants() {
            ensure!(
                element.node.lookup_prefix(NAMESPACE).is_none(),
                element.error("this system has HYDRA in it already; use `hydra-image build`")
            );
            let name = element.name();
            ensure!(
                !is_reserved(element),
                element.error(format!("HYDRA adds something of the same name; rename {name}"))
            );
        }
        Ok(Self {
            programs: load_programs(&system, search_path, board.architecture)?,
            system,
            config,
            board,
        })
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

/// Whether an element of the user's has the name of one that HYDRA may add.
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
