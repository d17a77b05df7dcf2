//! The events that the domains send to the console domain, and how the console prints them.
//!
//! Events are typed, and no variant has room for a key or for text from an untrusted domain.
#![no_std]

use core::fmt;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::sync::atomic::AtomicU64;

use hydra_identity::Settings;
use hydra_manifest::Labels;
use hydra_protocol::{Fault, RefusalCause};
use hydra_ring::Ring;
use zerocopy::{FromBytes, IntoBytes};

type Words = [u64; 5];
const BYTES: usize = size_of::<Words>();

/// Something that a person at the console should know. [`Printer::print`] has the wording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Attesting { boot: u64 },
    NoKey,
    NoBootId,
    NoNetworkCard,
    NoLink,
    Link { megabits: u16, full_duplex: bool },
    WaitingForDhcp,
    Listening(SocketAddrV4),
    Crashed(Crash),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crash {
    pub child: u8,
    pub fault: Fault,
    pub pc: u64,
    /// The address that the instruction at `pc` tried to reach, or zero.
    pub address: u64,
    /// How often this domain has crashed in this boot.
    pub count: u32,
}

/// Either end of one domain's queue to the console.
#[derive(Clone, Copy)]
pub struct EventRing<'a>(Ring<'a, BYTES>);

impl<'a> EventRing<'a> {
    pub fn new(memory: &'a [AtomicU64]) -> Self {
        Self(Ring::new(memory))
    }

    /// Queues an event, or drops it if the console has fallen behind.
    pub fn push(&self, event: Event) {
        let (kind, words): (u64, Words) = match event {
            Event::Attesting { boot } => (1, [boot, 0, 0, 0, 0]),
            Event::NoKey => (2, [0; _]),
            Event::NoBootId => (3, [0; _]),
            Event::NoNetworkCard => (4, [0; _]),
            Event::WaitingForDhcp => (5, [0; _]),
            Event::Listening(at) => (6, [at.ip().to_bits().into(), at.port().into(), 0, 0, 0]),
            Event::Crashed(Crash { child, fault, pc, address, count }) => {
                (7, [child.into(), fault as u64, pc, address, count.into()])
            }
            Event::NoLink => (8, [0; _]),
            Event::Link { megabits, full_duplex } => {
                (9, [megabits.into(), full_duplex.into(), 0, 0, 0])
            }
        };
        self.0.push(kind, words.as_bytes());
    }

    /// Returns the next event, or `None` if there is none or it is malformed.
    pub fn pop(&self) -> Option<Event> {
        let mut buffer = [0; BYTES];
        let (kind, bytes) = self.0.pop(&mut buffer)?;
        Some(match (kind, Words::read_from_bytes(bytes).ok()?) {
            (1, [boot, ..]) => Event::Attesting { boot },
            (2, _) => Event::NoKey,
            (3, _) => Event::NoBootId,
            (4, _) => Event::NoNetworkCard,
            (5, _) => Event::WaitingForDhcp,
            (6, [ip, port, ..]) => {
                Event::Listening(SocketAddrV4::new(Ipv4Addr::from_bits(ip as u32), port as u16))
            }
            (7, [child, fault, pc, address, count]) => {
                let fault = Fault::from_code(fault as u8)?;
                let child = child as u8;
                Event::Crashed(Crash { child, fault, pc, address, count: count as u32 })
            }
            (8, _) => Event::NoLink,
            (9, [megabits, duplex, ..]) => {
                Event::Link { megabits: megabits as u16, full_duplex: duplex != 0 }
            }
            _ => return None,
        })
    }
}

/// Turns events into lines, and says once when the device is ready.
pub struct Printer<'a> {
    labels: &'a Labels,
    settings: Option<&'a Settings>,
    attesting: bool,
    listening: bool,
}

impl<'a> Printer<'a> {
    pub fn new(labels: &'a Labels, settings: Option<&'a Settings>) -> Self {
        Self { labels, settings, attesting: false, listening: false }
    }

    /// Stops waiting for net to report an address, for a system whose application has the network.
    pub fn without_net(self) -> Self {
        Self { listening: true, ..self }
    }

    pub fn print(&mut self, out: &mut impl fmt::Write, source: &str, event: Event) -> fmt::Result {
        let was_ready = self.attesting && self.listening;
        self.attesting |= matches!(event, Event::Attesting { .. });
        self.listening |= matches!(event, Event::Listening(_));

        if let (Event::Attesting { .. } | Event::NoBootId, Some(settings)) = (event, self.settings)
        {
            writeln!(out, "{source}: this is {}, with key {}", settings.id(), settings.generation)?;
        }
        write!(out, "{source}: ")?;
        match event {
            Event::Attesting { boot: 0 } => {
                writeln!(out, "no usable boot counter; the boot id rests on entropy alone")
            }
            Event::Attesting { boot } => writeln!(out, "boot number {boot}"),
            Event::NoKey => writeln!(
                out,
                "refusing to attest: no identity; was identity.bin loaded, and whole?"
            ),
            Event::NoLink => writeln!(out, "no link"),
            Event::Link { megabits, full_duplex } => {
                let duplex = if full_duplex { "full" } else { "half" };
                writeln!(out, "link at {megabits} Mbit/s, {duplex} duplex")
            }
            Event::NoBootId => writeln!(out, "refusing to attest: {}", RefusalCause::NoBootId),
            Event::NoNetworkCard => writeln!(out, "no network card found"),
            Event::WaitingForDhcp => writeln!(out, "waiting for a DHCP server"),
            Event::Listening(address) => writeln!(out, "listening on UDP {address}"),
            Event::Crashed(Crash { child, fault, pc, address, count }) => {
                let name = self.labels.children.get(usize::from(child)).map_or("", |n| n.text());
                writeln!(out, "{name} crash {count}: {fault} (pc {pc:#x}, address {address:#x})")
            }
        }?;
        if self.attesting && self.listening && !was_ready {
            writeln!(out, "HYDRA is ready.\n{}", self.labels.hint.text())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use hydra_manifest::List;
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn events_cross_the_ring_and_ready_is_said_once() {
        let memory: [AtomicU64; 16] = Default::default();
        let ring = EventRing::new(&memory);
        let mut labels = Labels::new_zeroed();
        labels.children[1] = List::new(b"net").unwrap();
        labels.hint = List::new(b"Type this.").unwrap();
        let listening = Event::Listening("10.0.2.15:7878".parse().unwrap());
        let crash = Crash { child: 1, fault: Fault::Write, pc: 0x20, address: 8, count: 3 };

        let mut printer = Printer::new(&labels, None);
        let mut text = std::string::String::new();
        for event in [listening, Event::Attesting { boot: 2 }, Event::Crashed(crash), listening] {
            ring.push(event);
            printer.print(&mut text, "pd", ring.pop().unwrap()).unwrap();
        }
        let expected = "pd: listening on UDP 10.0.2.15:7878\n\
            pd: boot number 2\n\
            HYDRA is ready.\nType this.\n\
            pd: net crash 3: bad write (pc 0x20, address 0x8)\n\
            pd: listening on UDP 10.0.2.15:7878\n";
        assert_eq!(text, expected);
    }
}
