//! Prints the other domains' events. It has the lowest priority, so a slow UART delays nothing.
#![no_std]
#![no_main]

use hydra_drivers::pl011::Pl011;
use hydra_events::{EventRing, Printer};
use hydra_microkit::{Channel, Domain, mapping};

hydra_microkit::domain!(Console);

struct Console {
    uart: Pl011,
    printer: Printer<'static>,
    sources: [(&'static str, EventRing<'static>); 4],
}

impl Domain for Console {
    fn init() -> Self {
        let sources = [
            ("fault-handler", mapping!("fault_handler_events")),
            ("driver", mapping!("driver_events")),
            ("attest", mapping!("attest_events")),
            ("net", mapping!("net_events")),
        ];
        Self {
            uart: Pl011::new(mapping!("uart")),
            printer: Printer::new(mapping!("labels").into_constant()),
            sources: sources.map(|(name, region)| (name, EventRing::new(region.into_shared()))),
        }
    }

    fn notified(&mut self, _: Channel) {
        for (source, ring) in self.sources {
            while let Some(event) = ring.pop() {
                // Writing to the UART cannot fail.
                let _ = self.printer.print(&mut self.uart, source, event);
            }
        }
    }
}
