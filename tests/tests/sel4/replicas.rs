//! The gateway example, with bits flipped in its copies.

use hydra_builder::Program;
use hydra_tests::gateway::campaign::{self, Effect, Target};
use hydra_tests::gateway::{Gateway, Options, Running, copy_name};
use hydra_tests::{MACHINE, short_or_long, wait_until};
use hydra_verifier::replicas::FaultyDomain;
use hydra_verifier::{Diagnosis, Verdict};

const KIT: &str = "build/test/kit";

fn build(options: Options) -> Gateway {
    Gateway::new(KIT.as_ref(), options).unwrap()
}

/// Waits until the voter has counted `count` faults and is rebuilding no copy.
fn settled(running: &Running, count: u32) -> FaultyDomain {
    let domain = || running.attest().unwrap().hardware_faults.and_then(|mut all| all.domains.pop());
    let is_over = |domain: FaultyDomain| {
        domain.count >= count && domain.latest.iter().all(|fault| fault.remedy != "rebuilding")
    };
    wait_until(|| domain().is_some_and(is_over));
    domain().inspect(|domain| assert_eq!(domain.count, count, "{domain:?}")).unwrap()
}

/// Returns the latest fault's copy, symptom, remedy and symbol, as one string.
fn latest(domain: &FaultyDomain) -> String {
    let fault = domain.latest.last().unwrap();
    let symbol = fault.symbol.as_deref().unwrap_or("-");
    // Treat `behaviour` as `output`: which of the two shows first depends on which pages are open.
    let symptom = fault.symptom.replace("behaviour", "output");
    format!("{} {symptom} {} {symbol}", fault.copy.unwrap_or(0), fault.remedy)
}

