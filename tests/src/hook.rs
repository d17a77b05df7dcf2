//! A webhook's receiver, which checks each signature by its own HMAC.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::{Fleet, wait_until};

const KEY: &[u8] = b"a secret of twenty-nine bytes";

/// The status to answer an alert with. `None` hangs up.
type Answer = fn(&Value) -> Option<u16>;

pub struct Hook {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By default, every alert is answered with 204.
    answer: Option<Answer>,
    /// Lines that are added to the head of each answer.
    headers: &'static str,
    offered: Vec<Value>,
    /// When each alert in `offered` came.
    times: Vec<Instant>,
    taken: Vec<Value>,
    /// The first line of each `CONNECT` request, which shows that the receiver was used as a proxy.
    tunnels: Vec<String>,
    /// The headers and the body of each post.
    posts: Vec<(HashMap<String, String>, String)>,
}

impl Hook {
    /// Starts a receiver, and saves its secret as the file `secret` in the fleet's folder.
    pub fn start(fleet: &Fleet) -> Self {
        let secret = format!("whsec_{}\r\n", BASE64_STANDARD.encode(KEY));
        hydra_files::replace(
            &fleet.path("secret"),
            secret.as_bytes(),
            hydra_files::Visibility::Secret,
        )
        .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/private-path", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            listener.incoming().for_each(|stream| _ = serve(&stream.unwrap(), &shared))
        });
        Self { url, state }
    }

    pub fn arguments<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--webhook", &self.url, "--webhook-secret-file", "secret"], more].concat()
    }

    pub fn answer(&self, answer: Answer) {
        self.state.lock().unwrap().answer = Some(answer);
    }

    pub fn add_headers(&self, lines: &'static str) {
        self.state.lock().unwrap().headers = lines;
    }

    pub fn times(&self) -> Vec<Instant> {
        self.state.lock().unwrap().times.clone()
    }

    pub fn offered(&self) -> Vec<Value> {
        self.state.lock().unwrap().offered.clone()
    }

    pub fn accepted(&self) -> Vec<Value> {
        self.state.lock().unwrap().taken.clone()
    }

    pub fn tunnels(&self) -> Vec<String> {
        self.state.lock().unwrap().tunnels.clone()
    }

    pub fn posts(&self) -> Vec<(HashMap<String, String>, String)> {
        self.state.lock().unwrap().posts.clone()
    }

    /// Waits until `count` alerts for a device have been accepted, and returns their kinds.
    #[track_caller]
    pub fn wait_for_kinds(&self, device: &str, count: usize) -> Value {
        wait_until(|| self.taken(device).len() >= count);
        self.taken(device).iter().map(|alert| alert["kind"].clone()).collect()
    }

    /// Returns the alerts that were accepted for a device, without repeats.
    pub fn taken(&self, device: &str) -> Vec<Value> {
        let mut taken = self.state.lock().unwrap().taken.clone();
        taken.retain(|alert| alert["device"]["id"] == device);
        taken.dedup();
        taken
    }

    pub fn causes(&self, device: &str) -> Vec<String> {
        let cause = |alert: &Value| alert["device"]["cause"].as_str().unwrap().into();
        self.taken(device).iter().map(cause).collect()
    }

    /// Waits until a device's latest alert has this cause.
    #[track_caller]
    pub fn wait(&self, device: &str, cause: &str) -> Value {
        wait_until(|| self.causes(device).last().is_some_and(|last| last == cause));
        self.taken(device).pop().unwrap()
    }
}

/// Serves one request. Returns `None` on any failure, because a test may kill the watcher half way
/// through a request.
fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok);
    let first = lines.next()?;
    let header = |line: String| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers: HashMap<_, _> = lines.map_while(header).collect();
    if first.starts_with("CONNECT ") {
        state.lock().unwrap().tunnels.push(first);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        return serve(stream, state);
    }
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let body = String::from_utf8(body).unwrap();

    state.lock().unwrap().posts.push((headers.clone(), body.clone()));
    let signed = format!("{}.{}.{body}", headers["webhook-id"], headers["webhook-timestamp"]);
    let signature = BASE64_STANDARD.encode(hmac_sha256::HMAC::mac(signed, KEY));
    (headers["webhook-signature"] == format!("v1,{signature}")).then_some(())?;
    let alert: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(alert["id"], headers["webhook-id"]);

    let mut state = state.lock().unwrap();
    state.offered.push(alert.clone());
    state.times.push(Instant::now());
    let status = state.answer.map_or(Some(204), |answer| answer(&alert))?;
    state.taken.extend((status < 300).then_some(alert));
    let more = state.headers;
    write!(stream, "HTTP/1.1 {status} \r\n{more}connection: close\r\ncontent-length: 0\r\n\r\n")
        .ok()
}
