//! Makes HYDRA one more client of an sDDF system's network. `docs/guides/sddf.md` is the guide.
//!
//! This module does to the finished build what `sdfgen` would have done for another client: it adds
//! queues and channels to the description, and an entry to each virtualiser's settings. The
//! settings are changed in copies of the programs.

use anyhow::{Result, bail, ensure};
use hydra_manifest::SharedNic;
use hydra_sddf::settings::{
    self, Connection, Driver, Mapping, NETWORK_MAGIC, Receive, Sender, Settings, Transmit,
};
use hydra_sddf::{BUFFER_BYTES, Queue, SEND_BUFFERS};
use zerocopy::{FromZeros, IntoBytes};

use super::application::Application;
use super::draft::Draft;
use crate::description::{Element, escaped};

/// The room for each mapping that is added to the application's domains.
const STRIDE: u64 = 1 << 28;

/// The largest queue that sDDF's 16-bit counts allow.
const LARGEST_QUEUE: u64 = 1 << 15;

/// The virtualisers that HYDRA's copier is connected to.
pub struct Virtualisers<'a> {
    /// Each virtualiser's name, and its id for the channel to the copier.
    pub receive: (&'a str, u8),
    pub transmit: (&'a str, u8),
    /// The memory region of the buffers that the network card writes.
    pub receive_data: &'a str,
}

/// A domain's settings, as they are being changed.
struct Configured<'a, S> {
    domain: usize,
    element: Element<'a>,
    settings: Box<S>,
}

impl<'a> Application<'a> {
    /// Returns the domains that drive a network card for sDDF.
    pub(super) fn sddf_drivers(&self) -> Vec<usize> {
        self.having(Driver::SECTION).collect()
    }

    pub(super) fn join_sddf(&self, driver: usize, draft: &mut Draft) -> Result<Virtualisers<'a>> {
        let mut driver = self.settings::<Driver>(driver)?;
        let mut receive =
            self.peer::<Receive>(&driver, &driver.settings.receive, |own| &own.driver)?;
        let mut transmit =
            self.peer::<Transmit>(&driver, &driver.settings.transmit, |own| &own.driver)?;
        let virtualisers = Virtualisers {
            receive_data: receive.map(&receive.settings.data)?.text("mr")?,
            receive: (receive.element.name(), self.add_receiver(&mut receive, draft)?),
            transmit: (transmit.element.name(), self.add_sender(&mut transmit, draft)?),
        };
        self.make_room_to_send(&mut driver, &mut transmit, draft)?;

