//! The domain that checks the other domains' live state. It reads their data through read-only
//! windows, and gets a copy of their registers and stacks from the fault handler.
#![no_std]
#![no_main]

mod machine;

use hydra_inspector::Inspector;
use hydra_manifest::live::InspectorCall;
use hydra_microkit::{
    Channel, Domain, Message, mapping, serve_waiting_call, sleep_until_next_period,
};
use zerocopy::{FromBytes, IntoBytes};

use machine::Sel4;

hydra_microkit::channels!();
hydra_microkit::domain!(InspectorDomain);

struct InspectorDomain {
    inspector: Inspector<'static>,
    machine: Sel4,
}

impl Domain for InspectorDomain {
    fn init() -> Self {
        let mut machine = Sel4::take();
        let inspector = Inspector::new(
            mapping!("tables").into_constants(),
            mapping!("states").into_private(),
            mapping!("constants").into_private(),
            &mut machine,
        );
        Self { inspector, machine }
    }

    fn notified(&mut self, channel: Channel) {
        match channel {
            channels::INSPECTOR_TICK => self.tick(),
            _ => self.inspector.check_crashed(&mut self.machine),
        }
    }

    fn called(&mut self, _attest: Channel, message: Message) -> Message {
        self.serve(message).unwrap_or_default()
    }
}

impl InspectorDomain {
    fn tick(&mut self) {
        let Some(sleeps) = self.inspector.tick(&mut self.machine) else { return };
        for _ in 0..sleeps {
            sleep_until_next_period();
            serve_waiting_call(|message| self.serve(message).unwrap_or_default());
            self.inspector.check_crashed(&mut self.machine);
        }
        self.inspector.check_round(&mut self.machine);
    }

    fn serve(&mut self, message: Message) -> Option<Message> {
        let mut reply = Message::default();
        match InspectorCall::from_label(message.label)? {
            InspectorCall::Seed => self.inspector.seed(*message.payload.first_chunk()?),
            InspectorCall::Check => {
                let (regions, _) = u128::read_from_prefix(&message.payload).ok()?;
                reply = Message::with_value(&self.inspector.check(regions, &mut self.machine));
            }
            InspectorCall::Record => {
                let [index, offset] = message.words().map(|word| word as usize);
                let piece = self.inspector.record(index)?.as_bytes().get(offset..)?;
                reply.payload.iter_mut().zip(piece).for_each(|(to, byte)| *to = *byte);
            }
        }
        Some(reply)
    }
}
