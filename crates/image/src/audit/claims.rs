//! What an audit needs besides the image: names, and what the description declares.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use hydra_files::FileError;
use hydra_protocol::{MAX_REGIONS, PAGE};
use serde::{Deserialize, Serialize};

use crate::capdl::ObjectId;
use crate::editor::Editor;
use crate::parts::runs_of_pages;
use crate::system::{Element, System};

/// Under version 1, only declared regions were measured.
const VERSION: u32 = 2;

/// Domains and guests go by their names in the description.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claims {
    version: u32,
    /// How many objects the image has.
    pub objects: usize,
    /// The name of each thread, and of the first frame of each run that belongs together.
    pub names: BTreeMap<ObjectId, String>,
    pub attest: String,
    pub fault_handler: String,
    pub trusted: BTreeSet<String>,
    /// Those that may hold any registers.
    pub drivers: BTreeSet<String>,
    /// A domain, and a device of the board that it may hold.
    pub devices: BTreeSet<(String, String)>,
    /// A domain, and memory that it may both write and run.
    pub writable_code: BTreeSet<(String, String)>,
    /// Attest's instructions and constants, by its own addresses.
    pub code: Vec<Range<u64>>,
    /// Its data, stack, IPC buffer and trees.
    pub state: Vec<Range<u64>>,
    /// The attestable regions by number: a domain, and its addresses.
    pub targets: Vec<(String, Range<u64>)>,
    /// A frame with any other physical address is a device's registers.
    pub ram: Vec<Range<u64>>,
    /// The numbers of the attestable regions that are writable and not locked.
    #[serde(default)]
    pub unlocked: BTreeSet<usize>,
    /// A domain, and memory that it may run though it is not measured.
    #[serde(default)]
    pub unmeasured_code: BTreeSet<(String, String)>,
    /// Those that tell a driver where to do DMA, and so are trusted.
    #[serde(default)]
    pub steer_dma: BTreeSet<String>,
    /// Those whose priority and budget are their owner's choice, whatever that does to attest.
    #[serde(default)]
    pub own_timing: BTreeSet<String>,
}

impl Claims {
    pub const FILE: &str = "claims.json";

    pub fn load(release: &Path) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let (path, fix) = (release.join(Self::FILE), "build the release again");
        let text = hydra_files::read_text(&path, fix)?;
        let malformed = |error: serde_json::Error| FileError::new(&path, error, fix);
        let claims: Self = match serde_json::from_str(&text).map_err(malformed)? {
            Versioned { version: 1..=VERSION } => serde_json::from_str(&text).map_err(malformed)?,
            Versioned { version } => return Err(FileError::version(&path, version)),
        };
        if claims.targets.len() > MAX_REGIONS {
            return Err(FileError::new(&path, "it is damaged", fix));
        }
        Ok(claims)
    }

    /// Whether the release was built to measure all code that is not declared otherwise.
    pub fn measures_all_code(&self) -> bool {
        self.version >= 2
    }
}

impl Editor<'_> {
    pub fn claims(&self, ram: Vec<Range<u64>>) -> Result<Claims> {
        let name = |domain: usize| self.system.name(domain).to_owned();
        let elements = || self.system.root.descendants();
        let marked =
            |attribute: &'static str| elements().filter(move |element| element.is_set(attribute));
        let devices = elements().filter(|element| element.is("hydra:device"));
        let devices = devices.map(|device| (name_of(device.parent()), name_of(device)));
        let memory = |element: Element| {
            let owner = name_of(element.parent());
            let program = label(&format!("elf_{owner}"));
            (owner, element.get("mr").map_or(program, Into::into))
        };

        let (attest, program) =
            (&self.system.domains[self.plan.attest], &self.plan.programs[self.plan.attest]);
        let thread = self.image.thread(attest.name)?;
        let trees = self.image.region_size(crate::expand::TREES_REGION);
        let mut state = runs_of_pages(&program.data);
        state.extend([
            self.stack(self.plan.attest)?,
            thread.ipc_buffer_addr..thread.ipc_buffer_addr + PAGE as u64,
            crate::plan::TREES..crate::plan::TREES + trees,
        ]);
        let targets = self.plan.targets.iter();
        Ok(Claims {
            version: VERSION,
            objects: self.image.objects().len(),
            names: names(self.image.names(), &self.system),
            attest: name(self.plan.attest),
            fault_handler: name(self.plan.fault_handler),
            trusted: marked("hydra:trusted").map(name_of).collect(),
            drivers: marked("hydra:driver").map(name_of).collect(),
            devices: devices.collect(),
            writable_code: marked("hydra:writable_code").map(memory).collect(),
            code: runs_of_pages(&program.code),
            state,
            targets: targets
                .map(|t| (name(t.domain), t.start..t.start + self.size_of(t)))
                .collect(),
            ram,
            unlocked: (0..)
                .zip(&self.plan.targets)
                .filter(|(_, t)| t.unlocked)
                .map(|(n, _)| n)
                .collect(),
            unmeasured_code: marked("hydra:unmeasured_code").map(memory).collect(),
            steer_dma: marked("hydra:steers_dma").map(name_of).collect(),
            own_timing: marked("hydra:own_timing").map(name_of).collect(),
        })
    }
}

fn name_of(element: Element) -> String {
    element.get("name").unwrap_or_default().into()
}

fn names(listed: BTreeMap<ObjectId, &str>, system: &System) -> BTreeMap<ObjectId, String> {
    // Microkit gives a guest a thread for each core, and numbers them.
    let cores = system.root.descendants().filter(|element| element.is("vcpu"));
    let guests: BTreeMap<_, _> = cores
        .map(|core| (name_of(core.parent()), core.number("id").unwrap_or_default()))
        .map(|(guest, core)| (format!("{guest}_{core}"), guest))
        .collect();
    let (mut names, mut last) = (BTreeMap::new(), String::new());
    for (id, listed) in listed {
        let name = match listed.split_once('_') {
            Some(("tcb", thread)) => guests.get(thread).map_or(thread, String::as_str).into(),
            Some(("frame", frame)) => label(without_number(frame)),
            _ => continue,
        };
        // A thread may have the name of the region that is listed before it.
        if name != last || listed.starts_with("tcb_") {
            last.clone_from(&name);
            names.insert(id, name);
        }
    }
    names
}

fn without_number(frame: &str) -> &str {
    let is_number = |text: &str| text.len() == 9 && text.bytes().all(|byte| byte.is_ascii_digit());
    frame.rsplit_once('_').filter(|(_, last)| is_number(last)).map_or(frame, |(name, _)| name)
}

/// From the Microkit tool's name for some frames to one for people.
fn label(frames: &str) -> String {
    match frames.split_once('_') {
        Some(("mr", region)) => region.into(),
        Some(("elf", domain)) => format!("{domain}'s program"),
        Some(("ipcbuf", domain)) => format!("{domain}'s IPC buffer"),
        _ => format!("{}'s stack", frames.trim_end_matches("_stack")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_claims_and_board_open() {
        let release = Path::new("../../tests/first-release/release");
        let claims = Claims::load(release).unwrap();
        assert_eq!((claims.objects, &claims.targets[1].0[..]), (506, "pump"));
        assert!(claims.trusted.contains("hydra-driver") && !claims.measures_all_code());
        assert_eq!(crate::board::Board::load(release).unwrap().counter_sector(), Some(0));
    }
}
