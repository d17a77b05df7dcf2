//! Secrets that the watcher delivers.

use hydra_sim::{Card, example_vault};
use hydra_vault_client::{Error, Request};

use crate::rig::*;

const SET: &str = "secret --pd workload --name token --timeout 2m --file";

fn with_vaults(devices: usize) -> Rig {
    let release =
        |version| example_release(32, version).with_vault(Some(example_vault(&["workload"])));
    let rig = Rig::of(devices, [0, 1].map(release).map(Release::shared).into());
    rig.save("token", "hunter2-hunter2");
    rig.enrolled()
}

/// Returns the secret `token` that a device's vault holds for the workload.
pub fn held(rig: &Rig, device: usize) -> Result<Vec<u8>, Error> {
    rig.sim.device(device).ask_vault(0, &Request::secret("token"))
}

fn wait_until_held(rig: &Rig, device: usize, bytes: &str) {
    wait_until(|| held(rig, device).is_ok_and(|held| held == bytes.as_bytes()));
}

/// Waits until any delivery that is due has been tried. The watcher delivers at the end of an
/// attempt, so that is over once a later attempt has been made.
fn let_the_watcher_try(rig: &Rig, device: &str) {
    (0..3).for_each(|_| drop(rig.recheck(device)));
}

#[test]
fn each_device_gets_its_own_after_each_reboot_from_whichever_watcher() {
    let rig = with_vaults(2);
    [A, B].into_iter().for_each(|id| rig.save(&format!("{id}.key"), format!("for {id}")));
    let watcher = rig.watch(&[]);
    rig.assert_results(&format!("{SET} {{id}}.key --group default"), 0, &["done", "done"]);
    assert_eq!(held(&rig, 1), Ok(format!("for {B}").into()));
    drop(watcher);
    rig.sim.device(0).reboot();
    let _watcher = rig.watch(&[]);
    wait_until_held(&rig, 0, &format!("for {A}"));

    assert_eq!(rig.outcome(&format!("{SET} token {A}")).0, 0);
    assert_eq!(held(&rig, 0), Ok("hunter2-hunter2".into()));
    let_the_watcher_try(&rig, B);
    let history = rig.ok(&format!("history {B}"));
    assert_eq!(history.matches("token of workload was delivered").count(), 1);
    assert!(!rig.ok("history").contains("hunter2"));
    assert_eq!(column(&rig.outcome("secret --list").1, "delivered"), json!([true, true]));
}

#[test]
fn none_goes_to_a_device_with_an_open_finding_or_on_a_release_that_is_not_assigned() {
    let rig = with_vaults(1);
    let _watcher = rig.watch_until_trusted(&[]);
    rig.infect_and_wait(0);
    rig.sim.device(0).reboot();
    rig.assert_results(&format!("{SET} token {A}"), 1, &["compromised"]);
    let_the_watcher_try(&rig, A);
    assert_eq!(held(&rig, 0), Err(Error::NotFound));
    rig.ok(&format!("ack {A} --note rebooted"));
    wait_until_held(&rig, 0, "hunter2-hunter2");

    rig.ok("reference add v1.bin --name v1");
    rig.ok("reference retire v1");
    rig.update(0, 1);
    rig.wait(A, "retired_release");
    let_the_watcher_try(&rig, A);
    assert_eq!(held(&rig, 0), Err(Error::NotFound));
}

#[test]
fn one_that_is_removed_or_erased_does_not_come_back() {
    let rig = with_vaults(2);
    let _watcher = rig.watch(&[]);
    assert_eq!(rig.outcome(&format!("{SET} token {A} {B}")).0, 0);
    rig.ok(&format!("secret --pd workload --name token --remove {A}"));
    assert_eq!(rig.outcome(&format!("erase --yes {B}")).0, 0);
    for (number, id) in [A, B].into_iter().enumerate() {
        rig.sim.device(number).reboot();
        let_the_watcher_try(&rig, id);
        assert_eq!(held(&rig, number), Err(Error::NotFound));
    }
    assert_eq!(rig.outcome("secret --list").1, json!([]));
}

