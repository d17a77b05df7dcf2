//! Cards that are damaged, fail to read, or are written again.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use hydra_block::SECTOR;
use hydra_block::backup::Backup;
use hydra_files::{Package, Reference};
use hydra_recovery::card::{FALLBACK_NOTE, Phase, Record, SLOTS, STATES, Slot, State, TRIED};
use hydra_tests::scripted_client::ScriptedClient;
use hydra_tests::{Probe, UpdateRig, verifier_command};
use hydra_vault_client::{Kind, Request};

use crate::rig::*;

fn read(update_rig: &UpdateRig, sector: u64) -> [u8; SECTOR] {
    let mut bytes = [0; SECTOR];
    let card = File::open(update_rig.path("card.img")).unwrap();
    card.read_exact_at(&mut bytes, sector * SECTOR as u64).unwrap();
    bytes
}

fn write(update_rig: &UpdateRig, sector: u64, bytes: &[u8]) {
    let card = File::options().write(true).open(update_rig.path("card.img")).unwrap();
    card.write_all_at(bytes, sector * SECTOR as u64).unwrap();
}

fn state(update_rig: &UpdateRig) -> State {
    State::decode(&read(update_rig, STATES[0])).unwrap()
}

fn flip_a_bit_in_the_active_slot(update_rig: &UpdateRig) {
    let active = state(update_rig).active;
    let number = u64::from(active.first.get() + active.sectors.get() / 2);
    let mut sector = read(update_rig, number);
    sector[0] ^= 1;
    write(update_rig, number, &sector);
}

/// Updates the rig's device, whichever folder QEMU has started it from.
fn update(update_rig: &UpdateRig, qemu: &Qemu, release: &Path) -> Value {
    let line = format!("update --address {} --release {}", qemu.address(), release.display());
    let mut command = verifier_command("update", &update_rig.path("v1"));
    outcome_through(&mut command, &format!("{line} --soak 0"))
}

