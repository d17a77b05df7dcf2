//! Devices whose per-device bytes change, or take time to load.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use hydra_files::DataPackage;
use hydra_protocol::{Report, Sealed, Service};
use hydra_sim::example_offers;
use hydra_tests::per_device;
use hydra_tests::publisher::OWNER;

use crate::rig::*;

const TRIM: u64 = GAIN + 8;

fn with_trim(version: u64, placed: bool) -> Reference {
    let mut regions = example_release(32, version).regions().to_vec();
    regions[2].per_device.push(per_device("trim", TRIM, 1, placed));
    regions[2].writes_expected = !placed;
    Reference::new(Default::default(), regions)
}

fn rig(placed: bool) -> Rig {
    let releases = (0..2).map(|version| Release::shared(with_trim(version, placed)));
    Rig::of(1, releases.collect())
}

fn boot(rig: &Rig, release: usize, trim: u8) {
    let reference = rig.releases[release].reference();
    let own = reference.personalised(&[("workload/trim".into(), vec![trim])].into());
    rig.sim.device(0).update(Release::shared(own.unwrap()));
}

/// Imports a device file with a new `trim`, as an operator does after `provision --update`.
fn import(rig: &Rig, release: usize, trim: u8) {
    rig.save("trim", [trim]);
    rig.save_device_file("device", 0, release, &rig.key(0), "[data]\n'workload/trim' = 'trim'");
    rig.ok("device import device.toml");
}

#[test]
fn old_and_new_bytes_both_pass_until_the_device_is_seen_with_the_new() {
    let rig = rig(true);
    let cause = || rig.recheck(A)["cause"].clone();
    boot(&rig, 0, 1);
    import(&rig, 0, 1);
    let _watcher = rig.watch(&[]);
    assert_eq!(cause(), "matches");
    import(&rig, 0, 2);
    assert_eq!(cause(), "matches");
    boot(&rig, 0, 2);
    assert_eq!(cause(), "matches");
    boot(&rig, 0, 1);
    assert_eq!(cause(), "replaced_data");
    import(&rig, 0, 1);
    assert_eq!(cause(), "matches");

    // The device gets a new release and new bytes before the fleet gets the new device file.
    rig.ok("reference add v1.bin --group default");
    boot(&rig, 1, 3);
    assert_eq!(cause(), "missing_data");
    import(&rig, 1, 3);
    assert_eq!(cause(), "matches");
    assert!(!rig.events(A).contains(&"finding".into()));
    boot(&rig, 1, 4);
    assert_eq!(cause(), "changed_memory");
}

#[test]
fn loading_has_a_cause_of_its_own_for_a_while_and_hides_nothing_else() {
    let rig = rig(false);
    boot(&rig, 0, 0);
    import(&rig, 0, 1);
    let attest = |load_time: &str| {
        rig.exit_code(&format!("attest --device device.toml --timeout 120 --load-time {load_time}"))
    };
    assert_eq!(["1h", "0"].map(attest), [4, 1]);
    let watcher = rig.watch(&["--load-time", "1h"]);
    assert_eq!(rig.wait(A, "loading")["findings"], json!([]));
    rig.write(0, TRIM);
    rig.wait(A, "matches");
    // Once the device has loaded its bytes, a difference in them is a change like any other.
    rig.write(0, TRIM);
    rig.wait(A, "changed_memory");

    let reboot = || {
        boot(&rig, 0, 0);
        rig.recheck(A);
        rig.ok(&format!("ack {A} --note rebooted"));
        assert_eq!(rig.show(A)["cause"], "loading");
    };
    reboot();
    // Loading does not excuse a change to the byte next to the self-loaded one.
    rig.write(0, TRIM + 1);
    assert_eq!(attest("1h"), 1);
    assert_eq!(rig.recheck(A)["cause"], "changed_memory");
    reboot();
    drop(watcher);
    let _watcher = rig.watch(&["--load-time", "1ms"]);
    rig.wait(A, "changed_memory");
}