#[test]
fn another_vault_gets_none_and_is_an_alert_until_an_operator_accepts_it() {
    let rig = with_vaults(1);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch(&hook.arguments(&[]));
    let history = || rig.ok(&format!("history {A} --limit 1000"));
    // The vault is enrolled before there is any secret to give it.
    wait_until(|| history().contains("was enrolled"));
    let boot_from = |card: Card| {
        let mut device = rig.sim.device(0);
        let old = std::mem::replace(&mut device.vault_hardware().card, card);
        device.reboot();
        old
    };
    let alerts = || {
        Vec::from_iter(hook.taken(A).into_iter().filter(|alert| alert["type"] == "vault.changed"))
    };
    let own = boot_from(Card::default());
    wait_until(|| !alerts().is_empty());
    rig.assert_results(&format!("{SET} token {A}"), 4, &["refused"]);
    let_the_watcher_try(&rig, A);
    assert_eq!((held(&rig, 0), alerts().len()), (Err(Error::NotFound), 1));
    assert_eq!(history().matches("not delivered").count(), 1);

    let other = boot_from(own);
    wait_until_held(&rig, 0, "hunter2-hunter2");
    boot_from(other);
    wait_until(|| alerts().len() == 2);
    let said = alerts()[1].to_string();
    let fingerprint = &said.split("--accept-vault ").nth(1).unwrap()[..32];
    rig.ok(&format!("secret --accept-vault {fingerprint} {A}"));
    wait_until_held(&rig, 0, "hunter2-hunter2");
    assert_eq!(column(&rig.outcome("secret --list").1, "vault"), json!([fingerprint]));
}

#[test]
#[ignore = "needs SQLite"]
fn in_sqlite_an_enrolment_comes_along_from_a_device_file_and_outlasts_a_restore() {
    const VAULT: &str = "00112233445566778899aabbccddeeff";
    let rig = with_vaults(1);
    let file = "version = 1\nplatform = 'simulator'\nkey = 'p.key'\nreference = 'v0.bin'";
    rig.save("p.toml", file);
    rig.save("p.key", "ab".repeat(32));
    rig.ok(&format!("secret --device p.toml --accept-vault {VAULT}"));
    rig.ok("device add p.toml --id p");
    assert_eq!(rig.exit_code(&format!("{SET} token p")), 4);
    assert_eq!(column(&rig.outcome("secret --list").1, "vault"), json!([VAULT]));

    // A restore does not bring back a vault that was replaced.
    let later = VAULT.replace('0', "1");
    for line in ["backup old.db", &format!("secret p --accept-vault {later}"), "restore old.db"] {
        rig.ok(line);
    }
    assert_eq!(column(&rig.outcome("secret --list").1, "vault"), json!([later]));
}

#[test]
fn a_device_that_leaves_a_group_loses_the_groups_secrets_and_keeps_its_own() {
    let rig = with_vaults(2);
    let _watcher = rig.watch(&[]);
    assert_eq!(rig.outcome(&format!("{SET} token --group default")).0, 0);
    assert_eq!(rig.outcome(&format!("{SET} token {A}").replace("name token", "name own")).0, 0);
    rig.ok(&format!("device set {A} --group other"));
    rig.ok("reference assign v0 --group other");
    (0..2).for_each(|number| rig.sim.device(number).reboot());
    wait_until(|| rig.sim.device(0).ask_vault(0, &Request::secret("own")).is_ok());
    wait_until_held(&rig, 1, "hunter2-hunter2");
    let_the_watcher_try(&rig, A);
    assert_eq!(held(&rig, 0), Err(Error::NotFound));
    assert!(rig.ok(&format!("history {A}")).contains("was removed, as it is for default"));
    assert_eq!(column(&rig.outcome("secret --list").1, "group"), json!([null, "default"]));
}

