//! Systems that others wrote and built. `docs/testing.md` says what each folder holds.
//!
//! Each goes through `init` and `integrate` untouched, does its own job, and is attested.

use hydra_tests::third_party::{self, HYDRA_IP};

use super::*;

/// What BusyBox prints just before its first prompt.
const GUEST_SHELL: &str = "built-in shell";

/// Boots it as the device `a`, and waits for a line that shows it at work.
fn start(name: &str, at_work: &'static str, arguments: &[&str]) -> (Project, Qemu) {
    let (project, system) = (Project::new(), third_party::description(name).unwrap());
    let integrate = "integrate --attest attest.toml --config debug --out v1";
    for command in ["init", integrate] {
        outcome(
            project.hydra_image(command).args(["--board", MACHINE.board, "--system"]).arg(&system),
        )
        .unwrap();
    }
    project.provision("a", &format!("--ip {HYDRA_IP}"));
    let qemu = project.boot("a", Setup { ready: at_work, ..Setup::default() }.with(arguments));
    third_party::reach_hydra(&qemu).unwrap();
    (project, qemu)
}

/// The function must be one that runs only at the start.
fn is_attested(
    name: &str,
    (project, qemu): &(Project, Qemu),
    [domain, file, function]: [&str; 3],
) -> Value {
    let json = project.attest("a", qemu, &[]);
    assert!(json["verdict"] == "trusted" && json["crashes"]["count"] == 0, "{json}");
    let program = Program::load(&third_party::description(name).unwrap().with_file_name(file));
    project.catches(qemu, domain, &program.unwrap(), function);
    json
}

#[test]
#[ignore = "needs seL4 and HYDRA_THIRD_PARTY"]
fn echo_server_echoes_on_the_network_that_it_shares() {
    let mut device = start("echo_server", "DHCP request finished", &[]);
    let socket = third_party::reach_echo(&mut device.1).unwrap();
    std::thread::scope(|scope| {
        let mut command = verifier_command("attest", &device.0.path("fleet/a"));
        command.args(["--json", "--timeout", "120", "--address", &device.1.address().to_string()]);
        let attestation = scope.spawn(move || json_of(&mut command));
        for length in (1..1400).cycle().take_while(|_| !attestation.is_finished()) {
            third_party::echo(&socket, &vec![length as u8; length]).unwrap();
        }
    });
    let json = is_attested("echo_server", &device, ["client0", "echo0.elf", "init"]);
    assert!(!json["not_measured"].to_string().contains(".net_client_config"), "{json}");
    third_party::echo(&socket, b"still here").unwrap();
}

#[test]
#[ignore = "needs seL4 and HYDRA_THIRD_PARTY"]
fn blk_reads_its_disk() {
    let disk = third_party::description("blk").unwrap().with_file_name("disk");
    let drive = format!("file={},if=none,format=raw,id=hd,snapshot=on", disk.display());
    let disk = ["-drive", &drive, "-device", "virtio-blk-device,drive=hd,bus=virtio-mmio-bus.1"];
    let device = start("blk", "basic: successfully finished!", &disk);
    is_attested("blk", &device, ["blk_virt", "blk_virt.elf", "init"]);
}

#[test]
#[ignore = "needs seL4 and HYDRA_THIRD_PARTY"]
fn timer_goes_on_ticking() {
    let mut device = start("timer", "Got a timeout!", &[]);
    is_attested("timer", &device, ["client", "client.elf", "init"]);
    device.1.catch_up();
    device.1.wait_for("Got a timeout!").unwrap();
}

#[test]
#[ignore = "needs seL4 and HYDRA_THIRD_PARTY"]
fn serial_greets() {
    let device = start("serial", "I am client0.", &[]);
    is_attested("serial", &device, ["serial_driver", "serial_driver.elf", "init"]);
}

#[test]
#[ignore = "needs seL4 and HYDRA_THIRD_PARTY"]
fn simple_boots_linux_on_aarch64() {
    let device = start("simple", GUEST_SHELL, &[]);
    let json = is_attested("simple", &device, ["VMM", "vmm.elf", "init"]);
    assert!(lists(&json["not_measured"], "linux", "everything"), "{json}");
}

#[test]
#[ignore = "needs seL4 and HYDRA_THIRD_PARTY"]
fn rust_says_hello_on_aarch64() {
    let device = start("rust", "hello, world from Rust", &[]);
    is_attested("rust", &device, ["hello", "hello.elf", "__sel4_microkit__main"]);
}

#[test]
#[ignore = "needs seL4 and HYDRA_THIRD_PARTY"]
fn wordle_boots_linux_beside_its_game_on_aarch64() {
    let device = start("wordle", GUEST_SHELL, &[]);
    is_attested("wordle", &device, ["wordle_server", "wordle_server.elf", "init"]);
}
