//! The real boards: every image builds, and the i.MX 8M Plus's runs on QEMU's model of it.

use std::fs;

use hydra_protocol::Report;
use hydra_verifier::Lock;

use crate::races::outcomes_match_the_table;
use crate::rig::*;

const IMX: &str = "imx8mp_evk";

fn setup() -> Setup {
    Setup { board: IMX, ..Setup::default() }
}

fn small() -> Booted {
    boot_with(&Variant { board: IMX, ..Variant::small() }.build().unwrap(), &setup())
}

#[test]
#[ignore = "needs seL4, the boards and AArch64"]
fn the_one_description_builds_for_each_on_aarch64() {
    for board in [IMX, "imx8mm_evk", "imx8mq_evk", "maaxboard", "odroidc4"] {
        let family = if board == "odroidc4" { "odroidc4" } else { IMX };
        let programs = Some(programs(family, "release"));
        let folder =
            provision(&Variant { board, programs, ..Variant::shipped() }.build().expect(board));
        assert_eq!(folder.path().join("counter.img").exists(), family == IMX);
    }
}

#[test]
#[ignore = "needs seL4, QEMU 10, the boards and AArch64"]
fn qemu10_imx_attests_through_the_fec_under_the_production_profile() {
    let release = Variant { board: IMX, ..Variant::shipped() }.build().unwrap();
    let device = boot_with(&release, &setup());
    assert!(device.qemu.console().contains("link at 100 Mbit/s, full duplex"));
    for arguments in [&[][..], &["--lock", "detect"], &["--incremental"]] {
        assert_eq!(device.verdict(arguments), "trusted");
    }
    assert_eq!(device.verdict(&["--lock", "atomic"]), "inconclusive");
    device.flip(TABLES + 0x5000);
    assert_eq!(device.attest(&[])["differences"][0]["start"], TABLES + 0x5000);
}

#[test]
#[ignore = "needs seL4, QEMU 10, the boards and AArch64"]
fn qemu10_imx_locks_catch_what_they_should() {
    let device = Variant { board: IMX, ..infected() }.with_profile("research").boot();
    let locks = [Lock::None, Lock::Dec, Lock::CopyLazy, Lock::Detect];
    outcomes_match_the_table(&device, &locks, ["", ""]);
}

#[test]
#[ignore = "needs seL4, QEMU 10, the boards and AArch64"]
fn qemu10_imx_repeats_no_boot_id_after_a_reboot_or_a_reimaged_card() {
    let device = small();
    let first = device.attest(&[]);
    let captured = device.probe().request(config_query(), |_| ()).unwrap();
    device.probe().ask::<Report>(&captured).unwrap();
    let ignores_it = |device: &Booted| {
        let mut probe = device.probe();
        while probe.greet().unwrap().1.now_ns < captured.timestamp_ns {}
        probe.replies_to(&captured.sealed().to_datagram()).unwrap().is_empty()
    };
    let device = device.power_cycle(&setup());
    assert!(ignores_it(&device) && device.attest(&[])["boot_count"] == 2);

    // Swap in a blank card, so large that it is addressed in sectors where the first took bytes.
    let folder = device.folder.path().to_owned();
    let card = device.path("counter.img");
    fs::remove_file(&card).unwrap();
    fs::File::create(&card).unwrap().set_len(4 << 30).unwrap();
    let device = device.power_cycle(&Setup { ready: "listening", ..setup() });
    assert!(device.attest(&[])["reason"].as_str().unwrap().contains("no boot id"));

    let mut counter = tool("hydra-image");
    succeeds(counter.arg("counter").arg("--release").arg(folder).arg("--card").arg(card));
    let device = device.power_cycle(&setup());
    assert!(ignores_it(&device));
    let last = device.attest(&[]);
    assert!(last["verdict"] == "trusted" && last["boot_count"] == 1, "{last}");
    assert_ne!(last["boot_id"], first["boot_id"]);
}

#[test]
#[ignore = "needs seL4, QEMU 10, the boards and AArch64"]
fn qemu10_imx_comes_back_after_losing_its_link() {
    let mut device = small();
    for (state, said) in [("off", "driver: no link"), ("on", "driver: link at")] {
        device.qemu.monitor(&format!("set_link net {state}")).unwrap();
        device.qemu.wait_for(said).unwrap();
    }
    assert_eq!(device.verdict(&[]), "trusted");
}

#[test]
#[ignore = "needs seL4, QEMU 10, the boards and AArch64"]
fn qemu10_imx_feeds_a_watchdog_that_was_left_running() {
    let watchdog = 0x3028_0000;
    let timer = 0x302d_0000;
    let mut device = small();
    // Enable the watchdog, with a timeout of two seconds.
    device.qemu.poke(watchdog, &0x0334_u16.to_le_bytes()).unwrap();
    let mut probe = device.probe();
    let start = probe.greet().unwrap().1;
    while let (_, now) = probe.greet().unwrap()
        && now.now_ns < start.now_ns + 5_000_000_000
    {
        assert_eq!(now.boot_id, start.boot_id);
    }
    // Stop the timer. Nothing then feeds the watchdog, so it resets the board.
    device.qemu.poke(timer, &[0; 4]).unwrap();
    device.qemu.wait_for("boot number 2").unwrap();
}
