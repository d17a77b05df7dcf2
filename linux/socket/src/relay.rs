//! Serves the socket: numbers the clients, and tells the token when a client disconnects.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use hydra_token::messages::{ALL_CLIENTS, Header, Opcode};
use zerocopy::{FromBytes, IntoBytes};

/// The most processes that can be connected at once.
const CLIENTS: usize = 256;

/// A message, and the channel for its reply.
type Exchange = (Vec<u8>, Sender<Vec<u8>>);

/// A listening socket, and the queue of its clients' messages.
pub struct Relay(Receiver<Exchange>);

impl Relay {
    /// Listens at `path`, for the socket's owner and group. Replaces a stale socket.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|old| old.file_type().is_socket());
        let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && UnixStream::connect(path).is_err_and(is_refused) {
            fs::remove_file(path)?;
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o660))?;

        let (queue, exchanges) = mpsc::channel();
        // An earlier relay may have exited without telling the token that its clients were gone.
        enqueue(&queue, disconnect_message(ALL_CLIENTS)).ok();
        thread::spawn(move || accept(&listener, &queue));
        Ok(Self(exchanges))
    }

    /// Passes each message to `exchange` in order of arrival, until `exchange` fails.
    pub fn serve(self, mut exchange: impl FnMut(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<()> {
        self.0.iter().try_for_each(|(message, replies)| {
            // The client may have disconnected, and then the reply is dropped.
            exchange(&message).map(|reply| _ = replies.send(reply))
        })
    }
}

fn accept(listener: &UnixListener, queue: &Sender<Exchange>) {
    let mut clients = Vec::<thread::JoinHandle<()>>::new();
    for (number, stream) in (ALL_CLIENTS + 1..).zip(listener.incoming().flatten()) {
        clients.retain(|client| !client.is_finished());
        if clients.len() < CLIENTS {
            let queue = queue.clone();
            let serve = move || serve_client(number, &stream, &queue);
            clients.extend(thread::Builder::new().spawn(serve));
        }
    }
}

/// Relays one client's messages on its own thread, so that a stalled client blocks no other.
fn serve_client(number: u64, stream: &UnixStream, queue: &Sender<Exchange>) {
    let pass_on = || {
        let mut message = crate::receive(stream).ok()?;
        Header::mut_from_prefix(&mut message).ok()?.0.client.set(number);
        crate::send(stream, &enqueue(queue, message).ok()?.recv().ok()?).ok()
    };
    while pass_on().is_some() {}
    // Wait for the reply, so that clients that keep reconnecting cannot fill the queue.
    enqueue(queue, disconnect_message(number)).map(|reply| reply.recv()).ok();
}

fn enqueue(
    queue: &Sender<Exchange>,
    message: Vec<u8>,
) -> Result<Receiver<Vec<u8>>, mpsc::SendError<Exchange>> {
    let (replies, reply) = mpsc::channel();
    queue.send((message, replies)).map(|()| reply)
}

fn disconnect_message(client: u64) -> Vec<u8> {
    Header { client: client.into(), ..Header::new(Opcode::Disconnect) }.as_bytes().into()
}
