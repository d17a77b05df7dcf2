//! The watcher, with a provisioned device on seL4.

use std::net::UdpSocket;

use hydra_recovery::commands::Opcode;
use hydra_tests::browser::{Browser, ENTER};
use hydra_tests::malware::{Malware, PAYLOAD};
use hydra_tests::scripted_client::{FIXED, ScriptedClient};
use hydra_tests::{CuttableLink, Fleet, UpdateRig};
use hydra_vault_client::{Error, Request};

use crate::rig::*;

const PUMP: &str = "pump-7";

#[test]
#[ignore = "needs seL4"]
fn a_watched_device_behind_nat_goes_through_infection_an_update_and_a_new_key() {
    live_behind_nat("sqlite", 0);
}

#[test]
#[ignore = "needs seL4 and PostgreSQL"]
fn on_postgres_a_device_behind_nat_is_watched_beside_watchers_that_cannot_reach_it() {
    live_behind_nat("postgres", 3);
}

fn live_behind_nat(store: &str, other_watchers: usize) {
    let folder = tempfile::tempdir().unwrap();
    let fleet = Fleet::on(store, folder.path()).unwrap();
    let run = |line: &str| fleet.run_line(line).unwrap();
    let production = Variant::small().with_profile("production").build().unwrap();
    for (name, release) in [("v1", &infected().build().unwrap()), ("v2", &production)] {
        std::fs::create_dir(fleet.path(name)).unwrap();
        release.write(&fleet.path(name)).unwrap();
    }
    // QEMU's NAT shows the host's loopback at 10.0.2.2, and forwards no port.
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = udp.local_addr().unwrap();
    let sheet = format!("ID;Group;Check-in\n{PUMP};pumps;10.0.2.2:{}\n", address.port());
    std::fs::write(fleet.path("pumps.csv"), sheet).unwrap();
    let provision = |arguments: &[&str]| {
        let mut command = tool("hydra-image");
        command.args(["provision", "--out", "out", "--csv", "pumps.csv"]).args(arguments);
        succeeds(command.current_dir(&fleet.folder));
    };
    let boot = |release: &str| {
        let environment = vec![("IDENTITY", fleet.path("out/pump-7/identity.bin"))];
        let netdev = Some("user,ipv6=off".into());
        let setup = Setup { counter: false, netdev, environment, ..Setup::default() };
        Qemu::boot(&fleet.path(release), &setup).unwrap()
    };
    provision(&["--release", "v1"]);
    run("device import pumps.csv --from out");
    run("reference add v1 --name v1");
    drop(udp);
    let options =
        ["--udp", &address.to_string(), "--period", "300ms", "--timeout", "2s", "--expiry", "5m"];
    let watch = |options: &[&str]| fleet.start_watcher(options).unwrap();
    let _others = Vec::from_iter((0..other_watchers).map(|_| watch(&options[2..])));
    let _watcher = watch(&options);

    let qemu = boot("v1");
    assert_eq!(fleet.wait_for(PUMP, "matches").unwrap()["platform"], "sel4");
    let malware = Malware::new(&qemu, &programs(MACHINE.board, "release")).unwrap();
    malware.write(&[(TABLES, PAYLOAD)]).unwrap();
    let found = |status: &Value| status["findings"][0]["rough"] == false;
    let status = fleet.until(&["device", "show", PUMP], found).unwrap();
    assert_eq!(status["verdict"], "compromised");
    assert_eq!(status["findings"][0]["pages"][0]["start"], TABLES);
    drop(qemu);

    let qemu = boot("v2");
    let says = |text: &'static str| {
        move |status: &Value| status["reason"].as_str().unwrap().contains(text)
    };
    fleet.until(&["device", "show", PUMP], says("had not been given")).unwrap();
    run("reference add v2 --name v2 --group pumps");
    let status = fleet.until(&["device", "show", PUMP], says("matches release v2")).unwrap();
    assert_eq!(status["verdict"], "compromised");
    run("ack pump-7 --note reflashed");
    fleet.wait_for(PUMP, "matches").unwrap();

    run("device revoke pump-7");
    drop(qemu);
    provision(&["--release", "v2", "--update", "--rotate", "2"]);
    run("device rekey out/pump-7");
    fleet.wait_for(PUMP, "no_answer").unwrap();
    let qemu = boot("v2");
    assert_eq!(fleet.wait_for(PUMP, "matches").unwrap()["generation"], 2);

    // A write by the debugger is not tracked, so only a full pass finds it.
    qemu.flip("workload", CODE + 0xff0).unwrap();
    poll(|| Ok(fleet.command(&["recheck", PUMP]).output()?.status.code() == Some(1))).unwrap();
    let history = run("history --limit 1000");
    assert_contains(&history, "it rebooted");
    assert_contains(&history, "it went from release v1 to");
}

