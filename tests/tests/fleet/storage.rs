//! The database file: backups, retention and versions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rusqlite::Connection;

use crate::rig::*;

#[test]
fn a_backup_of_a_running_watcher_restores_elsewhere() {
    let rig = Rig::new(2);
    let _watcher = rig.watch(&["--period", "5ms"]);
    rig.infect_and_wait(0);
    rig.wait(B, "matches");
    let folder = tempfile::tempdir().unwrap();
    let mut elsewhere = Fleet::new(folder.path());
    let key_file = rig.server().map(|_| rig.path("fleet.key").display().to_string());
    elsewhere.environment.extend(key_file.map(|path| ("HYDRA_KEY_FILE", path)));
    let copy = elsewhere.path("fleet.db");
    rig.run(&["backup", copy.to_str().unwrap()]).unwrap();
    rig.refuses("backup v0.bin", "exists already");
    rig.refuses("backup nowhere/copy.db", "cannot write it");
    for file in ["devices.csv", "release-0.bin", "v0.bin"] {
        std::fs::remove_file(rig.path(file)).unwrap();
    }

    assert_eq!(elsewhere.json(&["history"]).unwrap(), rig.query("history"));
    assert_eq!(elsewhere.run(&["token", "--public-keys"]).unwrap(), rig.ok("token --public-keys"));
    let counts = &elsewhere.json(&["status"]).unwrap()["counts"];
    assert_eq!(counts["compromised"], 1);
    assert_eq!(counts["stale"], 1);
    let _second = elsewhere.start_watcher(&[]).unwrap();
    elsewhere.wait_for(B, "matches").unwrap();
}

