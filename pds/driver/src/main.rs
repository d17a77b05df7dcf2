//! The domain that drives the devices that can do DMA: network card, disk and entropy source.
//!
//! DMA reaches all of RAM, so this domain is trusted. It copies frames and never looks into them.
#![no_std]
#![no_main]

mod disk;
mod lending;

use hydra_block::backup::Backup;
use hydra_block::{BlockDevice, ENTROPY};
use hydra_boot_id::{BootId, COUNTER_SECTORS, Salt};
use hydra_drivers::Entropy;
use hydra_drivers::board::{self, Nic};
use hydra_events::{Event, EventRing};
use hydra_identity::{Record, Settings};
use hydra_manifest::{Hardware, Seed};
use hydra_microkit::{Channel, Domain, Mapping, Message, mapping};
use hydra_peripherals::entropy;
use hydra_ring::{FRAME_BYTES, FrameRing};

use disk::Disk;
use lending::{RecoveryLoan, VaultLoan};

hydra_microkit::channels!();
hydra_microkit::domain!(Driver);

struct Driver {
    boot_id: Option<BootId>,
    nic: Option<Nic>,
    disk: Option<Disk>,
    recovery_loan: Option<RecoveryLoan>,
    vault_loan: Option<VaultLoan>,
    /// The vault's share of the entropy, until the vault has taken it.
    seed: Option<[Salt; 2]>,
    /// The rings to and from net, or `None` if the application has the network card.
    rings: Option<(FrameRing<'static>, FrameRing<'static>)>,
    buffer: [u8; FRAME_BYTES],
    events: EventRing<'static>,
    /// What the console was last told about the link.
    reported_link: Option<Event>,
}

impl Domain for Driver {
    fn init() -> Self {
        let settings: Option<&Settings> =
            mapping!(optional "network").and_then(|page| page.into_constant::<Record>().open());
        let hardware = mapping!("hardware").into_constant();
        let draws = board::entropy(hardware).or_else(from_boot_loader);
        let mut disk = board::disk(hardware).map(Disk::Own).or_else(Disk::shared);
        let boot_id = boot_id(hardware, &mut disk, draws.map(|[salts, _]| salts));
        let nic = settings.and_then(|settings| board::nic(hardware, settings.mac));
        let received = mapping!(optional "received").map(Mapping::into_shared).map(FrameRing::new);
        let to_send = mapping!(optional "to_send").map(Mapping::into_shared).map(FrameRing::new);
        let vault_loan = VaultLoan::new(hardware, &mut disk);
        // A disk on which HYDRA keeps nothing is not written at all.
        if vault_loan.is_some() || boot_id.is_some_and(|id| id.count != 0) {
            Backup::find_or_claim(&mut disk, hardware.vault_sectors[0].get().into());
        }
        let mut driver = Self {
            boot_id,
            nic,
            recovery_loan: RecoveryLoan::new(hardware),
            vault_loan,
            disk,
            seed: draws.map(|[_, seed]| seed),
            rings: received.zip(to_send),
            buffer: [0; _],
            events: EventRing::new(mapping!("events").into_shared()),
            // Without settings, do not report a missing card: either the application has the card,
            // or attest reports that there is no identity.
            reported_link: settings.is_none().then_some(Event::NoNetworkCard),
        };
        driver.follow_link();
        driver
    }

    fn notified(&mut self, channel: Channel) {
        if channel == channels::DRIVER_TICK {
            self.follow_link();
        }
        let (Some(nic), Some((to_net, from_net))) = (&mut self.nic, self.rings) else { return };
        if ![channels::DRIVER_TICK, channels::FRAMES, channels::SDDF_DISK].contains(&channel) {
            nic.acknowledge();
            channel.ack_irq();
        }
        // Move one frame each way at a time, so that a flood one way cannot block the other.
        loop {
            let received = nic.receive(&mut self.buffer).map(|frame| to_net.push(0, frame));
            let sent = from_net.pop(&mut self.buffer).map(|(_, frame)| nic.send(frame));
            if received.is_some() {
                channels::FRAMES.notify();
            } else if sent.is_none() {
                break;
            }
        }
    }

    fn called(&mut self, channel: Channel, message: Message) -> Message {
        let disk = &mut self.disk;
        let reply = match channel {
            channels::DISK => {
                self.recovery_loan.as_ref().and_then(|loan| loan.serve(disk, message))
            }
            channels::VAULT_DEVICES if message.label == ENTROPY => {
                self.seed.take().as_ref().map(Message::with_value)
            }
            channels::VAULT_DEVICES => {
                self.vault_loan.as_mut().and_then(|loan| loan.serve(disk, message))
            }
            _ => self.boot_id.as_ref().map(Message::with_value),
        };
        reply.unwrap_or_default()
    }
}

impl Driver {
    fn follow_link(&mut self) {
        let event = match self.nic.as_mut().map(Nic::follow_link) {
            None => Event::NoNetworkCard,
            Some(None) => Event::NoLink,
            Some(Some(link)) => {
                Event::Link { megabits: link.megabits, full_duplex: link.full_duplex }
            }
        };
        if self.reported_link.replace(event) != Some(event) {
            self.events.push(event);
            channels::DRIVER_EVENTS.notify();
        }
    }
}

fn from_boot_loader() -> Option<Entropy> {
    let draws = mapping!(optional "seed")?.into_constant::<Seed>().draws()?;
    Some([entropy::from_seed(draws, b"boot id")?, entropy::from_seed(draws, b"vault")?])
}

/// Makes this boot's id, and keeps a copy of the counter in the disk's backup area if it has one.
fn boot_id(
    hardware: &Hardware,
    disk: &mut Option<Disk>,
    salts: Option<[Salt; 2]>,
) -> Option<BootId> {
    let disk = if hardware.has_counter != 0 { disk } else { &mut None };
    let first = hardware.counter_sector.get().into();
    match Backup::find(disk, hardware.vault_sectors[0].get().into()) {
        Some(backup) => hydra_boot_id::next_with_backup(disk, first, backup.counter(), salts),
        None => hydra_boot_id::next(&mut disk.partition(first, COUNTER_SECTORS), salts),
    }
}
