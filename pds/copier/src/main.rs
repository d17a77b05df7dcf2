//! The domain that stands in for the network card in an sDDF system, as the virtualisers' client.
//!
//! The buffer offsets that the copier gives back steer DMA, so it is trusted. It parses no frame.
#![no_std]
#![no_main]

use hydra_manifest::SharedNic;
use hydra_microkit::{Channel, Domain, Mapping, mapping};
use hydra_ring::FrameRing;
use hydra_sddf::{Copier, Port, Queue, SEND_BUFFERS};

hydra_microkit::channels!();
hydra_microkit::domain!(Client);

struct Client(Copier<'static>);

impl Domain for Client {
    fn init() -> Self {
        let nic: &SharedNic = mapping!("sddf_nic").into_constant();
        let receive = [mapping!("rx_free"), mapping!("rx_active"), mapping!("rx_data")];
        let transmit = [mapping!("tx_free"), mapping!("tx_active"), mapping!("tx_data")];
        let received = FrameRing::new(mapping!("received").into_shared());
        let to_send = FrameRing::new(mapping!("to_send").into_shared());
        let mut client = Self(Copier::new(
            (port(receive, nic.receive_buffers.get()), received),
            (to_send, port(transmit, SEND_BUFFERS)),
        ));
        client.notified(channels::FRAMES);
        client
    }

    fn notified(&mut self, _: Channel) {
        while let Some(wake) = self.0.step() {
            let peers = [
                (wake.net, channels::FRAMES),
                (wake.receive, channels::SDDF_RECEIVE),
                (wake.transmit, channels::SDDF_TRANSMIT),
            ];
            peers.into_iter().filter(|(is_due, _)| *is_due).for_each(|(_, to)| to.notify());
        }
    }
}

fn port(regions: [Mapping; 3], capacity: u16) -> Port<'static> {
    let [free, active, data] = regions.map(Mapping::into_shared);
    let queue = |memory| Queue::new(memory, capacity).expect("hydra-image sizes the queues");
    Port { free: queue(free), active: queue(active), data }
}
