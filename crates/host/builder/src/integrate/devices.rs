//! Which devices HYDRA takes, and what stands in for those that it does not.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use hydra_channel::RING_BYTES;
use hydra_protocol::Service;

use super::config::{ChannelEnd, Network};
use super::draft::Draft;
use super::job::Job;
use super::sddf::Virtualisers;
use crate::board::LINK;
use crate::capdl::LARGE_FRAME;
use crate::description::{Element, is_needed};
use crate::domains::SPECS;

/// What HYDRA has of the board.
pub struct Devices<'a> {
    driven: BTreeSet<String>,
    pub carrier: Carrier<'a>,
}

/// How datagrams reach attest.
pub enum Carrier<'a> {
    /// HYDRA drives the network card.
    Nic,
    /// It is a client of the application's sDDF virtualisers.
    Sddf(Virtualisers<'a>),
    /// The application's own stack passes them on.
    Channel(ChannelEnd),
}

impl Devices<'_> {
    pub fn driven(&self) -> BTreeSet<&str> {
        self.driven.iter().map(String::as_str).collect()
    }
}

impl<'a> Job<'a> {
    pub(super) fn share_devices(&self, draft: &mut Draft) -> Result<Devices<'a>> {
        let mut driven: BTreeSet<_> =
            self.board.devices.keys().filter(|name| self.is_wanted(name)).cloned().collect();
        for kept in &self.config.keeps {
            match kept.get_ref().trim() {
                name @ ("nic" | "disk" | "rng" | "timer" | "uart" | "watchdog") => {
                    driven.remove(name)
                }
                _ => bail!(
                    self.config.error(kept, "it can keep nic, disk, rng, timer, uart and watchdog")
                ),
            };
        }
        // The card is the C4's disk.
        if self.config.keeps.iter().any(|kept| kept.get_ref().trim() == "disk") {
            driven.remove("card");
        }
        self.leave_to_linux(&mut driven, draft)?;
        // The memory for DMA is of use only to a device that does any.
        if ["nic", "disk", "rng"].into_iter().all(|name| !driven.contains(name)) {
            driven.retain(|name| name != "dma" && name != "descriptors");
        }
        self.share_pages(&driven, draft)?;

