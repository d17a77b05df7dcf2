//! Going back to a backup: by the command, and by hand.

use std::fs;

use hydra_tests::poll;
use serde_json::json;

use crate::rig::*;

/// After `old.db` was made, A was revoked and B infected. Then the watcher was killed.
fn crashed() -> Rig {
    let rig = Rig::new(3);
    rig.ok("reference add v1.bin --name v1 --group default");
    let _watcher = rig.watch(&[]);
    rig.wait_for_count("trusted", 3);
    rig.ok("backup old.db");
    rig.ok(&format!("device revoke {A}"));
    rig.ok("reference retire v1");
    rig.ok(&format!("device set {C} --group later"));
    rig.write(1, GAIN);
    rig.wait(B, "changed_memory");
    rig.sim.device(1).reboot();
    rig.refuses("restore old.db", "a watcher is running on it");
    rig
}

fn verdicts(rig: &Rig) -> serde_json::Value {
    let _watcher = rig.watch(&[]);
    rig.wait_for_count("stale", 0);
    rig.refuses("device import devices.csv", "its key was revoked");
    column(&rig.json(&["device", "list"]).unwrap(), "verdict")
}

#[test]
fn a_restore_after_a_crash_keeps_later_revocations_retirements_and_findings() {
    let rig = crashed();
    let backup = fs::read(rig.path("old.db")).unwrap();
    assert!(rig.server().is_some() || rig.path("fleet.db-wal").metadata().unwrap().len() > 0);
    assert_eq!(rig.ok("restore old.db").matches("\n  1 ").count(), 3);
    assert_eq!(verdicts(&rig), json!(["revoked", "compromised", "trusted"]));
    rig.refuses("reference assign v1 --group default", "is retired");
    assert!(fs::read(rig.path("old.db")).unwrap() == backup);
    assert_eq!(
        rig.json(&["device", "show", C, "--db", "fleet.db.replaced"]).unwrap()["group"],
        "later"
    );
}

#[test]
fn revocations_outlast_an_sqlite_file_that_is_damaged_lost_or_copied_over() {
    let ways: [fn(&Rig); 3] = [
        |rig| {
            fs::write(rig.path("fleet.db"), [7; 9000]).unwrap();
            fs::write(rig.path("fleet.db-wal"), [7; 9000]).unwrap();
            rig.ok("restore old.db");
        },
        |rig| {
            fs::remove_file(rig.path("fleet.db")).unwrap();
            rig.ok("restore old.db");
        },
        |rig| _ = fs::copy(rig.path("old.db"), rig.path("fleet.db")).unwrap(),
    ];
    for go_back in ways {
        let rig = crashed();
        go_back(&rig);
        assert_eq!(verdicts(&rig), json!(["revoked", "trusted", "trusted"]));
        let database = rusqlite::Connection::open(rig.path("fleet.db")).unwrap();
        assert_eq!(
            database
                .query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))
                .unwrap(),
            "ok"
        );
    }
}

#[test]
fn a_bad_backup_or_a_foreign_database_changes_nothing() {
    let rig = Rig::new(50);
    rig.ok("backup old.db");
    let backup = fs::read(rig.path("old.db")).unwrap();
    rig.save("cut.db", &backup[..backup.len() / 2]);
    rig.save("empty.db", "");
    rig.ok(&format!("device set {A} --group later"));
    let before = rig.ok("history --csv");
    for (arguments, cause) in [
        ("cut.db", "cut.db"),
        ("empty.db", "it is empty"),
        ("v0.bin", "not a database"),
        ("none.db", "cannot open it"),
        ("old.db --db old.db", "is the database itself"),
        ("old.db --db devices.csv", "it is not a fleet's database"),
    ] {
        rig.refuses(&format!("restore {arguments}"), cause);
    }
    assert_eq!(rig.ok("history --csv"), before);
}

#[test]
fn a_watcher_whose_sqlite_file_is_replaced_says_so_and_stops() {
    for is_moved in [false, true] {
        let rig = Rig::new(1);
        rig.ok("backup old.db");
        let mut watcher = rig.watch(&["--period", "30m"]);
        rig.wait(A, "matches");
        let (old, database) = (rig.path("old.db"), rig.path("fleet.db"));
        if is_moved { fs::rename(old, database) } else { fs::copy(old, database).map(drop) }
            .unwrap();
        poll(|| Ok(watcher.log().contains("it was replaced while in use"))).unwrap();
        assert_eq!(watcher.child.wait().unwrap().code(), Some(2));
        assert_eq!(rig.events(A), ["enrolled"]);
    }
}