#[test]
#[ignore = "needs seL4 and Chromium"]
fn in_chromium_an_operator_rechecks_acknowledges_and_revokes_a_real_device() -> anyhow::Result<()> {
    const TOKEN: &str = "a-token-of-some-length";
    let device = boot(&Variant::small().build()?);
    let fleet = device.enrol(PUMP, device.qemu.address());
    std::fs::write(fleet.path("ada"), TOKEN)?;
    let options = ["--period", "30m", "--timeout", "2m", "--operator-token-file", "ada"];
    let watcher = fleet.start_watcher(&options)?;
    let browser = Browser::chromium()?;
    browser.open(&format!("{}/devices/{PUMP}", watcher.page))?;
    browser.click("#session")?;
    browser.press(&format!("{TOKEN}{ENTER}"))?;
    let act = |action: &str, note: &str| {
        browser.click(&format!("[data-action={action}]"))?;
        browser.until("$$('dialog[open] #question').length")?;
        browser.press(&format!("{note}{ENTER}"))
    };
    browser.shows("h1 .badge", &["trusted"])?;
    assert!(browser.texts(".wide dd")?.to_string().contains("stack of"));

    device.qemu.flip("workload", CODE + 0xff0)?;
    act("recheck", "")?;
    browser.shows("h1 .badge, .legend", &["compromised", "differs"])?;
    device.qemu.flip("workload", CODE + 0xff0)?;
    act("recheck", "")?;
    browser.shows("h1 .badge, .legend", &["compromised", "differed"])?;
    act("ack", "a test")?;
    browser.shows("h1 .badge", &["trusted"])?;
    act("revoke", "scrapped")?;
    browser.shows("h1 .badge", &["revoked"])?;
    browser.shows(".by", &["by ada"; 4])
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_the_watcher_heals_rolls_out_and_delivers_a_secret_to_each_boot() {
    let [first, next] = [20, 19].map(|priority| vault_release("reset heal update", priority));
    let update_rig = UpdateRig::with_device(&first).unwrap();
    update_rig.publish(&next, 2).unwrap();
    let qemu = update_rig.boot(Setup::default()).unwrap();
    let fleet = Fleet::new(&update_rig.path(""));
    let run = |line: &str| fleet.run_line(line).unwrap();
    run(&format!("device add v1 --id {PUMP} --address {}", qemu.address()));
    let options = ["--period", "500ms", "--expiry", "5m", "--on-finding", "heal"];
    let _watcher = fleet.start_watcher(&options).unwrap();
    fleet.wait_for(PUMP, "matches").unwrap();
    let secret = || ScriptedClient(&qemu, 0).ask(&Request::secret("token"));
    std::fs::write(fleet.path("token"), "hunter2").unwrap();
    run(&format!("secret --pd alice --name token --timeout 2m --file token {PUMP}"));

    ScriptedClient(&qemu, 1).flip(FIXED).unwrap();
    let history = || run("history --limit 1000");
    wait_until(|| history().contains("1 page sent back and mallory restarted"));
    assert_eq!(fleet.json(&["device", "show", PUMP]).unwrap()["verdict"], "compromised");

    // The open finding keeps the secret from the next boot, until it is acknowledged.
    run(&format!("reset --timeout 2m {PUMP}"));
    assert_eq!(fleet.command(&["recheck", PUMP]).output().unwrap().status.code(), Some(1));
    assert_eq!(secret().unwrap(), Err(Error::NotFound));
    run(&format!("ack {PUMP} --note healed"));
    poll(|| Ok(secret()? == Ok("hunter2".into()))).unwrap();

    run("rollout start --group default --release v2 --soak 0 --wait 0");
    let ended = fleet.until(&["rollout", "status"], |all| all[0]["state"] != "running").unwrap();
    assert!(ended[0]["state"] == "done" && ended[0]["updated"] == 1, "{ended}");
    poll(|| Ok(secret()? == Ok("hunter2".into()))).unwrap();
    let status = fleet.wait_for(PUMP, "matches").unwrap();
    assert_eq!(status["release"]["id"], hex::encode(next.reference().release()));
}

#[test]
#[ignore = "needs seL4"]
fn a_job_whose_watcher_is_killed_after_the_command_has_its_effect_once() -> anyhow::Result<()> {
    const MARK: u64 = 1 << 60;
    let variant = Variant::small().in_workload(r#"<hydra:erasable symbol="workload::TELEMETRY"/>"#);
    let device = boot(&variant.build()?);
    let link = CuttableLink::new(device.qemu.address())?;
    let fleet = device.enrol(PUMP, link.address());
    let watch = || fleet.start_watcher(&["--period", "30m", "--timeout", "2m"]);
    let wait_until_done = |name: &str| {
        let history = || fleet.run(&["history", "--kind", "command"]);
        poll(|| Ok(history()?.contains(&format!("{name}: "))))?;
        assert!(history()?.contains(&format!("{name}: done")), "{}", history()?);
        anyhow::Ok(())
    };
    let mut watcher = watch()?;
    fleet.wait_for(PUMP, "matches")?;

    // A restart of the workload takes this mark off its count of missed ticks.
    let telemetry = program("workload").symbol("workload::TELEMETRY").unwrap().clone();
    let mark = || device.qemu.variable("workload", &telemetry, |words| words[1] = MARK);
    for (name, options, opcode) in
        [("heal", "--pd workload", Opcode::Heal), ("erase", "--yes", Opcode::Erase)]
    {
        mark()?;
        link.interrupt(&fleet, &format!("{name} {options} {PUMP}"), opcode, watcher)?;
        poll(|| Ok(device.telemetry()[0] > 100 && device.telemetry()[1] < MARK))?;
        mark()?;
        watcher = watch()?;
        wait_until_done(name)?;
        assert!(device.telemetry()[1] >= MARK, "{name} has restarted the workload twice");
    }

    let boots = || anyhow::Ok(fleet.json(&["recheck", PUMP])?["boot_count"].as_u64().unwrap());
    let before = boots()?;
    link.interrupt(&fleet, &format!("reset {PUMP}"), Opcode::Reset, watcher)?;
    let _watcher = watch()?;
    wait_until_done("reset")?;
    assert_eq!(boots()?, before + 1);
    assert_eq!(fleet.json(&["alert", "list"])?, json!([]));
    Ok(())
}
