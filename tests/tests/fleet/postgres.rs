//! Reaching a server, and moving a fleet to it and back.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hydra_tests::Postgres;

use crate::rig::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_takes_its_password_in_the_usual_ways_and_no_output_has_it() {
    let rig = Rig::postgres(1);
    let (url, port) = rig.server().map(|server| (server.url(), server.port)).unwrap();
    let status = |environment: &[(&str, &str)]| {
        let mut command = rig.command(&["status"]);
        command.env_remove("PGPASSWORD").env("HOME", &rig.folder).envs(environment.iter().copied());
        command
    };
    let works = |environment: &[(&str, &str)]| succeeds(&mut status(environment));
    refused(&mut status(&[]), "give the password in PGPASSWORD");
    refused(&mut status(&[("PGPASSWORD", "wrong")]), "password authentication failed");
    let with_password = url.replace('@', ":s3%3Ac%40r%2Ft@");
    works(&[("HYDRA_DB", &with_password)]);
    let passwords = format!("# ours\r\nother:*:*:*:no\r\n127.0.0.1:{port}:*:hydra:s3\\:c@r/t\r\n");
    rig.save(".pgpass", passwords);
    works(&[]);
    let port = port.to_string();
    works(&[
        ("HYDRA_DB", "postgresql://"),
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", "hydra"),
        ("PGDATABASE", "fleet"),
    ]);
    fs::rename(rig.path(".pgpass"), rig.path("passwords")).unwrap();
    works(&[("PGPASSFILE", "passwords")]);
    fs::set_permissions(rig.path("passwords"), PermissionsExt::from_mode(0o644)).unwrap();
    refused(&mut status(&[("PGPASSFILE", "passwords")]), "run chmod 600");

    let raw = url.replace('@', &format!(":{}@", Postgres::PASSWORD));
    for (url, cause) in [
        (raw, "%2F"),
        (with_password.replace("postgres:", "postgre:"), "starts with postgres://"),
        (with_password.replace("/fleet", "/other"), "make it with createdb"),
        (format!("{with_password}?sslmode=yes"), "sslmode is one of"),
        (format!("{with_password}?colour=red"), "unknown option `colour`"),
    ] {
        assert!(!refused(&mut status(&[("HYDRA_DB", &url)]), cause).contains("s3"));
    }
    refused(status(&[]).env_remove("HYDRA_KEY_FILE"), "PostgreSQL needs --key-file");
    let watcher = Watcher::start(rig.watching(&[]).env("HYDRA_DB", &with_password)).unwrap();
    rig.infect_and_wait(0);
    let help = succeeds(rig.command(&["--help"]).env("HYDRA_DB", &with_password));
    let shown = [watcher.get(&format!("/devices/{A}")).unwrap(), watcher.log(), help];
    assert!(shown[0].contains(&url) && !shown.concat().contains("s3%3A"));

    rig.sql("UPDATE schema SET version = 99");
    rig.refuses("status", "its schema is version 99");
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn postgres_is_reached_over_tls_with_certificates_from_openssl() {
    let rig = Rig::postgres(1);
    let url = rig.server().unwrap().url();
    let status = |query: &str| rig.command(&["status", "--db", &format!("{url}?{query}")]);
    refused(&mut status("sslmode=require"), "server does not support TLS");

    for (name, host, issuer) in [
        ("authority", "DNS:authority", None),
        ("other", "DNS:other", None),
        ("server", "IP:127.0.0.1", Some("authority")),
        ("misnamed", "DNS:elsewhere.test", Some("authority")),
        ("hydra", "DNS:hydra", Some("authority")),
    ] {
        certify(&rig, name, host, issuer);
    }
    let serve = |name: &str, method: &str| {
        let mut server = rig.server().unwrap();
        let read = |file: String| fs::read(rig.path(file)).unwrap();
        server.save("server.crt", &read(format!("{name}.pem"))).unwrap();
        server.save("server.key", &read(format!("{name}.key"))).unwrap();
        server.save("root.crt", &read("authority.pem".into())).unwrap();
        let rules = format!("local all all trust\nhostssl all all all {method}\n");
        server.save("pg_hba.conf", rules.as_bytes()).unwrap();
        for setting in ["ssl = on", "ssl_ca_file = 'root.crt'"] {
            server.sql(&format!("ALTER SYSTEM SET {setting}")).unwrap();
        }
        server.crash().and_then(|()| server.start()).unwrap();
    };
    let works = |query: &str| drop(succeeds(&mut status(query)));
    serve("server", "scram-sha-256");
    ["", "sslmode=require&channel_binding=require", "sslrootcert=authority.pem"]
        .into_iter()
        .for_each(works);
    refused(&mut status("sslmode=disable"), "no encryption");
    for query in
        ["sslmode=verify-full", "sslrootcert=other.pem", "sslmode=require&sslrootcert=other.pem"]
    {
        refused(&mut status(query), "UnknownIssuer");
    }
    serve("misnamed", "scram-sha-256");
    works("sslmode=verify-ca&sslrootcert=authority.pem");
    refused(&mut status("sslrootcert=authority.pem"), "not valid for name");
    serve("other", "cert");
    refused(&mut status("sslrootcert=other.pem"), "requires a valid client certificate");
    works("sslrootcert=other.pem&sslcert=hydra.pem&sslkey=hydra.key");
}

/// Returns all that the commands show of a fleet that nobody watches.
fn shown(fleet: &Fleet, options: &[&str]) -> Vec<Value> {
    let commands = [
        "status",
        "history --limit 9999",
        "alert list --limit 9999",
        "reference list",
        "reference show v0",
    ];
    let run = |line: &str| fleet.json(&[&words(line), options].concat()).unwrap();
    let mut all = Vec::from(commands.map(run));
    all[0]["time"].take();
    all[0]["key_storage"].take();
    all.push(fleet.run(&[&["token", "--public-keys"], options].concat()).unwrap().into());
    all
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_fleet_moves_to_postgres_and_back_whole_and_no_key_arrives_in_the_clear() {
    let rig = Rig::new(200);
    let watcher = rig.watch(&[]);
    let there = Fleet::on_postgres(&rig.folder).unwrap();
    let url = there.server().unwrap().url();
    let migrate = |from: &str, to: &str| there.command(&["migrate", "--from", from, "--to", to]);
    rig.write_and_restore(0, GAIN);
    rig.write(1, GAIN);
    rig.query_until("status", |fleet| fleet["with_findings"] == 2);
    for line in [
        "ack sim-00000 --note é'\\",
        "device revoke sim-00002",
        "device revoke sim-00199",
        "device remove sim-00199",
        "device set sim-00003 --group Süd",
        "reference add v2.bin --name v2 --device sim-00004",
        "reference add v1.bin --name v1 --group default",
        "reference unassign v1 --group default",
        "reference retire v1",
    ] {
        rig.ok(line);
    }
    refused(&mut migrate("fleet.db", &url), "a watcher is running on it");
    drop(watcher);
    let before = shown(&rig, &[]);

    // If the server does not store exactly what it is given, the migration leaves nothing there.
    let server = there.server().unwrap();
    let meddle = "CREATE FUNCTION public.meddle() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        IF to_regclass('hydra.events') NOTNULL THEN CREATE OR REPLACE RULE r AS ON INSERT TO hydra.events
        WHERE NEW.kind = 'ack' DO INSTEAD NOTHING; END IF; END $$;
        CREATE EVENT TRIGGER meddle ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION public.meddle()";
    server.sql(meddle).unwrap();
    refused(&mut migrate("fleet.db", &url), "the copy of `events` differs");
    refused(&mut there.command(&["status"]), "there is no fleet");
    server.sql("DROP EVENT TRIGGER meddle").unwrap();

    succeeds(&mut migrate("fleet.db", &url));
    refused(&mut migrate("fleet.db", &url), "something is there already");
    refused(&mut migrate(&url, "fleet.db"), "something is there already");
    succeeds(&mut migrate(&url, "back.db"));
    there.run(&["backup", "backup.db"]).unwrap();
    for (fleet, options) in [
        (&*rig, &[][..]),
        (&there, &[]),
        (&there, &["--db", "back.db"]),
        (&there, &["--db", "backup.db"]),
    ] {
        assert_eq!(shown(fleet, options), before);
    }
    let dump = server.dump().unwrap();
    assert!(dump.contains("sim-00198") && rig.keys_in(dump.as_bytes()) == 0);
    assert_eq!(rig.keys_in(&fs::read(rig.path("backup.db")).unwrap()), 0);

    // The keys work, the acknowledged write is not found again, and no number is used twice.
    refused(&mut there.command(&["device", "import", "devices.csv"]), "its key was revoked");
    let _watcher = there.start_watcher(&[]).unwrap();
    there.wait_for(A, "matches").unwrap();
    rig.save("new.csv", format!("id,key\nnew,{}\n", "5e".repeat(32)));
    there.run(&["device", "import", "new.csv"]).unwrap();
    let alerts = there.json(&words("alert list --device new --kind revoked")).unwrap();
    assert_eq!(alerts, json!([]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_clear_backup_is_restored_to_an_empty_postgres() {
    let rig = Rig::new(3);
    rig.ok("keys decrypt");
    rig.ok("backup old.db");
    let there = Fleet::on_postgres(&rig.folder).unwrap();
    there.run(&["restore", "old.db"]).unwrap();
    assert_eq!(rig.keys_in(there.server().unwrap().dump().unwrap().as_bytes()), 0);
    let _watcher = there.start_watcher(&[]).unwrap();
    wait_until(|| there.run(&["status", "--check"]).is_ok());
}
