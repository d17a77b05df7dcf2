//! Reset, heal, erase and the watchdog's tickets.

use hydra_protocol::{CommandError, Response};
use hydra_recovery::commands::Opcode;
use hydra_tests::Relay;

use crate::rig::*;

#[test]
#[ignore = "needs seL4"]
fn the_default_image_is_healed_and_reset_and_ignores_replays() {
    let device = boot(&SHIPPED);
    let (relay, recorded) = Relay::recording(device.qemu.address()).unwrap();
    let operate =
        |line| outcome_through(&mut relay.verifier_command(line, device.folder.path()), line);
    let first = device.attest(&[])["boot_id"].clone();

    // Make the workload's code hang, and mark its count of ticks. Only a heal and a restart can
    // bring that count back to a small number that grows.
    let notified = program("workload").symbol("notified").unwrap().start;
    wait_until(|| device.telemetry()[0] > 100);
    device.qemu.overwrite("workload", notified, MACHINE.branch_to_self).unwrap();
    device.flip(TABLES + 0x5000);
    assert_eq!(device.verdict(&["--incremental", "--max-age", "0"]), "compromised");
    let telemetry = program("workload").symbol("workload::TELEMETRY").unwrap().clone();
    device.qemu.variable("workload", &telemetry, |words| words[0] = 1 << 60).unwrap();

    let healed = operate("heal");
    assert_ends(&healed, "done", "2 pages sent back and workload restarted");
    assert_eq!(healed["boot_id"], first);
    wait_until(|| (100..1 << 60).contains(&device.telemetry()[0]));
    let json = device.attest(&[]);
    assert_eq!(json["verdict"], "trusted");
    assert_eq!(json["crashes"]["count"], 0);

    let mut sent = Vec::new();
    let mut replay = |boot_id: &Value| {
        device.flip(TABLES + 0x5000);
        sent.extend(recorded.try_iter());
        let mut probe = device.probe();
        sent.iter().for_each(|datagram| drop(probe.replies_to(datagram).unwrap()));
        let json = device.attest(&[]);
        assert_eq!(json["verdict"], "compromised");
        assert_eq!(&json["boot_id"], boot_id);
    };
    replay(&first);
    let reset = operate("reset");
    assert_ends(&reset, "done", "new boot id");
    assert_ne!(reset["boot_id"], first);
    replay(&reset["boot_id"]);

    assert_ends(&device.operate("heal --pd net"), "done", "net, workload restarted");
    assert_ends(&device.operate("feed"), "refused", "does not offer watchdog");
    assert_ends(&device.operate("erase --yes"), "done", "its vault is empty");
    let console = program("console").symbol("init").unwrap().start;
    device.qemu.flip("console", console).unwrap();
    assert_ends(&device.operate("heal"), "refused", "must not be; use `reset`");
}

#[test]
#[ignore = "needs seL4"]
fn malware_that_writes_its_own_tables_is_healed() {
    let device = boot(&infected().build().unwrap());
    device.malware().write(&[(device.home(), hydra_tests::malware::PAYLOAD)]).unwrap();
    assert_ends(&device.operate("heal"), "done", "1 page sent back");
    // After the heal, the workload's writes are tracked as before.
    device.malware().write(&[(device.home(), hydra_tests::malware::PAYLOAD)]).unwrap();
    assert_eq!(device.attest(&["--incremental"])["differences"][0]["start"], device.home());
}

#[test]
#[ignore = "needs seL4"]
fn a_production_image_has_no_recovery_domain_and_takes_no_command() {
    let release = Variant::small().with_profile("production").build().unwrap();
    assert!(release.reference().regions().iter().all(|region| region.pd != "recovery"));
    let device = boot(&release);
    assert_ends(&device.operate("reset"), "refused", "does not offer reset");
    let keys = device.keys();
    let mut probe = device.probe();
    let command = probe.command(Opcode::Reset, 1).unwrap();
    let response: Response = probe.ask(&keys.seal(command)).unwrap();
    assert_eq!(response.result.error, CommandError::NotOffered as u8);
}

#[test]
#[ignore = "needs seL4"]
fn an_erase_wipes_a_region_and_a_variable() {
    let erasable =
        r#"<hydra:erasable mr="scratch"/><hydra:erasable symbol="workload::TELEMETRY"/>"#;
    let variant = Variant::small().with_scratch().in_workload(erasable);
    // The workload has no use for the page.
    let variant = variant.replace(r#" hydra:as="scratch""#, "");
    let device = boot_for_dumps(&variant.build().unwrap(), Setup::default());
    let secret = fastrand::u128(..).to_le_bytes();
    let telemetry = &program("workload").symbol("workload::TELEMETRY").unwrap().clone();
    let page = device.dump().spaces["workload"][&0x3000_0000];
    device.qemu.poke(page, &secret.repeat(256)).unwrap();
    device.qemu.variable("workload", telemetry, |words| words[1] = 1 << 60).unwrap();

    let wiped = "measured as zeros: workload/scratch, workload/workload::TELEMETRY";
    assert_ends(&device.operate("erase --yes"), "done", wiped);
    assert!(device.telemetry()[1] < 1 << 60 && device.verdict(&[]) == "trusted");
    let dump = device.dump();
    assert!(dump.page(page) == &[0; 4096]);
    assert!(!dump.pages.values().any(|page| page.as_chunks().0.contains(&secret)));
}

fn with_tickets() -> Booted {
    boot(&Variant::small().offering("watchdog", r#"watchdog_seconds="10""#).build().unwrap())
}

#[test]
#[ignore = "needs seL4"]
fn a_device_lives_on_tickets_and_resets_without_them() {
    let mut device = with_tickets();
    let uptime = |device: &Booted| device.probe().greet().map(|(_, welcome)| welcome.now_ns.get());
    // A slow host may miss a ticket, and then it takes another boot.
    poll(|| Ok(device.operate("feed")["result"] == "done" && uptime(&device)? > 13_000_000_000))
        .unwrap();
    device.flip(CONFIG + 100);
    device.qemu.catch_up();
    device.qemu.wait_for("HYDRA is ready").unwrap();
    assert_eq!(device.verdict(&[]), "trusted");
}

#[test]
#[ignore = "needs seL4"]
fn the_hardware_resets_a_device_whose_recovery_domain_never_runs() {
    let mut device = with_tickets();
    let notified = program("recovery").symbol("notified").unwrap().start;
    device.qemu.overwrite("recovery", notified, MACHINE.branch_to_self).unwrap();
    device.qemu.hurry_watchdog().unwrap();
    device.qemu.wait_for("boot number 2").unwrap();
}
