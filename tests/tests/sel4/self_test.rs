//! The self-test passes on a whole machine, and names each part that QEMU can break.

use std::fs;

use hydra_tests::{COUNTING, in_checkout, programs};
use tempfile::TempDir;

use crate::rig::*;

const END: &str = "The self-test has ended.";

/// Builds the self-test for a board's file, from the program that was built for `programs`.
pub fn build(board: &str, [programs_of, config]: [&str; 2], skip: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("board.toml"), board).unwrap();
    fs::write(folder.path().join("layout.json"), "{}").unwrap();
    let mut command = tool("hydra-image");
    command.current_dir(&folder).args(["self-test", "--board", ".", "--out", "."]);
    command.args(["--config", config]).args(skip.iter().map(|part| format!("--skip={part}")));
    succeeds(command.arg("--program").arg(programs(programs_of, config).join("self-test.elf")));
    folder
}

/// Runs the self-test to its end, and returns the lines that give a part's result.
pub fn results(folder: &TempDir, mut setup: Setup) -> Vec<String> {
    setup.environment.push(("IDENTITY", "".into()));
    let console = Qemu::boot(folder.path(), &Setup { ready: END, ..setup }).unwrap().console();
    // QEMU warns in the middle of a line when the i.MX's timer is set up.
    let console = console
        .replace("Timer with delta zero, disabling\n", "")
        .replace("Timer with period zero, disabling\n", "");
    let is_result = |line: &&str| {
        line.ends_with(": ok") || line.ends_with(": skipped") || line.contains(": FAILED: ")
    };
    console.lines().filter(is_result).map(String::from).collect()
}

fn board_file(name: &str) -> String {
    fs::read_to_string(in_checkout("board").join(name).join("board.toml")).unwrap()
}

/// Gives the machine a card with a partition table.
fn add_card(folder: &TempDir) {
    let mut card = vec![0; 1 << 20];
    card[..512].copy_from_slice(&hydra_block::layout::partition_table());
    fs::write(folder.path().join("counter.img"), card).unwrap();
}

#[test]
#[ignore = "needs seL4"]
fn each_part_passes_and_the_last_two_restart_the_machine() {
    let folder = build(&board_file(MACHINE.board), [MACHINE.board, "release"], &[]);
    add_card(&folder);
    let parts = ["console", "timer", "caches", "entropy", "card", "link", "watchdog", "reset"];
    let lines = results(&folder, Setup::default().with(COUNTING));
    assert_eq!(lines, parts.map(|part| format!("{part}: ok")));
}

#[test]
#[ignore = "needs seL4 and AArch64"]
fn each_broken_part_says_what_to_check_on_aarch64() {
    let board = board_file(MACHINE.board).replace("irqs = [30]", "irqs = [60]");
    let folder = build(&board, [MACHINE.board, "release"], &["reset"]);
    let deaf = hydra_tests::udp_socket().unwrap();
    let netdev = format!("socket,udp={},localaddr=127.0.0.1:0", deaf.local_addr().unwrap());
    let setup = Setup { counter: false, rng: false, netdev: Some(netdev), ..Setup::default() };
    let lines = results(&folder, setup.with(COUNTING).with(&["-action", "watchdog=none"]));
    let expected = [
        "console: ok",
        "timer: FAILED: no interrupt came",
        "caches: ok",
        "entropy: FAILED: no random bytes",
        "card: FAILED: no card answers",
        "link: FAILED: it is up, but no frame arrives",
        "watchdog: FAILED: the board was not reset",
        "reset: skipped",
    ];
    let matches = lines.iter().zip(expected).filter(|(line, start)| line.starts_with(start));
    assert_eq!(matches.count(), expected.len(), "{lines:#?}");
}

#[test]
#[ignore = "needs seL4, QEMU 10, the boards and AArch64"]
fn qemu10_imx_has_all_but_a_seed() {
    const IMX: &str = "imx8mp_evk";
    let folder = build(&board_file(IMX), [IMX, "release"], &["watchdog", "reset"]);
    add_card(&folder);
    let lines = results(
        &folder,
        Setup { board: IMX, ..Setup::default() }.with(&["-icount", "shift=4,sleep=off"]),
    );
    let failed = Vec::from_iter(lines.iter().filter(|line| line.contains("FAILED")));
    let passed = lines.iter().filter(|line| line.ends_with("ok")).count();
    assert!(passed == 5 && failed.len() == 1 && failed[0].starts_with("entropy"), "{lines:#?}");
}
