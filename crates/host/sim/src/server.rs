//! Simulated devices behind real UDP, each on its own port, on loopback only.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hydra_files::{FileError, Reference, Visibility};
use hydra_identity::id_field;
use hydra_manifest::Profile;
use hydra_protocol::DeviceKey;
use hydra_token_socket::Relay;
use mio::net::UdpSocket;
use mio::{Events, Interest, Poll, Registry, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::enrol::{enrol, enrol_fleet, id};
use crate::{Card, Device, Link, Release, lock};

/// How soon the thread notices that its server is gone.
const POLL: Duration = Duration::from_millis(100);

/// A fleet of this size delays its answers by `GATHER`, so that one wake-up serves many devices.
const LARGE: usize = 5000;
const GATHER: Duration = Duration::from_millis(10);

/// Running simulated devices, numbered from zero. Dropping it stops them.
pub struct Server {
    endpoints: Arc<Vec<Endpoint>>,
    registry: Registry,
}

/// One device, and the socket at which it listens.
struct Endpoint {
    device: Mutex<Device>,
    socket: Mutex<UdpSocket>,
}

impl Server {
    /// Enrols one device in `folder` and serves it on `port`, or on any free port for zero.
    pub fn start(
        folder: &Path,
        port: u16,
        reference: Reference,
        profile: Profile,
        link: Link,
    ) -> Result<Self> {
        let socket = bind(Ipv4Addr::LOCALHOST, port)?;
        let key = enrol(folder, socket.local_addr()?, &reference)?;
        Self::serve(vec![Endpoint::new(socket, key, Arc::new(reference).into(), profile)?], link)
    }

    /// Serves `count` devices that take `releases` in turn, and lists them in `folder/devices.csv`.
    pub fn fleet(
        folder: &Path,
        count: usize,
        releases: &[Release],
        profile: Profile,
        link: Link,
    ) -> Result<Self> {
        Self::part_of_fleet(folder, 0..count, releases, profile, link)
    }

    /// Serves the devices of a fleet whose ids have these numbers.
    ///
    /// One process has too few sockets for a large fleet, and one address too few ports. So a part
    /// that starts at 10,000 or above listens at 127.0.0.2, and so on.
    pub fn part_of_fleet(
        folder: &Path,
        numbers: Range<usize>,
        releases: &[Release],
        profile: Profile,
        link: Link,
    ) -> Result<Self> {
        let offset = (numbers.start / 10_000 % 250) as u32;
        let host = Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + offset);
        // If raising the limit on open files fails and matters, binding fails and says so.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let sockets: Vec<_> = numbers.clone().map(|_| bind(host, 0)).collect::<Result<_>>()?;
        let addresses: Vec<_> =
            sockets.iter().map(UdpSocket::local_addr).collect::<Result<_, _>>()?;
        let keys = enrol_fleet(folder, numbers.start, &addresses, releases)?;
        let endpoints = sockets.into_iter().zip(keys).zip(releases.iter().cycle());
        let endpoints = endpoints
            .map(|((socket, key), release)| Endpoint::new(socket, key, release.clone(), profile));
        Self::serve(endpoints.collect::<Result<_>>()?, link)
    }

    /// Serves the first device's PKCS #11 token at `socket`, as `hydra-tee serve` would. The
    /// vault's card is kept in `file`.
    pub fn serve_token(&self, socket: &Path, file: &Path) -> Result<()> {
        const FIX: &str = "move it away, and the token starts afresh";
        if file.exists() {
            let card = Card::decode(&hydra_files::read(file, 4 << 20, FIX)?);
            self.device(0).vault_hardware().card =
                card.ok_or_else(|| FileError::new(file, "it is not a simulator's card", FIX))?;
        }
        let relay = Relay::bind(socket)
            .with_context(|| format!("cannot listen at {}", socket.display()))?;
        let endpoints = Arc::downgrade(&self.endpoints);
        let file = file.to_owned();
        let start = Instant::now();
        let mut saved = 0;
        let exchange = move |message: &[u8]| {
            let endpoints = endpoints.upgrade().ok_or(io::ErrorKind::NotConnected)?;
            let mut device = lock(&endpoints[0].device);
            // The device learns the time only from a datagram, so it gets an empty one.
            device.handle(&[], start.elapsed().as_nanos() as u64);
            let reply = device.ask_token(message).map_err(io::Error::other)?;
            let card = &device.vault_hardware().card;
            if std::mem::replace(&mut saved, card.writes) != card.writes {
                hydra_files::replace(&file, &card.encode(), Visibility::Secret)
                    .map_err(io::Error::other)?;
            }
            Ok(reply)
        };
        thread::spawn(|| {
            relay.serve(exchange).inspect_err(|error| {
                hydra_files::terminal::err(format_args!("the token has stopped: {error}"))
            })
        });
        Ok(())
    }

    fn serve(endpoints: Vec<Endpoint>, link: Link) -> Result<Self> {
        let poll = Poll::new()?;
        let server =
            Self { endpoints: Arc::new(endpoints), registry: poll.registry().try_clone()? };
        (0..server.devices()).try_for_each(|number| server.listen(number))?;
        let endpoints = Arc::downgrade(&server.endpoints);
        thread::spawn(move || answer(poll, &endpoints, link));
        Ok(server)
    }

    fn listen(&self, number: usize) -> io::Result<()> {
        let mut socket = lock(&self.endpoints[number].socket);
        self.registry.register(&mut *socket, Token(number), Interest::READABLE)
    }

    pub fn devices(&self) -> usize {
        self.endpoints.len()
    }

    pub fn address(&self, number: usize) -> SocketAddr {
        lock(&self.endpoints[number].socket).local_addr().expect("the socket is bound")
    }

    /// Locks a device. A datagram for it stalls the whole server until the guard is dropped.
    pub fn device(&self, number: usize) -> MutexGuard<'_, Device> {
        lock(&self.endpoints[number].device)
    }

    /// Moves a device to another port, as a NAT might.
    pub fn relocate(&self, number: usize) -> Result<()> {
        *lock(&self.endpoints[number].socket) = bind(Ipv4Addr::LOCALHOST, 0)?;
        Ok(self.listen(number)?)
    }

    /// Has a device of a fleet check in once with `verifier`.
    pub fn check_in(&self, number: usize, verifier: SocketAddr) -> io::Result<()> {
        let id = id_field(&id(number)).ok_or(io::ErrorKind::InvalidInput)?;
        let datagram = hydra_protocol::check_in(&id);
        lock(&self.endpoints[number].socket).send_to(&datagram, verifier).map(drop)
    }
}

