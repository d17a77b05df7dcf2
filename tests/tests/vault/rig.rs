//! A simulated device whose vault has two clients.

use hydra_block::{BlockDevice, Sector};
use hydra_files::{Coverage, Reference, VaultOffer};
use hydra_manifest::Profile;
use hydra_protocol::DeviceKey;
use hydra_recovery::card::AREA;
pub use hydra_sim::Device;
use hydra_sim::{example_release, example_vault};
pub use hydra_tests::scripted_client::Answer;
use hydra_vault_client::Entry;
pub use hydra_vault_client::{Error, Flags, Kind, Request};

pub const WORKLOAD: usize = 0;
pub const OTHER: usize = 1;
pub const TABLES: u64 = 0x2000_0000;

pub fn release(version: u64, change: impl FnOnce(&mut VaultOffer)) -> Reference {
    let mut offer = example_vault(&["workload", "other"]);
    offer.clients.iter_mut().for_each(|client| client.clean = true);
    change(&mut offer);
    // The other client maps the workload's `config` too.
    let mut coverage = Coverage::default();
    coverage.shared.insert("other".into(), [1].into());
    example_release(8, version).with_coverage(coverage).with_vault(Some(offer))
}

pub fn device_with(change: impl FnOnce(&mut VaultOffer)) -> Device {
    boot(release(0, change))
}

pub fn boot(reference: Reference) -> Device {
    Device::new(DeviceKey::new([7; _]), std::sync::Arc::new(reference), Profile::RESEARCH, [1; _])
}

pub fn device() -> Device {
    device_with(|_| ())
}

/// The sectors at which the store's copies start. The last is the reserve.
pub const COPIES: [u64; 3] = [0, 896, 1792];

/// Changes the first sector of a copy.
pub fn edit_copy(device: &mut Device, copy: u64, edit: impl FnOnce(&mut Sector)) {
    let card = &mut device.vault_hardware().card;
    let mut sector = card.read(AREA.start + copy).unwrap();
    edit(&mut sector);
    card.write(AREA.start + copy, &sector).unwrap();
}

/// Makes requests of the vault as the client `workload`.
pub trait Client {
    fn ask(&mut self, request: Request) -> Answer;

    #[track_caller]
    fn ok(&mut self, request: Request) -> Vec<u8> {
        self.ask(request).unwrap()
    }

    fn names(&mut self) -> Vec<String> {
        Entry::all(&self.ok(Request::list())).map(|entry| entry.name.into()).collect()
    }
}

impl Client for Device {
    fn ask(&mut self, request: Request) -> Answer {
        self.ask_vault(WORKLOAD, &request)
    }
}
