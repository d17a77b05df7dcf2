//! Going back to a backup: by the command, and by hand.

use std::fs;

use hydra_sim::example_vault;
use hydra_vault_client::Error;

use crate::rig::*;
use crate::secrets::held;

/// Returns a fleet in which, after `old.db` was made, A was revoked, `v1` retired, C moved and B
/// infected. Then the watcher was killed.
fn crashed() -> Rig {
    let rig = Rig::new(3);
    rig.ok("reference add v1.bin --name v1 --group default");
    let _watcher = rig.watch_until_trusted(&[]);
    rig.ok("backup old.db");
    rig.ok(&format!("device revoke {A}"));
    rig.ok("reference retire v1");
    rig.ok(&format!("device set {C} --group later"));
    rig.infect_and_wait(1);
    rig.sim.device(1).reboot();
    rig.refuses("restore old.db", "a watcher is running on it");
    rig
}

fn verdicts(rig: &Rig) -> Value {
    let _watcher = rig.watch(&[]);
    rig.wait_for_count("stale", 0);
    rig.refuses("device import devices.csv", "its key was revoked");
    column(&rig.query("device list"), "verdict")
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
    assert_eq!(rig.query(&format!("device show {C} --db fleet.db.replaced"))["group"], "later");
}

#[test]
#[ignore = "needs SQLite"]
fn revocations_retirements_and_findings_outlast_an_sqlite_file_that_is_damaged_lost_or_copied_over()
{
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
        assert_eq!(verdicts(&rig), json!(["revoked", "compromised", "trusted"]));
        rig.refuses("reference assign v1 --group default", "is retired");
        assert_eq!(rig.select::<String>("fleet.db", "PRAGMA integrity_check"), "ok");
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
#[ignore = "needs SQLite"]
fn a_watcher_whose_sqlite_file_is_replaced_says_so_and_stops() {
    for is_moved in [false, true] {
        let rig = Rig::new(1);
        rig.ok("backup old.db");
        let mut watcher = rig.watch_until_trusted(&["--period", "30m"]);
        let old = rig.path("old.db");
        let database = rig.path("fleet.db");
        if is_moved { fs::rename(old, database) } else { fs::copy(old, database).map(drop) }
            .unwrap();
        wait_until(|| watcher.log().contains("it was replaced while in use"));
        assert_eq!(watcher.child.wait().unwrap().code(), Some(2));
        assert_eq!(rig.events(A), ["enrolled"]);
    }
}

const D: &str = "sim-00003";
const E: &str = "sim-00004";
const SECRET: &str = "secret --pd workload --name token";

/// `old.db` has a running roll-out, a pending reset of A, a finding on D, and a secret for each
/// device. After that the roll-out was aborted, the reset done, B erased, C removed, D's finding
/// acknowledged, and D's secret removed.
fn with_much_ended() -> Rig {
    let example = Published::example(0, Behaviour::Good).reference;
    let reference = (*example).clone().with_vault(Some(example_vault(&["workload"])));
    let rig = Rig::booting(5, &Published::new(reference, &[], Behaviour::Good, 0));
    rig.publish(1, Behaviour::Good);
    rig.save("token", "hunter2");
    let watcher = rig.watch(&[]);
    rig.ok(&format!("{SECRET} --timeout 2m --file token --group default"));
    rig.write_and_restore(3, GAIN);
    rig.wait(D, "restored_write");

    rig.sim.device(0).switch_off();
    std::thread::scope(|scope| {
        scope.spawn(|| rig.exit_code(&format!("reset {A} --timeout 2m")));
        wait_until(|| rig.ok("history").contains("reset was asked for"));
        drop(watcher);
    });
    rig.ok("rollout start --group default --release v1 --soak 0 --wait 0");
    rig.ok("backup old.db");

    rig.ok("rollout abort");
    rig.sim.device(0).reboot();
    let _watcher = rig.watch(&[]);
    wait_until(|| rig.ok("history").contains("reset: done"));
    rig.ok(&format!("erase --yes {B} --timeout 2m"));
    rig.ok(&format!("device remove {C}"));
    rig.ok(&format!("ack {D} --note seen"));
    rig.ok(&format!("{SECRET} --remove {D}"));
    rig
}

/// Asserts that nothing which was ended after the backup has come back.
fn assert_nothing_is_revived(rig: &Rig) {
    rig.sim.device(1).reboot();
    let _watcher = rig.watch(&[]);
    rig.wait_for_count("trusted", 4);
    let devices = rig.query("device list");
    assert_eq!(column(&devices, "id"), json!([A, B, D, E]));
    assert_eq!(column(&rig.outcome("secret --list").1, "id"), json!([A, E]));
    assert_eq!(rig.outcome("rollout status").1[0]["state"], "aborted");
    rig.refuses("rollout resume", "is aborted");
    // A new command is refused while one is pending.
    rig.ok(&format!("heal {A}"));
    assert_eq!(rig.recheck(A)["boot_count"], 4, "it was reset again");
    assert_eq!(rig.recheck(B)["target"]["name"], "v0");
    assert_eq!(held(rig, 1), Err(Error::NotFound));
}

#[test]
fn a_restore_revives_nothing_even_if_the_old_database_is_damaged_or_missing() {
    let rig = with_much_ended();
    let lose: [fn(&Rig); 3] = [
        |_| (),
        |rig| rig.sql("DROP TABLE rollouts"),
        |rig| match rig.server() {
            Some(server) => drop(server.sql("DROP SCHEMA hydra CASCADE").unwrap()),
            None => fs::remove_file(rig.path("fleet.db")).unwrap(),
        },
    ];
    for lose in lose {
        lose(&rig);
        let said = rig.ok("restore old.db");
        assert_contains(&said, "1 device left the fleet");
        assert_contains(&said, "secrets went out");
        assert_nothing_is_revived(&rig);
    }
}

#[test]
#[ignore = "needs SQLite"]
fn a_backup_that_is_copied_over_an_sqlite_file_revives_nothing() {
    let rig = with_much_ended();
    fs::copy(rig.path("old.db"), rig.path("fleet.db")).unwrap();
    assert_nothing_is_revived(&rig);
}

#[test]
#[ignore = "needs SQLite"]
fn without_the_old_sqlite_file_and_its_ledger_all_work_and_all_secrets_wait_for_the_operator() {
    let rig = with_much_ended();
    for name in ["fleet.db", "fleet.db-ledger"] {
        fs::remove_file(rig.path(name)).unwrap();
    }
    // The second restore finds a readable database, but one that knows no more than the backup.
    for _ in 0..2 {
        let said = rig.ok("restore old.db");
        assert!(said.contains("5 secrets may have been withdrawn"), "{said}");
    }
    assert_eq!(rig.outcome("rollout status").1[0]["state"], "paused");
    rig.sim.device(1).reboot();
    let watcher = rig.watch(&[]);
    wait_until(|| rig.ok(&format!("history {B}")).contains("not delivered: it may have been"));
    assert_eq!(held(&rig, 1), Err(Error::NotFound));
    assert_eq!(rig.recheck(A)["boot_count"], 4, "it was reset again");

    drop(watcher);
    rig.ok("restore old.db --deliver-secrets");
    let _watcher = rig.watch(&[]);
    wait_until(|| held(&rig, 1).is_ok());
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_backup_from_before_the_ledger_is_compared_with_the_old_database() {
    let rig = with_much_ended();
    for name in ["old.db", "fleet.db"] {
        rig.sqlite(name).execute("DELETE FROM ledger", []).unwrap();
    }
    fs::remove_file(rig.path("fleet.db-ledger")).unwrap();
    rig.ok("restore old.db");
    assert_nothing_is_revived(&rig);
}

#[test]
fn a_release_that_was_added_and_retired_after_the_backup_stays_retired_when_it_is_added_again() {
    let rig = Rig::new(1);
    rig.ok("backup old.db");
    rig.ok("reference add v1.bin --name v1");
    rig.ok("reference retire v1");
    rig.ok("restore old.db");
    rig.ok("reference add v1.bin --name v1");
    rig.refuses("reference assign v1 --group default", "is retired");
    rig.ok("reference remove v1");
    rig.ok("reference add v1.bin --name v1 --group default");
}