        // Of sDDF's drivers for HYDRA's boards, all but virtio's have the card fill in checksums.
        let fills_checksums = (!self.board.family.starts_with("virt")).into();
        let nic = SharedNic { receive_buffers: receive.settings.driver.capacity, fills_checksums };
        let file = draft.add_file("hydra_sddf_nic.bin".into(), nic.as_bytes())?;
        draft.add_region("hydra_sddf_nic", format!(r#"prefill_path="{file}""#));
        self.save(&driver, draft)?;
        self.save(&receive, draft)?;
        self.save(&transmit, draft)?;
        Ok(virtualisers)
    }

    /// Adds HYDRA as a client of the receive virtualiser, and returns the latter's new channel id.
    fn add_receiver(&self, receive: &mut Configured<'a, Receive>, draft: &mut Draft) -> Result<u8> {
        let element = receive.element;
        let own = &mut *receive.settings;
        // Any number of the card's buffers may be on their way to one client.
        let connection = self.connect(element, "rx", own.driver.capacity.get(), draft)?;
        let start = own.as_bytes().as_ptr().addr();
        let client = next_client(&mut own.clients, &mut own.client_count, element)?;
        client.connection = connection;
        client.mac_count = 1;

        let (section, _) =
            self.programs[receive.domain].section(Receive::SECTION).unwrap_or_default();
        let mac = section + (client.macs.as_ptr().addr() - start) as u64;
        draft.append(element, format!(r#"<hydra:mac vaddr="{mac:#x}"/>"#), element.place());
        draft.note(element, "gets HYDRA as a client, with each device's own MAC address");
        Ok(connection.channel)
    }

    /// Adds HYDRA as a client of the transmit virtualiser, and returns the latter's new channel id.
    fn add_sender(&self, transmit: &mut Configured<'a, Transmit>, draft: &mut Draft) -> Result<u8> {
        let element = transmit.element;
        let own = &mut *transmit.settings;
        let size = u64::from(SEND_BUFFERS) * BUFFER_BYTES as u64;
        let near = self.board.devices.get("dma").and_then(|dma| dma.memory);
        let physical = self.free_ram_near(near.unwrap_or(self.board.boot.identity))?;
        let attributes = format!(r#"size="{size:#x}" phys_addr="{physical:#x}""#);
        draft.add_region("hydra_sddf_tx_data", attributes);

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
        let free = self.system.free_channels(domain).next();
        connection.channel = free.ok_or_else(|| {
            domain.error("HYDRA needs a channel here, and all are taken; remove a client")
        })?;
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

    fn added_mapping(&self, index: usize) -> u64 {
        self.board.architecture.addresses().sddf_queues + index as u64 * STRIDE
    }

    fn having(&self, section: &'static str) -> impl Iterator<Item = usize> {
        (0..self.programs.len())
            .filter(move |domain| self.programs[*domain].section(section).is_some())
    }

    fn settings<S: Settings>(&self, domain: usize) -> Result<Configured<'a, S>> {
        let program = &self.programs[domain];
        let element = self.system.element(domain);
        let Some((_, in_file)) = program.section(S::SECTION) else {
            let fix = "name sDDF's Ethernet driver";
            bail!(element.error(format!("{} has no {}; {fix}", element.name(), S::SECTION)));
        };
        let bytes = &program.file[in_file];
        let Ok(settings) = S::read_from_bytes(bytes) else {
            let why = format!("it has {} bytes, and not {}", bytes.len(), size_of::<S>());
            return Err(unknown_layout::<S>(element, &why));
        };
        let why = "it does not start with sDDF's mark, as if the build had not filled it in";
        ensure!(bytes.starts_with(NETWORK_MAGIC), unknown_layout::<S>(element, why));
        Ok(Configured { domain, element, settings: Box::new(settings) })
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
            let problem = format!("no domain with {} shares its queues; {INSTEAD}", S::SECTION);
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

    /// Gives the domain a copy of its program, with the changed settings.
    fn save<S: Settings>(&self, configured: &Configured<S>, draft: &mut Draft) -> Result<()> {
        let domain = configured.domain;
        let program = &self.programs[configured.domain];
        let mut file = program.file.clone();
        let (_, in_file) = program.section(S::SECTION).unwrap_or_default();
        file[in_file].copy_from_slice(configured.settings.as_bytes());
        let path = draft.add_file(format!("hydra_program_{domain}.elf"), &file)?;
        draft.set(self.system.domains[domain].image, "path", path);
        Ok(())
    }
}

impl<'a, S: Settings> Configured<'a, S> {
    /// Finds the `<map>` that the settings refer to. Finding it also shows that the settings have
    /// the layout that HYDRA expects.
    fn map(&self, mapping: &Mapping) -> Result<Element<'a>> {
        let address = mapping.address.get();
        let found =
            self.element.children("map").find(|map| map.number("vaddr").ok() == Some(address));
        let why = format!(
            "read that way, it refers to {address:#x}, where this description maps nothing"
        );
        found.ok_or_else(|| unknown_layout::<S>(self.element, &why))
    }
}

const INSTEAD: &str = "or have a client carry the datagrams, as in docs/guides/channel.md";

fn unknown_layout<S: Settings>(domain: Element, why: &str) -> anyhow::Error {
    let name = domain.name();
    let section = S::SECTION;
    let version = settings::VERSION;
    domain.error(format!(
        "{section} of {name} is not laid out as in sDDF {version}, the one layout that HYDRA knows: {why}; \
         build the system with that version, {INSTEAD}"
    ))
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

fn add_map(
    domain: Element,
    region: &str,
    (address, size): (u64, u64),
    perms: &str,
    draft: &mut Draft,
) -> Mapping {
    let map = format!(r#"<map mr="{}" vaddr="{address:#x}" perms="{perms}"/>"#, escaped(region));
    draft.append(domain, map, domain.place());
    Mapping { address: address.into(), size: size.into() }
}

fn queue_size(capacity: u64) -> u64 {
    Queue::bytes_for(capacity as usize).next_multiple_of(hydra_protocol::PAGE) as u64
}
