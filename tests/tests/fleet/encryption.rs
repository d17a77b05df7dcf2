//! Keys that are encrypted in the database.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use hydra_tests::kill;

use crate::rig::*;

/// Returns the contents of all the database's files.
pub fn files(rig: &Rig) -> Vec<u8> {
    let all = fs::read_dir(&rig.folder).unwrap().map(|file| file.unwrap());
    let own = all.filter(|file| file.file_name().to_string_lossy().starts_with("fleet.db"));
    own.flat_map(|file| fs::read(file.path()).unwrap()).collect()
}

/// Leaves the keys in the clear, with no key file and no record that the user has chosen that.
pub fn as_an_earlier_release_left_it(rig: &Rig) {
    rig.ok("keys decrypt");
    fs::remove_file(rig.path("fleet-db.key")).unwrap();
    rig.sql("UPDATE fleet SET key_source = NULL");
}

/// Creates a fleet with clear keys in its rows, in a note, in free pages and in the write-ahead
/// log that a killed watcher has left.
fn with_stray_keys(devices: usize) -> Rig {
    let rig = Rig::new(devices);
    ["keys new one", "keys new two"].into_iter().for_each(|line| drop(rig.ok(line)));
    rig.ok("keys decrypt");
    fs::remove_file(rig.path("fleet-db.key")).unwrap();
    let _watcher = rig.watch_until_trusted(&[]);
    rig.refuses("keys encrypt --key-file one", "its watcher does not have this key file");
    rig.sql(&format!(
        "PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT key, zeroblob(9000) FROM devices; DROP TABLE old;
         INSERT INTO events (device, time, kind, text, pages) VALUES (1, 1e13, 'ack', '{}', '[]')",
        rig.key(0)
    ));
    assert!(rig.keys_in(&files(&rig)) > 2 * devices);
    rig
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_fleet_is_encrypted_and_rotated_and_keeps_no_clear_key() {
    let rig = with_stray_keys(5);
    let public = rig.ok("token --public-keys");
    let signing: Vec<u8> = rig.select("fleet.db", "SELECT signing_key FROM fleet");
    rig.ok("backup clear.db");
    rig.refuses("status --key-file one", "are not encrypted; run `keys encrypt`");
    assert!(rig.ok("keys encrypt --key-file one").contains("5 devices"));
    assert_eq!(rig.keys_in(&files(&rig)), 0);
    assert!(!files(&rig).windows(32).any(|window| window == &signing[36..68]));
    assert!(rig.ok("keys encrypt --key-file one").contains("already"));

    rig.save("damaged", "hydra-key-v1:0123");
    for command in ["status", "watch", "device import devices.csv", "restore clear.db"] {
        rig.refuses(command, "keys are encrypted; give --key-file");
        rig.refuses(&format!("{command} --key-file two"), "two: it lacks the key");
        rig.refuses(&format!("{command} --key-file none"), "none: ");
        rig.refuses(&format!("{command} --key-file damaged"), "line 1 is not");
    }
    rig.refuses("keys new one", "never overwritten");
    rig.ok("backup one.db --key-file one");
    rig.ok("keys rotate two --key-file one");
    rig.refuses("status --key-file one", "was that rotated?");

    // A backup in the clear, or under an old key, comes back under the first key of the file.
    rig.refuses("restore one.db --key-file two", "one.db: two: it lacks the key");
    let [one, two] = ["one", "two"].map(|name| fs::read_to_string(rig.path(name)).unwrap());
    let bare_one = one[13..].to_uppercase();
    rig.save("both", format!("\u{feff}# The newest first\r\n{two}\r\n {bare_one} "));
    for backup in ["one.db", "clear.db"] {
        rig.ok(&format!("restore {backup} --key-file both"));
        assert_eq!(rig.keys_in(&files(&rig)), 0);
        assert_eq!(rig.ok("token --public-keys --key-file two"), public);
    }
    let _watcher = Watcher::start(rig.watching(&[]).env("HYDRA_KEY_FILE", "two")).unwrap();
    wait_until(|| rig.exit_code("status --check --key-file two") == 0);
}

#[test]
#[ignore = "needs SQLite"]
fn encrypting_or_rotating_an_sqlite_fleet_survives_a_kill_at_any_moment() {
    let rig = with_stray_keys(300);
    let opens = |options: &&str| rig.exit_code(&format!("token --public-keys{options}")) == 0;
    for (command, before, after) in [
        ("keys encrypt --key-file one", "", " --key-file one"),
        ("keys rotate two --key-file one", " --key-file one", " --key-file two"),
    ] {
        // Each kill comes a little later than the last, until one comes after the commit.
        for delay in (0..).map(|step| Duration::from_micros(250 * step * step)) {
            let mut command = rig.command_line(command);
            let mut child = command.stdout(Stdio::null()).spawn().unwrap();
            std::thread::sleep(delay);
            kill(&mut child);
            let open = Vec::from_iter([before, after].into_iter().filter(opens));
            assert_eq!(open.len(), 1);
            if open == [after] {
                break;
            }
        }
        assert_eq!(rig.keys_in(&files(&rig)), 0);
        rig.ok(command);
    }
    let _watcher = rig.watch(&["--key-file", "two"]);
    wait_until(|| rig.exit_code("status --check --key-file two") == 0);
}

#[test]
#[ignore = "needs SQLite"]
fn the_first_opening_of_a_clear_sqlite_fleet_survives_a_kill_at_any_moment() {
    let rig = Rig::new(100);
    let public = rig.ok("token --public-keys");
    as_an_earlier_release_left_it(&rig);
    // Each kill comes a little later than the last, until a command runs to its end.
    for delay in (0..).map(|step| Duration::from_micros(250 * step * step)) {
        let mut command = rig.command(&["token", "--public-keys"]);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(delay);
        let _ = child.kill();
        if let Some(code) = child.wait().unwrap().code() {
            assert_eq!(code, 0);
            break;
        }
    }
    assert_eq!(rig.ok("token --public-keys"), public);
    assert_eq!(rig.keys_in(&files(&rig)), 0);
    let _watcher = rig.watch_until_trusted(&[]);
}

#[test]
#[ignore = "needs SQLite"]
fn the_next_command_erases_what_a_killed_encryption_left_in_an_sqlite_file() {
    let rig = with_stray_keys(5);
    // As long as `reader` is in its transaction, SQLite cannot erase the old pages.
    let [reader, observer] = [(); 2].map(|()| rig.sqlite("fleet.db"));
    reader.execute_batch("BEGIN; SELECT count(*) FROM devices").unwrap();
    let mut child = rig.command(&["keys", "encrypt", "--key-file", "one"]).spawn().unwrap();
    poll(|| Ok(observer.query_row("SELECT key_check NOTNULL FROM fleet", [], |row| row.get(0))?))
        .unwrap();
    kill(&mut child);
    reader.execute_batch("COMMIT").unwrap();
    assert!(rig.keys_in(&files(&rig)) > 0);
    rig.ok("status --key-file one");
    assert_eq!(rig.keys_in(&files(&rig)), 0);
}

fn encrypted(devices: usize) -> Rig {
    let rig = Rig::unenrolled(devices);
    if rig.server().is_none() {
        rig.ok("keys new fleet.key");
    }
    rig.ok("device import devices.csv --key-file fleet.key");
    rig
}

#[test]
fn a_key_is_bound_to_its_row_and_a_damaged_one_spoils_no_other() {
    let rig = encrypted(3);
    // With B's key and B's address, A could pass for whatever B runs.
    rig.sql(
        "CREATE TABLE b AS SELECT key, address FROM devices WHERE number = 2;
         UPDATE devices SET key = substr(key, 2) WHERE number = 2;
         UPDATE devices SET (key, address) = (SELECT key, address FROM b) WHERE number = 1",
    );
    let watcher = rig.watch(&["--key-file", "fleet.key"]);
    logged(&watcher, "sim-00000's key is damaged, or is another row's");
    let expected = json!(["stale", "stale", "trusted"]);
    rig.query_until("status --key-file fleet.key", |fleet| {
        column(&fleet["devices"], "verdict") == expected
    });
}

#[test]
fn a_running_watcher_goes_on_through_a_rotation_and_reads_its_key_file_again() {
    let rig = encrypted(2);
    rig.ok(&format!("device remove {B} --key-file fleet.key"));
    let watcher = rig.watch(&["--key-file", "fleet.key"]);
    let wait_for_one = |verdict: &str| {
        let metric = format!(r#"hydra_devices{{verdict="{verdict}"}}"#);
        poll(|| Ok(watcher.metric(&metric)? == 1.0)).unwrap()
    };
    wait_for_one("trusted");
    rig.ok("keys new next");
    rig.ok("keys rotate next --key-file fleet.key");
    rig.ok("device import devices.csv --key-file next");
    logged(&watcher, "it lacks the key");
    rig.write(0, GAIN);
    wait_for_one("compromised");
    fs::rename(rig.path("next"), rig.path("fleet.key")).unwrap();
    wait_for_one("trusted");
    watcher.get(&format!("/api/v1/devices/{B}/token")).unwrap();
}
