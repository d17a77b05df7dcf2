//! UDP sockets on loopback.

use std::io::Result;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

/// Binds a free port of loopback. Reads time out after [`crate::TIMEOUT`].
pub fn udp_socket() -> Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.set_read_timeout(Some(crate::TIMEOUT))?;
    Ok(socket)
}

/// Finds a port of loopback that is free now, for another program to bind.
pub fn free_udp_address() -> Result<SocketAddr> {
    udp_socket()?.local_addr()
}

/// Waits for the next datagram.
pub fn receive(socket: &UdpSocket) -> Result<Vec<u8>> {
    let mut buffer = [0; 2048];
    let length = socket.recv(&mut buffer)?;
    Ok(buffer[..length].to_vec())
}
