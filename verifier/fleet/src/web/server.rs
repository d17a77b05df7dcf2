//! Accepts HTTP connections, and bounds how many there are and how long each may stay.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::tls::Tls;

const MOST_CONNECTIONS: u64 = 256;

/// The descriptors that are left to the database, the devices' sockets and name lookups.
const RESERVED_DESCRIPTORS: u64 = 128;

/// The limits on the size and the time of a request's line and headers.
const LARGEST_HEAD: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection takes new requests for this long, and then has as long again to finish its last.
const LIFETIME: Duration = Duration::from_secs(60);

const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
    content-type: text/plain\r\n\r\nthe watcher has too many connections; try again\n";

/// An open connection, which is closed when this is dropped.
struct Connection {
    task: JoinHandle<()>,
    /// The task holds a clone, and so does each request in progress. A count of two means idle.
    holders: Arc<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn most_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(RESERVED_DESCRIPTORS).clamp(8, MOST_CONNECTIONS) as usize
}

/// Opens a listener. `[::]` takes IPv4 too, unless `only_v6` is set.
pub fn listen(address: SocketAddr, only_v6: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// Serves up to `most` connections. The oldest idle or slow connection makes way for a new one.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    routes: Router,
    most: usize,
) -> Result<()> {
    let mut open = VecDeque::<Connection>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= most {
            let idle = open.iter().position(|old| Arc::strong_count(&old.holders) <= 2);
            let Some(mut oldest) = idle.and_then(|index| open.remove(index)) else {
                if tls.is_none() {
                    let _ = stream.into_std().and_then(|mut stream| stream.write(BUSY));
                }
                continue;
            };
            oldest.task.abort();
            let _ = (&mut oldest.task).await;
        }
        let holders = Arc::new(());
        let acceptor = tls.as_ref().map(Tls::acceptor);
        let task = tokio::spawn(accept(stream, acceptor, routes.clone(), holders.clone()));
        open.push_back(Connection { task, holders });
    }
}

async fn accept(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Router, holder: Arc<()>) {
    let Some(tls) = tls else { return serve_http(stream, routes, holder).await };
    if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
        serve_http(stream, routes, holder).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router, holder: Arc<()>) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request| {
        let answer = routes.call(request);
        let holder = holder.clone();
        async move {
            let _holder = holder;
            answer.await
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(LARGEST_HEAD);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}
