//! The domain that prints the others' events. Its priority is low, so a slow UART delays nothing.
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
    sources: [Option<(&'static str, EventRing<'static>)>; 4],
}

impl Domain for Console {
    fn init() -> Self {
        let settings: Option<&Settings> = mapping!("network").into_constant::<Record>().open();
        let printer = Printer::new(mapping!("labels").into_constant(), settings);
        let net = mapping!(optional "net_events");
        let printer = if net.is_some() { printer } else { printer.without_net() };
        let sources = [
            ("fault-handler", Some(mapping!("fault_handler_events"))),
            ("driver", mapping!(optional "driver_events")),
            ("attest", Some(mapping!("attest_events"))),
            ("net", net),
        ];
        let sources =
            sources.map(|(name, region)| Some((name, EventRing::new(region?.into_shared()))));
        Self { uart: Uart::take(), printer, sources }
    }

    fn notified(&mut self, _: Channel) {
        for (source, ring) in self.sources.into_iter().flatten() {
            while let Some(event) = ring.pop() {
                // Writing to the UART cannot fail.
                let _ = self.printer.print(&mut self.uart, source, event);
            }
        }
    }
}
