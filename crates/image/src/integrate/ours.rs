//! HYDRA's own domains, as `system.xml` has them, less those that the application makes needless.

use anyhow::{Result, bail};
use hydra_channel::RING_BYTES;

use super::Job;
use super::config::End;
use super::devices::{Carrier, Devices};
use super::draft::{Description, Draft};
use super::schedule::{Budget, HELPER_BUDGET, HIGHEST, Schedule, TICKER_BUDGET};
use crate::system::{Element, Fill, escaped};

/// Microkit's limit.
const MAX_DOMAINS: usize = 63;

/// Our domains' names, after `hydra-`.
const DOMAINS: [&str; 7] =
    ["fault-handler", "net", "ticker", "copier", "driver", "attest", "console"];

/// Our regions' names, after `hydra_`, with their sizes.
const REGIONS: [(&str, usize); 8] = [
    ("received", 0x1_0000),
    ("to_send", 0x1_0000),
    ("requests", RING_BYTES),
    ("replies", RING_BYTES),
    ("fault_handler_events", 0x1000),
    ("driver_events", 0x1000),
    ("net_events", 0x1000),
    ("attest_events", 0x1000),
];

/// How the names of the regions start whose number or size depends on the system.
const OTHER_REGIONS: [&str; 8] =
    ["snapshot", "sddf_", "device_", "window_", "state_", "initial_", "trees", "frame_table"];

/// Whether an element of the user's has the name of one that HYDRA may add.
pub fn uses_name(element: Element, name: &str) -> bool {
    let is_region = |rest: &str| {
        REGIONS.iter().any(|(own, _)| *own == rest)
            || Fill::ALL.iter().any(|(_, own, _)| *own == rest)
            || OTHER_REGIONS.iter().any(|start| rest.starts_with(start))
    };
    (element.is_thread() && name.strip_prefix("hydra-").is_some_and(|rest| DOMAINS.contains(&rest)))
        || (element.is("memory_region") && name.strip_prefix("hydra_").is_some_and(is_region))
}

/// One of our domains.
struct DomainSpec {
    name: &'static str,
    attributes: String,
    devices: &'static [&'static str],
    /// Each region's name, its name in the program, and its rights.
    maps: Vec<(String, &'static str, &'static str)>,
}

impl DomainSpec {
    fn new(name: &'static str, priority: u64, (budget, period): Budget, more: &str) -> Self {
        let attributes =
            format!(r#"priority="{priority}" budget="{budget}" period="{period}" {more}"#);
        Self { name, attributes, devices: &[], maps: Vec::new() }
    }

    fn driving(self, devices: &'static [&'static str]) -> Self {
        Self { devices, ..self }
    }

