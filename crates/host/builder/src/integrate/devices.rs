//! Decides which devices HYDRA drives, and what stands in for those that the application keeps.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use hydra_channel::RING_BYTES;
use hydra_protocol::Service;

use super::application::Application;
use super::config::{ChannelEnd, Network, means};
use super::draft::Draft;
use super::sddf::Virtualisers;
use crate::board::LINK;
use crate::capdl::LARGE_FRAME;
use crate::description::{Element, is_needed};
use crate::domains::SPECS;

/// The devices that HYDRA drives, and its way to the network.
pub struct Devices<'a> {
    pub driven: BTreeSet<String>,
    pub carrier: Carrier<'a>,
    /// The name of the block virtualiser that lends HYDRA a partition, and its id for the channel.
    pub lender: Option<(&'a str, u8)>,
}

/// How datagrams reach attest.
pub enum Carrier<'a> {
    /// HYDRA drives the network card.
    Nic,
    /// HYDRA is a client of the application's sDDF virtualisers.
    Sddf(Virtualisers<'a>),
    /// The application's own network stack passes the datagrams on.
    Channel(ChannelEnd),
}

impl<'a> Application<'a> {
    pub(super) fn share_devices(&mut self, draft: &mut Draft) -> Result<Devices<'a>> {
        let mut driven: BTreeSet<_> =
            self.board.devices.keys().filter(|name| self.is_wanted(name)).cloned().collect();
        for kept in &self.config.keeps {
            let name = kept.get_ref().trim();
            let is_known = ["nic", "disk", "rng", "timer", "uart", "watchdog"].contains(&name);
            let problem = "it can keep nic, disk, rng, timer, uart and watchdog";
            ensure!(is_known, self.config.error(kept, problem));
            driven.remove(name);
        }
        let lender = self.share_disk(draft)?;
        if lender.is_some() || self.config.keeps.iter().any(|kept| means(kept, "disk")) {
            // The ODROID-C4 calls its disk `card`.
            driven.retain(|name| name != "disk" && name != "card");
        }
        self.leave_to_linux(&mut driven, draft)?;
        // HYDRA needs no memory for DMA unless it drives a device that does DMA.
        if ["nic", "disk", "rng"].into_iter().all(|name| !driven.contains(name)) {
            driven.retain(|name| name != "dma" && name != "descriptors");
        }
        self.share_pages(&driven, draft)?;

