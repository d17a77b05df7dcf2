//! Tests the `hydra-verifier` command against the simulator.

use std::fs;
use std::process::Command;

use hydra_manifest::Profile;
use hydra_sim::{Faults, Link, Server};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Rig {
    server: Server,
    folder: TempDir,
}

struct Run {
    code: i32,
    out: String,
    err: String,
}

impl Rig {
    fn new() -> Self {
        Self::with(4, Profile::RESEARCH, Faults::default())
    }

    fn with(pages: usize, profile: Profile, faults: Faults) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let reference = hydra_sim::example_reference(pages);
        let server =
            Server::start(folder.path(), 0, reference, profile, Link::new(faults, 0)).unwrap();
        Self { server, folder }
    }

    fn attest(&self, arguments: &[&str]) -> Run {
        self.run("attest", arguments)
    }

    fn run(&self, subcommand: &str, arguments: &[&str]) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hydra-verifier"));
        command.arg(subcommand).arg("--device").arg(self.folder.path().join("device.toml"));
        if !arguments.contains(&"--timeout") {
            command.args(["--timeout", "120"]);
        }
        let output = command.args(arguments).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { code: output.status.code().unwrap(), out, err }
    }

    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.attest(&[arguments, &["--json"]].concat()).out).unwrap()
    }
}

#[test]
fn trusted_and_then_compromised() {
    let rig = Rig::new();
    let run = rig.attest(&[]);
    assert_eq!((run.code, run.err.as_str()), (0, ""));
    assert!(run.out.starts_with("trusted: ") && run.out.contains("SIMULATOR"), "{}", run.out);

    rig.server.device(0).flip("workload", 0x2000_3fff).unwrap();
    let run = rig.attest(&[]);
    assert!(run.code == 1 && run.out.starts_with("compromised: "), "{}", run.out);
    assert_eq!(rig.attest(&["--region", "Config"]).code, 0);
    assert_eq!(rig.attest(&["--range", "2000_0000..0X20003FFF"]).code, 0);

    rig.server.device(0).reboot();
    assert_eq!(rig.attest(&[]).code, 0);
}

#[test]
fn the_json_has_these_fields() {
    let rig = Rig::new();
    let address = format!("localhost:{}", rig.server.address(0).port());
    let mut json =
        rig.json(&["--mac", "BLAKE2s", "--range", "200001..200011", "--address", &address]);
    let fields = json.as_object_mut().unwrap();
    let lengths =
        ["release", "boot_id"].map(|name| fields.remove(name).unwrap().as_str().unwrap().len());
    assert_eq!(lengths, [32, 48]);
    let consistency = fields.remove("consistency").unwrap();
    let instant = consistency["intervals"][0]["from_ns"].as_u64().unwrap();
    let intervals = json!([{"from_ns": instant, "until_ns": instant}]);
    let undisturbed = json!({"intervals": intervals, "writes_trapped": 0, "longest_stall_ns": 0});
    assert_eq!(consistency, undisturbed);
    let expected = json!({
        "verdict": "trusted",
        "reason": "the measured memory is what was shipped",
        "advice": [],
        "platform": "simulator",
        "address": address,
        "mac": "blake2s",
        "lock": "copy-lazy",
        "shuffle": false,
        "incremental": false,
        "digest_age_ns": null,
        "not_measured": [
            {"pd": "workload", "what": "the rest of code"},
            {"pd": "workload", "what": "config"},
            {"pd": "workload", "what": "tables"},
        ],
        "differences": [],
        "anomalies": [],
        "written": [],
        "acknowledged": [],
        "ignores_writes": false,
        "bytes": 16,
        "device_time_ns": 1000,
        "regions": [{"pd": "workload", "region": "code", "start": 0x20_0001, "end": 0x20_0011, "unlocked": false}],
        "unmeasured_code": [],
        "assumptions": {"kernel_measured": false, "trusted_for_dma": [], "untracked": [], "opted_out": [], "live_state": {
            "domains": 0, "stacks": 0, "with_code_pointers": 0, "code_pointers": 0, "followed_pointers": 0, "rules": 0,
        }},
        "boot_count": 1,
        "sequence": 1,
        "crashes": {"count": 0, "restarts": 0, "domains": [], "last_domain": null, "last_fault": null, "last": null},
        "hardware_faults": null,
        "damaged_slot": null,
    });
    assert_eq!(json, expected);
}