    /// With regions of ours that the program knows by the same names.
    fn mapping(self, perms: &'static str, names: &[&'static str]) -> Self {
        names.iter().fold(self, |spec, name| spec.mapping_as(perms, name, name))
    }

    fn mapping_as(mut self, perms: &'static str, region: &str, name: &'static str) -> Self {
        self.maps.push((format!("hydra_{region}"), name, perms));
        self
    }

    /// Its element, left open.
    fn open(&self, devices: &Devices, schedule: &Schedule) -> String {
        let Self { name, attributes, .. } = self;
        let mut addresses = (1_u64..).map(|index| index << 28);
        let mut lines = vec![format!(r#"<program_image path="hydra-{name}.elf"/>"#)];
        for (device, vaddr) in
            self.devices.iter().filter(|device| devices.has(device)).zip(&mut addresses)
        {
            let irq = if *device == "nic" { r#" irq_id="8""# } else { "" };
            lines.push(format!(r#"<hydra:device name="{device}" vaddr="{vaddr:#x}"{irq}/>"#));
        }
        for ((region, symbol, perms), vaddr) in self.maps.iter().zip(addresses) {
            let region = escaped(region);
            lines.push(format!(
                r#"<map mr="{region}" vaddr="{vaddr:#x}" perms="{perms}" hydra:as="{symbol}"/>"#
            ));
        }
        let partition = schedule
            .partition
            .map_or(String::new(), |name| format!(r#" domain="{}""#, escaped(name)));
        format!(
            "  <protection_domain name=\"hydra-{name}\"{partition} {attributes}>\n    {}\n",
            lines.join("\n    ")
        )
    }
}

const CLOSE: &str = "  </protection_domain>\n";

/// `id` is its number among the fault handler's children.
fn net(devices: &Devices, schedule: &Schedule, id: usize) -> Option<DomainSpec> {
    let net = DomainSpec::new(
        "net",
        schedule.lowest + 2,
        HELPER_BUDGET,
        &format!(r#"id="{id}" stack_size="0x10000""#),
    )
    .mapping("r", &["network"])
    .mapping_as("rw", "net_events", "events")
    .mapping("rw", &["received", "to_send", "requests", "replies"]);
    match devices.carrier {
        Carrier::Nic => Some(net),
        Carrier::Sddf(_) => Some(net.mapping_as("r", "sddf_nic", "shared_nic")),
        Carrier::Channel(_) => None,
    }
}

/// It outranks the whole application, whose network would stop if it sat on the card's buffers.
fn copier(devices: &Devices) -> Option<DomainSpec> {
    let Carrier::Sddf(virtualisers) = &devices.carrier else { return None };
    let mut copier = DomainSpec::new(
        "copier",
        HIGHEST + 1,
        HELPER_BUDGET,
        r#"stack_size="0x4000" hydra:steers_dma="true""#,
    )
    .mapping_as("r", "sddf_nic", "shared_nic")
    .mapping("rw", &["received", "to_send"]);
    for name in ["rx_free", "rx_active", "tx_free", "tx_active", "tx_data"] {
        copier = copier.mapping_as("rw", &format!("sddf_{name}"), name);
    }
    copier.maps.push((virtualisers.receive_data.into(), "rx_data", "r"));
    Some(copier)
}

fn driver(devices: &Devices, schedule: &Schedule) -> Option<DomainSpec> {
    let driver = DomainSpec::new(
        "driver",
        schedule.lowest + 3,
        HELPER_BUDGET,
        r#"stack_size="0x8000" hydra:trusted="true""#,
    )
    .driving(&["nic", "disk", "rng", "dma", "descriptors"])
    .mapping("r", &["hardware"])
    .mapping_as("rw", "driver_events", "events");
    match devices.has("nic") {
        true => Some(driver.mapping("r", &["network"]).mapping("rw", &["received", "to_send"])),
        false => devices.needs_driver().then_some(driver),
    }
}

fn attest(schedule: &Schedule) -> DomainSpec {
    DomainSpec::new(
        "attest",
        schedule.lowest + 1,
        schedule.attest_budget,
        r#"stack_size="0x20000""#,
    )
    .mapping("r", &["secret", "targets", "snapshot"])
    .mapping_as("rw", "attest_events", "events")
    .mapping("rw", &["requests", "replies"])
}

fn console(devices: &Devices, schedule: &Schedule, has_net: bool) -> Option<DomainSpec> {
    let optional = [("driver_events", devices.needs_driver()), ("net_events", has_net)];
    let console = DomainSpec::new("console", schedule.lowest, HELPER_BUDGET, "")
        .driving(&["uart"])
        .mapping("r", &["network", "labels"])
        .mapping("rw", &["fault_handler_events", "attest_events"])
        .mapping(
            "rw",
            &Vec::from_iter(optional.into_iter().filter_map(|(name, is)| is.then_some(name))),
        );
    devices.has("uart").then_some(console)
}

impl Job<'_> {
    /// Finishes the description, and returns it with the list of changes.
    pub(super) fn add_ours(
        &self,
        mut draft: Draft,
        devices: &Devices,
        schedule: &Schedule,
        children: &[Element],
    ) -> Result<(Description, Vec<String>)> {
        for (id, child) in children.iter().enumerate() {
            draft.set(*child, "id", id);
            draft.tell(*child, "gets hydra-fault-handler as its parent");
        }
        let policy = self.config.on_locked_write.as_ref();
        let attributes = format!(
            r#"stack_size="0x8000" hydra:on_locked_write="{}""#,
            escaped(policy.map_or("stall", |name| name.get_ref()))
        );
        // It has no limit, since a writer waits for it. It does little at a time, and only when asked.
        let handler = DomainSpec::new("fault-handler", HIGHEST + 2, (1000, 1000), &attributes)
            .mapping("r", &["supervision"])
            .mapping_as("rw", "fault_handler_events", "events")
            .mapping("rw", &["snapshot"]);
        let net = net(devices, schedule, children.len());
        let ticker =
            DomainSpec::new("ticker", HIGHEST + 1, TICKER_BUDGET, r#"hydra:trusted="true""#)
                .driving(&["watchdog"]);
        let console = console(devices, schedule, net.is_some());
        let others = [
            Some(ticker),
            copier(devices),
            driver(devices, schedule),
            Some(attest(schedule)),
            console,
        ];
        let others: Vec<_> = others.into_iter().flatten().collect();

        let all = [&handler].into_iter().chain(&net).chain(&others);
        let names: Vec<_> = all.map(|spec| format!("hydra-{}", spec.name)).collect();
        let room = MAX_DOMAINS - names.len();
        if let Some(excess) = self.system.domains.get(room) {
            bail!(excess.element.error(format!(
                "with HYDRA's there is room for {room} domains; merge or remove some"
            )));
        }
        draft.changes.push(format!("new domains: {}", names.join(", ")));

        let (mut out, mut done) = (Description::default(), 0);
        for child in children {
            draft.copy(done..child.node.range().start, &mut out);
            done = child.node.range().end;
        }
        let end = self.system.root.node.last_child().map_or(done, |last| last.range().end);
        draft.copy(done..end, &mut out);
        out.push(
            &format!(
                "\n  <!-- What hydra-image integrate has added. -->\n{}",
                handler.open(devices, schedule)
            ),
            policy.map(|name| self.config.place(name)),
        );
        for child in children {
            out.push("    ", None);
            draft.copy(child.node.range(), &mut out);
            out.push("\n", None);
        }
        if let Some(net) = &net {
            out.push(
                &format!("{}    <hydra:restart/>\n{CLOSE}", net.open(devices, schedule)),
                None,
            );
        }
        out.push(CLOSE, None);
        others.iter().for_each(|spec| out.push(&(spec.open(devices, schedule) + CLOSE), None));
        self.add_channels(&names, devices, &mut out)?;
        self.add_regions(&mut draft, &out.text);
        draft.regions.iter().for_each(|region| out.push(&format!("  {region}\n"), None));
        out.push("</system>\n", None);
        Ok((out, draft.changes))
    }

    /// The ids are those at the top of each domain's source.
    fn add_channels(
        &self,
        names: &[String],
        devices: &Devices,
        out: &mut Description,
    ) -> Result<()> {
        const BOTH_NOTIFY: [&str; 2] = ["", ""];
        const NOTIFIES: [&str; 2] = ["", r#" notify="false""#];
        const CALLS: [&str; 2] = [r#" pp="true" notify="false""#, r#" notify="false""#];
        let theirs = |end: &End| {
            anyhow::Ok((self.system.name(self.domain(&end.domain)?), *end.channel.get_ref()))
        };
        let giver = self.config.boot_id.as_ref().map_or(Ok(("hydra-driver", 2)), theirs)?;
        let mut channels = vec![
            (("hydra-attest", 0), ("hydra-net", 1), BOTH_NOTIFY),
            (("hydra-attest", 1), ("hydra-fault-handler", 0), CALLS),
            (("hydra-attest", 2), giver, CALLS),
            (("hydra-ticker", 2), ("hydra-net", 2), NOTIFIES),
            (("hydra-ticker", 3), ("hydra-fault-handler", 1), NOTIFIES),
            (("hydra-ticker", 4), ("hydra-driver", 0), NOTIFIES),
            (("hydra-fault-handler", 2), ("hydra-console", 0), NOTIFIES),
            (("hydra-driver", 3), ("hydra-console", 1), NOTIFIES),
            (("hydra-net", 3), ("hydra-console", 2), NOTIFIES),
            (("hydra-attest", 3), ("hydra-console", 3), NOTIFIES),
        ];
        match &devices.carrier {
            Carrier::Nic => channels.push((("hydra-driver", 1), ("hydra-net", 0), BOTH_NOTIFY)),
            Carrier::Sddf(virtualisers) => channels.extend([
                (("hydra-copier", 0), virtualisers.receive, BOTH_NOTIFY),
                (("hydra-copier", 1), ("hydra-net", 0), BOTH_NOTIFY),
                (("hydra-copier", 2), virtualisers.transmit, BOTH_NOTIFY),
            ]),
            Carrier::Channel(end) => {
                channels.push((("hydra-attest", 0), theirs(end)?, BOTH_NOTIFY))
            }
        }
        let is_there = |name: &str| {
            names.iter().any(|own| own == name)
                || self.system.domains.iter().any(|d| d.name == name)
        };
        for ((from, id), (to, to_id), [first, second]) in channels {
            if is_there(from) && is_there(to) {
                let ends = format!(
                    r#"<end pd="{from}" id="{id}"{first}/><end pd="{}" id="{to_id}"{second}/>"#,
                    escaped(to)
                );
                out.push(&format!("  <channel>{ends}</channel>\n"), None);
            }
        }
        Ok(())
    }

    /// Declares each region of ours that the description maps.
    fn add_regions(&self, draft: &mut Draft, description: &str) {
        let snapshot =
            ("snapshot", usize::from(self.config.snapshot_mib.unwrap_or(4).max(1)) << 20);
        let sized = REGIONS
            .into_iter()
            .chain([snapshot])
            .map(|(name, size)| (name, format!(r#"size="{size:#x}""#)));
        let filled = Fill::ALL.map(|(_, name, _)| (name, format!(r#"hydra:fill="{name}""#)));
        for (name, attribute) in filled.into_iter().chain(sized) {
            if description.contains(&format!(r#"mr="hydra_{name}""#)) {
                draft.add_region(&format!("hydra_{name}"), attribute);
            }
        }
    }
}
