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
use crate::system::Element;

/// Domains go by the names of their threads.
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
            Versioned { version: 1 } => serde_json::from_str(&text).map_err(malformed)?,
            Versioned { version } => return Err(FileError::version(&path, version)),
        };
        let mut names = claims.names.values().chain(claims.targets.iter().map(|(name, _)| name));
        if claims.targets.len() > MAX_REGIONS || names.any(|name| name.contains(char::is_control)) {
            return Err(FileError::new(&path, "it is damaged", fix));
        }
        Ok(claims)
    }
}

impl Editor<'_> {
    pub fn claims(&self, ram: Vec<Range<u64>>) -> Result<Claims> {
        let name = |domain: usize| self.system.domains[domain].name.to_owned();
        let elements = || self.system.root.descendants();
        let marked = |attribute: &'static str| {
            elements().filter(move |element| element.get(attribute) == Some("true"))
        };
        let with_owners = |element: Element, what: String| {
            threads_of(element.parent()).into_iter().map(move |thread| (thread, what.clone()))
        };
        let devices = elements()
            .filter(|element| element.is("hydra:device"))
            .flat_map(|device| with_owners(device, device.get("name").unwrap_or_default().into()));
        let writable_code = marked("hydra:writable_code").flat_map(|element| {
            let program = || label(&format!("elf_{}", element.parent().get("name").unwrap_or("")));
            with_owners(element, element.get("mr").map_or_else(program, Into::into))
        });

        let (attest, program) =
            (&self.system.domains[self.plan.attest], &self.plan.programs[self.plan.attest]);
        let pages = |pages: &[u64]| {
            crate::parts::joined(pages.iter().map(|page| *page..page + PAGE as u64))
        };
        let thread = self.image.thread(attest.name)?;
        let trees = self.image.region_size(crate::expand::TREES_REGION);
        let mut state = pages(&program.data);
        state.extend([
            self.stack(self.plan.attest)?,
            thread.ipc_buffer_addr..thread.ipc_buffer_addr + PAGE as u64,
            crate::plan::TREES..crate::plan::TREES + trees,
        ]);
        let targets = self.plan.targets.iter();
        Ok(Claims {
            version: 1,
            objects: self.image.objects().len(),
            names: names(self.image.names()),
            attest: name(self.plan.attest),
            fault_handler: name(self.plan.fault_handler),
            trusted: marked("hydra:trusted").flat_map(threads_of).collect(),
            drivers: marked("hydra:driver").flat_map(threads_of).collect(),
            devices: devices.collect(),
            writable_code: writable_code.collect(),
            code: pages(&program.code),
            state,
            targets: targets
                .map(|t| (name(t.domain), t.start..t.start + self.size_of(t)))
                .collect(),
            ram,
        })
    }
}

/// A domain has one thread, and a virtual machine one for each of its cores.
fn threads_of(owner: Element) -> Vec<String> {
    let name = owner.get("name").unwrap_or_default();
    let core = |vcpu: Element| format!("{name}_{}", vcpu.number("id").unwrap_or_default());
    if owner.is("virtual_machine") {
        owner.children("vcpu").map(core).collect()
    } else {
        vec![name.into()]
    }
}

fn names(listed: BTreeMap<ObjectId, &str>) -> BTreeMap<ObjectId, String> {
    let (mut names, mut last) = (BTreeMap::new(), String::new());
    for (id, listed) in listed {
        let name = match listed.split_once('_') {
            Some(("tcb", thread)) => thread.into(),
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
