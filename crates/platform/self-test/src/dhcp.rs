//! A DHCPDISCOVER, which any DHCP server answers. The self-test takes no lease.

/// The self-test's address, which is a locally administered one.
pub const MAC: [u8; 6] = *b"\x02HYDRA";

const TRANSACTION: [u8; 4] = *b"SELF";

/// The offsets in a frame of the IP header, the UDP header and the DHCP message.
const IP: usize = 14;
const UDP: usize = IP + 20;
const DHCP: usize = UDP + 8;

/// The length of a frame with the shortest message that every server takes.
const FRAME: usize = DHCP + 300;

pub fn discover() -> [u8; FRAME] {
    const CHECKSUM: u16 = 0x79a6;
    let fields: [(usize, &[u8]); _] = [
        (0, &[0xff; 6]),
        (6, &MAC),
        (12, &[0x08, 0x00]),
        // Version 4, the length, a lifetime of 64 hops, UDP, and from 0.0.0.0 to everyone.
        (IP, &[0x45, 0]),
        (IP + 2, &((FRAME - IP) as u16).to_be_bytes()),
        (IP + 8, &[64, 17]),
        (IP + 10, &CHECKSUM.to_be_bytes()),
        (IP + 16, &[0xff; 4]),
        (UDP, &[0, 68, 0, 67]),
        (UDP + 4, &((FRAME - UDP) as u16).to_be_bytes()),
        // A request on Ethernet, whose answer is to be a broadcast.
        (DHCP, &[1, 1, 6, 0]),
        (DHCP + 4, &TRANSACTION),
        (DHCP + 10, &[0x80, 0]),
        (DHCP + 28, &MAC),
        // The magic cookie, the type DHCPDISCOVER, and the end of the options.
        (DHCP + 236, &[99, 130, 83, 99, 53, 1, 1, 255]),
    ];
    let mut frame = [0; FRAME];
    for (offset, bytes) in fields {
        frame[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    frame
}

pub fn is_answer(frame: &[u8]) -> bool {
    const REPLY: u8 = 2;
    frame.get(DHCP) == Some(&REPLY) && frame.get(DHCP + 4..DHCP + 8) == Some(&TRANSACTION)
}
