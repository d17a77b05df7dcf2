//! Tests each rule against a system with a deliberate fault in its description or in an edit.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::board::Board;
use crate::build::Editor;
use crate::capdl::{Cap, Kind, Rights, slot};
use crate::{Inputs, Release};

const TABLES: u64 = 0x2000_0000;
const SECRET: u64 = 0x1000_0000;

/// The shipped system with a small table.
static GOOD: LazyLock<String> = LazyLock::new(|| {
    include_str!("../../../../../system.xml")
        .replace(r#"prefill_path="tables.bin""#, r#"size="0x2000""#)
});

fn checkout(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..").join(path)
}

/// Returns the name of the `virt` board that is being tested.
fn board() -> String {
    std::env::var("VIRT").expect("run these with `make test`")
}

fn board_file() -> Board {
    Board::load(&checkout("board").join(board())).unwrap()
}

fn window(region: usize) -> u64 {
    board_file().architecture.window(region)
}

/// Builds the system with `changes` to its text and `edit` to its image, and returns the
/// violations, one to a line. In a change's new text, `$` stands for the old text.
fn complaints(changes: &[(&str, &str)], edit: impl FnOnce(&mut Editor)) -> String {
    let xml = changes.iter().fold(GOOD.clone(), |xml, (from, to)| {
        assert_eq!(xml.matches(from).count(), 1, "{from}");
        xml.replace(from, &to.replace('$', from))
    });
    let board = board();
    let inputs = Inputs {
        system: "bad.xml".into(),
        board: checkout("board").join(&board),
        sdk: checkout(std::env::var_os("MICROKIT_SDK").unwrap()),
        config: "release".into(),
        search_path: vec![checkout("build/test").join(&board).join("release")],
        ..Inputs::default()
    };
    let release = Release::assemble(&xml, &inputs, edit).unwrap();
    let violations = release.audit().violations.iter();
    violations.map(|violation| format!("{:?}: {violation}\n", violation.rule)).collect()
}

#[track_caller]
fn assert_has(complaints: &str, expected: &[&str]) {
    for line in expected {
        assert!(complaints.lines().any(|found| found.starts_with(line)), "{line}\n{complaints}");
    }
}

const IN_NET: &str = r#"<program_image path="net.elf"/>"#;
const IN_CONSOLE: &str = r#"<program_image path="console.elf"/>"#;
const END: &str = "</system>";

/// Points a page of one domain at a frame of another.
fn retarget(Editor { image, .. }: &mut Editor, page: (&str, u64), onto: (&str, u64)) {
    let [page, onto] = [page, onto].map(|(domain, at)| image.mapping(domain, at).unwrap());
    image.retarget(page, onto).unwrap();
}

/// Gives a domain a capability in place of its own VSpace, since a CNode in the image cannot grow.
fn give(editor: &mut Editor, domain: &str, cap: Cap) {
    editor.image.slots_mut(domain).unwrap().insert(3, cap);
}

#[test]
#[ignore = "needs seL4"]
fn the_shipped_system_passes() {
    assert_eq!(complaints(&[], |_| ()), "");
}

#[test]
#[ignore = "needs seL4"]
fn the_fault_handler_records_a_trusted_domains_crashes_without_its_thread() {
    let found = complaints(&[], |editor| {
        let (driver, _) = editor.image.thread_slots_mut("driver").unwrap();
        give(editor, "fault-handler", driver);
    });
    assert_has(&found, &["Control: fault-handler holds the TCB of driver, which is trusted and"]);
}

#[test]
#[ignore = "needs seL4"]
fn only_attest_maps_the_key_and_its_own_memory() {
    let maps = r#"$<map mr="hydra_trees" vaddr="0x5000_0000" perms="r"/><map mr="low" vaddr="0x6000_0000"/>"#;
    let low = &format!(
        r#"<memory_region name="low" phys_addr="{}" size="0x1000"/>$"#,
        board_file().boot.identity
    );
    let found = complaints(&[(IN_NET, maps), (END, low)], |editor| {
        let data = editor.plan.programs[editor.plan.attest].data[0];
        let sp = editor.image.thread("attest").unwrap().sp;
        retarget(editor, ("net", 0x1000_0000), ("attest", SECRET));
        retarget(editor, ("console", 0x1000_0000), ("attest", data));
        retarget(editor, ("driver", 0x1000_0000), ("attest", 0x20_0000));
        retarget(editor, ("net", 0x1010_0000), ("attest", sp - 4096));
    });
    assert_has(
        &found,
        &[
            "Private: net can reach the key, in secret",
            "Private: console can reach attest's program",
            "Private: driver can reach attest's program",
            "Private: net can reach attest's stack",
            "Private: net can reach hydra_trees",
            "Private: net can reach low, where the key is loaded",
        ],
    );
}

#[test]
#[ignore = "needs seL4"]
fn only_the_monitor_controls_attest() {
    let caps = r#"$<cspace><cap_tcb slot="1" pd="attest"/><cap_vspace slot="2" pd="attest"/>
        <cap_sc slot="3" pd="attest"/><cap_tcb slot="4" pd="driver"/></cspace>"#;
    let trusted = r#"<program_image path="timer.elf"/>"#;
    let found = complaints(
        &[(IN_NET, caps), (trusted, r#"$<cspace><cap_tcb slot="1" pd="attest"/></cspace>"#)],
        |_| (),
    );
    assert_has(
        &found,
        &[
            "Control: net holds the TCB of attest",
            "Control: net holds the VSpace of attest",
            "Control: net holds the scheduling context of attest",
            "Control: net holds the TCB of driver, which is trusted",
            "Control: timer holds the TCB of attest",
        ],
    );
}

#[test]
#[ignore = "needs seL4"]
fn attests_code_is_not_writable() {
    let shared = (
        r#"vaddr="0x1030_0000" perms="rw" hydra:as="requests""#,
        r#"vaddr="0x1030_0000" perms="rx" hydra:as="requests""#,
    );
    let found = complaints(&[shared], |editor| {
        retarget(editor, ("attest", 0x1020_0000), ("attest", 0x20_0000))
    });
    assert_has(
        &found,
        &[
            "Code: attest can write attest's code, in attest's program",
            "Code: net can write attest's code, in requests",
        ],
    );
}

#[test]
#[ignore = "needs seL4"]
fn windows_are_read_only_and_exact() {
    let stray = format!(r#"$<map mr="received" vaddr="{}" perms="r"/>"#, window(127));
    let found = complaints(&[(r#"<program_image path="attest.elf"/>"#, &stray)], |editor| {
        retarget(editor, ("attest", window(2) + 4096), ("workload", TABLES));
        retarget(editor, ("attest", 0x1020_0000), ("workload", 0x1000_0000));
        // Act as if the edit that opens a window on code had been left out.
        retarget(editor, ("attest", window(0)), ("attest", 0x1010_0000));
    });
    assert_has(
        &found,
        &[
            "Windows: attest has a window that is not exactly workload's memory at 0x200000",
            "Windows: attest has a window that is not exactly workload's memory at 0x20000000",
            "Windows: attest can write config, which it measures",
            "Windows: attest has a window on received, which is not attestable",
        ],
    );
}

#[test]
#[ignore = "needs seL4"]
fn only_the_fault_handler_holds_frames_and_only_attestable_ones() {
    let found = complaints(&[], |editor| {
        let [table, ring] = [("workload", TABLES), ("net", 0x1020_0000)]
            .map(|(d, at)| editor.image.mapping(d, at).unwrap().cap);
        give(editor, "workload", table);
        give(editor, "fault-handler", ring);
        retarget(editor, ("net", 0x1010_0000), ("workload", TABLES));
    });
    assert_has(
        &found,
        &[
            "Frames: workload holds a frame capability for tables",
            "Frames: fault-handler holds a frame capability for received, which is not attestable",
            "Frames: net can write tables without",
        ],
    );
}

#[test]
#[ignore = "needs seL4"]
fn only_an_owner_receives() {
    let found = complaints(&[], |editor| {
        let [handler, attest] = ["fault-handler", "attest"]
            .map(|domain| editor.image.slots_mut(domain).unwrap()[&slot::INPUT]);
        // The stock SDK gives every child such a capability.
        give(editor, "workload", Cap { word: 1 << 62, ..handler });
        give(editor, "net", Cap { rights: Rights { read: true, ..Rights::default() }, ..attest });
        editor.image.slots_mut("console").unwrap().insert(slot::INPUT, handler);
        assert_eq!(handler.kind, Kind::Endpoint);
    });
    assert_has(
        &found,
        &[
            "Receive: workload can receive on the endpoint of fault-handler",
            "Receive: workload can forge faults on the endpoint of fault-handler",
            "Receive: workload can pass capabilities through the endpoint of fault-handler",
            "Receive: net can receive on the endpoint of attest",
            "Receive: console can receive on the endpoint of fault-handler",
        ],
    );
}

#[test]
#[ignore = "needs seL4"]
fn registers_go_to_declared_drivers_and_dma_to_trusted_ones() {
    let Board { mut without_dma, devices, .. } = board_file();
    let (name, Range { start, .. }) = without_dma.pop_last().unwrap();
    // The audit prefers the board's name for a device to the region's.
    let name = if devices.contains_key(&name) { &name } else { "gpio" };
    let gpio = format!(r#"<memory_region name="gpio" phys_addr="{start}" size="0x1000"/>$"#);
    let gpio = (END, &*gpio);
    let maps =
        r#"$<map mr="gpio" vaddr="0x5000_0000"/><map mr="hydra_device_dma" vaddr="0x6000_0000"/>"#;
    let nic = r#"$<map mr="hydra_device_nic" vaddr="0x5000_0000"/>"#;
    let untrusted =
        (r#"period="10000" stack_size="0x1_0000" hydra:trusted="true""#, r#"period="10000""#);
    assert_has(
        &complaints(&[gpio, (IN_NET, maps), (IN_CONSOLE, nic), untrusted], |_| ()),
        &[
            &format!("Devices: net holds the device {name};"),
            "Devices: net can reach all RAM by DMA, through dma",
            "Devices: console holds the device nic",
            "Devices: driver can reach all RAM by DMA, through nic",
        ],
    );
    let declared = [
        gpio,
        (IN_NET, r#"$<map mr="gpio" vaddr="0x5000_0000"/>"#),
        (r#"domain name="net""#, r#"$ hydra:driver="true""#),
    ];
    assert_eq!(complaints(&declared, |_| ()), "");
}

#[test]
#[ignore = "needs seL4"]
fn writable_code_must_be_declared() {
    let table = r#"perms="rw" hydra:as="tables""#;
    let twice = r#"$<map mr="to_send" vaddr="0x5000_0000" perms="rx"/>"#;
    let plain = r#"$<map mr="to_send" vaddr="0x5000_0000" perms="rwx"/>"#;
    let changes =
        [(table, r#"perms="rwx" hydra:as="tables""#), (IN_NET, twice), (IN_CONSOLE, plain)];
    assert_has(
        &complaints(&changes, |_| ()),
        &[
            "WritableCode: workload can both write and run tables",
            "WritableCode: net can both write and run to_send",
            "WritableCode: console can both write and run to_send",
        ],
    );
    let declared = (table, r#"perms="rwx" hydra:writable_code="true" hydra:as="tables""#);
    assert_eq!(complaints(&[declared], |_| ()), "");
}

#[test]
#[ignore = "needs seL4"]
fn no_untrusted_domain_can_starve_attest() {
    let budget = r#" budget="400" period="1000""#;
    let channel = |from: &str, to: &str, pp: bool| {
        format!(
            r#"<channel><end pd="{from}" id="20" pp="{pp}"/><end pd="{to}" id="20" notify="false"/></channel>$"#
        )
    };
    let server = r#"<protection_domain name="server" priority="120" passive="true" budget="100" period="10000">
        <program_image path="ticker.elf"/></protection_domain>"#;
    let family = r#"<protection_domain name="parent" priority="20"><program_image path="ticker.elf"/>
        <protection_domain name="low" id="0" priority="15"><program_image path="ticker.elf"/></protection_domain>
        <protection_domain name="high" id="1" priority="120" budget="100" period="10000">
        <program_image path="ticker.elf"/></protection_domain></protection_domain>$"#;
    for (change, expected) in [
        ((budget, ""), "workload can run ahead of attest without limit"),
        (
            (r#"priority="10""#, r#"priority="100""#),
            "console can run ahead of attest without limit",
        ),
        (
            (budget, r#" budget="451" period="1000""#),
            "workload has the largest of the budgets ahead of attest, which add up to 80.1%",
        ),
        (
            (r#""100" budget="1000000""#, r#""100" budget="1000""#),
            "attest has a budget of under a fifth",
        ),
        ((END, &channel("net", "timer", false)), "net can keep timer busy"),
        (
            (END, &channel("workload", "fault-handler", true)),
            "workload can keep fault-handler busy",
        ),
        ((END, &channel("attest", "net", true)), "net is called by attest, and need never answer"),
        (
            (END, &(server.to_owned() + &channel("console", "server", true))),
            "console can run ahead of attest through server",
        ),
        ((END, family), "low can run ahead of attest through high"),
    ] {
        assert_has(&complaints(&[change], |_| ()), &[&format!("Time: {expected}")]);
    }
    assert_eq!(complaints(&[(budget, r#" budget="450" period="1000""#)], |_| ()), "");
}

#[test]
#[ignore = "needs seL4"]
fn an_untrusted_server_cannot_borrow_a_trusted_callers_unlimited_time() {
    let server = r#"<protection_domain name="server" priority="245" passive="true" budget="100" period="10000">
        <program_image path="ticker.elf"/></protection_domain>
        <channel><end pd="timer" id="20" pp="true" notify="false"/><end pd="server" id="0" notify="false"/></channel>$"#;
    assert_has(
        &complaints(&[(END, server)], |_| ()),
        &["Time: server can run ahead of attest on the time of timer"],
    );
}

#[test]
#[ignore = "needs seL4 and AArch64"]
fn only_a_trusted_domain_calls_the_firmware_and_nobody_writes_the_key_on_aarch64() {
    let found = complaints(&[(r#"domain name="net""#, r#"$ smc="true""#)], |editor| {
        retarget(editor, ("attest", 0x1020_0000), ("attest", SECRET));
    });
    assert_has(
        &found,
        &["Devices: net can call the firmware", "Private: attest can write the key"],
    );
}

#[test]
#[ignore = "needs seL4 and AArch64"]
fn a_virtual_machine_is_audited_like_a_domain_on_aarch64() {
    let system = |priority: u8, declared: bool| {
        format!(
            r#"<memory_region name="ram" size="0x20_0000"/>
            <protection_domain name="vmm" priority="20"><program_image path="ticker.elf"/>
            <virtual_machine name="guest" priority="{priority}"><vcpu id="0"/>
            <map mr="ram" vaddr="0x4000_0000" perms="rwx" hydra:writable_code="{declared}"/>
            </virtual_machine></protection_domain>$"#
        )
    };
    assert_has(
        &complaints(&[(END, &system(120, false))], |_| ()),
        &["WritableCode: guest can both write and run ram", "Time: guest can run ahead of attest"],
    );
    assert_eq!(complaints(&[(END, &system(15, true))], |_| ()), "");
}

#[test]
#[ignore = "needs seL4"]
fn only_attest_gives_orders_and_recovery_writes_only_what_it_may_heal() {
    let channel = |from: &str, to: &str, id: u8| {
        format!(
            r#"<channel><end pd="{from}" id="{id}" pp="true" notify="false"/><end pd="{to}" id="{id}" notify="false"/></channel>"#
        )
    };
    let channels = channel("console", "recovery", 20) + &channel("console", "fault-handler", 21);
    let commands = r#"$<map mr="orders" vaddr="0x5000_0000" perms="r"/>"#;
    let found = complaints(&[(END, &(channels + "$")), (IN_NET, commands)], |editor| {
        retarget(editor, ("recovery", 0x1020_0000), ("timer", 0x20_0000));
    });
    assert_has(
        &found,
        &[
            "Recovery: console can give recovery commands",
            "Recovery: console can call fault-handler, and have it stop domains",
            "Recovery: net shares orders with recovery",
            "Recovery: recovery can write timer's program, which is not to be healed",
        ],
    );
    let untrusted = (r#"hydra:trusted="true" hydra:for="recovery""#, r#"hydra:for="recovery""#);
    assert_has(&complaints(&[untrusted], |_| ()), &["Recovery: recovery is the recovery domain"]);
}

#[test]
#[ignore = "needs seL4"]
fn only_the_vault_calls_attest_and_its_memory_is_its_own() {
    let channel = r#"<channel><end pd="console" id="20" pp="true" notify="false"/><end pd="attest" id="20" notify="false"/></channel>$"#;
    let heap = r#"$<map mr="vault_heap" vaddr="0x5000_0000" perms="r"/><map mr="vault_orders" vaddr="0x6000_0000" perms="r"/>"#;
    assert_has(
        &complaints(&[(END, channel), (IN_NET, heap)], |_| ()),
        &[
            "Vault: console can call attest, and get the vault's keys",
            "Vault: net can reach vault_heap, which is vault's",
            "Vault: net can reach vault_orders, which is vault's",
        ],
    );
}

#[test]
#[ignore = "needs seL4 and RISC-V"]
fn whoever_has_the_link_to_linux_is_untrusted_and_below_attest_on_riscv64() {
    let start = board_file().devices["link"].place().unwrap().start;
    let link = format!(r#"<memory_region name="link" phys_addr="{start}" size="0x1000"/>$"#);
    let given_to = |domain| {
        complaints(&[(END, &link), (domain, r#"$<map mr="link" vaddr="0x5000_0000"/>"#)], |_| ())
    };
    assert_has(&given_to(IN_NET), &["Linux: net lets Linux hold up attest"]);
    let in_vault = r#"<program_image path="vault.elf"/>"#;
    assert_has(&given_to(in_vault), &["Linux: vault is trusted, and reads"]);
}

#[test]
#[ignore = "needs seL4"]
fn a_copy_holds_nothing_and_shares_its_memory_only_with_its_voter() {
    let domain = r#"<protection_domain name="twin" priority="2">
        <program_image path="spinner.elf"/><hydra:replicate copies="2" ticker="timer"/></protection_domain>$"#;
    assert_eq!(complaints(&[(END, domain)], |_| ()), "");
    let found = complaints(&[(END, domain)], |editor| {
        let own = editor.image.slots_mut("net").unwrap()[&slot::INPUT];
        give(editor, "twin#2", Cap { rights: Rights { write: true, ..Rights::default() }, ..own });
        retarget(editor, ("workload", TABLES), ("twin", 0x20_0000));
    });
    assert_has(
        &found,
        &[
            "Replicas: twin#2 is a copy, and holds a capability",
            "Replicas: workload can reach twin's program",
        ],
    );
    let forger = r#"$<map mr="hydra_faults" vaddr="0x5000_0000"/>"#;
    assert_has(
        &complaints(&[(END, domain), (IN_NET, forger)], |_| ()),
        &["Replicas: net can write the voters' records"],
    );
}

#[test]
#[ignore = "needs seL4"]
fn the_inspector_only_reads_and_tells_only_attest() {
    let in_inspector = r#"<program_image path="inspector.elf"/>"#;
    let more = r#"$<map mr="shared" vaddr="0x6000_0000" perms="rw"/>
        <cspace><cap_tcb slot="1" pd="workload"/></cspace>"#;
    let maps = r#"$<map mr="shared" vaddr="0x6000_0000" perms="r"/>
        <map mr="stack_copy" vaddr="0x7000_0000" perms="r"/>"#;
    let channel = r#"<memory_region name="shared" size="0x1000"/>
        <channel><end pd="inspector" id="40"/><end pd="net" id="40"/></channel>$"#;
    let found = complaints(&[(in_inspector, more), (IN_NET, maps), (END, channel)], |_| ());
    assert_has(
        &found,
        &[
            "Inspector: inspector is the inspector, and holds the TCB of workload",
            "Inspector: inspector is the inspector, and can send to net",
            "Inspector: inspector can write shared, which net has too",
            "Inspector: net can have inspector run",
            "Inspector: net can reach stack_copy",
        ],
    );
}
