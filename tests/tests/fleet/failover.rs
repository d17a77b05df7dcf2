//! Lists of PostgreSQL hosts, standbys and sockets, which must work as they do with `psql`.

use std::net::TcpListener;

use hydra_tests::Postgres;

use crate::rig::*;

fn url(ports: &[u16], query: &str) -> String {
    let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
    format!("postgres://hydra@{}/fleet?{query}", hosts.join(","))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_fails_over_from_a_host_that_accepts_and_hangs_and_takes_sslmode_on_a_socket() {
    let rig = Rig::postgres(1);
    let (port, socket) = rig.server().map(|server| (server.port, server.socket_folder())).unwrap();
    // The kernel accepts connections to this listener, and nothing ever answers them.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_port = silent.local_addr().unwrap().port();
    let both = url(&[silent_port, port], "connect_timeout=3");
    let _watcher = Watcher::start(rig.watching(&[]).env("HYDRA_DB", &both)).unwrap();
    rig.wait(A, "matches");
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1, "it waited more than once");
    let alone = url(&[silent_port], "connect_timeout=1");
    rig.refuses(&format!("status --db {alone}"), "the server does not answer");

    // Each host has its own line in the password file, and a wrong password ends the search.
    rig.save("passwords", format!("*:1:*:*:wrong\n*:{port}:*:*:s3\\:c@r/t\n"));
    let mut status = rig.command(&["status", "--db", &url(&[1, port], "passfile=passwords")]);
    succeeds(status.env_remove("PGPASSWORD"));
    let mut status = rig.command(&["status", "--db", &url(&[port, 1], "")]);
    let message = refused(status.env("PGPASSWORD", "wrong"), "password authentication failed");
    assert!(!message.contains("port 1:"), "{message}");

    let on_socket = format!("postgres://hydra@/fleet?host={}&port={port}", socket.display());
    for mode in ["require", "verify-full"] {
        rig.ok(&format!("status --db {on_socket}&sslmode={mode}"));
    }
    refused(rig.command(&["status"]).env("PGSSLCRL", "revoked.crl"), "sslcrl");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_is_chosen_by_target_session_attrs_as_psql_does_and_writers_seek_the_primary() {
    let rig = Rig::postgres(1);
    let standby = rig.server().unwrap().standby().unwrap();
    let primary = rig.server().unwrap().port;
    // The standby stays behind, so a device's group tells which server has answered.
    standby.sql("SELECT pg_wal_replay_pause()").unwrap();
    poll(|| Ok(standby.sql("SELECT pg_get_wal_replay_pause_state()")? == "paused")).unwrap();
    let standby_first = url(&[standby.port, primary], "");
    rig.ok(&format!("device set {A} --group later --db {standby_first}"));
    let group_at = |url: &str, attributes: &str| {
        let mut command = rig.command(&["device", "show", A, "--json", "--db", url]);
        let output = command.env("PGTARGETSESSIONATTRS", attributes).output().unwrap();
        let device = serde_json::from_slice::<Value>(&output.stdout).ok()?;
        device["group"].as_str().map(String::from)
    };
    for ports in
        [&[standby.port, primary][..], &[primary, standby.port], &[primary], &[standby.port]]
    {
        for attributes in ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"]
        {
            let url = url(ports, &format!("target_session_attrs={attributes}"));
            let by_psql = Postgres::query_at(&url, "SELECT group_name FROM hydra.devices").ok();
            assert_eq!(group_at(&url, ""), by_psql, "{url}");
        }
    }
    assert_eq!(group_at(&standby_first, "standby").unwrap(), "default");
    assert_eq!(group_at(&standby_first, "").unwrap(), "later");
    assert_eq!(group_at(&url(&[standby.port], ""), "").unwrap(), "default");

    let set = |url: &str| format!("device set {A} --group default --db {url}");
    rig.refuses(&set(&url(&[standby.port], "")), "it is a standby");
    let set_at = |attributes| set(&format!("{standby_first}target_session_attrs={attributes}"));
    rig.refuses(&set_at("standby"), "this command writes");
    rig.refuses(&set_at("master"), "is one of any");
    let any = format!("{standby_first}target_session_attrs=any");
    rig.ok(&set(&any));
    let watcher = Watcher::start(rig.watching(&[]).env("HYDRA_DB", &any)).unwrap();
    rig.wait(A, "matches");

    // The watcher follows a promotion.
    rig.server().unwrap().crash().unwrap();
    standby.sql("SELECT pg_promote()").unwrap();
    rig.write(0, GAIN);
    poll(|| Ok(standby.sql("SELECT count(*) FROM findings")? == "1"))
        .unwrap_or_else(|_| panic!("{}", watcher.log()));
}