#[test]
fn a_trial_gets_the_watchers_load_time_and_attest_then_says_how_to_update_the_device_file() {
    let published = [0, 1].map(|version| {
        let reference = with_trim(version, false).with_offers(example_offers(&[Service::Update]));
        Published::new(reference, &[], Behaviour::Good, version)
    });
    let rig = Rig::of(1, vec![published[0].reference.clone().into()]);
    published[1].write(&rig.path("v1")).unwrap();
    rig.sim.device(0).insert(published[0].card());
    rig.write(0, TRIM);
    let trim = published[0].reference.regions()[2].bytes[0x1008] ^ 1;
    import(&rig, 0, trim);

    // Count the device's full passes.
    let passes = Arc::new(AtomicUsize::new(0));
    let counted = passes.clone();
    let _relay = rig.filter(0, move |datagram| {
        let report = Sealed::<Report>::peek(datagram);
        counted.fetch_add(report.is_some_and(|report| report.bytes >= 35 * 4096).into(), SeqCst);
        true
    });
    let _watcher = rig.watch_until_trusted(&["--load-time", "5m", "--period", "30m"]);
    std::thread::scope(|scope| {
        let update = scope.spawn(|| rig.outcome(&format!("update {A} --release v1 --soak 0")));
        let new = published[1].reference.release();
        wait_until(|| rig.sim.device(0).reference().release() == new);
        rig.sim.device(0).age(80 * 1_000_000_000);
        let enough = passes.load(SeqCst) + 3;
        wait_until(|| passes.load(SeqCst) >= enough || update.is_finished());
        rig.write(0, TRIM);
        let (code, results) = update.join().unwrap();
        assert_eq!(code, 0, "{results}");
    });

    let attest = "attest --device device.toml --timeout 120";
    let (code, stale) = rig.outcome(attest);
    let command = "update --device FILE --release FOLDER";
    assert!(code == 4 && stale["advice"].to_string().contains(command), "{stale}");
    let (code, updated) =
        rig.outcome(&command.replace("FILE", "device.toml").replace("FOLDER", "v1"));
    assert_eq!((code, &updated["boot_id"]), (0, &stale["boot_id"]), "{updated}");
    assert_eq!(rig.exit_code(attest), 0);
}

/// Writes a release with a `trim` to the folder `vVERSION`.
fn publish(rig: &Rig, version: u64, conduct: Behaviour) -> Published {
    let reference = with_trim(version, true).with_offers(example_offers(&[Service::Update]));
    let release = Published::new(reference, &[], conduct, version);
    release.write(&rig.path(format!("v{version}"))).unwrap();
    release
}

/// Writes a package for each of `ids` to the folder `data`, with `trim` as its version too.
fn sign(rig: &Rig, release: &Published, ids: &[&str], trim: u8, is_given: bool) {
    std::fs::create_dir_all(rig.path("data")).unwrap();
    for id in ids {
        let data = OWNER.data(&release.reference, id, &[trim], trim.into());
        let data = DataPackage { is_given: vec![is_given], ..data };
        rig.save(&format!("data/{id}.data"), data.encode());
    }
}

#[test]
fn a_rollout_adds_a_part_and_an_update_changes_it_and_a_failed_trial_raises_no_alarm() {
    let first = Published::example(0, Behaviour::Good);
    let rig = Rig::booting(2, &first);
    for (number, id) in [A, B].into_iter().enumerate() {
        rig.sim.device(number).insert(first.card().for_device(id));
    }
    let _watcher = rig.watch_until_trusted(&[]);
    let release = publish(&rig, 1, Behaviour::Good);
    let start = "rollout start --release v1 --data data --group default --wait 0 --soak 0";
    sign(&rig, &release, &[A], 1, true);
    rig.refuses(start, &format!("{B}.data"));
    sign(&rig, &release, &[B], 1, true);
    rig.refuses(&start.replace("data data", &format!("data data/{A}.data")), "name the folder");
    rig.ok(start);
    rig.ok("rollout status --wait");

    let update = format!("update {A} --release v1 --data data --soak 0");
    sign(&rig, &release, &[A], 2, true);
    rig.refuses(start, "use `update --data`");
    rig.assert_results(&update, 0, &["done"]);
    assert_eq!(rig.recheck(A)["verdict"], "trusted");
    sign(&rig, &release, &[A], 1, false);
    rig.refuses(&update, "would take workload/trim back");

    // The watcher sees the new bytes while they are on trial, and then the trial is cut short.
    sign(&rig, &release, &[A], 3, true);
    std::thread::scope(|scope| {
        let boot = rig.show(A)["boot_count"].clone();
        let line = update.replace("--soak 0", "--soak 1m");
        let rig = &rig;
        scope.spawn(move || rig.assert_results(&line, 4, &["rolled_back"]));
        wait_until(|| rig.recheck(A)["boot_count"] != boot);
        assert_eq!(rig.recheck(A)["verdict"], "trusted");
        rig.sim.device(0).reboot();
    });
    assert_eq!(rig.recheck(A)["verdict"], "trusted");
    assert!(!rig.events(A).contains(&"finding".into()));

    // A later release inherits the bytes, and those from before the change no longer pass.
    let next = publish(&rig, 2, Behaviour::Good);
    rig.assert_results(&format!("update {A} {B} --release v2 --soak 0"), 0, &["done", "done"]);
    let old = next.reference.personalised(&[("workload/trim".into(), vec![1])].into());
    rig.sim.device(0).update(Release::shared(old.unwrap()));
    assert_eq!(rig.recheck(A)["cause"], "replaced_data");
}
