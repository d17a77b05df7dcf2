//! The domain that keeps other domains' keys. All its secrets are on its heap and its stack.
#![no_std]
#![no_main]

extern crate alloc;

mod heap;
mod machine;

use alloc::boxed::Box;

use hydra_microkit::{Channel, Domain, mapping};
use hydra_vault::Vault;

use machine::Sel4;

hydra_microkit::channels!();
hydra_microkit::domain!(VaultDomain);

struct VaultDomain {
    /// The box keeps the vault's secrets out of the program's pages, some of which attest maps.
    vault: Box<Vault>,
    machine: Sel4,
}

impl Domain for VaultDomain {
    fn init() -> Self {
        heap::start(mapping!("vault_heap"));
        let settings = mapping!("vault").into_constant();
        let mut machine = Sel4::take(settings);
        Self { vault: Box::new(Vault::new(settings, machine.boot(), &mut machine)), machine }
    }

    fn notified(&mut self, _: Channel) {
        while self.vault.work(&mut self.machine) {}
        self.machine.stack.wipe();
    }
}
