//! The fleet database of release 0.1.0.

use std::fs;

use hydra_manifest::Profile;
use hydra_sim::{Faults, Link, Release, Server};
use hydra_tests::Fleet;
use serde_json::Value;

use crate::*;

/// Asserts that `new` differs from `old` only by having more fields in its objects.
#[track_caller]
fn assert_extends(new: &Value, old: &Value, at: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().for_each(|(name, old)| {
            let new = new.get(name).unwrap_or_else(|| panic!("{at} has lost `{name}`"));
            assert_extends(new, old, &format!("{at}.{name}"));
        }),
        (Value::Array(new), Value::Array(old)) => {
            assert_eq!(new.len(), old.len(), "{at}");
            new.iter().zip(old).for_each(|(new, old)| assert_extends(new, old, at));
        }
        _ => assert_eq!(new, old, "{at}"),
    }
}

#[test]
fn commands_print_all_that_they_printed() {
    prints_all_that_it_printed(&Fleet::new(copy_of("fleet").path()));
}

#[test]
fn its_devices_are_watched_with_the_stored_keys_and_release() {
    is_watched(&Fleet::new(copy_of("fleet").path()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_migrates_to_postgres_whole() {
    let folder = copy_of("fleet");
    let fleet = Fleet::on_postgres(folder.path()).unwrap();
    let url = fleet.server().unwrap().url();
    fleet.run(&["migrate", "--from", "fleet.db", "--to", &url]).unwrap();
    prints_all_that_it_printed(&fleet);
    is_watched(&fleet);
}

fn prints_all_that_it_printed(fleet: &Fleet) {
    for (command, file) in [
        (&["status", "--json"][..], "status.json"),
        (&["history", "--json"], "history.json"),
        (&["reference", "list", "--json"], "references.json"),
        (&["token", "--public-keys"], "token-keys.json"),
    ] {
        let mut old: Value = serde_json::from_slice(&fs::read(fleet.path(file)).unwrap()).unwrap();
        if let Some(fields) = old.as_object_mut() {
            fields.remove("time");
        }
        assert_extends(&serde_json::from_str(&fleet.run(command).unwrap()).unwrap(), &old, file);
    }
}

fn is_watched(fleet: &Fleet) {
    let elsewhere = tempfile::tempdir().unwrap();
    let releases = [Release::shared(reference())];
    let link = Link::new(Faults::default(), 1);
    let sim = Server::fleet(elsewhere.path(), 4, &releases, Profile::RESEARCH, link).unwrap();
    let sheet = fs::read_to_string(fleet.path("devices.csv")).unwrap();
    for (number, row) in sheet.lines().skip(1).enumerate() {
        let key = hex::decode(row.rsplit(',').next().unwrap()).unwrap();
        sim.device(number).rekey(DeviceKey::new(key.try_into().unwrap()));
        let id = hydra_sim::id(number);
        let address = sim.address(number).to_string();
        fleet.run(&["device", "set", &id, "--address", &address]).unwrap();
    }

    let _watcher = fleet.start_watcher(&["--period", "100ms"]).unwrap();
    fleet.wait_for("sim-00000", "matches").unwrap();
    fleet.wait_for("sim-00003", "unassigned_release").unwrap();
    fleet.wait_for("sim-00002", "revoked").unwrap();
    // The device's memory is clean now, but the old finding holds until it is acknowledged.
    let is_clean = |status: &Value| status["differences"].as_array().unwrap().is_empty();
    let status = fleet.until(&["device", "show", "sim-00001"], is_clean).unwrap();
    assert_eq!(status["verdict"], "compromised");
    fleet.run(&["ack", "sim-00001", "--note", "reflashed"]).unwrap();
    fleet.wait_for("sim-00001", "matches").unwrap();
}
