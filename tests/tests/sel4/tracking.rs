//! Incremental attestation, the record of writes, and naming what has changed.

use hydra_tests::malware::PAYLOAD;

use crate::races::{migratory, race, transient};
use crate::rig::*;

fn pages(list: &Value) -> Vec<(&str, u64, u64)> {
    let number = |pages: &Value, field| pages[field].as_u64().unwrap();
    let all = list.as_array().unwrap().iter();
    all.map(|p| (p["region"].as_str().unwrap(), number(p, "start"), number(p, "end"))).collect()
}

/// Returns the bytes that were read, less the unlocked regions, which are read every time.
fn rehashed(json: &Value) -> u64 {
    let unlocked = json["regions"].as_array().unwrap().iter().filter(|r| r["unlocked"] == true);
    let size = |r: &Value| r["end"].as_u64().unwrap() - r["start"].as_u64().unwrap();
    json["bytes"].as_u64().unwrap() - unlocked.map(size).sum::<u64>()
}

#[test]
#[ignore = "needs seL4"]
fn a_restored_write_counts_for_each_verifier_until_it_is_acknowledged() {
    let device = infected().boot();
    let other = device.path("other.looks");
    let verifiers =
        [vec!["--incremental"], vec!["--incremental", "--looks", other.to_str().unwrap()]];
    let first = device.attest(&verifiers[0]);
    assert!(first["verdict"] == "trusted" && first["bytes"].as_u64() > Some(device.table_bytes()));
    assert!(rehashed(&device.attest(&verifiers[1])) > device.table_bytes());
    assert_eq!(rehashed(&device.attest(&verifiers[1])), 0);

    let visited = [CONFIG + 8, TABLES + 0x5_0000, TABLES + 0x5_1ff8, device.home()];
    visited
        .into_iter()
        .for_each(|at| device.malware().write(&[(at, PAYLOAD), device.erase(at)]).unwrap());
    // Neither a full measurement nor the other verifier's attestation may clear the record.
    assert_eq!(device.measure(&["--lock", "all"])["verdict"], "trusted");
    for (verifier, bytes) in verifiers.iter().zip([4 * 4096, 0]) {
        let json = device.attest(verifier);
        assert_eq!(json["verdict"], "inconclusive");
        assert_eq!(rehashed(&json), bytes);
        let expected = [
            ("config", CONFIG, CONFIG + 4096),
            ("tables", TABLES + 0x5_0000, TABLES + 0x5_2000),
            ("tables", device.home(), device.home() + 4096),
        ];
        assert_eq!(pages(&json["written"]), expected);
        assert_eq!(json["differences"], json!([]));
        let plain = device.attest(&[&verifier[1..], &["--ack"]].concat());
        assert_eq!((&plain["verdict"], &plain["written"]), (&json["verdict"], &json["written"]));
        assert_eq!(device.verdict(verifier), "trusted");
    }
}

#[test]
#[ignore = "needs seL4"]
fn malware_that_escapes_a_lock_is_still_on_record() {
    let device = infected().boot();
    assert_eq!(race(&device, &transient(&device), &["--lock", "inc"])["verdict"], "trusted");
    let json = device.attest(&["--incremental"]);
    assert_eq!(json["verdict"], "inconclusive");
    assert_eq!(pages(&json["written"]), vec![("tables", device.home(), device.home() + 4096)]);

    // A rehash of everything is long enough to race, and is as consistent as a full run.
    for (lock, verdict) in
        [("copy-lazy", "compromised"), ("dec", "compromised"), ("detect", "inconclusive")]
    {
        let json = race(
            &device,
            &migratory(&device, TABLES),
            &["--lock", lock, "--incremental", "--max-age", "0"],
        );
        assert_eq!(json["verdict"], verdict, "{lock}");
        assert_eq!(device.attest(&["--incremental"])["differences"], json!([]), "{lock}");
    }
}

#[test]
#[ignore = "needs seL4"]
fn the_first_write_after_boot_is_tracked_and_an_expected_one_is_no_finding() {
    let expected = |variant: Variant, region: &str| {
        let attribute = format!(r#"mr="{region}""#);
        variant.replace(&format!("{attribute}/>"), &format!(r#"{attribute} writes="expected"/>"#))
    };
    let device =
        expected(expected(Variant::small(), "config"), "tables").running("scribbler").boot();
    // The scribbler is at work before the first request: an idle core skips to its first tick.
    device.qemu.settle().unwrap();
    let json = device.attest(&["--incremental"]);
    assert_eq!(json["verdict"], "trusted");
    let written = [("config", CONFIG, CONFIG + 4096), ("tables", TABLES, TABLES + 0x1_0000)];
    assert_eq!(pages(&json["written"]), written, "{json}");
}

#[test]
#[ignore = "needs seL4"]
fn with_large_pages_a_write_marks_its_frame_and_a_difference_its_small_page() {
    let device = Variant::infected().with_large_pages().boot();
    assert_eq!(device.verdict(&["--incremental"]), "trusted");
    device.malware().write(&[(device.home(), PAYLOAD)]).unwrap();
    let json = device.attest(&["--incremental"]);
    assert_eq!(json["verdict"], "compromised");
    assert_eq!(rehashed(&json), 2 << 20);
    assert_eq!(pages(&json["written"]), [("tables", TABLES + (8 << 20), TABLES + (10 << 20))]);
    assert_eq!(pages(&json["differences"]), [("tables", device.home(), device.home() + 4096)]);
}

#[test]
#[ignore = "needs seL4"]
fn a_change_behind_the_mmu_is_found_by_the_next_full_pass_and_named() {
    let device = boot(&SHORT_OR_SHIPPED);
    assert_eq!(device.verdict(&["--incremental"]), "trusted");
    // `init` has run already, so changing it crashes nothing.
    let init = program("workload").symbol("init").unwrap().start;
    for address in [init, TABLES + 0x12345, TABLES + 0x13000, device.home()] {
        device.flip(address);
    }
    let blind = device.attest(&["--incremental"]);
    assert!(blind["verdict"] == "trusted" && blind["digest_age_ns"].as_u64() > Some(0), "{blind}");

    for arguments in
        [&["--incremental", "--max-age", "0"][..], &[], &["--mac", "speck", "--lock", "none"]]
    {
        let json = device.attest(arguments);
        let expected = [
            ("code", CODE, CODE + 4096),
            ("tables", TABLES + 0x12000, TABLES + 0x14000),
            ("tables", device.home(), device.home() + 4096),
        ];
        assert_eq!(json["verdict"], "compromised");
        assert_eq!(pages(&json["differences"]), expected);
        assert_eq!(json["differences"][0]["pd"], "workload");
        assert!(json["differences"][0]["symbols"].as_array().unwrap().contains(&json!("init")));
    }
    let in_range = device.attest(&["--range", "20012000..20012400"]);
    assert_eq!(pages(&in_range["differences"]), [("tables", TABLES + 0x12000, TABLES + 0x13000)]);
    let text = device.qemu.attest_command().args(["--timeout", "120"]).output().unwrap().stdout;
    let text = String::from_utf8(text).unwrap();
    assert!(text.contains("differs   workload/tables 0x20012000..0x20014000 (2 pages)"), "{text}");
}
