//! The steps of docs/design/testing.md: updates and a roll-out, with only `hydra-sim` and the verifier.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use hydra_tests::{Fleet, kill, tool};
use serde_json::Value;

/// A running `hydra-sim`, which is killed on drop.
struct Simulator {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Simulator {
    fn start(folder: &Path, arguments: &str) -> Self {
        let mut command = tool("hydra-sim");
        command.current_dir(folder).args(["--out", ".", "--seconds", "600"]);
        command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        assert!(output.nth(2).unwrap().unwrap().contains("v2 is a good update"));
        Self { process, output }
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
        assert_eq!(self.output.next().unwrap().unwrap(), "ok");
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        kill(&mut self.process);
    }
}

#[track_caller]
fn assert_prints(fleet: &Fleet, line: &str, code: i32, text: &str) {
    hydra_tests::assert_prints(&mut fleet.command_line(line), code, text);
}

const CRASH: &str = "workload crashed in init at 0x200024: bad write to 0x0";

#[test]
fn one_simulated_device_is_updated_rolled_back_damaged_and_repaired() {
    let folder = tempfile::tempdir().unwrap();
    let mut simulator = Simulator::start(folder.path(), "--port 0 --recovery update");
    let verifier = Fleet::new(folder.path());
    let update =
        |release: &str| format!("update --device device.toml --soak 0 --release {release}");
    assert_prints(&verifier, &update("v2"), 0, "it keeps version 2");
    assert_prints(&verifier, &update("v3"), 4, CRASH);
    simulator.tell("damage");
    simulator.tell("reboot");
    assert_prints(&verifier, "attest --device device.toml", 4, "version 2, is damaged");
    simulator.tell("publish 4");
    assert_prints(&verifier, &update("v4"), 0, "it keeps version 4");
    assert_prints(&verifier, "attest --device device.toml", 0, "trusted");
}

#[test]
fn a_simulated_fleet_is_rolled_out_and_its_history_has_each_crash_and_fall_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut simulator = Simulator::start(folder.path(), "--devices 3 --recovery update");
    let fleet = Fleet::new(folder.path());
    assert_prints(&fleet, "device import devices.csv --group pumps", 0, "");
    let _watcher = fleet.start_watcher(&["--period", "1s"]).unwrap();
    let start = |release: &str| {
        let line = format!(
            "rollout start --group pumps --release {release} --wave 100% --wait 0 --soak 0"
        );
        assert_prints(&fleet, &line, 0, "");
    };
    start("v2");
    assert_prints(&fleet, "rollout status --wait", 0, "done");
    start("v3");
    assert_prints(&fleet, "rollout status --wait", 4, CRASH);
    assert_prints(&fleet, "history", 0, CRASH);

    simulator.tell("2 damage");
    simulator.tell("2 reboot");
    let has_report = |json: &Value| json.to_string().contains("so it has fallen back to release");
    fleet.until(&["history", "sim-00002"], has_report).unwrap();
}