impl Endpoint {
    fn new(socket: UdpSocket, key: DeviceKey, release: Release, profile: Profile) -> Result<Self> {
        let mut epoch = [0; _];
        getrandom::fill(&mut epoch).ok().context("the host gave no randomness for an epoch")?;
        Ok(Self { device: Device::new(key, release, profile, epoch).into(), socket: socket.into() })
    }
}

fn bind(host: Ipv4Addr, port: u16) -> Result<UdpSocket> {
    UdpSocket::bind((host, port).into())
        .with_context(|| format!("cannot listen on UDP port {port}"))
}

fn answer(mut poll: Poll, endpoints: &Weak<Vec<Endpoint>>, mut link: Link) {
    let start = Instant::now();
    let mut events = Events::with_capacity(256);
    let mut buffer = [0; 2048];
    loop {
        // An interrupted wait has no events, and is tried again.
        let _ = poll.poll(&mut events, Some(POLL));
        let Some(endpoints) = endpoints.upgrade() else { return };
        if endpoints.len() >= LARGE && events.iter().count() < events.capacity() {
            thread::sleep(GATHER);
        }
        for Endpoint { device, socket } in events.iter().map(|event| &endpoints[event.token().0]) {
            let socket = lock(socket);
            while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
                for datagram in link.carry(&buffer[..length]) {
                    let reply = lock(device).handle(&datagram, start.elapsed().as_nanos() as u64);
                    for reply in reply.iter().flat_map(|reply| link.carry(reply)) {
                        // A reply that cannot be sent is one more lost datagram.
                        let _ = socket.send_to(&reply, peer);
                    }
                }
            }
        }
    }
}
