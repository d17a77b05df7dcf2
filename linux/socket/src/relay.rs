//! Serves the socket: numbers the clients, and tells the token when a client disconnects.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use hydra_token::messages::{EVERYONE, Header, Opcode};
use zerocopy::{FromBytes, IntoBytes};

/// The most processes that can be connected at once.
const CLIENTS: usize = 256;

/// A message, and the channel for its reply.
type Turn = (Vec<u8>, Sender<Vec<u8>>);

/// A listening socket, and the queue of its clients' messages.
pub struct Relay(Receiver<Turn>);

impl Relay {
    /// Listens at `path`, for the socket's owner and group. Replaces a socket that nobody listens
    /// on.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|old| old.file_type().is_socket());
        let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && UnixStream::connect(path).is_err_and(is_refused) {
            fs::remove_file(path)?;
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o660))?;

        let (queue, turns) = mpsc::channel();
        // An earlier relay may have exited without telling the token that its clients were gone.
        take_turn(&queue, leave(EVERYONE)).ok();
        thread::spawn(move || accept(&listener, &queue));
        Ok(Self(turns))
    }

    /// Passes each message to `exchange` in order of arrival. Returns the first error of
    /// `exchange`.
    pub fn serve(self, mut exchange: impl FnMut(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<()> {
        self.0.iter().try_for_each(|(message, replies)| {
            // The client may have disconnected, and then the reply is dropped.
            exchange(&message).map(|reply| _ = replies.send(reply))
        })
    }
}

fn accept(listener: &UnixListener, queue: &Sender<Turn>) {
    let mut clients = Vec::<thread::JoinHandle<()>>::new();
    for (number, stream) in (EVERYONE + 1..).zip(listener.incoming().flatten()) {
        clients.retain(|client| !client.is_finished());
        if clients.len() < CLIENTS {
            let queue = queue.clone();
            clients.extend(thread::Builder::new().spawn(move || attend(number, &stream, &queue)));
        }
    }
}

/// Relays one client's messages on its own thread, so that a stalled client blocks no other.
fn attend(number: u64, stream: &UnixStream, queue: &Sender<Turn>) {
    let pass_on = || {
        let mut message = crate::receive(stream).ok()?;
        Header::mut_from_prefix(&mut message).ok()?.0.client.set(number);
        crate::send(stream, &take_turn(queue, message).ok()?.recv().ok()?).ok()
    };
    while pass_on().is_some() {}
    // Wait for the reply, so that clients that keep reconnecting cannot fill the queue.
    take_turn(queue, leave(number)).map(|reply| reply.recv()).ok();
}

fn take_turn(
    queue: &Sender<Turn>,
    message: Vec<u8>,
) -> Result<Receiver<Vec<u8>>, mpsc::SendError<Turn>> {
    let (replies, reply) = mpsc::channel();
    queue.send((message, replies)).map(|()| reply)
}

fn leave(client: u64) -> Vec<u8> {
    Header { client: client.into(), ..Header::new(Opcode::Leave) }.as_bytes().into()
}
