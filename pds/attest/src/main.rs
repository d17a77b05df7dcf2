//! The domain that holds the device key. It measures other domains through read-only windows.
#![no_std]
#![no_main]

mod machine;
mod vault;

use hydra_attest::{Attester, Buffer};
use hydra_events::{Event, EventRing};
use hydra_identity::{Record, Secrets};
use hydra_manifest::Targets;
use hydra_manifest::live::InspectorCall;
use hydra_manifest::vault::{CheckRequest, IdentitySecrets, VaultCall};
use hydra_microkit::{Channel, Domain, Message, mapping};
use hydra_protocol::{Algorithm, BootId, DeviceKey};
use hydra_ring::{DATAGRAM_BYTES, DatagramRing};
use hydra_tree::Node;
use static_cell::ConstStaticCell;
use zerocopy::FromBytes;

use machine::Sel4;

hydra_microkit::channels!();
hydra_microkit::domain!(Attest);

/// `hydra-image` copies this list into the reference, which tells verifiers which MACs to prefer.
#[used]
static MACS_BY_SPEED: [Algorithm; Algorithm::BY_SPEED.len()] =
    *Algorithm::BY_SPEED.first_chunk().unwrap();

struct Attest {
    /// The attester, or `None` on a device without an identity.
    attester: Option<Attester<&'static Targets, &'static mut [Node]>>,
    secrets: Option<&'static Secrets>,
    machine: Sel4,
    requests: DatagramRing<'static>,
    replies: DatagramRing<'static>,
    datagram: [u8; DATAGRAM_BYTES],
    buffer: &'static mut Buffer,
}

impl Domain for Attest {
    fn init() -> Self {
        static BUFFER: ConstStaticCell<Buffer> = ConstStaticCell::new(Buffer::NEW);
        let targets: &Targets = mapping!("targets").into_constant();
        let secrets = mapping!("secret").into_constant::<Record>().open::<Secrets>();
        let boot_id: Option<BootId> = channels::BOOT_ID.call(Message::default()).value();
        let nodes = mapping!("trees").into_private();
        let attester = secrets.map(|Secrets { key, .. }| {
            Attester::new(&DeviceKey::new(*key), boot_id, targets, nodes)
        });

        let machine = Sel4::take(targets);
        if let Some(attester) = &attester {
            let seed = Message::with_value(&attester.inspector_seed());
            machine.call_inspector(InspectorCall::Seed, seed);
        }

        EventRing::new(mapping!("events").into_shared()).push(match (&attester, boot_id) {
            (None, _) => Event::NoKey,
            (_, None) => Event::NoBootId,
            (_, Some(id)) => Event::Attesting { boot: id.count.get() },
        });
        channels::ATTEST_EVENTS.notify();
        Self {
            attester,
            secrets,
            machine,
            requests: DatagramRing::new(mapping!("requests").into_shared()),
            replies: DatagramRing::new(mapping!("replies").into_shared()),
            datagram: [0; _],
            buffer: BUFFER.take(),
        }
    }

    /// Serves all waiting datagrams. Not inlined, so that a test can find it and follow its calls.
    #[inline(never)]
    fn notified(&mut self, channel: Channel) {
        let Some(attester) = &mut self.attester else { return };
        if channel == channels::VAULT {
            while let Some((peer, response)) =
                self.machine.vault.and_then(|vault| vault.take_response())
            {
                self.replies.push(peer, &attester.seal_response(response));
                self.machine.stack.wipe();
                channels::DATAGRAMS.notify();
            }
            return;
        }
        while let Some((peer, datagram)) = self.requests.pop(&mut self.datagram) {
            self.machine.peer = peer;
            if let Some(reply) = attester.handle(datagram, &mut self.machine, self.buffer) {
                self.machine.stack.wipe();
                self.replies.push(peer, &reply);
                channels::DATAGRAMS.notify();
            }
        }
    }

    fn called(&mut self, _vault: Channel, message: Message) -> Message {
        self.serve_vault(message).unwrap_or_default()
    }
}

impl Attest {
    fn serve_vault(&mut self, message: Message) -> Option<Message> {
        let attester = self.attester.as_mut()?;
        let excluded = self.machine.vault?.excluded_bytes;
        Some(match VaultCall::from_label(message.label)? {
            VaultCall::Root => {
                let root = Message::with_value(&attester.vault_root(&self.secrets?.vault_root));
                self.machine.stack.wipe();
                root
            }
            VaultCall::Identity => {
                let key_root = attester.vault_root(&[0; _]);
                let identity = IdentitySecrets { key_root, vault_seed: self.secrets?.vault_seed };
                let message = Message::with_value(&identity);
                self.machine.stack.wipe();
                message
            }
            VaultCall::BootId => Message::with_value(&attester.boot_id()?),
            VaultCall::CheckRegions => {
                let (request, _) = CheckRequest::read_from_prefix(&message.payload).ok()?;
                let result =
                    attester.check_regions(&request, excluded, &mut self.machine, self.buffer);
                Message::with_value(&result?)
            }
        })
    }
}
