//! Commands on many devices, the history, and what operators type.

use crate::key_file::said;
use crate::rig::*;

#[test]
fn a_thousand_findings_are_acknowledged_by_one_command_or_not_at_all() {
    let rig = Rig::new(1002);
    rig.ok(&format!("device set {B} {C} --group spare"));
    rig.ok("reference assign v0 --group spare");
    (1..1002).for_each(|device| rig.write_and_restore(device, GAIN));
    let _watcher = rig.watch(&["--period", "30m"]);
    rig.wait_for_count("stale", 0);
    let open = || rig.query("status --findings")["matching"].clone();

    rig.refuses("ack --note all", "name devices");
    rig.refuses("ack --group spares --note x", "no device has been in a group named");
    rig.refuses(&format!("ack {B} nobody --note x"), "no device has the id \"nobody\"");
    let cause = format!("nothing was changed: {A} has no open finding");
    rig.refuses(&format!("ack {B} {A} --note x"), &cause);
    let said = rig.ok("ack --group spare --verdict inconclusive --dry-run");
    assert_eq!(said, format!("{B}\n{C}\nThat would acknowledge 2 devices. Nothing was changed.\n"));
    assert_eq!(open(), 1001);

    rig.ok(&format!("ack {B} SIM-00001 --note one"));
    assert_eq!(
        rig.ok("ack --verdict inconclusive --note calibration"),
        format!("Acknowledged 1000 devices.\nPassed over 1 device, as {B} has no open finding.\n")
    );
    assert_eq!(open(), json!(0));
    assert_eq!(rig.exit_code("status --check"), 1);
    assert_eq!(rig.exit_code("status"), 0);
    assert_eq!((rig.exit_code("recheck --group default"), rig.exit_code("status --check")), (0, 1));
    rig.flip(2, CODE);
    assert_eq!(rig.exit_code(&format!("recheck {B} {C}")), 1);
    let check = |group: &str| rig.exit_code(&format!("status --check --group {group}"));
    assert_eq!(["default", "spare", "none"].map(check), [0, 1, 1]);

    rig.ok("device revoke --group spare --verdict trusted --dry-run");
    assert_eq!(rig.show(B)["revoked"], false);
    rig.ok("device revoke --group spare --verdict trusted");
    assert_eq!(rig.json(&["device", "revoke", B, C]).unwrap()["devices"], json!([C]));
}

#[test]
fn a_move_to_a_group_without_a_release_warns() {
    let rig = Rig::new(3);
    let warning = |line: &str| said(&rig, line).1;
    let message = warning("device set --group default --to-group new --dry-run");
    assert_contains(&message, "3 devices will be inconclusive");
    rig.refuses("reference assign v0 --group new", "no device has been in a group");
    let message = warning(&format!("device set {A} --group new"));
    assert_contains(&message, "1 device will be inconclusive");
    assert_eq!(warning("device set --group new --to-group default"), "");
    rig.refuses("device set --group default", "say what to change");
    rig.refuses(&format!("device set {A} {B} --address 127.0.0.1:9"), "cannot have one address");
}

#[test]
fn names_and_notes_are_what_they_seem() {
    let rig = Rig::new(2);
    rig.ok(&format!("device set {A} --group Z\u{fc}rich"));
    rig.ok(&format!("device set {B} --group zu\u{308}rich"));
    let found = rig.query("device list --group Zu\u{308}rich");
    assert_eq!(column(&found, "group"), json!(["Z\u{fc}rich", "Z\u{fc}rich"]));
    rig.refuses(&format!("device set {A} --group a\u{202e}b"), "printable");

    let key = rig.key(1);
    let digest = "ab".repeat(32);
    let other = "cd".repeat(32);
    let note = format!("a\u{202e}b {} sample {digest} hydra-key-v1:{other}", key.to_uppercase());
    rig.run(&["device", "revoke", A, "--note", &note]).unwrap();
    let kept =
        format!("its key was revoked: ab [key removed] sample {digest} hydra-key-v1:[key removed]");
    let note = || rig.query("history --kind revoked")[0]["text"].clone();
    assert_eq!(note(), kept);
    // Release 0.1.0 stored notes unfiltered, so they are also filtered when they are read.
    rig.sql(&format!("UPDATE events SET text = 'a\u{202e}b {key}'"));
    assert_eq!(note(), "a\u{fffd}b [key removed]");
}

#[test]
fn the_history_is_filtered_and_exported_with_its_text_as_text() {
    let rig = Rig::new(60);
    rig.run(&["device", "set", B, C, "--group", "=1+1"]).unwrap();
    // 2020-01-02, at 03:00.
    rig.sql("UPDATE events SET time = 1577934000000 WHERE kind = 'edited'");
    let watcher = rig.watch(&["--keep", "100y"]);
    rig.infect_and_wait(1);
    drop(watcher);
    rig.run(&["ack", B, "--note", "@SUM(A1);=2, \"é\""]).unwrap();

    let devices = |line: &str| column(&rig.query(line), "device");
    assert_eq!(devices("history --group =1+1 --kind enrolled,ack"), json!([B, C, B]));
    let early_that_day = "history --since 2020-01-02 --until 2020-01-02T04:30:00+01:00";
    assert_eq!(devices(early_that_day), json!([C, B]));
    assert_eq!(devices("history --kind edited --since 1h"), json!([]));
    assert_eq!(devices(&format!("history --device {C} --kind edited")), json!([C]));
    rig.refuses("history --since 02/01/2020", "is not a time such as");

    assert_eq!(rig.ok("history --csv --kind enrolled").lines().count(), 61);
    let sheet = rig.ok("history --csv --kind ack");
    let cells = r#""sim-00001","'=1+1","ack","","","'@SUM(A1);=2, ""é""","workload/tables 0x20001000..0x20002000"#;
    assert!(sheet.starts_with("number,time,device,group,kind,verdict,by,text,pages\r\n"));
    assert_contains(&sheet, cells);
}

#[test]
fn a_release_is_repaired_brought_back_and_removed() {
    let rig = Rig::new(1);
    rig.sql("UPDATE reference_files SET file = substr(file, 2)");
    let _watcher = rig.watch(&[]);
    let status = rig.wait(A, "damaged_release");
    assert_contains(status["reason"].as_str().unwrap(), "`reference add` repairs it");
    assert!(rig.ok("reference add v0.bin").starts_with("Repaired"));
    rig.wait(A, "matches");
    assert!(!rig.ok("reference add v0.bin").contains("Repaired"));

    rig.refuses("reference remove v0", "is still assigned");
    rig.ok("reference retire v0");
    rig.ok("reference retire v0 --undo");
    rig.ok("reference assign v0 --group default");
    assert_eq!(rig.show(A)["verdict"], "trusted");

    rig.ok("reference retire v0");
    rig.refuses("reference remove v0", "sim-00000 was last seen running release v0");
    rig.ok("reference add v1.bin --name v1 --group default");
    rig.update(0, 1);
    rig.wait(A, "matches");
    rig.ok("reference remove v0");
    assert_eq!(column(&rig.query("reference list"), "name"), json!(["v1"]));
    rig.ok("device import devices.csv");
    assert_eq!(rig.show(A)["target"]["name"], "v1");
}
