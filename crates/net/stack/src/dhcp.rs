//! Works around two cases in which smoltcp's DHCP client could not renew its lease.

use smoltcp::socket::dhcpv4::Config;
use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpPacket, DhcpRepr, EthernetFrame, EthernetProtocol,
    IpProtocol, Ipv4Cidr, Ipv4Packet, UdpPacket,
};

/// Returns a second subnet for the interface, if the lease gives no route to its own server.
///
/// The server was heard without a router, so it is on this link. But smoltcp exchanges ARP only
/// with addresses inside its subnets.
pub fn subnet_with_server(lease: &Config) -> Option<Ipv4Cidr> {
    let is_cut_off = lease.router.is_none() && !lease.address.contains_addr(&lease.server.address);
    // A narrower subnet might have the server or this device as its broadcast address.
    is_cut_off.then(|| Ipv4Cidr::new(lease.address.address(), 0))
}

/// Rewrites a DHCP reply from 0.0.0.0 so that it comes from the server that it names. smoltcp
/// renews a lease with the reply's source address, and would panic on 0.0.0.0.
///
/// A corrupt reply, or one that names 0.0.0.0, is made invalid so that smoltcp drops it. Returns
/// `None` unless the source address was replaced.
pub fn repair_source_address(frame: &mut [u8]) -> Option<()> {
    let mut frame = EthernetFrame::new_checked(frame).ok()?;
    if frame.ethertype() != EthernetProtocol::Ipv4 {
        return None;
    }
    let mut ip = Ipv4Packet::new_checked(frame.payload_mut()).ok()?;
    if !ip.src_addr().is_unspecified() || ip.next_header() != IpProtocol::Udp {
        return None;
    }
    let from = ip.src_addr().into();
    let to = ip.dst_addr().into();
    let is_whole = ip.verify_checksum();
    let mut udp = UdpPacket::new_checked(ip.payload_mut()).ok()?;
    if udp.src_port() != DHCP_SERVER_PORT || udp.dst_port() != DHCP_CLIENT_PORT {
        return None;
    }
    let is_whole = is_whole && udp.verify_checksum(&from, &to);

    let packet = DhcpPacket::new_checked(&*udp.payload_mut()).ok()?;
    let server = DhcpRepr::parse(&packet).ok()?.server_identifier?;
    if !is_whole || server.is_unspecified() {
        udp.set_len(0);
        return None;
    }
    udp.fill_checksum(&server.into(), &to);
    ip.set_src_addr(server);
    ip.fill_checksum();
    Some(())
}
