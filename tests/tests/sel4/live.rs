//! An anomaly in a Rust domain goes everywhere that a changed page goes.

use hydra_tests::{Hook, VALVE_MARK};

use crate::rig::*;

fn boot_valve() -> Booted {
    boot(&Variant::small().running("valve").build().unwrap())
}

/// Overwrites the word that lies `distance` words after the valve's mark with this number.
fn overwrite(device: &Booted, mark: u64, distance: usize, word: u64) {
    let program = program("valve");
    device.qemu.overwrite_after("workload", &program, VALVE_MARK + mark, distance, word).unwrap();
}

fn open_fully() -> u64 {
    program("valve").symbol("open_fully").unwrap().start
}

#[test]
#[ignore = "needs seL4"]
fn function_pointers_trait_objects_and_references_are_checked_and_no_variant_is_mistaken() {
    let device = boot_valve();
    for _ in 0..short_or_long(50, 10_000) {
        assert_trusted_without_crashes(&device.attest(&["--incremental"]));
    }
    for (mark, distance, end) in
        [(1, 1, ".alarms[1].on_alarm"), (3, 2, ".curve.vtable"), (4, 1, ".spare->on_alarm")]
    {
        overwrite(&device, mark, distance, open_fully());
        let json = device.attest_until(|json| json["verdict"] != "trusted");
        let anomaly = &json["anomalies"][0];
        assert!(anomaly["field"].as_str().unwrap().ends_with(end), "{json}");
        assert_eq!(anomaly["points_to"]["function"], "open_fully");
        assert_ends(&device.operate("heal"), "done", "workload restarted");
        device.attest(&["--ack"]);
        assert_eq!(device.verdict(&[]), "trusted");
    }
}

#[test]
#[ignore = "needs seL4"]
fn the_fleet_and_signed_evidence_show_it() {
    let device = boot_valve();
    let fetch = |line: &str| {
        let mut command = device.qemu.verifier_command("evidence");
        succeeds(command.current_dir(&device.folder).args(line.split(' ')))
    };
    fetch("--public-key --out key.pem");
    let evidence = || {
        fetch("--nonce 0011223344556677 --out evidence.cose");
        let line = "appraise --evidence evidence.cose --public-key key.pem --reference reference.bin \
                    --nonce 0011223344556677 --json";
        let mut command = tool("hydra-verifier");
        json_of(command.current_dir(&device.folder).args(line.split(' ')))["verdict"].clone()
    };
    assert_eq!(evidence(), "trusted");
    let fleet = device.enrol("valve-1", device.qemu.address());
    let hook = Hook::start(&fleet);
    let watcher =
        fleet.start_watcher(&hook.arguments(&["--period", "1s", "--expiry", "5m"])).unwrap();
    let status = || fleet.json(&["device", "show", "valve-1"]).unwrap();
    wait_until(|| status()["verdict"] == "trusted");

    overwrite(&device, 1, 1, open_fully());
    wait_until(|| status()["verdict"] == "compromised");
    let anomaly = &status()["findings"][0]["pages"][0]["anomaly"];
    assert_eq!(anomaly["points_to"]["function"], "open_fully", "{}", status());
    assert_contains(&watcher.get("/devices/valve-1").unwrap(), "on_alarm points to open_fully");
    wait_until(|| !hook.taken("valve-1").is_empty());
    assert_eq!(hook.taken("valve-1")[0]["changed_symbols"], json!([anomaly["field"]]));
    assert_eq!(evidence(), "compromised");
}
