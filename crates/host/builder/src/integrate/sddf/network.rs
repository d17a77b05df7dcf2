//! Makes HYDRA one more client of an sDDF system's network.

use anyhow::{Result, bail, ensure};
use hydra_manifest::SharedNic;
use hydra_sddf::settings::{Connection, Driver, Mapping, Receive, Sender, Settings, Transmit};
use hydra_sddf::{BUFFER_BYTES, Queue, SEND_BUFFERS};
use zerocopy::{FromZeros, IntoBytes};

use super::{Configured, add_map, unknown_layout};
use crate::description::Element;
use crate::integrate::application::Application;
use crate::integrate::draft::Draft;

/// The largest queue that sDDF's 16-bit counts allow.
const LARGEST_QUEUE: u64 = 1 << 15;

/// On a board whose name starts with one of these, sDDF has the network card fill in checksums.
const FILL_CHECKSUMS: [&str; 8] =
    ["hifive", "imx8m", "kria", "maaxboard", "odroid", "star64", "ultra96", "zcu102"];

/// The virtualisers that HYDRA's copier is connected to.
pub struct Virtualisers<'a> {
    /// Each virtualiser's name, and its id for the channel to the copier.
    pub receive: (&'a str, u8),
    pub transmit: (&'a str, u8),
    /// The memory region of the buffers that the network card writes.
    pub receive_data: &'a str,
}

impl<'a> Application<'a> {
    /// Returns the domains that drive a network card for sDDF.
    pub(in crate::integrate) fn sddf_drivers(&self) -> Vec<usize> {
        self.having(Driver::SECTION).collect()
    }

    pub(in crate::integrate) fn join_sddf(
        &self,
        driver: usize,
        draft: &mut Draft,
    ) -> Result<Virtualisers<'a>> {
        let mut driver = self.settings::<Driver>(driver)?;
        let mut receive =
            self.peer::<Receive>(&driver, &driver.settings.receive, |own| &own.driver)?;
        let mut transmit =
            self.peer::<Transmit>(&driver, &driver.settings.transmit, |own| &own.driver)?;
        self.declare_macs(&receive, draft)?;
        let virtualisers = Virtualisers {
            receive_data: receive.map(&receive.settings.data)?.text("mr")?,
            receive: (receive.element.name(), self.add_receiver(&mut receive, draft)?),
            transmit: (transmit.element.name(), self.add_sender(&mut transmit, draft)?),
        };
        self.make_room_to_send(&mut driver, &mut transmit, draft)?;

        let board = &self.board.microkit_board;
        let fills_checksums = FILL_CHECKSUMS.iter().any(|start| board.starts_with(start)).into();
        let nic = SharedNic { receive_buffers: receive.settings.driver.capacity, fills_checksums };
        let file = draft.add_file("hydra_sddf_nic.bin".into(), nic.as_bytes())?;
        draft.add_region("hydra_sddf_nic", format!(r#"prefill_path="{file}""#));
        self.save(&driver, draft)?;
        self.save(&receive, draft)?;
        self.save(&transmit, draft)?;
        Ok(virtualisers)
    }

    /// Returns where a domain sees a field of its settings.
    pub(super) fn address_in<S: Settings>(&self, configured: &Configured<S>, field: &[u8]) -> u64 {
        let (section, _) = self.programs[configured.domain].section(S::SECTION).unwrap_or_default();
        section + (field.as_ptr().addr() - configured.settings.as_bytes().as_ptr().addr()) as u64
    }

    /// Adds HYDRA as a client of the receive virtualiser, and returns the latter's new channel id.
    fn add_receiver(&self, receive: &mut Configured<'a, Receive>, draft: &mut Draft) -> Result<u8> {
        let element = receive.element;
        let own = &mut *receive.settings;
        // Any number of the card's buffers may be on their way to one client.
        let connection = self.connect(element, "rx", own.driver.capacity.get(), draft)?;
        let index = usize::from(own.client_count);
        let client = next_client(&mut own.clients, &mut own.client_count, element)?;
        client.connection = connection;
        client.mac_count = 1;

        let mac = self.address_in(receive, &receive.settings.clients[index].macs[0]);
        draft.append(element, format!(r#"<hydra:mac vaddr="{mac:#x}"/>"#), element.place());
        draft.note(element, "gets HYDRA as a client, with each device's own MAC address");
        Ok(connection.channel)
    }

    /// Adds HYDRA as a client of the transmit virtualiser, and returns the latter's new channel id.
    fn add_sender(&self, transmit: &mut Configured<'a, Transmit>, draft: &mut Draft) -> Result<u8> {
        let element = transmit.element;
        let own = &mut *transmit.settings;
        let size = u64::from(SEND_BUFFERS) * BUFFER_BYTES as u64;
        let physical = self.add_dma_region("hydra_sddf_tx_data", size, draft)?;

        let mut client = Sender::new_zeroed();
        client.connection = self.connect(element, "tx", SEND_BUFFERS, draft)?;
        client.region_count = 1;
        let buffers = &mut client.regions[0];
        buffers.data =
            add_map(element, "hydra_sddf_tx_data", (self.added_mapping(2), size), "r", draft);
        buffers.physical = physical.into();
        buffers.count = u32::from(SEND_BUFFERS).into();
        *next_client(&mut own.clients, &mut own.client_count, element)? = client;
        draft.note(element, format!("gets HYDRA as a client, with buffers at {physical:#x}"));
        Ok(client.connection.channel)
    }

    /// Gives a virtualiser two new queues and a channel.
    fn connect(
        &self,
        domain: Element<'a>,
        side: &str,
        capacity: u16,
        draft: &mut Draft,
    ) -> Result<Connection> {
        let mut connection = Connection::new_zeroed();
        let size = queue_size(capacity.into());
        for (index, kind) in ["free", "active"].into_iter().enumerate() {
            let region = format!("hydra_sddf_{side}_{kind}");
            draft.add_region(&region, format!(r#"size="{size:#x}""#));
            connection.queues[index] =
                add_map(domain, &region, (self.added_mapping(index), size), "rw", draft);
        }
        connection.channel = self.free_channel(domain)?;
        connection.capacity = capacity.into();
        Ok(connection)
    }

    /// Grows the queues between the driver and the transmit virtualiser if needed. The virtualiser
    /// assumes that they have room for all its clients' buffers.
    fn make_room_to_send(
        &self,
        driver: &mut Configured<'a, Driver>,
        transmit: &mut Configured<'a, Transmit>,
        draft: &mut Draft,
    ) -> Result<()> {
        let old = transmit.settings.driver.capacity;
        let new = transmit.settings.buffers().next_power_of_two();
        if new <= old.get().into() {
            return Ok(());
        }
        let problem =
            format!("its queues have no room for {SEND_BUFFERS} more buffers; give a client fewer");
        ensure!(new <= LARGEST_QUEUE, transmit.element.error(problem));
        for index in 0..2 {
            // Something else is mapped right after each queue, so a queue must move in order to
            // grow.
            let moved = Mapping {
                address: self.added_mapping(3 + index).into(),
                size: queue_size(new).into(),
            };
            let maps = [
                driver.map(&driver.settings.transmit.queues[index])?,
                transmit.map(&transmit.settings.driver.queues[index])?,
            ];
            maps.iter().for_each(|map| draft.set(*map, "vaddr", format!("{:#x}", moved.address)));
            if let Some(region) = self.system.region(maps[0].text("mr")?) {
                draft.set(region, "size", format!("{:#x}", moved.size));
            }
            for end in [&mut driver.settings.transmit, &mut transmit.settings.driver] {
                end.queues[index] = moved;
                end.capacity = (new as u16).into();
            }
        }
        draft.note(driver.element, format!("its transmit queues grow from {old} entries to {new}"));
        Ok(())
    }

    /// Finds the virtualiser at the other end of one of the driver's connections.
    fn peer<S: Settings>(
        &self,
        driver: &Configured<'a, Driver>,
        connection: &Connection,
        other_end: fn(&S) -> &Connection,
    ) -> Result<Configured<'a, S>> {
        let regions = |maps: [Result<Element<'a>>; 2]| -> Result<Vec<_>> {
            maps.into_iter().map(|map| map?.text("mr")).collect()
        };
        let queues = regions(connection.queues.each_ref().map(|queue| driver.map(queue)))?;
        let shares_them = |domain: &usize| self.system.element(*domain).maps(queues[0]).count() > 0;
        let Some(domain) = self.having(S::SECTION).find(shares_them) else {
            let problem =
                format!("no domain with {} shares its queues; or {}", S::SECTION, S::ALTERNATIVE);
            bail!(driver.element.error(problem));
        };
        let peer = self.settings::<S>(domain)?;
        let end = other_end(&peer.settings);
        ensure!(
            regions(end.queues.each_ref().map(|queue| peer.map(queue)))? == queues
                && end.capacity == connection.capacity
                && end.capacity.get().is_power_of_two()
                && self.system.user_of_channel(peer.element, end.channel).is_some(),
            unknown_layout::<S>(peer.element, "read that way, it does not agree with the driver's")
        );
        Ok(peer)
    }
}

/// Counts one more client, and returns its entry.
fn next_client<'c, C: FromZeros>(
    clients: &'c mut [C],
    count: &mut u8,
    domain: Element,
) -> Result<&'c mut C> {
    let client = clients.get_mut(usize::from(*count));
    let client =
        client.ok_or_else(|| domain.error("it has no room for another client; remove one"))?;
    *count += 1;
    client.zero();
    Ok(client)
}

fn queue_size(capacity: u64) -> u64 {
    Queue::bytes_for(capacity as usize).next_multiple_of(hydra_protocol::PAGE) as u64
}
