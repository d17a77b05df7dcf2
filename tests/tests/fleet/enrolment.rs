//! Enrolling devices, with their keys and their per-device bytes.

use std::os::unix::fs::PermissionsExt;

use hydra_protocol::DeviceKey;
use hydra_tests::per_device;

use crate::rig::*;

#[test]
fn a_sheet_as_excel_saves_it_is_imported_and_again_changes_nothing() {
    let rig = Rig::unenrolled(2);
    rig.save("b.key", rig.key(1));
    let [a, b] = [0, 1].map(|device| rig.sim.address(device));
    let sheet = format!(
        "\u{feff}Pumps, hall 3;;;;;;\r\n;;;;;;\r\nNote;ID;GROUP;Address;Key;Reference;Platform\r\n\
         \"x;y\";{A}; Kühlung 1 ;{a};{};v0.bin;Simulator\r\n;;;;;;\r\n\r\n;{B};kühlung 1;{b};b.key;v0.bin;SIMULATOR\r\n",
        rig.key(0).to_uppercase()
    );
    rig.save("Pumps.CSV", sheet);
    assert!(rig.ok("device import Pumps.CSV").starts_with("Enrolled 2 devices."));
    assert_eq!(rig.ok("device import Pumps.CSV"), "Enrolled 0 devices and updated 2.\n");
    assert_eq!(rig.query("reference list")[0]["groups"], json!(["Kühlung 1"]));
    let _watcher = rig.watch(&[]);
    for device in [A, B] {
        assert_eq!(rig.wait(device, "matches")["group"], "Kühlung 1");
        assert_eq!(rig.events(device), ["enrolled", "trusted"]);
    }
}