/// Runs `hydra-image card` over the rig's card, and returns what it printed.
fn overwrite(update_rig: &UpdateRig, device: &str, more: &[&str]) -> String {
    let line = "card --release v2 --certificate owner.crt --card card.img --overwrite --device";
    let mut command = tool("hydra-image");
    command.current_dir(update_rig.path("")).args(line.split(' ')).arg(device).args(more);
    succeeds(&mut command)
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_a_device_outlives_a_damaged_slot_a_lost_erase_block_and_a_rewrite() {
    let update_rig = UpdateRig::with_device(&vault_release("update", 20)).unwrap();
    let second = update_rig.publish(&vault_release("update", 19), 2).unwrap();
    // As on a card that an earlier release has made, there is no backup area at first.
    write(&update_rig, Backup::WITH_SLOTS.sectors().start, &[0; SECTOR]);
    let qemu = update_rig.boot(Setup::default()).unwrap();
    let key =
        ScriptedClient(&qemu, 0).ask(&Request::generate("key", Kind::Ed25519)).unwrap().unwrap();
    let assert_has_key = |qemu: &Qemu| {
        let answer = ScriptedClient(qemu, 0).ask(&Request::public_key("key")).unwrap();
        assert_eq!(answer.as_ref(), Ok(&key));
    };
    assert_ends(&update(&update_rig, &qemu, &second), "done", "it keeps version 2");
    drop(qemu);

    // The erase block from 12 to 16 MiB has both usual copies of the counter and of the store.
    write(&update_rig, (12 << 20) / SECTOR as u64, &vec![0xff; 4 << 20]);
    flip_a_bit_in_the_active_slot(&update_rig);
    let qemu = update_rig.boot(Setup::default()).unwrap();
    assert!(qemu.console().contains("boot number 3"), "{}", qemu.console());
    assert_has_key(&qemu);
    let json = attest(&qemu);
    let report = "version 2, is damaged, so it has fallen back";
    assert!(json["verdict"] == "inconclusive" && json.to_string().contains(report), "{json}");
    assert_ends(&update(&update_rig, &qemu, &second), "done", report);
    drop(qemu);
    assert!(state(&update_rig).active.version == 2 && !state(&update_rig).damaged.exists());

    // On a new card both slots have the same release.
    assert!(overwrite(&update_rig, "v1/device.toml", &[]).contains("store on it was kept"));
    flip_a_bit_in_the_active_slot(&update_rig);
    let qemu = update_rig.boot(Setup::default()).unwrap();
    assert_has_key(&qemu);
    let json = attest(&qemu);
    assert!(json["verdict"] == "trusted" && json["boot_count"] == 5, "{json}");
    assert!(json.to_string().contains("at most one good copy"), "{json}");
    drop(qemu);

    let has_store = || {
        let card = fs::read(update_rig.path("card.img")).unwrap();
        let sectors = card[..SLOTS[0] as usize * SECTOR].chunks(SECTOR);
        sectors.filter(|sector| sector.starts_with(b"HYDRAVLT")).count()
    };
    assert_eq!(has_store(), 3);
    let third = read(&update_rig, Backup::WITH_SLOTS.store().start);

    // The vault opens a copy whose label is damaged, so `card` must not take that for no store.
    let mut damaged = third;
    damaged[0] ^= 1;
    assert!(overwrite(&update_rig, "v1/device.toml", &["--destroy-vault"]).contains("destroyed"));
    assert_eq!(has_store(), 0);
    write(&update_rig, Backup::WITH_SLOTS.store().start, &damaged);
    overwrite(&update_rig, "v1/device.toml", &[]);
    assert_eq!(read(&update_rig, Backup::WITH_SLOTS.store().start), damaged);
    overwrite(&update_rig, "v1/device.toml", &["--destroy-vault"]);
    assert_eq!(read(&update_rig, Backup::WITH_SLOTS.store().start), [0; SECTOR]);

    write(&update_rig, Backup::WITH_SLOTS.store().start, &third);
    let line = ["provision", "--release", "v2", "--out", "fleet", "--id", "other"];
    succeeds(tool("hydra-image").current_dir(update_rig.path("")).args(line));
    assert!(overwrite(&update_rig, "fleet/other/device.toml", &[]).contains("the card of test"));
    assert_eq!(has_store(), 0);
}

/// Puts a release in the inactive slot, and returns the state in which U-Boot is to try it.
fn stage(update_rig: &UpdateRig, release: &Path) -> State {
    let reference = Reference::load(&release.join("reference.bin")).unwrap();
    let Package { signed, image } = Package::load(release, &reference).unwrap();
    let inactive = Slot::holding(SLOTS[1] as u32, &signed.manifest);
    write(update_rig, SLOTS[1], &image);
    State { serial: 1.into(), phase: Phase::Pending as u8, inactive, ..state(update_rig) }
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn with_the_odroids_commands_the_script_passes_over_a_torn_state_and_tries_a_release_once() {
    const LACKED: [&str; 4] = ["setexpr", "iminfo", "bdinfo", "loads"];
    let update_rig = UpdateRig::with_device(&vault_release("update", 20)).unwrap();
    let second = update_rig.publish(&vault_release("update", 19), 2).unwrap();
    let pending = stage(&update_rig, &second);
    let confirmed = State {
        phase: Phase::Settled as u8,
        active: pending.inactive,
        inactive: pending.active,
        ..pending
    };
    let torn = |state: State| {
        let mut sector = state.encode();
        sector[SECTOR / 2..].fill(0xff);
        sector
    };
    for (copies, is_trial, slot) in [
        ([torn(confirmed), pending.encode()], true, pending.inactive),
        ([pending.encode(), torn(confirmed)], false, pending.active),
        ([torn(pending), confirmed.encode()], false, pending.inactive),
    ] {
        STATES.iter().zip(copies).for_each(|(sector, copy)| write(&update_rig, *sector, &copy));
        let qemu = update_rig.boot_without(&LACKED, Setup::default()).unwrap();
        let console = qemu.console();
        assert_eq!(console.contains("Trying the new release"), is_trial, "{console}");
        assert!(!console.contains("Unknown command") && !console.contains("damaged"), "{console}");
        let keys = qemu.device().unwrap().keys;
        let (_, welcome) = Probe::new(qemu.address(), &keys).unwrap().greet().unwrap();
        assert!(welcome.release == slot.release, "{console}");
    }
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn with_the_imx_boards_commands_the_script_names_what_it_lacks_and_changes_nothing() {
    let update_rig = UpdateRig::with_device(&vault_release("update", 20)).unwrap();
    let pending = stage(&update_rig, &update_rig.path("v1"));
    STATES.iter().for_each(|sector| write(&update_rig, *sector, &pending.encode()));
    let setup = Setup { ready: "SCRIPT FAILED", ..Setup::default() };
    let console = update_rig.boot_without(&["crc32"], setup).unwrap().console();
    assert_contains(&console, "U-Boot lacks the command crc32. Build it with CONFIG_CMD_CRC32=y");
    assert_eq!([TRIED, FALLBACK_NOTE].map(|sector| read(&update_rig, sector)), [[0; SECTOR]; 2]);
    let fragment = fs::read_to_string(update_rig.path("v1/u-boot.config")).unwrap();
    assert_contains(&fragment, "CONFIG_CMD_CRC32=y\n");
}

/// Puts the card in the state in which U-Boot starts a trial, and has QEMU start that release.
/// From then on, reads of each copy of the state fail `failures` times, or for good.
fn boot_trial(update_rig: &UpdateRig, release: &Path, failures: Option<usize>) -> Qemu {
    let pending = stage(update_rig, release);
    for sector in [STATES[0], STATES[1], TRIED] {
        write(update_rig, sector, &pending.encode());
    }

    let once = if failures.is_some() { "on" } else { "off" };
    let rule = |sector: u64| {
        let fields = format!("errno = \"5\"\nsector = \"{sector}\"\nonce = \"{once}\"");
        format!("[inject-error]\nevent = \"read_aio\"\niotype = \"read\"\n{fields}\n")
    };
    let rules = STATES.map(rule).concat().repeat(failures.unwrap_or(1));
    fs::write(update_rig.path("errors.cfg"), rules).unwrap();
    let [config, card] = ["errors.cfg", "card.img"].map(|name| update_rig.path(name));
    let drive = format!("blkdebug:{}:{}", config.display(), card.display());
    let environment =
        vec![("COUNTER", drive.into()), ("IDENTITY", update_rig.path("v1/identity.bin"))];
    Qemu::boot(release, &Setup { environment, ..Setup::default() }).unwrap()
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_a_trial_whose_state_fails_to_read_is_done_only_if_the_card_keeps_it() {
    let update_rig = UpdateRig::with_device(&vault_release("update", 20)).unwrap();
    let second = update_rig.publish(&vault_release("update", 19), 2).unwrap();
    let qemu = boot_trial(&update_rig, &second, None);
    assert_ends(&update(&update_rig, &qemu, &second), "inconclusive", "cannot read its card");
    drop(qemu);
    assert_eq!(state(&update_rig).active.version, 1);

    // Four failures outlast the retries at boot, so only a later read finds the trial.
    let qemu = boot_trial(&update_rig, &second, Some(4));
    wait_until(|| state(&update_rig).is(Phase::OnTrial));
    assert_ends(&update(&update_rig, &qemu, &second), "done", "it keeps version 2");
    drop(qemu);
    assert_eq!(attest(&update_rig.boot(Setup::default()).unwrap())["verdict"], "trusted");
}