#[test]
fn history_is_bounded_and_open_findings_are_not_trimmed() {
    let rig = Rig::new(1);
    let watcher = rig.watch(&[]);
    rig.infect_and_wait(0);
    for _ in 0..4 {
        rig.sim.device(0).reboot();
        rig.recheck(A);
    }
    // Attestations that change nothing add nothing.
    let events = rig.events(A);
    more_attempts(&watcher, 5);
    assert_eq!((rig.recheck(A)["boot_count"].as_u64(), &rig.events(A)), (Some(5), &events));
    drop(watcher);

    let newest = Vec::from_iter(events[events.len() - 3..].iter().map(String::as_str));
    // The infection can give a second event, if the finding grows after it has opened.
    let findings = vec!["finding"; events.iter().filter(|kind| *kind == "finding").count()];
    assert!(!findings.is_empty());
    for (setting, left) in [
        (["--keep-events", "3"], [&["enrolled"], &findings[..], &newest].concat()),
        (["--keep", "1ms"], findings.clone()),
    ] {
        let _watcher = rig.watch(&setting);
        rig.query_until("history", |events| events.as_array().unwrap().len() == left.len());
        assert_eq!(rig.events(A), left);
    }
    assert_eq!(rig.show(A)["findings"][0]["pages"][0]["start"], GAIN);
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_file_that_is_not_ours_or_too_new_is_left_untouched() {
    let rig = Rig::new(1);
    rig.sqlite("fleet.db").pragma_update(None, "user_version", 99).unwrap();
    rig.sqlite("other.db").execute("CREATE TABLE t (x)", []).unwrap();
    rig.save("empty.db", "");
    for (file, cause) in [
        ("fleet.db", "its schema is version 99"),
        ("other.db", "some other program's database"),
        ("v0.bin", "not a database"),
        ("empty.db", "it is empty"),
    ] {
        let before = std::fs::read(rig.path(file)).unwrap();
        for command in ["device import devices.csv", "status", "watch"] {
            rig.refuses(&format!("{command} --db {file}"), cause);
        }
        assert!(std::fs::read(rig.path(file)).unwrap() == before, "{file}");
    }
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_file_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let fleet = Fleet::new(folder.path());
    let database = Connection::open(fleet.path("fleet.db")).unwrap();
    database.execute_batch(include_str!("version-1.sql")).unwrap();
    drop(database);
    let status = fleet.json(&["status"]).unwrap();
    let device = &status["devices"][0];
    assert_eq!(device["id"], A);
    assert_eq!(device["verdict"], "compromised");
    assert_eq!(device["release"]["name"], "v0");
    assert_eq!(device["boot_count"], 1);
    assert_eq!(status["alerts_waiting"], 1);
    assert_eq!(device["findings"][0]["pages"][0]["symbols"], json!(["LIMITS"]));
    assert_eq!(fleet.json(&["history"]).unwrap().as_array().unwrap().len(), 4);
    assert_eq!(fleet.json(&["reference", "show", "v0"]).unwrap()["regions"][0]["region"], "config");
    assert_eq!(column(&fleet.json(&["alert", "list"]).unwrap(), "kind"), json!(["finding"]));
    fleet.run(&["ack", A, "--note", "seen"]).unwrap();
}

#[test]
fn recording_goes_on_while_a_long_history_is_trimmed() {
    const OLD: i64 = 300_000;
    let rig = Rig::new(1);
    let tables = format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {OLD})
         INSERT INTO events (device, time, kind, text, pages, watched_ms)
         SELECT 1, i, 'reboot', '', '[]', -8000000000 FROM n"
    );
    // A trigger records in the history how many old events were left when the finding was stored.
    let note = "INSERT INTO events (device, time, kind, text, pages)
                SELECT 1, 1e13, 'ack', count(*), '[]' FROM events WHERE kind = 'reboot'";
    rig.sql_for_each_store(
        &format!("{tables}; CREATE TRIGGER note AFTER INSERT ON findings BEGIN {note}; END"),
        &format!("{tables}; CREATE RULE note AS ON INSERT TO findings DO {note}"),
    );
    rig.write(0, GAIN);
    let _watcher = rig.watch(&[]);
    rig.wait(A, "changed_memory");
    rig.query_until("history --kind reboot", |events| *events == json!([]));
    let notes = rig.query("history --kind ack");
    let left: i64 = notes[0]["text"].as_str().unwrap().parse().unwrap();
    assert!((1..OLD).contains(&left), "the finding was stored with {left} left to trim");
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_file_that_cannot_be_written_can_be_read() {
    const NOBODY: u32 = 65534;
    let rig = Rig::new(1);
    let watcher = rig.watch(&[]);
    rig.infect_and_wait(0);
    rig.ok("backup backup.db");
    drop(watcher);
    rig.sqlite("first.db").execute_batch(include_str!("version-1.sql")).unwrap();
    // Permissions do not bind root, so root runs the commands as another user. That user may not be
    // able to reach the checkout, and so gets a copy of the program.
    let program = rig.path("hydra-verifier");
    succeeds(Command::new("cp").arg(rig.command(&[]).get_program()).arg(&program));
    let files = fs::read_dir(&rig.folder).unwrap().map(|file| file.unwrap().path());
    for file in files.chain([rig.folder.clone()]) {
        fs::set_permissions(file, Permissions::from_mode(0o555)).unwrap();
    }
    let command = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command.current_dir(&rig.folder).args(arguments);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    for file in ["fleet.db", "backup.db", "first.db"] {
        let status = succeeds(&mut command(&["status", "--db", file]));
        assert_contains(&status, "1 compromised");
        assert_eq!(status.contains("in the clear"), file == "first.db", "{status}");
        refused(&mut command(&["ack", A, "--note", "x", "--db", file]), "must be able to write");
    }
    let elsewhere = tempfile::tempdir().unwrap();
    fs::set_permissions(&elsewhere, Permissions::from_mode(0o777)).unwrap();
    let backup = elsewhere.path().join("backup.db");
    let back_up = |file| command(&["backup", backup.to_str().unwrap(), "--db", file]);
    refused(&mut back_up("first.db"), "has its keys in the clear");
    assert!(!backup.exists());
    assert!(back_up("fleet.db").output().unwrap().status.success() && backup.exists());
    fs::set_permissions(&rig.folder, Permissions::from_mode(0o700)).unwrap();
}