        let network = self.config.network.as_ref().map(|network| network.get_ref());
        if let (Some(giver), Some(Network { domain: Some(domain), channel: Some(channel), .. })) =
            (&self.config.boot_id, network)
        {
            let is_one = self.domain(&giver.domain)? == self.domain(domain)?
                && giver.channel.get_ref() == channel.get_ref();
            ensure!(
                !is_one,
                self.config.error(&giver.channel, "[network] has this channel; choose another")
            );
        }
        match (&self.config.boot_id, driven.contains("disk") || driven.contains("rng")) {
            (None, true) => {}
            (Some(end), _) => {
                let domain = self.system.element(self.check_end(end)?);
                draft.tell(
                    domain,
                    format!("is trusted to give the boot id, on channel {}", end.channel),
                );
            }
            (None, false) => bail!(
                "{}: the application keeps every source of a boot id, so it must give one; add [boot-id], as in docs/guides/channel.md",
                self.config.path().display()
            ),
        }
        Ok(Devices { carrier: self.carrier(driven.contains("nic"), draft)?, driven })
    }

    /// With `[linux]`, HYDRA takes the link and gives up the serial port.
    fn leave_to_linux(&self, driven: &mut BTreeSet<String>, draft: &mut Draft) -> Result<()> {
        let Some(linux) = &self.config.linux else {
            driven.remove(LINK);
            return Ok(());
        };
        let refuse = |problem: &str| self.config.error(linux, problem);
        ensure!(
            driven.contains(LINK),
            refuse("this board has no link to a Linux; qemu_virt_riscv64 has one")
        );
        ensure!(
            driven.remove("uart"),
            refuse("Linux has the serial port, so your system cannot keep the uart")
        );
        ensure!(
            driven.contains("rng"),
            refuse("the token needs HYDRA's entropy, so your system cannot keep the rng")
        );
        ensure!(
            driven.contains("disk"),
            refuse("the token keeps its PINs on HYDRA's card, so your system cannot keep the disk")
        );
        ensure!(
            !self.config.services().has(Service::Update),
            refuse(
                "U-Boot does not start the two systems, so they cannot be updated; take `update` out"
            )
        );
        draft.changes.push("Linux gets the serial port, and a link to the vault".into());
        Ok(())
    }

    /// Whether HYDRA takes a device of the board, unless the application keeps it.
    fn is_wanted(&self, name: &str) -> bool {
        let services = self.config.services();
        let has_vault = self.config.vault.is_some();
        name != "timer"
            && purpose_of(name)
                .is_none_or(|words| is_needed(words, services, has_vault).unwrap_or(false))
    }

    /// The part of the description that shows the application to drive one of HYDRA's devices.
    pub(super) fn clash_with(&self, name: &str) -> Result<Option<Element<'a>>> {
        let device = self.board.devices.get(name).filter(|device| {
            purpose_of(name).is_none()
                && !["timer", LINK].contains(&name)
                && device.memory.is_none()
        });
        let Some(device) = device else { return Ok(None) };
        let is_its_irq = |irq: &Element| {
            irq.number("irq").is_ok_and(|irq| device.irqs.iter().any(|own| irq == u64::from(*own)))
        };
        let irq = self.system.root.descendants().find(is_its_irq);
        let region = device.place().and_then(|place| self.system.region_at(&place));
        // Whoever maps a shared page may want another device in it. Only an interrupt can tell.
        let is_for_another = match region {
            Some(region) if device.shares_page => {
                !device.irqs.is_empty() || Some(region.number("phys_addr")?) != device.registers
            }
            _ => false,
        };
        Ok(region.filter(|_| !is_for_another).or(irq))
    }

    fn share_pages(&self, driven: &BTreeSet<String>, draft: &mut Draft) -> Result<()> {
        for region in self.system.root.children("memory_region") {
            let Some(place) = region.physical()? else { continue };
            let is_inside = |name: &&String| {
                self.board.devices[*name]
                    .shared_page(&self.system)
                    .is_some_and(|page| place.contains(&page))
            };
            let inside: Vec<_> = driven.iter().filter(is_inside).cloned().collect();
            if !inside.is_empty() {
                draft.tell(
                    region,
                    format!(
                        "also holds HYDRA's {}, which your domains must leave alone",
                        inside.join(" and ")
                    ),
                );
                if place.end - place.start >= LARGE_FRAME as u64 {
                    draft.use_small_pages(region, "HYDRA's driver can map one")?;
                }
            }
        }
        Ok(())
    }

    fn carrier(&self, has_nic: bool, draft: &mut Draft) -> Result<Carrier<'a>> {
        let path = self.config.path().display();
        let Some(network) = &self.config.network else {
            return match self.sddf_drivers()[..] {
                _ if has_nic => Ok(Carrier::Nic),
                [driver] => self.join_sddf(driver, draft).map(Carrier::Sddf),
                [] => bail!(
                    "{path}: the application keeps the nic, so it must carry attestation; add [network], as in docs/guides/channel.md"
                ),
                [first, ..] => bail!(
                    "{path}: the application has several sDDF networks; add [network] with the driver of one, as in sddf = {:?}",
                    self.system.name(first)
                ),
            };
        };
        ensure!(
            !has_nic,
            self.config.error(network, r#"add "nic" to `keeps`, or remove [network]"#)
        );
        match network.get_ref() {
            Network { sddf: Some(driver), domain: None, channel: None } => {
                self.join_sddf(self.domain(driver)?, draft).map(Carrier::Sddf)
            }
            Network { sddf: None, domain: Some(domain), channel: Some(channel) } => {
                let end = ChannelEnd { domain: domain.clone(), channel: channel.clone() };
                self.connect_network(&end, draft).map(|()| Carrier::Channel(end))
            }
            _ => bail!(self.config.error(network, "give either `sddf`, or `domain` and `channel`")),
        }
    }

    fn connect_network(&self, end: &ChannelEnd, draft: &mut Draft) -> Result<()> {
        let index = self.check_end(end)?;
        let domain = self.system.element(index);
        let program = &self.programs[index];
        let maps = [("hydra_requests", "rw"), ("hydra_replies", "rw"), ("hydra_network", "r")];
        let first = self.board.architecture.addresses().rings;
        for (vaddr, (name, perms)) in (first..).step_by(2 * RING_BYTES).zip(maps) {
            if program.symbol(name).is_ok() {
                let map = format!(
                    r#"<map mr="{name}" vaddr="{vaddr:#x}" perms="{perms}" setvar_vaddr="{name}"/>"#
                );
                draft.append(domain, map, self.config.place(&end.domain));
                draft.tell(domain, format!("maps {name} at {vaddr:#x}"));
            } else if perms == "rw" {
                bail!(self.config.error(
                    &end.domain,
                    format!(
                        "its program has no symbol {name}; define it, as in docs/guides/channel.md"
                    )
                ));
            }
        }
        draft.tell(domain, format!("channel {} leads to attest", end.channel));
        Ok(())
    }

    /// The domain, if the channel's id is free there.
    fn check_end(&self, end: &ChannelEnd) -> Result<usize> {
        let domain = self.domain(&end.domain)?;
        let id = *end.channel.get_ref();
        ensure!(id < 62, self.config.error(&end.channel, "choose a channel below 62"));
        if let Some(used) = self.system.user_of_channel(self.system.element(domain), id) {
            let name = self.system.name(domain);
            let place = self.config.place(&end.channel);
            bail!(
                used.error(format!("this takes channel {id} of {name}; choose another at {place}"))
            );
        }
        Ok(domain)
    }
}

/// The services for whose sake alone HYDRA would drive a device.
fn purpose_of(name: &str) -> Option<&'static str> {
    let mut devices = SPECS.iter().flat_map(|spec| &spec.devices);
    devices.find(|device| device.name == name)?.purpose.as_deref()
}