fn overwrite_handler(gateway: &Gateway, running: &Running, copy: usize, bytes: &[u8]) {
    let start = gateway.program.symbol("protected").unwrap().start;
    running.qemu.overwrite(&copy_name(copy), start, bytes).unwrap();
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn three_copies_mask_a_leak_a_crash_and_a_hang_in_turn_in_c() {
    let gateway = build(Options::with_copies(3));
    let running = gateway.boot().unwrap();
    for copy in 0..3 {
        running.flip_route(copy).unwrap();
        let domain = settled(&running, copy as u32 + 1);
        assert_eq!(latest(&domain), format!("{} output repaired routes", copy + 1));
        assert_eq!(domain.serving, 3);
    }
    // This variable reaches no output.
    let bytes_sent = gateway.program.symbol("bytes_sent").unwrap().start;
    running.qemu.flip("gateway#2", bytes_sent + 8).unwrap();
    assert_eq!(latest(&settled(&running, 4)), "2 memory repaired bytes_sent");
    assert_eq!(running.attest().unwrap().verdict(), Verdict::Trusted);

    // The periodic comparison of memory may find the change before the next packet does.
    for (count, copy, code, symptom) in
        [(5, 0, &[0; 4][..], "crash"), (6, 2, MACHINE.branch_to_self, "hang")]
    {
        overwrite_handler(&gateway, &running, copy, code);
        let found = latest(&settled(&running, count)).replace("memory", symptom);
        assert_eq!(found, format!("{} {symptom} repaired protected", copy + 1));
    }
    let counts = running.serves(50).unwrap();
    let attestation = running.attest().unwrap();
    assert!(counts.wrong == 0, "{counts:?}");
    let written = Vec::from_iter(
        attestation.written.iter().map(|pages| format!("{} {:?}", pages.pd, pages.changed)),
    );
    assert_eq!(attestation.diagnosis, Diagnosis::Outvoted);
    assert_eq!(written, [r#"gateway ["protected"]"#, r#"gateway#3 ["protected"]"#]);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn two_copies_repair_code_and_stop_or_restart_on_any_other_difference_in_c() {
    for (settings, remedy) in [("", "stopped"), ("on-difference = 'restart'", "restarted")] {
        let gateway = build(Options { settings, ..Options::with_copies(2) });
        let running = gateway.boot().unwrap();
        running.qemu.flip("gateway#2", gateway.program.symbol("init").unwrap().start).unwrap();
        assert_eq!(latest(&settled(&running, 1)), "2 memory repaired init");
        running.serves(5).unwrap();
        running.flip_route(0).unwrap();
        assert_eq!(latest(&settled(&running, 2)), format!("0 output {remedy} routes"));
        let before = running.counts().unwrap();
        let after = running.after(50).unwrap();
        assert_eq!((after.wrong, after.encrypted > before.encrypted), (0, remedy == "restarted"));
    }
}

/// `inside` only makes calls, and `outside` only takes notifications.
#[test]
#[ignore = "needs seL4 and a C compiler"]
fn its_peers_can_run_as_copies_too_in_c() {
    let settings = "[replicate.inside]\ncopies = 2\n[replicate.outside]\ncopies = 3";
    let gateway = build(Options { settings, ..Options::with_copies(3) });
    let running = gateway.boot().unwrap();
    running.serves(20).unwrap();
    let outside = Program::load(&gateway.path("outside.elf")).unwrap();
    running.qemu.flip("outside", outside.symbol("garbled").unwrap().start + 1).unwrap();
    let domain = settled(&running, 1);
    assert_eq!((&*domain.pd, &*latest(&domain)), ("outside", "1 memory repaired garbled"));
    assert_eq!(running.serves(20).unwrap().wrong, 0);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_crash_of_every_copy_is_blamed_on_the_software_and_restarts_end_in_c() {
    let prepare = r"sed -i 's/^    wire->number = number;/    if (number == 20) __builtin_trap();\n&/' gateway.c";
    let settings = "on-difference = 'restart'";
    let gateway = build(Options { prepare, settings, ..Options::with_copies(3) });
    let running = gateway.boot().unwrap();
    let domain = settled(&running, 4);
    assert_eq!(latest(&domain), "0 common-crash stopped protected");
    assert_eq!(domain.restarts, 3);
    assert_eq!(domain.serving, 0);
    assert_eq!(running.counts().unwrap().encrypted, 19);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn the_voter_stops_when_its_settings_are_damaged_in_c() {
    let gateway =
        build(Options { settings: "on-difference = 'restart'", ..Options::with_copies(3) });
    let running = gateway.boot().unwrap();
    running.flip_voters_settings().unwrap();
    assert_eq!(latest(&settled(&running, 1)), "0 voter stopped -");
}

#[test]
#[ignore = "needs seL4, a C compiler and several cores"]
fn a_copy_on_another_core_is_outvoted_and_rebuilt_in_c() {
    // The host may keep a core waiting for long.
    let settings = "cores = [1, 2, 0]\ntimeout-ms = 3000";
    // QEMU is slow across cores, so the packets are few.
    let prepare = r#"sed -i 's/period="1000"/period="100000"/' tested.system"#;
    let gateway = build(Options { copies: 3, settings, config: "smp-release", prepare });
    let running = gateway.boot().unwrap();
    running.serves(5).unwrap();
    running.qemu.flip("gateway", gateway.program.symbol("routes").unwrap().start).unwrap();
    let found = latest(&settled(&running, 1));
    assert!(found.starts_with("1 ") && found.ends_with(" repaired routes"), "{found}");
    overwrite_handler(&gateway, &running, 1, MACHINE.branch_to_self);
    let found = latest(&settled(&running, 2)).replace("memory", "hang");
    assert_eq!(found, "2 hang repaired protected");
    assert_eq!(running.serves(5).unwrap().wrong, 0);
}

/// `make soak` sets `HYDRA_SOAK` for the whole campaign, and shows its table.
#[test]
#[ignore = "needs seL4 and a C compiler"]
fn no_flip_in_a_copy_gets_a_wrong_output_past_the_voter_in_c() {
    let copies = &Target::IN_COPIES[..];
    let beyond = &[Target::Voter, Target::Kernel][..];
    let plan = short_or_long(
        vec![(1, &[Target::Stack][..], 5), (2, copies, 3), (3, copies, 5)],
        vec![(1, copies, 50), (2, copies, 100), (3, copies, 125), (3, beyond, 50)],
    );
    let tally = campaign::run(KIT.as_ref(), 1, &plan).unwrap();
    println!("\n{tally}");
    assert!(tally.count(1, Effect::Wrong) > 0);
    assert!(tally.count(2, Effect::Stopped) > 0);
    assert!(tally.count(3, Effect::Masked) > 1);
    assert_eq!(tally.count(2, Effect::Wrong), 0);
    assert_eq!(tally.count(3, Effect::Wrong), 0);
    assert_eq!(tally.count(3, Effect::Stopped), 0);
}
