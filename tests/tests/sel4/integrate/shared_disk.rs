//! HYDRA keeps its counter, its slots and its vault on the one disk of an sDDF system.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use hydra_recovery::commands::Opcode;
use hydra_tests::third_party::{self, HYDRA_IP};
use hydra_tests::{Relay, TIMEOUT, opcode_of, recent_u_boot, short_or_long, stock_u_boot};

use super::third_party::GUEST_SHELL;
use super::trials::Trials;
use super::*;

const BLK_HAS_FINISHED: &str = "basic: successfully finished!";

/// A part of the application's partition that no example writes.
const USERS_BYTES: std::ops::Range<u64> = 8 << 20..15 << 20;

/// Copies a system's files into a project. Its disk becomes `disk`, as on a card of 512 MiB.
fn copy(name: &str, disk: &Path) -> Project {
    let project = Project { config: "debug", ..Project::new() };
    let built = third_party::description(name).unwrap().with_file_name("");
    project.run(&format!("cp '{0}'/*.elf '{0}'/{name}.system .", built.display()));
    fs::copy(built.join("disk"), disk).unwrap();
    let file = File::options().write(true).open(disk).unwrap();
    file.write_all_at(&vec![0x5a; USERS_BYTES.count()], USERS_BYTES.start).unwrap();
    file.set_len(512 << 20).unwrap();
    project
}

fn assert_users_bytes_are_whole(disk: &Path) {
    let mut bytes = vec![0; USERS_BYTES.count()];
    File::open(disk).unwrap().read_exact_at(&mut bytes, USERS_BYTES.start).unwrap();
    assert!(bytes.iter().all(|byte| *byte == 0x5a));
}

/// Returns how to boot with `disk` where sDDF's driver expects it, and with no other disk.
fn with_disk(disk: &Path, ready: &'static str) -> Setup {
    let drive = format!("file={},if=none,format=raw,id=hd,cache=unsafe", disk.display());
    let setup = Setup { config: "debug", ready, counter: false, ..Setup::default() };
    setup.with(&["-drive", &drive, "-device", "virtio-blk-device,drive=hd,bus=virtio-mmio-bus.1"])
}

