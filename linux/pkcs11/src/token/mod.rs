//! One process's connection to the token, and the messages that need no object.

mod objects;

pub use objects::Object;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use cryptoki_sys::CKR_DATA_LEN_RANGE;
use hydra_token::messages::{
    Credential, Description, Header, INPUT_BYTES, MESSAGE_BYTES, Opcode, PIN_BYTES, Refusal, Role,
};
use hydra_token_socket::{DEFAULT_SOCKET, SOCKET_VARIABLE, receive, send};
use rustix::process::{getegid, geteuid, getgid, getuid};
use zerocopy::{FromBytes, IntoBytes};
use zeroize::Zeroizing;

use crate::error::{Error, Result, require};

/// A connection to the token. It is opened on first use, and again after the relay restarts.
pub struct Token {
    socket: PathBuf,
    stream: Option<UnixStream>,
    login: Option<(Role, Credential)>,
}

impl Token {
    pub fn at(socket: PathBuf) -> Self {
        Self { socket, stream: None, login: None }
    }

    /// Uses the socket that the environment names. A set-user-id or set-group-id program uses the
    /// default socket, so that its caller cannot redirect it.
    pub(crate) fn from_environment() -> Self {
        let is_setid = getuid() != geteuid() || getgid() != getegid();
        let named = std::env::var_os(SOCKET_VARIABLE).filter(|name| !is_setid && !name.is_empty());
        Self::at(named.unwrap_or(DEFAULT_SOCKET.into()).into())
    }

    pub fn ping(&mut self) -> Result<()> {
        self.call(Header::new(Opcode::Ping), [&[]; _]).map(drop)
    }

    /// Returns the token's label, its serial number and the state of its PINs.
    pub fn describe(&mut self) -> Result<Description> {
        self.call_for(Header::new(Opcode::Describe), [&[]; _])
    }

    /// Sets the token up, and destroys all that it holds. The label must be padded with spaces.
    pub fn init(&mut self, officer_pin: &[u8], label: &[u8; 32]) -> Result<()> {
        self.call(Header::new(Opcode::InitToken), [new_pin(officer_pin)?, label, &[]]).map(drop)
    }

    /// Sets the user's PIN. The officer must be logged in.
    pub fn init_pin(&mut self, pin: &[u8]) -> Result<()> {
        self.call(Header::new(Opcode::InitPin), [new_pin(pin)?, &[], &[]]).map(drop)
    }

    /// Changes the PIN of whoever is logged in, or else the user's.
    pub fn set_pin(&mut self, old: &[u8], new: &[u8]) -> Result<()> {
        let header = as_role(Opcode::SetPin, self.role().unwrap_or(Role::User));
        let credential = self.call_for(header, [old_pin(old)?, new_pin(new)?, &[]])?;
        self.login = self.login.map(|(role, _)| (role, credential));
        Ok(())
    }

    pub fn login(&mut self, role: Role, pin: &[u8]) -> Result<()> {
        let credential = self.call_for(as_role(Opcode::Login, role), [old_pin(pin)?, &[], &[]])?;
        self.login = Some((role, credential));
        Ok(())
    }

    pub(crate) fn logout(&mut self) {
        self.login = None;
    }

    pub(crate) fn role(&self) -> Option<Role> {
        self.login.map(|(role, _)| role)
    }

    /// Fills a buffer from the vault's generator.
    pub fn random(&mut self, buffer: &mut [u8]) -> Result<()> {
        for part in buffer.chunks_mut(INPUT_BYTES) {
            let number = (part.len() as u32).into();
            let bytes = self.call(Header { number, ..Header::new(Opcode::Random) }, [&[]; _])?;
            if bytes.len() != part.len() {
                return Err(Refusal::Malformed.into());
            }
            part.copy_from_slice(&bytes);
        }
        Ok(())
    }

    fn call_for<T: FromBytes>(&mut self, header: Header, inputs: [&[u8]; 3]) -> Result<T> {
        Ok(T::read_from_bytes(&self.call(header, inputs)?).map_err(|_| Refusal::Malformed)?)
    }

    fn call(&mut self, header: Header, [first, second, rest]: [&[u8]; 3]) -> Result<Vec<u8>> {
        let lengths = [first, second].map(|input| (input.len() as u16).into());
        let credential = self.login.map_or([0; _], |(_, credential)| credential);
        let header = Header { lengths, credential, ..header };
        let message = Zeroizing::new([header.as_bytes(), first, second, rest].concat());
        require(message.len() <= MESSAGE_BYTES, CKR_DATA_LEN_RANGE)?;
        let reply =
            self.exchange(&message).map_err(|error| Error::Link(self.socket.clone(), error))?;
        let answer = Refusal::check(&reply);
        // A new PIN or a restart of the token has ended the login, if its role was the one needed.
        let is_for_role =
            (self.role() == Some(Role::Officer)) == (header.opcode == Opcode::InitPin as u8);
        if answer == Err(Refusal::NotLoggedIn) && is_for_role {
            self.logout();
        }
        Ok(answer?.into())
    }

    /// Sends a message and returns the reply. Reconnects only if the old relay cannot have got it.
    fn exchange(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        let stream = match self.stream.take().filter(|stream| send(stream, message).is_ok()) {
            Some(stream) => stream,
            None => UnixStream::connect(&self.socket)
                .and_then(|new| send(&new, message).map(|()| new))?,
        };
        receive(&stream).inspect(|_| self.stream = Some(stream))
    }
}

/// Pads `text` with spaces, as PKCS #11 does in its fixed-length fields.
pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(b' '))
}

fn as_role(opcode: Opcode, role: Role) -> Header {
    Header { number: (role as u32).into(), ..Header::new(opcode) }
}

fn new_pin(pin: &[u8]) -> Result<&[u8]> {
    PIN_BYTES.contains(&pin.len()).then_some(pin).ok_or(Refusal::PinLength.into())
}

/// Refuses a PIN of an impossible length locally, so that it does not use up a try.
fn old_pin(pin: &[u8]) -> Result<&[u8]> {
    PIN_BYTES.contains(&pin.len()).then_some(pin).ok_or(Refusal::WrongPin.into())
}
