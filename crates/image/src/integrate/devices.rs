//! Which devices HYDRA takes, and the channels that stand in for those that it does not.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use hydra_channel::RING_BYTES;
use hydra_protocol::PAGE;

use super::Job;
use super::draft::Draft;
use super::wishes::End;
use crate::ranges::overlap;

/// Where a domain that carries the datagrams sees the two rings: far above what it would choose.
const RINGS: u64 = 0x7f_0000_0000;

/// The board's devices that HYDRA drives.
pub struct Devices(BTreeSet<String>);

impl Devices {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub fn needs_driver(&self) -> bool {
        ["nic", "disk", "rng"].into_iter().any(|name| self.has(name))
    }
}

impl Job<'_> {
    pub(super) fn share_devices(&self, draft: &mut Draft) -> Result<Devices> {
        let mut devices =
            Devices(self.board.devices.keys().filter(|name| *name != "timer").cloned().collect());
        for kept in &self.wishes.keeps {
            match kept.get_ref().trim().to_lowercase().as_str() {
                name @ ("nic" | "disk" | "rng" | "timer" | "uart" | "watchdog") => {
                    devices.0.remove(name)
                }
                _ => bail!(
                    self.wishes.error(kept, "it can keep nic, disk, rng, timer, uart and watchdog")
                ),
            };
        }
        if !devices.needs_driver() {
            devices.0.retain(|name| name != "dma" && name != "descriptors");
        }
        self.check_clashes(&devices)?;

        let path = self.wishes.path().display();
        match (&self.wishes.network, devices.has("nic")) {
            (None, true) => {}
            (Some(end), false) => self.connect_network(end, draft)?,
            (Some(end), true) => bail!(
                self.wishes.error(&end.domain, r#"add "nic" to `keeps`, or remove [network]"#)
            ),
            (None, false) => bail!(
                "{path}: the application keeps the nic, so it must carry attestation; add [network], as in docs/channel.md"
            ),
        }
        match (&self.wishes.boot_id, devices.has("disk") || devices.has("rng")) {
            (None, true) => {}
            (Some(end), _) => {
                let domain = self.check_end(end)?;
                let channel = &end.channel;
                draft.tell(domain, format!("is trusted to give the boot id, on channel {channel}"));
            }
            (None, false) => bail!(
                "{path}: the application keeps every source of a boot id, so it must give one; add [boot-id], as in docs/channel.md"
            ),
        }
        Ok(devices)
    }

    fn check_clashes(&self, devices: &Devices) -> Result<()> {
        let identity = self.board.boot.identity..self.board.boot.data() + PAGE as u64;
        for element in self.system.root.descendants() {
            let physical = match element.get("phys_addr") {
                Some(_) => {
                    element.number("phys_addr")?
                        ..element.number("phys_addr")?.saturating_add(element.number_or("size", 1)?)
                }
                None => 0..0,
            };
            ensure!(
                !overlap(&identity, &physical),
                element.error(
                    "the identity is loaded here; move this, or boot.identity in board.toml"
                )
            );
            let irq = element.get("irq").map(|_| element.number("irq")).transpose()?;
            for (name, device) in self.board.devices.iter().filter(|(name, _)| devices.has(name)) {
                if device.place().is_some_and(|place| overlap(&place, &physical))
                    || device.irqs.iter().any(|own| Some((*own).into()) == irq)
                {
                    bail!(element.error(match device.memory {
                        Some(_) => format!(
                            "HYDRA's driver uses this memory; move this, or {name} in board.toml"
                        ),
                        None => format!(
                            "HYDRA drives this {name} too; add \"{name}\" to `keeps` in {}",
                            self.wishes.path().display()
                        ),
                    }));
                }
            }
        }
        Ok(())
    }

    fn connect_network(&self, end: &End, draft: &mut Draft) -> Result<()> {
        let domain = self.check_end(end)?;
        let program = self.program(self.domain(&end.domain)?)?;
        let maps = [("hydra_requests", "rw"), ("hydra_replies", "rw"), ("hydra_network", "r")];
        for (vaddr, (name, perms)) in (RINGS..).step_by(2 * RING_BYTES).zip(maps) {
            if program.symbol(name).is_ok() {
                let map = format!(
                    r#"<map mr="{name}" vaddr="{vaddr:#x}" perms="{perms}" setvar_vaddr="{name}"/>"#
                );
                draft.append(domain, map, self.wishes.place(&end.domain));
                draft.tell(domain, format!("maps {name} at {vaddr:#x}"));
            } else if perms == "rw" {
                bail!(self.wishes.error(
                    &end.domain,
                    format!("its program has no symbol {name}; define it, as in docs/channel.md")
                ));
            }
        }
        draft.tell(domain, format!("channel {} leads to attest", end.channel));
        Ok(())
    }

    /// The domain's element, if the channel's id is free there.
    fn check_end(&self, end: &End) -> Result<crate::system::Element<'_>> {
        let (domain, id) = (self.domain(&end.domain)?, u64::from(*end.channel.get_ref()));
        ensure!(id < 62, self.wishes.error(&end.channel, "choose a channel below 62"));
        let ends = self
            .system
            .root
            .descendants()
            .filter(|e| e.is("end") && e.get("pd") == Some(domain.name));
        if let Some(used) =
            ends.chain(domain.element.children("irq")).find(|e| e.number("id").ok() == Some(id))
        {
            bail!(used.error(format!(
                "this takes channel {id} of {}; choose another at {}",
                domain.name,
                self.wishes.place(&end.channel)
            )));
        }
        Ok(domain.element)
    }
}