/// Takes a system from its first card through a reset, and updates during which the power is cut.
/// The long form adds a failed update, and one that brings a per-device part.
fn lives_on_one_disk(name: &str, at_work: &'static str, cuts: &[Opcode], is_generic: bool) {
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("disk");
    let mut trials = Trials::new(copy(name, &disk));
    if is_generic {
        trials.project.change_board(super::boards::GENERIC_VIRT, "generic");
    }
    let u_boot = if is_generic { recent_u_boot() } else { stock_u_boot().unwrap() };
    let system = format!("{name}.system");
    trials.project.compile(&in_checkout("examples/signer/signer.c"));
    let signer = sensor("signer", r#"priority="250" budget="100" period="1000""#, "");
    let signer = signer.replace("sensor.elf", "signer.elf") + "</system>";
    trials.project.write(&system, trials.project.read(&system).replace("</system>", &signer));
    let integrate = |trials: &Trials, trial_seconds: usize| {
        let tables = format!(
            "reset = true\ntrial-seconds = {trial_seconds}\n[disk]\n[vault.clients.signer]"
        );
        trials.integrate(&system, &tables);
    };
    integrate(&trials, 600);
    trials.make_card(&format!("--ip {HYDRA_IP}"), &disk);
    let boot = |trials: &Trials| {
        let qemu =
            trials.update_rig.boot_without_card(u_boot.clone(), with_disk(&disk, at_work)).unwrap();
        third_party::reach_hydra(&qemu).unwrap();
        qemu
    };
    // The signer makes its key only if the vault's store has none.
    let signer = trials.project.program("signer.elf");
    let key_of = |qemu: &Qemu| {
        let read = |name: &str| qemu.bytes("signer", signer.symbol(name).unwrap()).unwrap();
        wait_until(|| read("status") != (-1_i32).to_le_bytes());
        assert_eq!(read("status"), [0; 4]);
        read("public_key")
    };
    let boot_count = |trials: &Trials, qemu: &Qemu| {
        let json = trials.project.attest("a", qemu, &[]);
        assert_trusted_without_crashes(&json);
        json["boot_count"].as_u64().unwrap()
    };

    let mut qemu = boot(&trials);
    assert_eq!(boot_count(&trials, &qemu), 1);
    let key = key_of(&qemu);
    qemu.catch_up();
    assert_eq!(trials.project.operate(&qemu, "reset")["result"], "done");
    qemu.wait_for(at_work).unwrap();
    assert_eq!(boot_count(&trials, &qemu), 2);

    if short_or_long(false, true) {
        // The signer is the one domain that no other waits for.
        let signer = fs::read(trials.project.path("signer.elf")).unwrap();
        super::third_party::break_init(&trials.project, "signer.elf");
        integrate(&trials, 600);
        assert_ends(&trials.update(&qemu), "rolled_back", "signer crashed in init");
        trials.project.write("signer.elf", signer);
    }

    let mut count = boot_count(&trials, &qemu);
    for (round, opcode) in cuts.iter().enumerate() {
        integrate(&trials, 601 + round);
        let release = trials.publish();
        let (relay, passed) = Relay::recording(qemu.address()).unwrap();
        let mut command = relay.verifier_command("update", &trials.project.path("fleet/a"));
        command.args(["--soak", "0", "--timeout", "2m", "--release"]).arg(&release);
        let mut verifier = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while opcode_of(&passed.recv_timeout(TIMEOUT).unwrap()) != Some(*opcode as u8) {}
        verifier.kill().and_then(|()| verifier.wait()).unwrap();
        std::thread::sleep(Duration::from_micros(fastrand::u64(..30_000)));
        drop(qemu);

        qemu = boot(&trials);
        let line = format!("update --soak 0 --release {}", release.display());
        assert_ends(&trials.project.operate(&qemu, &line), "done", "");
        let earlier = std::mem::replace(&mut count, boot_count(&trials, &qemu));
        assert!(count > earlier && key_of(&qemu) == key, "{opcode:?}");
    }

    if short_or_long(false, true) {
        let attest = trials.project.read("attest.toml").replace("version = 1\n", "");
        let attest = attest + "\n[attest.signer]\nper-device = ['max_flow']";
        trials.project.integrate(&trials.project.read(&system), &attest).unwrap();
        trials.project.write("flow", [44, 1]);
        let release = trials.publish();
        let outcome = trials.send_data(&qemu, &release, "--data signer/max_flow=flow");
        assert_ends(&outcome, "done", "with per-device bytes");
        // The new part has moved the signer's pages, and `qemu` knows only the first release's.
        let layout = fs::read(release.join("layout.json")).unwrap();
        let layout: hydra_builder::Layout = serde_json::from_slice(&layout).unwrap();
        let physical = layout.physical("signer", signer.symbol("max_flow").unwrap().start).unwrap();
        assert_eq!(qemu.gdb().unwrap().read(physical, 2).unwrap(), [44, 1]);
    }
    assert_users_bytes_are_whole(&disk);
}

const EACH_STEP: [Opcode; 3] = [Opcode::Apply, Opcode::Activate, Opcode::Confirm];

#[test]
#[ignore = "needs seL4, U-Boot, the debug kernel, a C compiler, the system blk and AArch64"]
fn blk_lives_on_one_disk_on_aarch64() {
    let cuts = short_or_long(vec![Opcode::Apply], EACH_STEP.repeat(3));
    lives_on_one_disk("blk", BLK_HAS_FINISHED, &cuts, false);
}

#[test]
#[ignore = "needs seL4, U-Boot, the debug kernel, a C compiler, the system virtio_mmio, a long run and AArch64"]
fn virtio_mmio_lives_on_one_disk_on_aarch64() {
    lives_on_one_disk("virtio_mmio", GUEST_SHELL, &EACH_STEP, false);
}

#[test]
#[ignore = "needs seL4, a recent U-Boot, the generic boards, a C compiler, the system virtio_mmio, a long run and AArch64"]
fn virtio_mmio_lives_on_a_board_that_hydra_has_no_driver_for_on_aarch64() {
    lives_on_one_disk("virtio_mmio", GUEST_SHELL, &[Opcode::Apply], true);
}

#[test]
#[ignore = "needs seL4, the debug kernel, the system blk and AArch64"]
fn a_partition_counts_boots_only_while_it_has_hydras_label_on_aarch64() {
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("disk");
    let project = copy("blk", &disk);
    succeeds(&mut project.hydra_image("init --system blk.system"));
    let written = project.read("attest.toml").replace("version = 1\n", "");
    assert_contains(&written, "# [disk]\n# sddf = \"blk_virt\"\n");
    let system = project.read("blk.system");
    let refused = format!("{written}[disk]\npartition = 0");
    project.refuses(&system, &refused, &["attest.toml:", "your clients have [0]"]);
    project.integrate(&system, &format!("{written}[disk]")).unwrap();
    project.provision("a", "");
    succeeds(project.hydra_image("counter --release v1 --card").arg(&disk));
    let boot_count = |rng: bool| {
        let qemu = project.boot("a", Setup { rng, ..with_disk(&disk, BLK_HAS_FINISHED) });
        project.attest("a", &qemu, &[])["boot_count"].clone()
    };
    assert_eq!([false, false].map(boot_count), [1, 2]);

    // The partition starts at 16 MiB. Without its label it could be one of the user's.
    File::options().write(true).open(&disk).unwrap().write_all_at(b"user", 16 << 20).unwrap();
    let before = fs::read(&disk).unwrap();
    assert_ne!(boot_count(true), 3);
    assert!(fs::read(&disk).unwrap() == before);
    assert_users_bytes_are_whole(&disk);
}
