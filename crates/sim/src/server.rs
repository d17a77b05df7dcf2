//! A simulated device behind real UDP, on loopback only.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use hydra_files::Reference;
use hydra_manifest::Profile;

use crate::{Device, Link};

/// How soon the thread notices that its server is gone.
const POLL: Duration = Duration::from_millis(100);

/// A running simulated device. Dropping it stops it.
pub struct Server {
    device: Arc<Mutex<Device>>,
    address: SocketAddr,
}

impl Server {
    /// Enrols a device in `folder` and serves it on `port`, or on any free port for zero.
    pub fn start(
        folder: &Path,
        port: u16,
        reference: Reference,
        profile: Profile,
        link: Link,
    ) -> anyhow::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on UDP port {port}"))?;
        socket.set_read_timeout(Some(POLL))?;
        let address = socket.local_addr()?;
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let key = crate::enrol(folder, address, &reference)?;
        let mut epoch = [0; _];
        getrandom::fill(&mut epoch).ok().context("the host gave no randomness for an epoch")?;

        let device = Arc::new(Mutex::new(Device::new(key, Arc::new(reference), profile, epoch)));
        let served = Arc::downgrade(&device);
        thread::spawn(move || serve(&socket, &served, link));
        Ok(Self { device, address })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The device, which serves nothing while this is held.
    pub fn device(&self) -> MutexGuard<'_, Device> {
        lock(&self.device)
    }
}

fn lock(device: &Mutex<Device>) -> MutexGuard<'_, Device> {
    device.lock().expect("the simulated device has panicked")
}

fn serve(socket: &UdpSocket, device: &Weak<Mutex<Device>>, mut link: Link) {
    let (start, mut buffer) = (Instant::now(), [0; 2048]);
    loop {
        let received: io::Result<_> = socket.recv_from(&mut buffer);
        let Some(device) = device.upgrade() else { return };
        let Ok((length, peer)) = received else { continue };
        for datagram in link.carry(&buffer[..length]) {
            let reply = lock(&device).handle(&datagram, start.elapsed().as_nanos() as u64);
            for reply in reply.iter().flat_map(|reply| link.carry(reply)) {
                // A reply that cannot be sent is one more lost datagram.
                let _ = socket.send_to(&reply, peer);
            }
        }
    }
}
