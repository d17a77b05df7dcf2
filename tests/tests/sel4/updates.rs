//! Updates of a device that Debian's U-Boot starts from its card.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use hydra_block::SECTOR;
use hydra_block::backup::Backup;
use hydra_builder::Release;
use hydra_builder::deploy::ReleaseKey;
use hydra_files::{Package, Reference};
use hydra_protocol::CommandError;
use hydra_recovery::commands::{BATCH, Opcode};
use hydra_tests::publisher::noise;
use hydra_tests::{COUNTING, Probe, Relay, UpdateRig, opcode_of};
use hydra_verifier::Device;
use hydra_verifier::recovery::{Effect, Operation, Progress, Timeouts, Update};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::rig::*;

/// Returns a small system that takes updates. Each number of `pages` gives another release.
fn updatable(pages: u64) -> Variant {
    let size = format!(r#"size="{}""#, pages << 12);
    Variant::shipped().replace(r#"prefill_path="tables.bin""#, &size).offering("reset update", "")
}

fn release(pages: u64) -> Release {
    updatable(pages).build().unwrap()
}

fn update(qemu: &Qemu, folder: &Path) -> Value {
    outcome_of(qemu, &format!("update --soak 1s --release {}", folder.display()))
}

/// Loads a release as an operation for the library, which unlike the command leaves every check
/// to the device.
fn update_to(folder: &Path, change: impl FnOnce(&mut Package)) -> Operation {
    let reference = Reference::load(&folder.join("reference.bin")).unwrap();
    let mut package = Package::load(folder, &reference).unwrap();
    change(&mut package);
    let package = package.into();
    let expected = std::sync::Arc::new(reference).into();
    let attempt = fastrand::u64(1..);
    Operation::Update(Update {
        package,
        patch: None,
        data: None,
        expected,
        attempt,
        soak: Duration::ZERO,
    })
}

const LONG_TIMEOUTS: Timeouts = Timeouts { silence: TIMEOUT, boot: TIMEOUT };

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_a_good_release_is_kept_and_a_crashing_one_rolled_back() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let good = update_rig.publish(&release(2), 2).unwrap();
    let crashing = updatable(3).running("crasher").with_scratch().build().unwrap();
    let crashing = update_rig.publish(&crashing, 3).unwrap();
    let qemu = update_rig.boot(Setup::default()).unwrap();
    assert_ends(&update(&qemu, &good), "done", "it keeps version 2");
    let outcome = update(&qemu, &crashing);
    assert_ends(&outcome, "rolled_back", "workload crashed in ");
    // The crasher's first crash is a write to its own code.
    let crash = &outcome["crash"];
    let crasher = program("crasher");
    let function = crasher.symbol(crash["function"].as_str().unwrap()).unwrap();
    assert!((function.start..function.end).contains(&crash["pc"].as_u64().unwrap()), "{crash}");
    assert_eq!(crash["address"], crasher.symbol("crasher::crash").unwrap().start, "{crash}");
    assert_ends(&update(&qemu, &update_rig.path("v1")), "refused", "older version");
    // The device file names the new release by now, and the counter has gone on.
    let json = attest(&qemu);
    assert!(json["verdict"] == "trusted" && json["boot_count"] == 4, "{json}");
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_a_trial_that_hangs_is_ended_by_the_watchdog() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let hanging = update_rig.publish(&release(2), 2).unwrap();
    let mut loader = fs::read(hanging.join("loader.img")).unwrap();
    loader[..MACHINE.branch_to_self.len()].copy_from_slice(MACHINE.branch_to_self);
    fs::write(hanging.join("loader.img"), loader).unwrap();
    update_rig.sign("v2", "owner", 2).unwrap();

    let mut qemu = update_rig.boot(Setup::default()).unwrap();
    let mut command = qemu.verifier_command("update");
    let line = format!("update --release {}", hanging.display());
    let outcome = std::thread::spawn(move || outcome_through(&mut command, &line));
    qemu.wait_for("Trying the new release").unwrap();
    qemu.wait_for("Starting kernel").unwrap();
    qemu.hurry_watchdog().unwrap();
    assert_ends(&outcome.join().unwrap(), "rolled_back", "it never started");
    assert_eq!(attest(&qemu)["verdict"], "trusted");
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_a_hostile_network_can_neither_confirm_a_trial_nor_fake_that() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let second = update_rig.publish(&release(2), 2).unwrap();
    let third = updatable(3).replace("hydra:recovery ", r#"hydra:recovery trial_seconds="8" "#);
    let third = update_rig.publish(&third.with_intruders().build().unwrap(), 3).unwrap();
    let qemu = update_rig.boot(Setup::default()).unwrap();

    // The relay lets the first confirmation through, and replays it in place of each later one. It
    // also follows every other datagram with the device's response to that first confirmation.
    let mut confirmation: Option<Vec<u8>> = None;
    let mut response: Option<Vec<u8>> = None;
    let relay = Relay::through(qemu.address(), move |datagram| {
        let name = |sent: &[u8]| hydra_tests::command_in(sent).map(|c| (c.session, c.number));
        if opcode_of(datagram) == Some(Opcode::Confirm as u8) {
            return vec![confirmation.get_or_insert(datagram.into()).clone()];
        }
        let answered = hydra_tests::response_in(datagram).map(|r| (r.session, r.number));
        if answered.is_some() && answered == confirmation.as_deref().and_then(name) {
            response = Some(datagram.into());
        }
        [datagram.into()].into_iter().chain(response.clone()).collect()
    })
    .unwrap();
    let update = |folder: &Path| {
        let line = format!("update --soak 0 --release {}", folder.display());
        outcome_through(&mut relay.verifier_command("update", &update_rig.path("v1")), &line)
    };
    assert_ends(&update(&second), "done", "it keeps version 2");
    assert_ends(&update(&third), "rolled_back", "no verifier confirmed it in time");
    assert_eq!(attest(&qemu)["verdict"], "trusted");
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_each_bad_release_is_refused_by_name_and_nothing_is_touched() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let next = update_rig.publish(&release(2), 2).unwrap();
    let key = update_rig.path("owner.key");
    let qemu = update_rig.boot_directly(Setup::default()).unwrap();
    let device = qemu.device().unwrap();
    let boot_id = attest(&qemu)["boot_id"].clone();
    // The first 16 MiB and the backup area have the vault's store, which it may still be setting up.
    let card = || {
        let mut card = fs::read(update_rig.path("card.img")).unwrap();
        let store = Backup::WITH_SLOTS.store();
        card[store.start as usize * SECTOR..store.end as usize * SECTOR].fill(0);
        Sha256::digest(&card[16 << 20..])
    };
    let untouched = card();

    for (operation, why) in [
        (update_to(&next, |package| _ = package.image.pop()), "truncated image"),
        (update_to(&next, |package| package.image.push(0)), "oversized image"),
    ] {
        let outcome = device.recover(&operation, LONG_TIMEOUTS, &mut |_| ()).unwrap();
        assert!(outcome.effect == Effect::Refused && outcome.reason.contains(why), "{outcome:?}");
    }
    let Operation::Update(Update { package, .. }) = update_to(&next, |_| ()) else {
        unreachable!()
    };
    let mut manifest = package.signed.manifest;
    manifest.board = *b"odroidc4\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let signed = ReleaseKey::load(&key).unwrap().sign_manifest(manifest).unwrap();
    fs::write(next.join("release.sig"), signed.as_bytes()).unwrap();
    assert_ends(&update(&qemu, &next), "refused", "wrong board");
    update_rig.make_key("stranger").unwrap();
    for (key, version, why) in [("stranger", 2, "wrong signature"), ("owner", 1, "older version")] {
        update_rig.sign("v2", key, version).unwrap();
        assert_ends(&update(&qemu, &next), "refused", why);
    }
    let json = attest(&qemu);
    assert_eq!(json["verdict"], "trusted");
    assert_eq!(json["boot_id"], boot_id);
    assert_eq!(card(), untouched);
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_the_workload_misses_no_deadline_while_a_release_is_written() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let table = update_rig.path("noise.bin");
    fs::write(&table, noise(1 << 20, 0)).unwrap();
    let next = Variant::shipped().replace("tables.bin", table.to_str().unwrap());
    let next = update_rig.publish(&next.offering("update", "").build().unwrap(), 2).unwrap();
    // The device's clock counts instructions, and the machine stops where it would reboot.
    let setup = Setup::default().with(COUNTING).with(&["-no-reboot", "-no-shutdown"]);
    let qemu = update_rig.boot_directly(setup).unwrap();
    let device = qemu.device().unwrap();
    let operation = update_to(&next, |_| ());
    let [first_tick, missed, _] = telemetry(&qemu);

    let (say, said) = mpsc::channel();
    std::thread::spawn(move || {
        device.recover(&operation, LONG_TIMEOUTS, &mut |step| drop(say.send(step)))
    });
    let is_last =
        |step: Progress| matches!(step, Progress::Step(step) if step.contains("on trial"));
    assert!(said.into_iter().any(is_last));
    let [last_tick, missed_since, _] = telemetry(&qemu);
    println!("{} ticks", last_tick - first_tick);
    assert!(missed_since == missed && last_tick > first_tick + 100);
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_a_device_boots_and_attests_whenever_qemu_is_killed() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let rounds = short_or_long(1, 8);
    let mut qemu = update_rig.boot(Setup::default()).unwrap();
    let mut version = 1;
    for opcode in [Opcode::Apply, Opcode::Activate, Opcode::Confirm].repeat(rounds) {
        let running = qemu.device().unwrap().reference;
        let next = release(version + 1);
        let folder = update_rig.publish(&next, version + 1).unwrap();
        let (relay, passed) = Relay::recording(qemu.address()).unwrap();
        let mut command = relay.verifier_command("update", &update_rig.path("v1"));
        command.args(["--soak", "0", "--timeout", "2m", "--release"]).arg(&folder);
        let mut verifier = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while opcode_of(&passed.recv_timeout(TIMEOUT).unwrap()) != Some(opcode as u8) {}
        // Kill the verifier before the device, so that it cannot rewrite the device file.
        verifier.kill().and_then(|()| verifier.wait()).unwrap();
        std::thread::sleep(Duration::from_micros(fastrand::u64(..20_000)));
        drop(qemu);

        qemu = update_rig.boot(Setup::default()).unwrap();
        let mut device = qemu.device().unwrap();
        let (_, welcome) = Probe::new(qemu.address(), &device.keys).unwrap().greet().unwrap();
        let is_new = welcome.release != running.release();
        if is_new {
            device.reference = next.reference().clone().into();
        }
        let all = hydra_verifier::select::regions(&device.reference, None, None).unwrap();
        let attestation =
            device.attest(hydra_verifier::Query::new(all), &mut Default::default(), TIMEOUT);
        assert_eq!(attestation.unwrap().verdict(), hydra_verifier::Verdict::Trusted, "{opcode:?}");
        let which = if is_new { "new" } else { "old" };
        println!("killed after {opcode:?}: it runs the {which} release");
        if is_new || opcode == Opcode::Confirm {
            assert_eq!(update(&qemu, &folder)["result"], "done");
            version += 1;
        }
    }
}

#[test]
#[ignore = "needs seL4, U-Boot and a long run"]
fn from_a_card_an_update_ends_even_if_each_batch_outlasts_the_verifiers_timeout() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let next = update_rig.publish(&release(2), 2).unwrap();
    let qemu = update_rig.boot(Setup::default()).unwrap();
    // At this many bytes a second, a batch of 256 KiB takes 13 s. The default timeout is 10 s.
    qemu.monitor("block_set_io_throttle counter 0 0 20000 0 0 0").unwrap();
    let line = ["--json", "--release", next.to_str().unwrap()];
    assert_ends(&json_of(qemu.verifier_command("update").args(line)), "done", "it keeps version 2");
}

#[test]
#[ignore = "needs seL4, U-Boot, QEMU 10, the boards, a long run and AArch64"]
fn from_a_card_qemu10_imx_slowly_writes_its_sd_card_resets_and_finds_that_no_trial_started() {
    let [first, second] =
        [1, 2].map(|pages| Variant { board: "imx8mp_evk", ..updatable(pages) }.build().unwrap());
    let update_rig = UpdateRig::with_device(&first).unwrap();
    let second = update_rig.publish(&second, 2).unwrap();
    // There is no U-Boot for this model, so after the reset QEMU starts `v1` again.
    let qemu = update_rig.boot_directly(Setup { board: "imx8mp_evk", ..Setup::default() }).unwrap();
    assert_ends(&update(&qemu, &second), "rolled_back", "it never started");
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_that_takes_longer_for_a_batch_than_the_verifier_waits_an_update_is_done() {
    let update_rig = UpdateRig::with_device(&release(1)).unwrap();
    let operation = update_to(&update_rig.publish(&release(2), 2).unwrap(), |_| ());
    let qemu = update_rig.boot(Setup::default()).unwrap();
    // The first batch takes 16 s, and a silence of 10 s would have the verifier start again.
    qemu.monitor(&format!("block_set_io_throttle counter 0 0 {} 0 0 0", BATCH / 16)).unwrap();
    let (relay, passed) = Relay::recording(qemu.address()).unwrap();
    let device = Device { address: relay.address().into(), ..qemu.device().unwrap() };
    let update =
        std::thread::spawn(move || device.recover(&operation, Timeouts::default(), &mut drop));
    // Wait for the response that completes the first batch.
    let error_of = |bytes: Vec<u8>| Some(hydra_tests::response_in(&bytes)?.result.error);
    let errors = std::iter::from_fn(|| passed.recv_timeout(TIMEOUT).ok()).filter_map(error_of);
    assert!(errors.skip_while(|error| *error != CommandError::Unfinished as u8).any(|e| e == 0));
    qemu.monitor("block_set_io_throttle counter 0 0 0 0 0 0").unwrap();
    let outcome = update.join().unwrap().unwrap();
    assert_eq!(outcome.effect, Effect::Done, "{outcome:?}");
}
