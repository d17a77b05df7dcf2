//! Makes HYDRA one more client of an sDDF system's disk, with a partition of its own.

use anyhow::{Result, bail, ensure};
use hydra_protocol::PAGE;
use hydra_sddf::DISK_BUFFER_BYTES;
use hydra_sddf::settings::{Disk, DiskUser, Settings};
use zerocopy::FromZeros;

use super::{Configured, add_map, unknown_layout};
use crate::integrate::application::Application;
use crate::integrate::draft::Draft;

/// The number of entries in a GPT, as every tool makes it.
const MOST_PARTITIONS: u32 = 128;

impl<'a> Application<'a> {
    pub(in crate::integrate) fn block_virtualisers(&self) -> Vec<usize> {
        self.having(Disk::SECTION).collect()
    }

    /// Joins the disk if `attest.toml` has `[disk]`. Returns the virtualiser's name, and its id for
    /// the channel to HYDRA's driver.
    pub(in crate::integrate) fn share_disk(
        &mut self,
        draft: &mut Draft,
    ) -> Result<Option<(&'a str, u8)>> {
        let Some(table) = &self.config.disk else { return Ok(None) };
        let domain = match (&table.get_ref().sddf, &self.block_virtualisers()[..]) {
            (Some(name), _) => self.domain(name)?,
            (None, [only]) => *only,
            (None, []) => bail!(self.config.error(table, "the system has no sDDF disk to share")),
            (None, _) => {
                let fix =
                    "name the block virtualiser of the one that U-Boot loads from, with `sddf`";
                bail!(self.config.error(table, format!("the system has several disks; {fix}")))
            }
        };
        let mut virtualiser = self.settings::<Disk>(domain)?;
        let partition = self.choose_partition(&virtualiser)?;
        let channel = self.add_disk_user(&mut virtualiser, partition, draft)?;
        self.save(&virtualiser, draft)?;

        self.board.shared_partition = Some(partition);
        if self.config.recovery().update {
            // The files' partition follows HYDRA's, and U-Boot counts from one, in hexadecimal.
            let disk = self.board.boot.disk.split(':').next().unwrap_or_default();
            self.board.boot.disk = format!("{disk}:{:x}", partition + 2);
        }
        Ok(Some((virtualiser.element.name(), channel)))
    }

    /// Returns the index of HYDRA's partition. By default it follows the highest that a client has.
    fn choose_partition(&self, virtualiser: &Configured<'a, Disk>) -> Result<u32> {
        let Disk { clients, client_count, driver, .. } = &*virtualiser.settings;
        let element = virtualiser.element;
        let why = "read that way, it has more clients than entries";
        let clients = clients.get(..client_count.get() as usize);
        let clients = clients.ok_or_else(|| unknown_layout::<Disk>(element, why))?;
        for connection in clients.iter().map(|client| &client.connection).chain([driver]) {
            connection.regions.iter().try_for_each(|region| virtualiser.map(region).map(drop))?;
        }

        let taken = Vec::from_iter(clients.iter().map(|client| client.partition.get()));
        let chosen = self.config.disk.as_ref().and_then(|disk| disk.get_ref().partition.as_ref());
        let next = taken.iter().max().map_or(0, |highest| highest.saturating_add(1));
        let partition = chosen.map_or(next, |chosen| *chosen.get_ref());
        let problem = if partition >= MOST_PARTITIONS - 1 {
            format!("HYDRA's `partition` must be below {}", MOST_PARTITIONS - 1)
        } else if taken.contains(&partition) || taken.contains(&(partition + 1)) {
            format!("HYDRA takes this partition and the next, and your clients have {taken:?}")
        } else {
            return Ok(partition);
        };
        Err(chosen.map_or_else(|| element.error(&problem), |at| self.config.error(at, &problem)))
    }

    /// Adds HYDRA as a client, and returns the virtualiser's new channel id.
    fn add_disk_user(
        &self,
        virtualiser: &mut Configured<'a, Disk>,
        partition: u32,
        draft: &mut Draft,
    ) -> Result<u8> {
        let element = virtualiser.element;
        let mut client = DiskUser::new_zeroed();
        client.partition = partition.into();
        let connection = &mut client.connection;
        for (index, kind) in ["description", "requests", "responses"].into_iter().enumerate() {
            let region = format!("hydra_sddf_disk_{kind}");
            draft.add_region(&region, format!(r#"size="{PAGE:#x}""#));
            let place = (self.added_mapping(index), PAGE as u64);
            connection.regions[index] = add_map(element, &region, place, "rw", draft);
        }
        let (region, size) = ("hydra_sddf_disk_buffer", DISK_BUFFER_BYTES as u64);
        connection.physical = self.add_dma_region(region, size, draft)?.into();
        connection.buffer = add_map(element, region, (self.added_mapping(3), size), "rw", draft);
        connection.capacity = 1.into();
        connection.channel = self.free_channel(element)?;

        let Disk { clients, client_count, .. } = &mut *virtualiser.settings;
        let problem = "it has no room for another client; remove one";
        ensure!(client_count.get() < clients.len() as u64, element.error(problem));
        // The virtualiser serves its clients in order, so a busy one could starve any after it.
        clients.rotate_right(1);
        clients[0] = client;
        *client_count += 1;
        draft.note(element, format!("gets HYDRA as a client, with partition {partition}"));
        Ok(client.connection.channel)
    }
}
