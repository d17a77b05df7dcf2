//! Finds and reaches other projects' systems, which were built in the folder `HYDRA_THIRD_PARTY`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{MACHINE, Qemu, free_udp_address, receive, udp_socket};

/// HYDRA's static address on a network whose other clients use DHCP.
pub const HYDRA_IP: &str = "10.0.2.100/24";

/// Returns the path of a system's description, if it was built. Its programs lie beside it.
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

/// Forwards a free port to a port of echo_server's first client, and returns the free one.
fn forward(qemu: &mut Qemu, protocol: &str, port: u16) -> Result<SocketAddr> {
    const LEASE: &str = "IP address for netif client0 is: ";
    if !qemu.console().contains(LEASE) {
        qemu.wait_for(LEASE)?;
    }
    let console = qemu.console();
    let ip = console.rsplit(LEASE).next().and_then(|rest| rest.lines().next());
    let ip: Ipv4Addr = ip.context("no address follows")?.trim().parse()?;
    let free = match protocol {
        "tcp" => TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?,
        _ => free_udp_address()?,
    };
    qemu.monitor(&format!("hostfwd_add net {protocol}:{free}-{ip}:{port}"))?;
    Ok(free)
}

/// Returns a socket that is connected to the UDP echo service of echo_server's first client.
pub fn reach_echo(qemu: &mut Qemu) -> Result<UdpSocket> {
    let socket = udp_socket()?;
    socket.connect(forward(qemu, "udp", 1235)?)?;
    Ok(socket)
}

/// Returns the address of that client's TCP echo service.
pub fn reach_tcp_echo(qemu: &mut Qemu) -> Result<SocketAddr> {
    forward(qemu, "tcp", 1236)
}

/// Opens a connection to the TCP echo service, and waits for some bytes to come back.
pub fn echo_over_tcp(address: SocketAddr, bytes: &[u8]) -> Result<()> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(crate::TIMEOUT))?;
    stream.write_all(bytes)?;
    let mut echo = vec![0; bytes.len()];
    stream.read_exact(&mut echo)?;
    anyhow::ensure!(echo == bytes, "the echo differs");
    Ok(())
}

/// Sends a datagram to the echo service, and waits for it to come back.
pub fn echo(socket: &UdpSocket, datagram: &[u8]) -> Result<()> {
    socket.send(datagram)?;
    wait_for_echo(socket, datagram)
}

/// Waits for the echo of a datagram that has been sent.
pub fn wait_for_echo(socket: &UdpSocket, datagram: &[u8]) -> Result<()> {
    let echo = receive(socket).context("a datagram was lost")?;
    anyhow::ensure!(echo == datagram, "the echo differs");
    Ok(())
}
