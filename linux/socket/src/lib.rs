//! Carries many Linux processes' messages over a Unix socket to the one link to the PKCS #11 token.
//! `hydra-tee serve` and the simulator run the [`Relay`], and the PKCS #11 module is its client.
//!
//! Each message and each reply follows its length, which is two bytes in little-endian order.

mod relay;

pub use relay::Relay;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use hydra_token::messages::MESSAGE_BYTES;

/// The socket's path, unless the environment variable [`SOCKET_VARIABLE`] names another.
pub const DEFAULT_SOCKET: &str = "/run/hydra/token";

pub const SOCKET_VARIABLE: &str = "HYDRA_TOKEN_SOCKET";

pub fn send(mut stream: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[&checked(bytes.len())?.to_le_bytes(), bytes].concat())
}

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
