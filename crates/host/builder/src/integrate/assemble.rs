//! Puts the edited description together with those of HYDRA's domains that the application needs.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::application::Application;
use super::config::{ChannelEnd, attributes};
use super::devices::{Carrier, Devices};
use super::draft::{Description, Draft};
use super::schedule::Schedule;
use crate::board::GENERIC;
use crate::description::{Element, MAX_DOMAINS};
use crate::domains::{Composition, End, INSPECTOR, Naming, RECOVERY, VAULT, holds};

/// The size of the snapshot space, unless `attest.toml` sets it.
const SNAPSHOT_MIB: u8 = 4;

impl Application<'_> {
    /// Finishes the description, and returns it with the list of changes.
    pub(super) fn assemble(
        &self,
        mut draft: Draft,
        devices: &Devices,
        schedule: &Schedule,
        children: &[Element],
    ) -> Result<(Description, Vec<String>)> {
        for (id, child) in children.iter().enumerate() {
            draft.set(*child, "id", id);
            draft.note(*child, "gets hydra-fault-handler as its parent");
        }
        let domains = self.compose(devices, schedule)?;
        let names = domains.names();
        let room = MAX_DOMAINS - names.len();
        if let Some(excess) = self.system.domains.get(room) {
            let problem =
                format!("with HYDRA's there is room for {room} domains; merge or remove some");
            bail!(excess.element.error(problem));
        }
        draft.changes.push(format!("new domains: {}", names.join(", ")));

        // Copy the description without the children, which move into the fault handler.
        let mut out = Description::default();
        let mut done = 0;
        for child in children {
            draft.copy(done..child.node.range().start, &mut out);
            done = child.node.range().end;
        }
        let end = self.system.root.node.last_child().map_or(done, |last| last.range().end);
        draft.copy(done..end, &mut out);
        out.push("\n  <!-- What hydra-image integrate has added. -->\n", None);
        let policy = self.config.on_locked_write.as_ref();
        out.push(&domains.open_fault_handler(), policy.map(|name| self.config.place(name)));
        for child in children {
            out.push("    ", None);
            draft.copy(child.node.range(), &mut out);
            out.push("\n", None);
        }
        // An error in one of these elements names the table that asked for the element.
        let config = &self.config;
        let origins = [
            ("<hydra:recovery ", config.recovery.as_ref().map(|table| config.place(table))),
            ("<hydra:vault ", config.vault.as_ref().map(|table| config.place(table))),
            ("<hydra:vault_client ", config.linux.as_ref().map(|table| config.place(table))),
        ];
        for line in domains.other_domains(children.len()).split_inclusive('\n') {
            let origin = origins.iter().find(|(tag, _)| line.contains(tag));
            out.push(line, origin.and_then(|(_, place)| place.clone()));
        }
        out.push(&(domains.channels() + &domains.regions()), None);
        draft.regions.iter().for_each(|region| out.push(&format!("  {region}\n"), None));
        out.push("</system>\n", None);
        Ok((out, draft.changes))
    }

    fn compose<'c>(
        &'c self,
        devices: &'c Devices,
        schedule: &'c Schedule,
    ) -> Result<Composition<'c>> {
        let mut facts: BTreeSet<_> = devices.driven.iter().map(String::as_str).collect();
        facts.extend(matches!(devices.carrier, Carrier::Sddf(_)).then_some("sddf"));
        facts.extend(devices.lender.map(|_| "sddf-disk"));
        facts.extend((self.board.family == GENERIC).then_some(GENERIC));
        facts.extend(self.board.boot.seed.then_some("seed"));
        facts.extend(self.config.boot_id.is_none().then_some("own-boot-id"));
        let recovery = self.config.recovery_attributes();
        facts.extend(recovery.as_ref().map(|_| RECOVERY));
        let vault = self.config.vault.as_ref().map(|vault| vault.get_ref());
        facts.extend(vault.map(|_| VAULT));
        facts.extend(self.config.checks_live_state().then_some(INSPECTOR));
        let mut domains = Composition::new(Naming::Prefixed, facts.clone(), |spec| {
            let place = spec.integrated.as_ref().filter(|place| holds(&place.when, &facts))?;
            Some((schedule.priority(place.band, place.rank), schedule.budget(spec)))
        });
        domains.partition = schedule.partition;
        domains.recovery = recovery.unwrap_or_default();
        domains.vault =
            attributes([("rehash_seconds", vault.and_then(|vault| vault.rehash_seconds))]);
        if let Some(linux) = self.config.linux.as_ref().map(|linux| linux.get_ref()) {
            let (items, bytes) = hydra_token::QUOTA;
            domains.token = attributes([
                ("items", linux.items.or(Some(items))),
                ("bytes", linux.bytes.or(Some(bytes))),
            ]);
        }
        if let Some(policy) = &self.config.on_locked_write {
            domains.on_locked_write = policy.get_ref();
        }
        let snapshot_mib = self.config.snapshot_mib.unwrap_or(SNAPSHOT_MIB).max(1);
        domains.sizes.insert("snapshot", u64::from(snapshot_mib) << 20);

        let end = |channel: &'static str, (domain, id): (&str, u8)| End {
            channel,
            domain: domain.into(),
            id,
            pp: false,
            notify: true,
            listens: true,
            purpose: None,
        };
        let declared = |end: &ChannelEnd| {
            anyhow::Ok((self.system.name(self.domain(&end.domain)?), *end.channel.get_ref()))
        };
        match &devices.carrier {
            Carrier::Nic => {}
            Carrier::Sddf(virtualisers) => {
                domains.borrowed_regions.insert("sddf_rx_data", virtualisers.receive_data);
                domains.other_ends.push(end("sddf_receive", virtualisers.receive));
                domains.other_ends.push(end("sddf_transmit", virtualisers.transmit));
            }
            Carrier::Channel(carrier) => {
                domains.other_ends.push(end("datagrams", declared(carrier)?))
            }
        }
        domains.other_ends.extend(devices.lender.map(|lender| end("sddf_disk", lender)));
        if let Some(source) = &self.config.boot_id {
            domains.other_ends.push(End { notify: false, ..end("boot_id", declared(source)?) });
        }
        Ok(domains)
    }
}
