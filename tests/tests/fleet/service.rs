//! The watcher as a service: signals, logs, proxies, address families and limits.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use hydra_tests::{TIMEOUT, in_checkout};

use crate::limits::with_ulimit;
use crate::rig::*;
use crate::web::status;

fn connect(watcher: &Watcher) -> TcpStream {
    let stream = TcpStream::connect(watcher.page.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Sends a request, and reads no more of the answer than its status.
fn status_of(mut stream: &TcpStream, request: &str) -> String {
    let mut start = [0; 12];
    let _ = stream.write_all(request.as_bytes());
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[test]
fn it_tells_its_manager_that_it_is_ready_and_stops_cleanly_when_told() {
    let rig = Rig::new(1);
    let manager = UnixDatagram::bind(rig.path("manager")).unwrap();
    manager.set_read_timeout(Some(TIMEOUT)).unwrap();
    let hears = |text: &str| {
        let mut buffer = [0; 64];
        while let length = manager.recv(&mut buffer).unwrap()
            && !buffer[..length].starts_with(text.as_bytes())
        {}
    };
    for stop in [Signal::TERM, Signal::INT, Signal::QUIT] {
        let mut watcher =
            Watcher::start(rig.watching(&[]).env("NOTIFY_SOCKET", rig.path("manager"))).unwrap();
        ["READY=1", "WATCHDOG=1"].into_iter().for_each(hears);
        watcher.signal(stop).unwrap();
        hears("STOPPING=1");
        assert_eq!(watcher.child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn its_log_can_be_rotated_and_a_hang_up_reads_the_tokens_again() {
    let rig = Rig::new(1);
    rig.save("token", READER);
    let watcher = rig.watch(&["--token-file", "token", "--log-file", "log"]);
    let logs = |text: &str| {
        wait_until(|| std::fs::read_to_string(rig.path("log")).unwrap_or_default().contains(text))
    };
    let status = |token: &str| status(&watcher, "/", ("authorization", &format!("Bearer {token}")));
    logs("is trusted");
    std::fs::rename(rig.path("log"), rig.path("log.1")).unwrap();
    rig.save("token", "short");
    for signal in [Signal::USR1, Signal::USR2, Signal::HUP] {
        watcher.signal(signal).unwrap();
    }
    logs("the old tokens and secret stay");
    assert_eq!([READER, ADA].map(status), [200, 401]);
    rig.save("token", ADA);
    watcher.signal(Signal::HUP).unwrap();
    logs("were read again");
    assert_eq!([READER, ADA].map(status), [401, 200]);
}

#[test]
fn an_output_that_nobody_reads_changes_no_exit_code() {
    let rig = Rig::new(1);
    let watch = "watch --udp 127.0.0.1:0 --listen 127.0.0.1:0 --stop-after 300ms";
    for (line, code) in [
        ("device show nobody", 2),
        (&format!("device set {A} --group new"), 0),
        (watch, 0),
        ("status --check", 1),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = rig.command_line(line);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(code), "{line}");
    }
}

#[test]
fn the_webhook_goes_through_the_proxy_for_its_scheme_unless_excepted() {
    for (exceptions, tunnels) in [("other.test", 1), ("localhost, 127.0.0.0/8", 0)] {
        let rig = Rig::new(1);
        // The receiver also plays the proxy.
        let hook = Hook::start(&rig);
        let proxy = hook.url.trim_end_matches("/private-path");
        let environment =
            [("HTTP_PROXY", proxy), ("https_proxy", "no such proxy"), ("no_proxy", exceptions)];
        let _watcher =
            Watcher::start(rig.watching(&hook.arguments(&[])).envs(environment)).unwrap();
        rig.write(0, GAIN);
        hook.wait(A, "changed_memory");
        assert_eq!(hook.tunnels().len(), tunnels);
    }
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn devices_and_visitors_may_use_ipv4_and_ipv6_at_once() {
    let rig = Rig::new(2);
    let front = UdpSocket::bind("[::1]:0").unwrap();
    let back = UdpSocket::bind("127.0.0.1:0").unwrap();
    rig.ok(&format!("device set {B} --address {}", front.local_addr().unwrap()));
    back.connect(rig.sim.address(1)).unwrap();
    [&front, &back].into_iter().for_each(|socket| socket.set_read_timeout(Some(TIMEOUT)).unwrap());
    std::thread::spawn(move || -> std::io::Result<()> {
        let mut buffer = [0; 2048];
        loop {
            let (length, from) = front.recv_from(&mut buffer)?;
            back.send(&buffer[..length])?;
            let length = back.recv(&mut buffer)?;
            front.send_to(&buffer[..length], from)?;
        }
    });
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let watcher = rig.watch_until_trusted(&["--udp", address, "--listen", address]);
        assert!(watcher.get("/").unwrap().contains(B));
    }
}

#[test]
fn idle_connections_cannot_use_up_its_descriptors() {
    let rig = Rig::new(1);
    let watcher = Watcher::start(&mut with_ulimit(&rig, "-n 256", &rig.watching(&[]))).unwrap();
    let idle: Vec<_> = (0..300).map(|_| connect(&watcher)).collect();
    rig.write(0, GAIN);
    poll(|| Ok(watcher.get("/api/v1/status")?.contains("changed_memory"))).unwrap();
    assert_eq!(watcher.metric("hydra_failures_total").unwrap(), 0.0);
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0, "the oldest made way");
}

#[test]
fn slow_readers_and_huge_requests_are_refused_and_the_page_goes_on() {
    let rig = Rig::new(1);
    rig.sql(&format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) INSERT INTO events
         (device, time, kind, text, pages) SELECT 1, 1e13, 'ack', '{}', '[]' FROM n",
        "x".repeat(3000)
    ));
    let watcher = rig.watch(&rig.with_operators(&["--keep-events", "9000"]));
    let get = |path: &str| format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    // Each client connects just before it asks, because the watcher closes a silent connection.
    let ask = |_| {
        let stream = connect(&watcher);
        (status_of(&stream, &get("/api/v1/history?limit=5000")), stream)
    };
    let (statuses, slow): (Vec<_>, Vec<_>) = (0..6).map(ask).unzip();
    assert_eq!(statuses, ["200", "200", "200", "200", "503", "503"]);
    assert_eq!(status_of(&connect(&watcher), &get("/")), "200");
    drop(slow);
    wait_until(|| watcher.get("/api/v1/status").is_ok());

    let long_header =
        format!("GET / HTTP/1.1\r\nhost: localhost\r\nx: {}\r\n\r\n", "x".repeat(200_000));
    let body = " ".repeat((4 << 20) + 1);
    let head =
        format!("POST /api/v1/ack HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {ADA}");
    let long_body = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let statuses = [long_header, long_body].map(|request| status_of(&connect(&watcher), &request));
    assert_eq!(statuses, ["431", "413"]);
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let rig = Rig::new(1);
    let unit = std::fs::read_to_string(in_checkout("verifier/hydra-verifier.service")).unwrap();
    let built = unit
        .replace("/usr/local/bin/hydra-verifier", rig.command(&[]).get_program().to_str().unwrap());
    std::fs::write(rig.path("hydra.service"), built).unwrap();
    let mut verify = Command::new("systemd-analyze");
    let output = verify.arg("verify").arg(rig.path("hydra.service")).output().unwrap();
    let complains = String::from_utf8_lossy(&output.stderr).contains("hydra");
    assert!(output.status.success() && !complains, "{output:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_watcher_dumps_no_core_and_the_status_shows_that_it_is_behind_a_proxy() {
    let rig = Rig::new(1);
    let watcher = rig.watch(&["--behind-proxy"]);
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", watcher.child.id())).unwrap();
    let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
    assert_eq!(Vec::from_iter(core.split_whitespace()), ["0", "0", "bytes"]);
    assert!(rig.ok("status").contains("does without TLS, as --behind-proxy allows"));
    assert_eq!(rig.query("status")["watchers"][0]["without_tls"][0], "--behind-proxy");
}
