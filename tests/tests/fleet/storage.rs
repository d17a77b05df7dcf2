//! The database file: backups, retention and versions.

use hydra_tests::{Fleet, Watcher};
use rusqlite::Connection;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_backup_of_a_running_watcher_restores_elsewhere() {
    let rig = Rig::new(2);
    let _watcher = rig.watch(&["--period", "5ms"]);
    rig.write(0, GAIN);
    rig.wait(A, "changed_memory");
    rig.wait(B, "matches");
    let folder = tempfile::tempdir().unwrap();
    let elsewhere = Fleet(folder.path().into());
    let copy = elsewhere.path("fleet.db");
    rig.run(&["backup", copy.to_str().unwrap()]).unwrap();
    rig.refuses("backup fleet.db", "exists already");
    rig.refuses("backup nowhere/copy.db", "cannot write it");
    for file in ["devices.csv", "release-0.bin", "v0.bin"] {
        std::fs::remove_file(rig.path(file)).unwrap();
    }

    assert_eq!(elsewhere.json(&["history"]).unwrap(), rig.json(&["history"]).unwrap());
    assert_eq!(elsewhere.run(&["token", "--public-keys"]).unwrap(), rig.ok("token --public-keys"));
    let counts = &elsewhere.json(&["status"]).unwrap()["counts"];
    assert_eq!((&counts["compromised"], &counts["stale"]), (&json!(1), &json!(1)));
    let _second = Watcher::start(&mut elsewhere.watch_command(&[])).unwrap();
    elsewhere.wait_for(B, "matches").unwrap();
}

#[test]
fn history_is_bounded_and_open_findings_are_not_trimmed() {
    let rig = Rig::new(1);
    let watcher = rig.watch(&[]);
    rig.write(0, GAIN);
    rig.wait(A, "changed_memory");
    for _ in 0..4 {
        rig.sim.device(0).reboot();
        rig.recheck(A);
    }
    // Attestations that change nothing add nothing.
    let events = rig.events(A);
    more_attempts(&watcher, 5);
    assert_eq!((rig.recheck(A)["boot_count"].as_u64(), &rig.events(A)), (Some(5), &events));
    drop(watcher);

    for (setting, left) in [(["--keep-events", "3"], 3), (["--keep", "1ms"], 0)] {
        let _watcher = rig.watch(&setting);
        rig.until(&["history"], |events| events.as_array().unwrap().len() == left).unwrap();
        assert_eq!(rig.events(A), events[events.len() - left..]);
    }
    assert_eq!(rig.show(A)["findings"][0]["pages"][0]["start"], GAIN);
}

#[test]
fn a_file_that_is_not_ours_or_too_new_is_left_untouched() {
    let rig = Rig::new(1);
    Connection::open(rig.path("fleet.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    Connection::open(rig.path("other.db")).unwrap().execute("CREATE TABLE t (x)", []).unwrap();
    for (file, cause) in [
        ("fleet.db", "its schema is version 99"),
        ("other.db", "some other program's database"),
        ("v0.bin", "not a database"),
    ] {
        let before = std::fs::read(rig.path(file)).unwrap();
        rig.refuses(&format!("device import devices.csv --db {file}"), cause);
        assert!(std::fs::read(rig.path(file)).unwrap() == before, "{file}");
    }
}

#[test]
fn a_database_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let fleet = Fleet(folder.path().into());
    Connection::open(fleet.path("fleet.db"))
        .unwrap()
        .execute_batch(include_str!("version-1.sql"))
        .unwrap();
    let status = fleet.json(&["status"]).unwrap();
    let device = &status["devices"][0];
    assert_eq!(
        json!([
            device["id"],
            device["verdict"],
            device["release"]["name"],
            device["boot_count"],
            status["alerts_waiting"]
        ]),
        json!([A, "compromised", "v0", 1, 1])
    );
    assert_eq!(device["findings"][0]["pages"][0]["symbols"], json!(["LIMITS"]));
    assert_eq!(fleet.json(&["history"]).unwrap().as_array().unwrap().len(), 4);
    assert_eq!(fleet.json(&["reference", "show", "v0"]).unwrap()["regions"][0]["region"], "config");
    fleet.run(&["ack", A, "--note", "seen"]).unwrap();
}
