//! Other people's systems, as their own builds left them in the folder `HYDRA_THIRD_PARTY`.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{MACHINE, Qemu, TIMEOUT};

/// Where HYDRA is on a network whose other clients use DHCP.
pub const HYDRA_IP: &str = "10.0.2.100/24";

/// The description of one of them. Its programs lie beside it.
pub fn description(name: &str) -> Option<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("HYDRA_THIRD_PARTY")?);
    let folder = folder.join(MACHINE.third_party).join(name);
    Some(folder.join(name).with_extension("system")).filter(|path| path.exists())
}

/// Forwards HYDRA's port to [`HYDRA_IP`].
pub fn reach_hydra(qemu: &Qemu) -> Result<()> {
    let address = qemu.address();
    let ip = HYDRA_IP.trim_end_matches("/24");
    qemu.monitor(&format!("hostfwd_remove net udp:{address}"))?;
    qemu.monitor(&format!("hostfwd_add net udp:{address}-{ip}:7878"))
}

/// A socket that is connected to the UDP echo of echo_server's first client.
pub fn reach_echo(qemu: &mut Qemu) -> Result<UdpSocket> {
    const LEASE: &str = "IP address for netif client0 is: ";
    if !qemu.console().contains(LEASE) {
        qemu.wait_for(LEASE)?;
    }
    let console = qemu.console();
    let ip = console.split(LEASE).nth(1).and_then(|rest| rest.lines().next());
    let ip: Ipv4Addr = ip.context("no address follows")?.trim().parse()?;
    let bind = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
    let (socket, free): (_, SocketAddr) = (bind()?, bind()?.local_addr()?);
    qemu.monitor(&format!("hostfwd_add net udp:{free}-{ip}:1235"))?;
    socket.connect(free)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    Ok(socket)
}

/// Sends one datagram there, and waits for it to come back.
pub fn echo(socket: &UdpSocket, datagram: &[u8]) -> Result<()> {
    socket.send(datagram)?;
    wait_for_echo(socket, datagram)
}

/// Waits for a datagram that has been sent there.
pub fn wait_for_echo(socket: &UdpSocket, datagram: &[u8]) -> Result<()> {
    let mut buffer = [0; 2048];
    let length = socket.recv(&mut buffer).context("a datagram was lost")?;
    anyhow::ensure!(buffer[..length] == *datagram, "the echo differs");
    Ok(())
}
