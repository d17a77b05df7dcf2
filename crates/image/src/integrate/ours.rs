//! HYDRA's own domains, as `system.xml` has them, less those that the application makes needless.

use anyhow::{Result, bail};
use hydra_channel::RING_BYTES;

use super::Job;
use super::devices::Devices;
use super::draft::{Description, Draft, escaped};
use super::schedule::{HIGHEST, NETWORK_BUDGET, PERIOD, TICKER_BUDGET};
use crate::system::Element;

/// Microkit's limit.
const MAX_DOMAINS: usize = 63;

const FILLS: [&str; 6] = ["secret", "network", "targets", "supervision", "hardware", "labels"];

/// One of our domains. Each map is a region's name, its name in the program, and its rights.
struct Ours<'m> {
    name: &'static str,
    attributes: String,
    devices: &'static [&'static str],
    maps: &'m [(&'static str, &'static str, &'static str)],
}

impl Job<'_> {
    /// Finishes the description, and returns it with the list of changes.
    pub(super) fn add_ours(
        &self,
        mut draft: Draft,
        devices: &Devices,
        lowest: u64,
        children: &[Element],
    ) -> Result<(Description, Vec<String>)> {
        for (id, child) in children.iter().enumerate() {
            draft.set(*child, "id", id);
            draft.tell(*child, "gets hydra-fault-handler as its parent");
        }
        let (has_net, has_driver) = (devices.has("nic"), devices.needs_driver());
        let policy = self.wishes.on_locked_write.as_ref();
        let budget = |budget: u64| format!(r#"budget="{budget}" period="{PERIOD}""#);
        let handler = Ours {
            name: "fault-handler",
            attributes: format!(
                r#"priority="{}" stack_size="0x8000" hydra:on_locked_write="{}""#,
                HIGHEST + 2,
                escaped(policy.map_or("stall", |name| name.get_ref()))
            ),
            devices: &[],
            maps: &[
                ("supervision", "supervision", "r"),
                ("fault_handler_events", "events", "rw"),
                ("snapshot", "snapshot", "rw"),
            ],
        };
        let net = has_net.then(|| Ours {
            name: "net",
            attributes: format!(
                r#"id="{}" priority="{}" {} stack_size="0x10000""#,
                children.len(),
                lowest + 2,
                budget(NETWORK_BUDGET)
            ),
            devices: &[],
            maps: &[
                ("network", "network", "r"),
                ("net_events", "events", "rw"),
                ("received", "received", "rw"),
                ("to_send", "to_send", "rw"),
                ("requests", "requests", "rw"),
                ("replies", "replies", "rw"),
            ],
        });
        let ticker = Ours {
            name: "ticker",
            attributes: format!(
                r#"priority="{}" {} hydra:trusted="true""#,
                HIGHEST + 1,
                budget(TICKER_BUDGET)
            ),
            devices: &["watchdog"],
            maps: &[],
        };
        let driver_maps = [
            ("network", "network", "r"),
            ("hardware", "hardware", "r"),
            ("driver_events", "events", "rw"),
            ("received", "received", "rw"),
            ("to_send", "to_send", "rw"),
        ];
        let driver = has_driver.then(|| Ours {
            name: "driver",
            attributes: format!(
                r#"priority="{}" {} stack_size="0x8000" hydra:trusted="true""#,
                lowest + 3,
                budget(NETWORK_BUDGET)
            ),
            devices: &["nic", "disk", "rng", "dma", "descriptors"],
            maps: &driver_maps[usize::from(!has_net)..],
        });
        let attest = Ours {
            name: "attest",
            attributes: format!(
                r#"priority="{}" budget="1000000" stack_size="0x20000""#,
                lowest + 1
            ),
            devices: &[],
            maps: &[
                ("secret", "secret", "r"),
                ("targets", "targets", "r"),
                ("attest_events", "events", "rw"),
                ("requests", "requests", "rw"),
                ("replies", "replies", "rw"),
                ("snapshot", "snapshot", "r"),
            ],
        };
        let console_maps = [
            ("network", "network", "r"),
            ("labels", "labels", "r"),
            ("fault_handler_events", "fault_handler_events", "rw"),
            ("attest_events", "attest_events", "rw"),
            ("driver_events", "driver_events", "rw"),
            ("net_events", "net_events", "rw"),
        ];
        let console = devices.has("uart").then(|| Ours {
            name: "console",
            attributes: format!(r#"priority="{lowest}""#),
            devices: &["uart"],
            maps: &console_maps[..4 + usize::from(has_driver) + usize::from(has_net)],
        });

        let others: Vec<_> =
            [Some(ticker), driver, Some(attest), console].into_iter().flatten().collect();
        let names: Vec<_> = [&handler]
            .into_iter()
            .chain(&net)
            .chain(&others)
            .map(|ours| format!("hydra-{}", ours.name))
            .collect();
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
                handler.open(devices)
            ),
            policy.map(|name| self.wishes.place(name)),
        );
        for child in children {
            out.push("    ", None);
            draft.copy(child.node.range(), &mut out);
            out.push("\n", None);
        }
        if let Some(net) = &net {
            out.push(&format!("{}    <hydra:restart/>\n{CLOSE}", net.open(devices)), None);
        }
        out.push(CLOSE, None);
        others.iter().for_each(|ours| out.push(&(ours.open(devices) + CLOSE), None));
        self.add_channels(&names, &mut out);
        self.add_regions(&mut out);
        out.push("</system>\n", None);
        Ok((out, draft.changes))
    }

    /// The ids are those at the top of each domain's source.
    fn add_channels(&self, names: &[String], out: &mut Description) {
        const BOTH_NOTIFY: [&str; 2] = ["", ""];
        const NOTIFIES: [&str; 2] = ["", r#" notify="false""#];
        const CALLS: [&str; 2] = [r#" pp="true" notify="false""#, r#" notify="false""#];
        let mut add = |(from, id): (&str, u8),
                       (to, to_id): (&str, u8),
                       [first, second]: [&str; 2],
                       origin| {
            let is_there =
                |name: &str| !name.starts_with("hydra-") || names.iter().any(|known| known == name);
            if is_there(from) && is_there(to) {
                let ends = format!(
                    r#"<end pd="{from}" id="{id}"{first}/><end pd="{to}" id="{to_id}"{second}/>"#
                );
                out.push(&format!("  <channel>{ends}</channel>\n"), origin);
            }
        };
        for (id, end, ours, kind) in [
            (0, &self.wishes.network, ("hydra-net", 1), BOTH_NOTIFY),
            (2, &self.wishes.boot_id, ("hydra-driver", 2), CALLS),
        ] {
            let theirs =
                end.as_ref().map(|end| (end.domain.get_ref().as_str(), *end.channel.get_ref()));
            add(
                ("hydra-attest", id),
                theirs.unwrap_or(ours),
                kind,
                end.as_ref().map(|end| self.wishes.place(&end.channel)),
            );
        }
        for (from, to, kind) in [
            (("hydra-driver", 1), ("hydra-net", 0), BOTH_NOTIFY),
            (("hydra-attest", 1), ("hydra-fault-handler", 0), CALLS),
            (("hydra-ticker", 2), ("hydra-net", 2), NOTIFIES),
            (("hydra-ticker", 3), ("hydra-fault-handler", 1), NOTIFIES),
            (("hydra-ticker", 4), ("hydra-driver", 0), NOTIFIES),
            (("hydra-fault-handler", 2), ("hydra-console", 0), NOTIFIES),
            (("hydra-driver", 3), ("hydra-console", 1), NOTIFIES),
            (("hydra-net", 3), ("hydra-console", 2), NOTIFIES),
            (("hydra-attest", 3), ("hydra-console", 3), NOTIFIES),
        ] {
            add(from, to, kind, None);
        }
    }

    /// Declares each region of ours that is mapped.
    fn add_regions(&self, out: &mut Description) {
        let snapshot = usize::from(self.wishes.snapshot_mib.unwrap_or(4).max(1)) << 20;
        let sized = [
            ("snapshot", snapshot),
            ("received", 0x1_0000),
            ("to_send", 0x1_0000),
            ("requests", RING_BYTES),
            ("replies", RING_BYTES),
            ("fault_handler_events", 0x1000),
            ("driver_events", 0x1000),
            ("net_events", 0x1000),
            ("attest_events", 0x1000),
        ];
        let sized = sized.map(|(name, size)| (name, format!(r#"size="{size:#x}""#)));
        for (name, attribute) in
            FILLS.map(|name| (name, format!(r#"hydra:fill="{name}""#))).into_iter().chain(sized)
        {
            if out.text.contains(&format!(r#"mr="hydra_{name}""#)) {
                out.push(&format!("  <memory_region name=\"hydra_{name}\" {attribute}/>\n"), None);
            }
        }
    }
}

const CLOSE: &str = "  </protection_domain>\n";

impl Ours<'_> {
    /// Its element, left open.
    fn open(&self, devices: &Devices) -> String {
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
            lines.push(format!(r#"<map mr="hydra_{region}" vaddr="{vaddr:#x}" perms="{perms}" hydra:as="{symbol}"/>"#));
        }
        format!(
            "  <protection_domain name=\"hydra-{name}\" {attributes}>\n    {}\n",
            lines.join("\n    ")
        )
    }
}