#[test]
fn one_bad_row_is_named_and_nothing_is_imported() {
    let rig = Rig::unenrolled(2);
    let [good, other] = [0, 1].map(|device| rig.key(device));
    for (row, cause) in [
        (format!("p 2,{other},v0.bin,,"), "an id is 1 to 64"),
        (format!(",{other},v0.bin,,"), "it has no id"),
        (format!("P1,{other},v0.bin,,"), "P1 is listed twice, first in bad.csv: line 2"),
        (format!("p2,{good},v0.bin,,"), "p1 has that key already"),
        (format!("p2,{},v0.bin,,", &other[1..]), "its `key` is neither"),
        (format!("p2,{other},v9,,"), r#""v9" is neither a file nor a release"#),
        (format!("p2,{other},devices.csv,,"), "devices.csv: it is not a HYDRA reference"),
        (format!("p2,{other},v0.bin,host:99999,"), "address:"),
        (format!("p2,{other},v0.bin,,0"), "its generation must be"),
        (format!("p2,,v0.bin,{other},"), "its `address` looks like a key"),
        ("p2,,v0.bin,,".into(), "it has no `key`, so its device file is needed"),
    ] {
        let sheet = format!("id,key,reference,address,generation\np1,{good},v0.bin,,\n\n{row}\n");
        rig.save("bad.csv", sheet);
        let mut import = rig.command_line("device import bad.csv");
        let message = refused(&mut import, &format!("bad.csv: line 4: {cause}"));
        assert!(!message.contains(&other[1..]) && !message.contains(&good), "{message}");
    }
    assert_eq!(rig.query("device list"), json!([]));
    assert_eq!(rig.query("reference list"), json!([]));
}

#[test]
#[ignore = "needs SQLite"]
fn keys_in_an_sqlite_file_are_for_their_owner_and_in_no_output() {
    let rig = Rig::new(1);
    let mode = |suffix: &str| {
        rig.path(format!("fleet.db{suffix}")).metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(mode(""), 0o600);
    std::fs::set_permissions(rig.path("fleet.db"), PermissionsExt::from_mode(0o644)).unwrap();
    let watcher = rig.watch_until_trusted(&["--log", "trace"]);
    rig.ok("backup fleet.db.copy");
    assert_eq!(["", "-wal", "-shm", ".copy"].map(mode), [0o600; 4]);

    let show = format!("device show {A}");
    let commands =
        ["status", "history", "device list", &show, "reference list", "reference show v0"];
    let printed =
        commands.iter().flat_map(|line| [rig.ok(line), rig.ok(&format!("{line} --json"))]);
    let page = format!("/devices/{A}");
    let paths = ["/", &page, "/metrics", "/api/v1/status", "/api/v1/history", "/api/v1/keys"];
    let served = paths.map(|path| watcher.get(path).unwrap());
    let all: String = printed.chain(served).chain([watcher.log()]).collect();
    let bytes = format!("{:?}", hex::decode(rig.key(0)).unwrap()).replace(' ', "");
    assert!(all.contains(A) && !all.to_lowercase().contains(&rig.key(0)) && !all.contains(&bytes));
}

#[test]
fn a_revoked_key_is_never_trusted_again_and_its_successor_keeps_the_history() {
    let rig = Rig::unenrolled(2);
    rig.save_device_file("old", 0, 0, &rig.key(0), "");
    rig.ok("device add old.toml --group pumps");
    let _watcher = rig.watch(&[]);
    rig.wait(A, "matches");
    rig.ok(&format!("device revoke {A} --note stolen"));
    assert_eq!(rig.show(A)["verdict"], "revoked");

    rig.save_device_file("relabelled", 0, 0, &rig.key(0), "generation = 2");
    rig.refuses("device add old.toml", "its key was revoked");
    rig.refuses("device add old.toml --id other", "its key was revoked");
    rig.refuses("device rekey relabelled.toml", "its key was revoked");
    rig.refuses("device rekey old.toml", "at key generation 1 already");

    for generation in [2, 3] {
        let key = hex::encode([generation; 32]);
        rig.save_device_file("new", 0, 0, &key, &format!("generation = {generation}"));
        rig.refuses("device add new.toml", "use `device rekey`");
        rig.ok("device rekey new.toml");
        // The device still has its old key.
        assert_eq!(rig.show(A)["cause"], "not_yet_attested");
        rig.sim.device(0).rekey(DeviceKey::new([generation; 32]));
        assert_eq!(rig.wait(A, "matches")["generation"], generation);
    }
    let events = rig.events(A).join(" ");
    assert!(events.starts_with("enrolled trusted revoked revoked rekeyed reboot trusted rekeyed"));

    // The running watcher follows what is added and removed.
    rig.save_device_file("b", 1, 0, &rig.key(1), "");
    rig.ok("device add b.toml");
    rig.wait(B, "matches");
    rig.ok(&format!("device remove {A}"));
    rig.refuses(&format!("history {A}"), "no device has the id");
    assert_eq!(rig.recheck(B)["verdict"], "trusted");
}

#[test]
fn a_simulator_that_is_enrolled_as_real_does_not_pass() {
    let rig = Rig::unenrolled(1);
    let row = format!("{A},{},v0.bin,{}", rig.key(0), rig.sim.address(0));
    rig.save("real.csv", format!("id,key,reference,address\n{row}"));
    rig.ok("device import real.csv");
    let _watcher = rig.watch(&[]);
    assert_eq!(rig.wait(A, "wrong_platform")["verdict"], "inconclusive");
}

#[test]
fn each_device_is_held_to_its_per_device_bytes_through_an_update() {
    let shipped = [(0, 4), (1, 4), (2, 8)].map(|(version, size)| {
        let mut regions = example_release(32, version).regions().to_vec();
        // These bytes straddle two pages.
        regions[2].per_device.push(per_device("trim", GAIN - 2, size, true));
        Reference::new(Default::default(), regions)
    });
    let rig = Rig::of(2, shipped.clone().map(Release::shared).into());
    let boot = |device: usize, release: usize, own: &[u8]| {
        let own = shipped[release].personalised(&[("workload/trim".into(), own.to_vec())].into());
        rig.sim.device(device).update(Release::shared(own.unwrap()));
    };
    for (device, own) in ["aaaa", "bbbb"].into_iter().enumerate() {
        rig.save(own, own);
        let data = format!("[data]\n'workload/trim' = '{own}'");
        rig.save_device_file(own, device, 0, &rig.key(device), &data);
        boot(device, 0, b"aaaa");
    }
    rig.ok("device import aaaa.toml bbbb.toml");
    let _watcher = rig.watch(&[]);
    rig.wait(A, "matches");
    let differences = &rig.wait(B, "changed_memory")["differences"][0];
    assert_eq!(differences["start"], GAIN - 4096);
    assert_eq!(differences["end"], GAIN + 4096);

    rig.ok("reference add v1.bin --name v1 --group default");
    boot(0, 1, b"aaaa");
    let status = rig.recheck(A);
    assert_eq!(status["verdict"], "trusted");
    assert_eq!(status["release"]["name"], "v1");
    rig.ok("reference add v2.bin --group default");
    boot(0, 2, b"aaaaaaaa");
    assert_eq!(rig.recheck(A)["cause"], "missing_data");
}

#[test]
fn mistakes_get_errors_that_name_the_cause() {
    let rig = Rig::unenrolled(1);
    rig.refuses("status", "there is no fleet at ");
    assert!(!rig.path("fleet.db").exists());
    let rig = rig.enrolled();
    rig.save("short", "hunter2");
    rig.save("secret", "5e".repeat(32));
    for (line, cause) in [
        ("device show nobody", r#"no device has the id "nobody""#),
        ("device import list.xlsx", "save the sheet as CSV"),
        ("reference show v7", r#"no release is called "v7""#),
        ("reference assign v0", "--group or --device"),
        ("reference assign v0 --group defualt", r#"a group named "defualt""#),
        ("reference unassign v0 --device sim-00000", "is not assigned to sim-00000 as such"),
        ("reference add v1.bin --name V0", r#"is named "V0" already"#),
        ("watch --period 0", "give a time above zero"),
        ("watch --period 1m --expiry 30s", "--expiry must be longer"),
        ("watch --token-file short", "16 or more"),
        ("watch --webhook ftp://x --webhook-secret-file secret", "not an http or https URL"),
    ] {
        rig.refuses(line, cause);
    }
    assert_eq!(rig.query("reference list").as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs SQLite"]
fn an_sqlite_file_takes_one_watcher() {
    let rig = Rig::new(1);
    let _watcher = rig.watch(&[]);
    refused(&mut rig.watching(&[]), "another `watch` is running");
}

#[test]
fn each_shell_gets_completions() {
    let rig = Rig::unenrolled(1);
    for shell in ["bash", "zsh", "fish"] {
        let script = rig.ok(&format!("completions {shell}"));
        assert!(script.contains("recheck") && script.contains("webhook-secret-file"));
    }
}
