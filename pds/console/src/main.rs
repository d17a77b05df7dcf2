//! Prints the other domains' events. It has the lowest priority, so a slow UART delays nothing.
#![no_std]
#![no_main]

use hydra_drivers::Uart;
use hydra_events::{EventRing, Printer};
use hydra_identity::{Record, Settings};
use hydra_microkit::{Channel, Domain, mapping};

hydra_microkit::domain!(Console);

struct Console {
    uart: Uart,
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
        let settings: Option<&Settings> = mapping!("network").into_constant::<Record>().open();
        Self {
            uart: Uart::take(),
            printer: Printer::new(mapping!("labels").into_constant(), settings),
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