fn table_pages(pages: std::ops::Range<u64>) -> Value {
    let [start, end] = [pages.start, pages.end].map(|page| 0x2000_0000 + page * 4096);
    let symbol = if pages.start < 2 { "GAIN_TABLE" } else { "FRICTION_TABLE" };
    json!({"pd": "workload", "region": "tables", "start": start, "end": end, "symbols": [symbol]})
}

#[test]
fn the_pages_that_differ_are_named_through_a_bad_network() {
    let rig = Rig::with(4, Profile::RESEARCH, Faults { loss: 20, damage: 10, replay: 30 });
    for address in [0x2000_0000, 0x2000_2fff, 0x2000_3000] {
        rig.server.device(0).flip("workload", address).unwrap();
    }
    assert_eq!(rig.json(&[])["differences"], json!([table_pages(0..1), table_pages(2..4)]));
}

#[test]
fn pages_that_are_written_ahead_of_the_measurement_are_read_as_they_were() {
    let rig = Rig::with(200, Profile::RESEARCH, Faults::default());
    // Pages are written alone, at a batch's edges, and in greater numbers than one reply can list.
    let pages = [0, 15, 16, 40, 63, 64, 199].into_iter().chain(90..130).chain([150, 166, 191]);
    let addresses = Vec::from_iter(pages.map(|page| 0x2000_0000 + page * 4096));
    for mac in ["gmac", "poly1305"] {
        rig.server.device(0).write("workload", &addresses, 1).unwrap();
        let json = rig.json(&["--mac", mac, "--ignore-writes"]);
        assert_eq!(json["verdict"], "trusted");
        assert_eq!(json["consistency"]["writes_trapped"], addresses.len());
        assert_eq!(rig.attest(&["--mac", mac]).code, 1);
        rig.server.device(0).reboot();
    }
}

#[test]
fn a_restored_write_counts_for_each_verifier_until_that_one_acknowledges_it() {
    let rig = Rig::new();
    let other = rig.folder.path().join("other.looks");
    assert_eq!(rig.json(&["--incremental"])["bytes"], 7 * 4096);
    rig.server.device(0).write("workload", &[0x2000_1000; 2], 0).unwrap();

    let ignoring = rig.attest(&["--ignore-writes"]);
    assert!(ignoring.code == 0 && ignoring.out.contains("not checked"), "{}", ignoring.out);
    assert_eq!(rig.attest(&["--range", "20001000..20001008"]).code, 4);
    assert_eq!(rig.attest(&["--range", "20002000..20002008"]).code, 0);
    for verifier in [&[][..], &["--looks", other.to_str().unwrap()]] {
        let json = |how: &[&str]| rig.json(&[verifier, how].concat());
        for how in [&[][..], &["--incremental"], &["--incremental"], &[], &["--ack"]] {
            let json = json(how);
            assert_eq!(json["verdict"], "inconclusive", "{how:?}");
            assert_eq!(json["written"], json!([table_pages(1..2)]));
        }
        for how in [&[][..], &["--incremental"]] {
            let json = json(how);
            assert_eq!(json["verdict"], "trusted");
            assert_eq!(json["acknowledged"], json!(["workload/tables"]));
        }
        assert_eq!(json(&["--incremental"])["bytes"], 0);
    }

    // An acknowledgement covers no later write, not even one to the same page.
    rig.server.device(0).write("workload", &[0x2000_1000; 2], 0).unwrap();
    assert_eq!(rig.attest(&[]).code, 4);
    rig.server.device(0).reboot();
    let run = rig.attest(&["--incremental"]);
    let says_so = run.out.contains("rebooted since the last attestation");
    assert!(run.code == 0 && says_so, "{}", run.out);
    assert!(!run.out.contains("acknowledged"));
}

