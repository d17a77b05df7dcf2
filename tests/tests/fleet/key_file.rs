//! The key file that is made for a fleet on SQLite, and the ways in which a user could lose it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::encryption::{as_an_earlier_release_left_it, files};
use crate::rig::*;

/// Returns the standard output and the standard error of a command that must succeed.
pub fn said(fleet: &Fleet, line: &str) -> (String, String) {
    let output = fleet.command_line(line).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn storage(fleet: &Fleet) -> Value {
    fleet.json(&["status"]).unwrap()["key_storage"].take()
}

/// Returns whether the bytes contain any key of the fleet's key file, in binary or in hexadecimal.
fn has_fleet_key(rig: &Rig, bytes: &[u8]) -> bool {
    let text = fs::read_to_string(rig.path("fleet-db.key")).unwrap();
    let keys = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("hydra-key-v1:")));
    assert!(!keys.is_empty());
    let mut forms = keys.iter().flat_map(|key| [hex::decode(key).unwrap(), key[..32].into()]);
    forms.any(|form| bytes.windows(32).any(|window| window == form))
}

#[test]
#[ignore = "needs SQLite"]
fn a_new_sqlite_fleet_and_its_backups_are_encrypted_and_say_so_until_the_key_is_copied() {
    let rig = Rig::unenrolled(3);
    let (_, note) = said(&rig, "device import devices.csv");
    assert!(note.contains("fleet-db.key") && note.contains("keys copy"), "{note}");
    assert_eq!(rig.path("fleet-db.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (text, warning) = said(&rig, "backup monday.db");
    assert!(text.contains("fleet-db.key") && warning.contains("has no copy"), "{text}{warning}");
    for bytes in [files(&rig), fs::read(rig.path("monday.db")).unwrap()] {
        assert!(rig.keys_in(&bytes) == 0 && !has_fleet_key(&rig, &bytes));
    }
    let watcher = rig.watch(&[]);
    assert_eq!(storage(&rig), "key_file_not_copied");
    assert_contains(&rig.ok("status"), "keys copy");
    assert_contains(&watcher.get("/").unwrap(), "keys copy");
    assert_eq!(watcher.metric("hydra_key_file_not_copied").unwrap(), 1.0);

    rig.refuses("keys copy fleet-db.key", "is the key file itself");
    rig.refuses("keys copy devices.csv", "never overwritten");
    assert_eq!(storage(&rig), "key_file_not_copied");
    rig.ok("keys copy saved.key");
    assert_eq!(storage(&rig), "encrypted");
    assert_eq!(said(&rig, "backup tuesday.db").1, "");

    // A rotation keeps the old key for the old backups, and makes the saved copy out of date.
    rig.ok("keys new next.key");
    rig.ok("keys rotate next.key");
    assert_eq!(storage(&rig), "key_file_not_copied");
    watcher.get(&format!("/api/v1/devices/{A}/token")).unwrap();
    rig.refuses("status --key-file saved.key", "it lacks the key");
    rig.ok("status --key-file next.key");
    drop(watcher);
    rig.ok("restore monday.db");
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_backup_to_another_disk_is_written_but_fails_until_the_key_file_has_a_copy() {
    let rig = Rig::new(1);
    let disk = tempfile::tempdir_in("/dev/shm").unwrap();
    let back_up = |name| rig.command(&["backup", disk.path().join(name).to_str().unwrap()]);
    refused(&mut back_up("monday.db"), "has no copy");
    rig.ok("keys copy saved.key");
    succeeds(&mut back_up("tuesday.db"));
    rig.ok(&format!("restore {}/monday.db", disk.path().display()));
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_backup_on_another_host_names_the_key_file_and_is_restored_with_its_copy() {
    let rig = Rig::new(2);
    let public = rig.ok("token --public-keys");
    let folder = tempfile::tempdir().unwrap();
    let other = Fleet::new(folder.path());
    rig.run(&["backup", other.path("monday.db").to_str().unwrap()]).unwrap();
    rig.ok("keys copy saved.key");
    fs::remove_file(rig.path("fleet-db.key")).unwrap();

    // No command makes a new key in the place of a missing one.
    for line in ["status", "watch", "device import devices.csv", "keys encrypt", "backup b.db"] {
        rig.refuses(line, "copy the key file to");
    }
    let message = refused(&mut other.command(&["restore", "monday.db"]), "was made as");
    for folder in [&rig.folder, &other.folder] {
        let key_file = folder.canonicalize().unwrap().join("fleet-db.key");
        assert!(message.contains(key_file.to_str().unwrap()) && !key_file.exists(), "{message}");
    }
    fs::copy(rig.path("saved.key"), other.path("fleet-db.key")).unwrap();
    other.run(&["restore", "monday.db"]).unwrap();
    assert_eq!(other.run(&["token", "--public-keys"]).unwrap(), public);
    let _watcher = other.start_watcher(&[]).unwrap();
    other.wait_for(B, "matches").unwrap();
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_file_that_is_moved_alone_finds_its_key_file_and_a_watcher_takes_that_along() {
    let rig = Rig::new(1);
    let folder = tempfile::tempdir().unwrap();
    let moved = Fleet::new(folder.path());
    fs::copy(rig.path("fleet.db"), moved.path("fleet.db")).unwrap();
    assert!(said(&moved, "status").1.contains("needs the key file"));
    assert!(!moved.path("fleet-db.key").exists(), "reading a backup must put no key beside it");
    drop(moved.start_watcher(&[]).unwrap());
    fs::remove_file(rig.path("fleet-db.key")).unwrap();
    assert_eq!(said(&moved, "status").1, "");
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_fleet_of_an_earlier_release_becomes_encrypted_whole_when_it_is_opened() {
    let rig = Rig::new(3);
    let before = ["history --csv", "token --public-keys"].map(|line| rig.ok(line));
    as_an_earlier_release_left_it(&rig);
    fs::copy(rig.path("fleet.db"), rig.path("old.db")).unwrap();
    assert!(rig.keys_in(&files(&rig)) >= 3);
    // An administrator is the first to run the new release on a service's database.
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(rig.path("fleet.db"), Some(65534), Some(65534)).unwrap();
    }
    assert!(said(&rig, "status").1.contains("are now encrypted under"));
    let owner = |name: &str| rig.path(name).metadata().unwrap().uid();
    assert_eq!(owner("fleet-db.key"), owner("fleet.db"));
    assert_eq!(rig.keys_in(&files(&rig)), 0);
    assert_eq!(["history --csv", "token --public-keys"].map(|line| rig.ok(line)), before);
    rig.ok("restore old.db");
    assert_eq!(rig.keys_in(&files(&rig)), 0);
    let _watcher = rig.watch_until_trusted(&[]);

    rig.sqlite("v1.db").execute_batch(include_str!("version-1.sql")).unwrap();
    let stored_key = || rig.select::<Vec<u8>>("v1.db", "SELECT key FROM devices");
    let clear = stored_key();
    assert_eq!(rig.query("status --db v1.db")["key_storage"], "key_file_not_copied");
    assert!(!fs::read(rig.path("v1.db")).unwrap().windows(32).any(|window| window == clear));
    rig.ok("keys decrypt --db v1.db");
    assert_eq!(stored_key(), clear);
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_fleet_that_opts_out_stays_in_the_clear_and_its_status_shows_that() {
    let rig = Rig::new(2);
    rig.ok("keys decrypt");
    fs::remove_file(rig.path("fleet-db.key")).unwrap();
    assert!(rig.ok("backup clear.db").contains("in the clear"));
    rig.ok("restore clear.db");
    assert!(rig.ok("status").contains("in the clear") && !rig.path("fleet-db.key").exists());
    assert_eq!(storage(&rig), "clear");

    // A restore does not undo a later choice to encrypt.
    rig.ok("keys encrypt");
    rig.ok("restore clear.db");
    assert_eq!(storage(&rig), "key_file_not_copied");
    assert_eq!(rig.keys_in(&fs::read(rig.path("fleet.db")).unwrap()), 0);
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_fleet_changes_to_a_key_file_that_the_user_names() {
    let rig = Rig::new(2);
    rig.ok("backup before.db");
    rig.ok("keys new fleet.key");
    rig.refuses("status --key-file fleet.key", "change to your file with `keys encrypt`");
    assert!(rig.ok("keys encrypt --key-file fleet.key").contains("2 devices"));
    rig.refuses("status", "it lacks the key");
    rig.ok("restore before.db --key-file fleet.key");
    assert_eq!(rig.query("status --key-file fleet.key")["key_storage"], "encrypted");
}
