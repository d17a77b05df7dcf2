//! The domain with the network stack. It is untrusted: taking it over can only deny service.
#![no_std]
#![no_main]

use hydra_events::EventRing;
use hydra_identity::Record;
use hydra_manifest::SharedNic;
use hydra_microkit::{Channel, Clock, Domain, Mapping, mapping};
use hydra_net::{Link, Stack, Storage};
use hydra_ring::Ring;
use static_cell::StaticCell;

hydra_microkit::channels!();
hydra_microkit::domain!(Net);

struct Net {
    /// The stack, or `None` on a device without an identity, which has no address either.
    stack: Option<Stack<'static>>,
    events: EventRing<'static>,
    clock: Clock,
}

impl Domain for Net {
    fn init() -> Self {
        static STORAGE: StaticCell<Storage> = StaticCell::new();
        let mut link = Link::new(
            Ring::new(mapping!("received").into_shared()),
            Ring::new(mapping!("to_send").into_shared()),
        );
        let shared = mapping!(optional "sddf_nic").map(Mapping::into_constant::<SharedNic>);
        link.card_fills_checksums = shared.is_some_and(|nic| nic.fills_checksums != 0);
        let attest = hydra_channel::Channel::new(
            mapping!("requests").into_shared(),
            mapping!("replies").into_shared(),
        );
        let settings = mapping!("network").into_constant::<Record>().open();
        let clock = Clock::default();
        let stack = settings.map(|settings| {
            Stack::new(settings, STORAGE.init(Storage::EMPTY), link, attest, clock.now_ns())
        });
        let mut net =
            Self { stack, events: EventRing::new(mapping!("events").into_shared()), clock };
        net.notified(channels::FRAMES);
        net
    }

    fn notified(&mut self, _: Channel) {
        let Some(stack) = &mut self.stack else { return };
        let activity = stack.poll(self.clock.now_ns());
        if activity.frames {
            channels::FRAMES.notify();
        }
        if activity.requests {
            channels::DATAGRAMS.notify();
        }
        if let Some(event) = activity.event {
            self.events.push(event);
            channels::NET_EVENTS.notify();
        }
    }
}
