//! Carries many processes' messages to the one link to the token, over a Unix socket.
//!
//! Each message and each reply has its length in front, in two bytes with the low one first.

mod relay;

pub use relay::Relay;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use hydra_token::messages::MESSAGE_BYTES;

/// Where the socket is, unless [`SOCKET_VARIABLE`] says otherwise.
pub const DEFAULT_SOCKET: &str = "/run/hydra/token";

/// The variable of the environment that names another.
pub const SOCKET_VARIABLE: &str = "HYDRA_TOKEN_SOCKET";

/// Sends a message or a reply.
pub fn send(mut stream: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[&checked(bytes.len())?.to_le_bytes(), bytes].concat())
}

/// Waits for one.
pub fn receive(mut stream: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut bytes = vec![0; checked(u16::from_le_bytes(length).into())?.into()];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn checked(length: usize) -> io::Result<u16> {
    match length {
        ..=MESSAGE_BYTES => Ok(length as u16),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a message has at most 16 KiB")),
    }
}
