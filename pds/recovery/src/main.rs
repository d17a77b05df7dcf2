//! The domain that resets, heals, erases and updates the device. Only attest can call it, and
//! attest passes on only authentic commands.
#![no_std]
#![no_main]

mod machine;

use hydra_manifest::Recovery as Settings;
use hydra_microkit::{Channel, Domain, Message, mapping};
use hydra_protocol::{Command, Message as _, Piece};
use hydra_recovery::{Buffers, Recovery};
use hydra_ring::DatagramRing;
use zerocopy::{FromBytes, IntoBytes};

use machine::Sel4;

hydra_microkit::channels!();
hydra_microkit::domain!(RecoveryDomain);

struct RecoveryDomain {
    recovery: Recovery<&'static Settings>,
    machine: Sel4,
    commands: DatagramRing<'static>,
    buffers: &'static mut Buffers,
}

impl Domain for RecoveryDomain {
    fn init() -> Self {
        let mut machine = Sel4::take();
        Self {
            recovery: Recovery::new(mapping!("recovery").into_constant(), &mut machine),
            machine,
            commands: DatagramRing::new(mapping!("orders").into_shared()),
            buffers: &mut mapping!("staging").into_private()[0],
        }
    }

    fn notified(&mut self, _timer: Channel) {
        self.recovery.tick(&mut self.machine);
    }

    fn called(&mut self, _attest: Channel, _: Message) -> Message {
        let mut buffer = [0; _];
        let Some((label, bytes)) = self.commands.pop(&mut buffer) else {
            return Message::default();
        };
        if label == u64::from(Piece::TYPE)
            && let Ok(piece) = Piece::ref_from_bytes(bytes)
        {
            self.recovery.stage(piece, self.buffers);
        } else if let Ok(command) = Command::ref_from_bytes(bytes) {
            let result = self.recovery.serve(command, self.buffers, &mut self.machine);
            self.commands.push(0, result.as_bytes());
        }
        Message::default()
    }
}