#[test]
fn a_change_behind_the_mmu_shows_once_the_digests_are_too_old() {
    let rig = Rig::new();
    assert_eq!(rig.attest(&["--incremental"]).code, 0);
    rig.server.device(0).flip("workload", 0x2000_0000).unwrap();
    assert_eq!(rig.attest(&["--incremental"]).code, 0);
    assert_eq!(rig.attest(&["--incremental", "--max-age", "0"]).code, 1);
}

#[test]
fn a_verifiers_first_incremental_verdict_reads_all_memory() {
    let rig = Rig::new();
    assert_eq!(rig.attest(&["--incremental"]).code, 0);
    rig.server.device(0).flip("workload", 0x2000_0000).unwrap();
    let other = rig.folder.path().join("other.looks");
    assert_eq!(rig.attest(&["--incremental", "--looks", other.to_str().unwrap()]).code, 1);
}

#[test]
fn a_hold_is_ended_so_that_the_next_request_is_served() {
    let rig = Rig::new();
    // The request for the record of writes follows each hold.
    for sequence in [1, 3] {
        let json = rig.json(&["--lock", "all", "--hold", "10", "--timeout", "9"]);
        assert_eq!((&json["sequence"], &json["advice"]), (&json!(sequence), &json!([])));
    }
}

#[test]
fn bench_times_what_the_profile_allows_and_stops_at_a_bad_verdict() {
    let rig = Rig::with(4, Profile::PRODUCTION, Faults::default());
    let json: Value = serde_json::from_str(&rig.run("bench", &["--json"]).out).unwrap();
    let rows = json["rows"].as_array().unwrap();
    let timed: Vec<_> = rows.iter().filter(|row| row["skipped"].is_null()).collect();
    let row = |mac, lock| {
        json!({"mac": mac, "lock": lock, "bytes": 7 * 4096, "device_time_ns": 7000,
               "longest_stall_ns": 0, "skipped": null})
    };
    let macs = ["hmac-sha256", "gmac", "poly1305"].map(|mac| row(mac, "copy-lazy"));
    let detect = row("hmac-sha256", "detect");
    assert_eq!((rows.len(), timed), (16, macs.iter().chain([&detect]).collect()));

    let run = rig.run("bench", &["--runs", "1", "--disruptive"]);
    let says = |text: &str| run.out.contains(text);
    assert!(run.code == 0 && says("SIMULATOR") && says("not in its profile"), "{}", run.out);
    rig.server.device(0).flip("workload", 0x2000_0000).unwrap();
    let run = rig.run("bench", &[]);
    assert!(run.code == 1 && run.out.starts_with("compromised"), "{}", run.out);
}

#[test]
fn bench_pauses_the_workload_or_discards_its_writes_only_when_asked() {
    let rig = Rig::new();
    let timed_locks = |arguments: &[&str]| {
        let run = rig.run("bench", &[&["--json", "--runs", "1"], arguments].concat());
        let json: Value = serde_json::from_str(&run.out).unwrap();
        let timed = json["rows"].as_array().unwrap().iter().filter(|row| row["skipped"].is_null());
        Vec::from_iter(timed.map(|row| row["lock"].as_str().unwrap().to_owned()))
    };
    let mut locks = timed_locks(&[]);
    // The device has made no measurement besides those rows.
    assert_eq!(rig.json(&[])["sequence"], locks.len() + 1);
    locks.dedup();
    assert_eq!(locks, ["copy-lazy", "none", "detect"]);
    let locks = timed_locks(&["--disruptive"]);
    assert!(locks.contains(&"copy-writeback".into()) && locks.contains(&"atomic".into()));
}

