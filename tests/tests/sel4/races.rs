//! Malware races each mechanism, and the outcomes are those of `docs/design/consistency.md`.

use std::fs;

use hydra_tests::in_checkout;
use hydra_tests::malware::{PAYLOAD, Write};
use hydra_verifier::Lock;

use crate::rig::*;

/// Runs a measurement against malware that starts at [`Booted::home`] and then makes `writes`.
pub fn race(device: &Booted, writes: &[Write], arguments: &[&str]) -> Value {
    race_with(device, writes, arguments, true)
}

fn race_with(device: &Booted, writes: &[Write], arguments: &[&str], may_stall: bool) -> Value {
    let malware = device.malware();
    let cleanup: Vec<_> = writes.iter().map(|(address, _)| device.erase(*address)).collect();
    malware.write(&[(device.home(), PAYLOAD)]).unwrap();
    let last_page = format!("{:x}..{:x}", device.home(), device.home() + 8);
    let at_home = |device: &Booted| {
        device.measure(&["--lock", "none", "--range", &last_page])["verdict"] == "compromised"
    };
    assert!(at_home(device), "an escape would prove nothing");

    // A race is about what the lock catches. Tracking records the malware under every lock.
    let alone: &[&str] =
        if arguments.contains(&"--incremental") { &[] } else { &["--ignore-writes"] };
    let arguments = &[arguments, alone].concat()[..];
    let json = if device.config.starts_with("smp") {
        let mut command = device.attest_command(arguments);
        let mut json = None;
        let start = || json = Some(std::thread::spawn(move || json_of(&mut command)));
        malware
            .race_from_second_core(device.table_bytes() * 2 / 5, writes, may_stall, start)
            .unwrap();
        json.unwrap().join().unwrap()
    } else {
        malware.arm(writes).unwrap();
        device.attest(arguments)
    };
    malware.wait_until_done().unwrap();
    // The malware's erasing of itself gets through, unless it is discarded or stopped.
    let undone = arguments.contains(&"copy-writeback") || json["crashes"]["count"] != 0;
    assert_eq!(at_home(device), undone, "{arguments:?}");
    malware.write(&cleanup).unwrap();
    json
}

pub fn transient(device: &Booted) -> Vec<Write> {
    vec![device.erase(device.home())]
}

pub fn migratory(device: &Booted, to: u64) -> Vec<Write> {
    vec![(to, PAYLOAD), device.erase(device.home())]
}

/// Returns a lock's documented outcomes against migratory and transient malware.
fn documented(lock: Lock) -> [String; 2] {
    let document = fs::read_to_string(in_checkout("docs/design/consistency.md")).unwrap();
    let row = document.lines().find(|line| line.starts_with(&format!("| `{lock}` |"))).unwrap();
    let cells: Vec<_> = row.split('|').map(str::trim).collect();
    [cells[4].into(), cells[5].into()]
}

/// Races each lock, and compares with the document. `early` and `late` are pivots for `adaptive`,
/// which come before and after the malware moves.
pub fn outcomes_match_the_table(device: &Booted, locks: &[Lock], [early, late]: [&str; 2]) {
    let check = |writes: &[Write], arguments: &[&str], expected: &str| {
        let json = race_with(device, writes, arguments, expected != "escapes");
        assert_eq!(json["lock"], arguments[1]);
        let consistency = &json["consistency"];
        // Only these locks must trap a write. Others may let the malware pass, or suspend it.
        let must_trap = ["all", "dec", "copy-lazy", "detect"].contains(&arguments[1]);
        assert!(!must_trap || consistency["writes_trapped"].as_u64() > Some(0), "{json}");
        assert!(arguments[1] != "atomic" || consistency["writes_trapped"] == 0, "{json}");
        let outcome = match json["verdict"].as_str().unwrap() {
            "trusted" => "escapes",
            "compromised" => "caught",
            _ if json["reason"].as_str().unwrap().contains("written while") => "flagged",
            _ => panic!("{json}"),
        };
        assert_eq!(outcome, expected, "{writes:x?} under {arguments:?}");
    };
    for lock in locks {
        let [moving, vanishing] = documented(*lock);
        let arguments = ["--lock", lock.text()];
        let variants = match vanishing.as_str() {
            "escapes if gone by tk" => {
                vec![(vec!["--pivot", early], "caught"), (vec!["--pivot", late], "escapes")]
            }
            plain => vec![(vec![], plain)],
        };
        for (more, vanishing) in variants {
            let arguments = [&arguments[..], &more].concat();
            check(&migratory(device, TABLES), &arguments, &moving);
            check(&migratory(device, CONFIG + 8), &arguments, &moving);
            check(&transient(device), &arguments, vanishing);
        }
        let json = device.measure(&arguments);
        assert_eq!(json["verdict"], "trusted", "{lock} once the malware is gone");
    }
}

/// Returns pivots a tenth and nine tenths of the way through the table of small pages.
fn pivots() -> [&'static str; 2] {
    short_or_long(["64", "575"], ["256", "2300"])
}

#[test]
#[ignore = "needs seL4"]
fn with_small_pages() {
    let locks = if MACHINE.board == "qemu_virt_aarch64" { Lock::ALL } else { sample_of_locks() };
    outcomes_match_the_table(&infected().boot(), locks, pivots());
}

#[test]
#[ignore = "needs seL4"]
fn with_large_pages() {
    let device = Variant::infected().with_large_pages().boot();
    outcomes_match_the_table(&device, sample_of_locks(), ["3", "6"]);
}

#[test]
#[ignore = "needs seL4 and several cores"]
fn with_the_malware_on_another_core() {
    let device = infected().on_two_cores().boot();
    outcomes_match_the_table(&device, sample_of_locks(), pivots());
}

#[test]
#[ignore = "needs seL4"]
fn with_the_malware_as_a_regions_second_writer() {
    let owner = r#"<protection_domain name="owner" id="2" priority="190" budget="50" period="1000">
        <program_image path="spinner.elf"/>
        <map mr="config" vaddr="0x1000_0000" perms="r" hydra:as="config"/>
        <map mr="tables" vaddr="0x2000_0000" hydra:as="tables"/>
        <hydra:attestable name="tables" mr="tables"/>
        </protection_domain>"#;
    let net = r#"<protection_domain name="net""#;
    let variant = infected().replace(r#"<hydra:attestable name="tables" mr="tables"/>"#, "");
    let device = variant.replace(net, &format!("{owner}{net}")).boot();
    assert_eq!(device.attest(&[])["regions"][2]["pd"], "owner");
    let locks = [Lock::None, Lock::Atomic, Lock::Dec, Lock::CopyLazy];
    outcomes_match_the_table(&device, &locks, ["", ""]);
}