#[test]
fn a_secret_of_an_earlier_release_is_held_back_by_a_move_and_not_lost() {
    let rig = with_vaults(1);
    let _watcher = rig.watch(&[]);
    assert_eq!(rig.outcome(&format!("{SET} token {A}")).0, 0);
    rig.sql("UPDATE secrets SET only_in_group = 'default'");
    let move_away = || {
        rig.ok(&format!("device set {A} --group other"));
        rig.ok("reference assign v0 --group other");
        rig.sim.device(0).reboot();
        let_the_watcher_try(&rig, A);
        assert_eq!(held(&rig, 0), Err(Error::NotFound));
        assert!(rig.ok("secret --list").contains("may belong to the group default"));
    };
    move_away();
    rig.ok(&format!("device set {A} --group default"));
    wait_until_held(&rig, 0, "hunter2-hunter2");

    move_away();
    let resume = format!("secret --pd workload --name token --timeout 2m --resume {A}");
    assert_eq!(rig.outcome(&resume).0, 0);
    assert_eq!(held(&rig, 0).unwrap(), b"hunter2-hunter2");
    rig.refuses(&resume, "is held back for none");
}

#[test]
fn a_domain_that_was_written_in_this_boot_gets_none_though_that_is_acknowledged() {
    let rig = with_vaults(1);
    let _watcher = rig.watch_until_trusted(&[]);
    rig.write_and_restore(0, GAIN);
    rig.wait(A, "restored_write");
    rig.ok(&format!("ack {A} --note seen"));
    let (code, results) = rig.outcome(&format!("{SET} token {A}"));
    assert!(code == 4 && results.to_string().contains("needs a reboot"), "{results}");
    rig.sim.device(0).reboot();
    wait_until_held(&rig, 0, "hunter2-hunter2");
}

#[test]
fn a_mistake_changes_nothing() {
    let rig = with_vaults(2);
    rig.save(&format!("{A}.key"), "only one");
    rig.refuses(&format!("{SET} {{id}}.key {A} {B}"), &format!("{B}.key"));
    let for_net = format!("{SET} token {A}").replace("workload", "net");
    rig.refuses(&for_net, "no release of the fleet has a vault that serves net");
    rig.refuses(&format!("{SET} token"), "name devices");
    let remove = format!("secret --pd workload --name token --remove {A}");
    rig.refuses(&remove, "none of those devices");
    assert!(rig.ok(&format!("{SET} token {A} --dry-run")).contains("Nothing was changed"));
    assert_eq!(rig.outcome("secret --list").1, json!([]));
    // Without a watcher, each secret is stored for later delivery.
    for n in 0..8 {
        let line = format!("{SET} token {A}").replace("name token", &format!("name {n}"));
        assert_eq!(rig.exit_code(&line), 4);
    }
    rig.refuses(&format!("{SET} token {A}"), "all that a vault holds");
}

#[test]
#[ignore = "needs SQLite"]
fn in_sqlite_they_are_encrypted_with_the_keys_and_come_through_a_backup() {
    let rig = with_vaults(1);
    let is_clear = |name: &str| {
        std::fs::read(rig.path(name)).unwrap().windows(7).any(|bytes| bytes == b"hunter2")
    };
    assert_eq!(rig.exit_code(&format!("{SET} token {A}")), 4);
    rig.ok("backup default.db");
    assert!(!is_clear("default.db") && !is_clear("fleet.db"));
    rig.ok("keys decrypt");
    rig.ok("backup clear.db");
    rig.ok("keys new one");
    rig.ok("keys new two");
    rig.ok("keys encrypt --key-file one");
    rig.ok("keys rotate two --key-file one");
    rig.ok("backup two.db --key-file two");
    rig.ok("restore two.db --key-file two");
    assert!(is_clear("clear.db") && !is_clear("two.db") && !is_clear("fleet.db"));
    let _watcher = rig.watch(&["--key-file", "two"]);
    wait_until_held(&rig, 0, "hunter2-hunter2");
}
