//! The domain that acts on a verdict. Only attest can call it, and only with an authentic order.
#![no_std]
#![no_main]

mod machine;

use hydra_manifest::Recovery as Settings;
use hydra_microkit::{Channel, Domain, Message, mapping};
use hydra_protocol::Command;
use hydra_recovery::{Buffers, Recovery};
use hydra_ring::DatagramRing;
use zerocopy::{FromBytes, IntoBytes};

use machine::Sel4;

hydra_microkit::channels!();
hydra_microkit::domain!(RecoveryDomain);

struct RecoveryDomain {
    recovery: Recovery<&'static Settings>,
    machine: Sel4,
    orders: DatagramRing<'static>,
    buffers: &'static mut Buffers,
}

impl Domain for RecoveryDomain {
    fn init() -> Self {
        let mut machine = Sel4::take();
        Self {
            recovery: Recovery::new(mapping!("recovery").into_constant(), &mut machine),
            machine,
            orders: DatagramRing::new(mapping!("orders").into_shared()),
            buffers: &mut mapping!("staging").into_private()[0],
        }
    }

    fn notified(&mut self, _timer: Channel) {
        self.recovery.tick(&mut self.machine);
    }

    fn called(&mut self, _attest: Channel, _: Message) -> Message {
        if let Some((_, bytes)) = self.orders.pop(&mut [0; _])
            && let Ok(order) = Command::ref_from_bytes(bytes)
        {
            let answer = self.recovery.serve(order, self.buffers, &mut self.machine);
            self.orders.push(0, answer.as_bytes());
        }
        Message::default()
    }
}