#[test]
fn silence_is_unreachable() {
    let rig = Rig::with(4, Profile::RESEARCH, Faults { loss: 100, ..Faults::default() });
    assert_eq!(rig.attest(&["--timeout", "0.2"]).code, 3);
    let json = rig.json(&["--timeout", "0.2s"]);
    assert_eq!((&json["verdict"], &json["device_time_ns"]), (&json!("unreachable"), &Value::Null));
}

#[test]
fn a_refusal_is_inconclusive() {
    let run = Rig::with(4, Profile::PRODUCTION, Faults::default()).attest(&["--mac", "simon"]);
    assert!(run.code == 4 && run.out.contains("does not allow this MAC"), "{}", run.out);
}

#[test]
fn a_simulator_cannot_stand_in_for_a_device_enrolled_as_sel4() {
    let rig = Rig::new();
    let path = rig.folder.path().join("device.toml");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(path, text.replace("platform = \"simulator\"", "platform = \"sel4\"")).unwrap();
    let json = rig.json(&[]);
    assert_eq!([&json["verdict"], &json["platform"]], ["inconclusive", "simulator"]);
}

#[test]
fn a_reference_of_another_release_is_pointed_out() {
    let rig = Rig::new();
    hydra_sim::example_reference(5).save(&rig.folder.path().join("reference.bin")).unwrap();
    let run = rig.attest(&[]);
    assert!(run.code == 4 && run.out.contains("The device booted release"), "{}", run.out);
}

#[test]
fn a_missing_or_malformed_file_gets_one_line_with_its_name_and_the_fix() {
    for file in ["device.toml", "simulator.key", "reference.bin"] {
        let rig = Rig::new();
        let path = rig.folder.path().join(file);
        let harms: [&dyn Fn() -> std::io::Result<()>; 4] = [
            &|| fs::write(&path, b"\x00\xff not this\n[at all"),
            &|| fs::write(&path, b""),
            &|| fs::remove_file(&path),
            &|| fs::create_dir(&path),
        ];
        for harm in harms {
            harm().unwrap();
            let Run { code, out, err } = rig.attest(&["--json"]);
            assert_eq!((code, out.as_str(), err.lines().count()), (2, "", 1), "{err}");
            assert!(err.contains(file) && err.contains("; "), "{err}");
        }
    }
}

#[test]
fn bad_arguments_name_the_cause() {
    let rig = Rig::new();
    for (arguments, expected) in [
        (&["--region", "tabels"][..], "workload/tables (0x20000000..0x20004000)"),
        (&["--pd", "net"], "no domain named \"net\""),
        (&["--range", "201000..203000"], "not inside one attestable region"),
        (&["--range", "201000..200000"], "empty or reversed"),
        (&["--range", "0..1", "--region", "code"], "cannot be used with"),
        (&["--mac", "md5"], "hmac-sha256, blake2s, aes-cbc, speck, simon, gmac, poly1305"),
        (&["--hold", "1"], "only the locks of all, inc and copy-writeback"),
        (&["--pivot", "3"], "only the adaptive lock"),
        (&["--incremental", "--lock", "none"], "needs the lock"),
        (&["--timeout", "nan"], "above zero"),
        (&["--address", "host:port"], "HOST:PORT"),
    ] {
        let run = rig.attest(arguments);
        assert!(run.code == 2 && run.err.contains(expected), "{}", run.err);
    }
    assert_eq!(rig.json(&[])["sequence"], 1);
}

#[test]
fn another_release_is_inconclusive_whether_or_not_its_measured_bytes_differ() {
    let rig = Rig::new();
    let rebuilt = hydra_sim::example_reference(4).taken_from("another image".into(), Vec::new());
    for reference in [rebuilt, hydra_sim::example_release(4, 1), hydra_sim::example_release(8, 0)] {
        rig.server.device(0).update(hydra_sim::Release::shared(reference));
        for arguments in [&[][..], &["--incremental"]] {
            let run = rig.attest(arguments);
            assert!(run.code == 4 && run.out.contains("runs another release"), "{}", run.out);
        }
    }
}