        let network = self.config.network.as_ref().map(|network| network.get_ref());
        if let (Some(source), Some(Network { domain: Some(domain), channel: Some(channel), .. })) =
            (&self.config.boot_id, network)
        {
            let is_one = self.domain(&source.domain)? == self.domain(domain)?
                && source.channel.get_ref() == channel.get_ref();
            let problem = "[network] has this channel; choose another";
            ensure!(!is_one, self.config.error(&source.channel, problem));
        }
        if let Some(end) = &self.config.boot_id {
            let domain = self.system.element(self.check_end(end)?);
            let id = &end.channel;
            draft.note(domain, format!("is trusted to give the boot id, on channel {id}"));
        } else if !(driven.contains("disk")
            || driven.contains("rng")
            || lender.is_some()
            || self.board.boot.seed)
        {
            bail!(
                "{}: the application keeps every source of a boot id, so it must give one; add [boot-id], as in docs/guides/channel.md",
                self.config.path().display()
            );
        }
        Ok(Devices { carrier: self.carrier(driven.contains("nic"), draft)?, driven, lender })
    }

    /// Takes the link and gives up the serial port if the file has `[linux]`, and otherwise leaves
    /// the link alone.
    fn leave_to_linux(&self, driven: &mut BTreeSet<String>, draft: &mut Draft) -> Result<()> {
        let Some(linux) = &self.config.linux else {
            driven.remove(LINK);
            return Ok(());
        };
        let problem = if !driven.contains(LINK) {
            "this board has no link to a Linux; qemu_virt_riscv64 has one"
        } else if !driven.contains("uart") {
            "Linux has the serial port, so your system cannot keep the uart"
        } else if !driven.contains("rng") {
            "the token needs HYDRA's entropy, so your system cannot keep the rng"
        } else if !driven.contains("disk") {
            "the token keeps its PINs on HYDRA's card, so your system cannot keep the disk"
        } else if self.config.services().has(Service::Update) {
            "U-Boot does not start the two systems, so they cannot be updated; take `update` out"
        } else {
            driven.remove("uart");
            draft.changes.push("Linux gets the serial port, and a link to the vault".into());
            return Ok(());
        };
        Err(self.config.error(linux, problem))
    }

    /// Returns whether HYDRA takes a device of the board, unless the application keeps it.
    fn is_wanted(&self, name: &str) -> bool {
        let services = self.config.services();
        let has_vault = self.config.vault.is_some();
        name != "timer"
            && purpose_of(name)
                .is_none_or(|words| is_needed(words, services, has_vault).unwrap_or(false))
    }

    /// Returns the element that shows the application to drive a device that HYDRA would take.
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
        // A domain that maps a shared page may want another device in it. In that case only an
        // interrupt shows that it drives this one.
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
            let page = |name: &str| self.board.devices[name].shared_page(&self.system);
            let is_inside = |name: &&String| page(name).is_some_and(|page| place.contains(&page));
            let inside = Vec::from_iter(driven.iter().filter(is_inside).cloned()).join(" and ");
            if !inside.is_empty() {
                let change =
                    format!("also holds HYDRA's {inside}, which your domains must leave alone");
                draft.note(region, change);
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
        let problem = r#"add "nic" to `keeps`, or remove [network]"#;
        ensure!(!has_nic, self.config.error(network, problem));
        match network.get_ref() {
            Network { sddf: Some(driver), domain: None, channel: None, .. } => {
                self.join_sddf(self.domain(driver)?, draft).map(Carrier::Sddf)
            }
            Network {
                sddf: None,
                domain: Some(domain),
                channel: Some(channel),
                per_device_macs,
                built_in_macs,
            } if per_device_macs.is_empty() && built_in_macs.is_empty() => {
                let end = ChannelEnd { domain: domain.clone(), channel: channel.clone() };
                self.connect_network(&end, draft).map(|()| Carrier::Channel(end))
            }
            _ => bail!(self.config.error(
                network,
                "give either `sddf`, or `domain` and `channel`; the lists of MAC addresses need `sddf`"
            )),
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
                draft.note(domain, format!("maps {name} at {vaddr:#x}"));
            } else if perms == "rw" {
                let fix = "define it, as in docs/guides/channel.md";
                let problem = format!("its program has no symbol {name}; {fix}");
                bail!(self.config.error(&end.domain, problem));
            }
        }
        draft.note(domain, format!("channel {} leads to attest", end.channel));
        Ok(())
    }

    /// Checks that the channel id is free in the named domain, and returns that domain's index.
    fn check_end(&self, end: &ChannelEnd) -> Result<usize> {
        let domain = self.domain(&end.domain)?;
        let id = *end.channel.get_ref();
        ensure!(id < 62, self.config.error(&end.channel, "choose a channel below 62"));
        if let Some(used) = self.system.user_of_channel(self.system.element(domain), id) {
            let name = self.system.name(domain);
            let place = self.config.place(&end.channel);
            let problem = format!("this takes channel {id} of {name}; choose another at {place}");
            bail!(used.error(problem));
        }
        Ok(domain)
    }
}

/// Returns the services that need a device, or `None` if every image uses it.
fn purpose_of(name: &str) -> Option<&'static str> {
    let mut devices = SPECS.iter().flat_map(|spec| &spec.devices);
    devices.find(|device| device.name == name)?.purpose.as_deref()
}
