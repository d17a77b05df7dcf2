//! Systems that others wrote and built. `docs/design/testing.md` says what each folder holds.
//!
//! Each goes through `init` and `integrate` untouched, does its own job, and is attested.

use std::collections::BTreeSet;
use std::ops::Range;

use hydra_tests::third_party::{self, HYDRA_IP};

use super::trials::Trials;
use super::*;

/// What BusyBox prints just before its first prompt.
pub const GUEST_SHELL: &str = "built-in shell";

/// Integrates a system and boots it as the device `a`, until the console shows the line `at_work`.
pub fn start(name: &str, at_work: &'static str, arguments: &[&str]) -> (Project, Qemu) {
    let project = Project::new();
    let system = third_party::description(name).unwrap();
    let integrate = "integrate --attest attest.toml --config debug --out v1";
    for command in ["init", integrate] {
        let mut command = project.hydra_image(command);
        succeeds(command.args(["--board", MACHINE.board, "--system"]).arg(&system));
    }
    project.provision("a", &format!("--ip {HYDRA_IP}"));
    let qemu = project.boot("a", Setup { ready: at_work, ..Setup::default() }.with(arguments));
    third_party::reach_hydra(&qemu).unwrap();
    (project, qemu)
}

/// Asserts that the device is trusted, and that a change to `function` is caught. The function must
/// be one that runs only at the start, so that changing it crashes nothing.
fn is_attested(
    name: &str,
    (project, qemu): &(Project, Qemu),
    [domain, file, function]: [&str; 3],
) -> Value {
    let json = project.attest("a", qemu, &[]);
    assert_trusted_without_crashes(&json);
    let program = Program::load(&third_party::description(name).unwrap().with_file_name(file));
    project.catches(qemu, domain, &program.unwrap(), function);
    json
}

#[test]
#[ignore = "needs seL4, the debug kernel and the system echo_server"]
fn echo_server_echoes_on_the_network_that_it_shares() {
    let mut device = start("echo_server", "DHCP request finished", &[]);
    let socket = third_party::reach_echo(&mut device.1).unwrap();
    std::thread::scope(|scope| {
        let mut command = device.0.verifier("attest", "a", &device.1);
        command.args(["--json", "--timeout", "120"]);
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
#[ignore = "needs seL4, the debug kernel and the system echo_server"]
fn echo_server_stays_trusted_under_hostile_load_and_a_diverted_callback_is_named() {
    let (project, mut qemu) = start("echo_server", "DHCP request finished", &[]);
    let udp = third_party::reach_echo(&mut qemu).unwrap();
    let tcp = third_party::reach_tcp_echo(&mut qemu).unwrap();
    let client = third_party::description("echo_server").unwrap().with_file_name("echo0.elf");
    let client = Program::load(&client).unwrap();
    // The payloads are addresses of functions and of gadgets, at every alignment.
    let addresses = client.symbols.iter().flat_map(|symbol| [symbol.start, symbol.start + 4]);
    let payload = Vec::from_iter(addresses.flat_map(u64::to_le_bytes));
    let attest = || project.attest("a", &qemu, &["--incremental"]);
    let mut verifier = project.verifier("attest", "a", &qemu);
    verifier.args(["--json", "--incremental", "--timeout", "120"]);
    std::thread::scope(|scope| {
        let checks = scope.spawn(move || {
            for _ in 0..hydra_tests::short_or_long(40, 10_000) {
                assert_trusted_without_crashes(&json_of(&mut verifier));
            }
        });
        for start in
            (0..payload.len() - 1000).step_by(37).cycle().take_while(|_| !checks.is_finished())
        {
            let bytes = &payload[start..][..1 + start % 1000];
            third_party::echo(&udp, bytes).unwrap();
            third_party::echo_over_tcp(tcp, bytes).unwrap();
        }
    });

    // The callback lies in one of lwIP's pools, and only a pointer's type says that it is one.
    let symbol = |name| client.symbol(name).unwrap();
    let callback = symbol("lwip_udp_recv_callback").start.to_le_bytes();
    let pool = symbol("memp_memory_UDP_PCB_base");
    let divert = |bytes: &mut [u8]| {
        let offset = bytes.windows(8).position(|word| word == callback).unwrap();
        bytes[offset..][..8].copy_from_slice(&symbol("init").start.to_le_bytes());
    };
    qemu.tamper("client0", pool.start..pool.end, divert).unwrap();
    wait_until(|| attest()["verdict"] == "compromised");
    let anomaly = &attest()["anomalies"][0];
    let field = anomaly["field"].as_str().unwrap();
    assert!(field.starts_with("udp_") && field.ends_with("->recv"), "{anomaly}");
    assert_eq!(anomaly["points_to"]["function"], "init");
}

#[test]
#[ignore = "needs seL4, the debug kernel and the system echo_server"]
fn echo_servers_client_has_each_devices_own_mac_address_and_it_is_measured() {
    let project = Project { config: "debug", ..Project::new() };
    let system = third_party::description("echo_server").unwrap();
    project.run(&format!("cp '{}'/*.elf .", system.with_file_name("").display()));
    succeeds(project.hydra_image("init --board").args([MACHINE.board, "--system"]).arg(&system));
    let attest = project.read("attest.toml").replace("version = 1\n", "");
    let with = |name: &str| {
        attest.replace("# per-device-macs = []", &format!("per-device-macs = ['{name}']"))
    };
    let system = fs::read_to_string(system).unwrap();
    project.refuses(&system, &with("eth_driver"), &["attest.toml:"]);
    project.integrate(&system, &with("client0")).unwrap();
    project.write("mac", b"\x02chose");
    let macs = [("b", ""), ("a", "--data client0/mac-address=mac")].map(|(id, more)| {
        // Both devices get the one address that QEMU forwards to, so they cannot be in one fleet.
        fs::remove_dir_all(project.path("fleet")).ok();
        project.provision(id, &format!("--ip {HYDRA_IP} {more}"));
        let mut qemu =
            project.boot(id, Setup { ready: "DHCP request finished", ..Setup::default() });
        third_party::reach_hydra(&qemu).unwrap();
        // An echo shows that the virtualiser has the same address as the client.
        third_party::echo(&third_party::reach_echo(&mut qemu).unwrap(), b"hello").unwrap();
        assert_trusted_without_crashes(&project.attest(id, &qemu, &[]));
        let macs = [0, 1].map(|client| mac_of_client(&project, &qemu, client));
        qemu.flip("client0", place_of_mac(&project, 0).start).unwrap();
        assert_eq!(project.attest(id, &qemu, &[])["verdict"], "compromised");
        macs
    });
    // The second client is not named, so its address is derived from HYDRA's.
    let distinct = BTreeSet::from_iter(macs.as_flattened());
    assert!(distinct.len() == 4 && distinct.iter().all(|mac| mac[0] & 3 == 2), "{macs:?}");
    assert_eq!(macs[1][0], b"\x02chose");
}

/// Returns where one of echo_server's clients has its MAC address.
fn place_of_mac(project: &Project, client: u8) -> Range<u64> {
    let end = project.program(&format!("echo{client}.elf")).symbol("net_config").unwrap().end;
    end - 8..end - 2
}

fn mac_of_client(project: &Project, qemu: &Qemu, client: u8) -> Vec<u8> {
    let place = place_of_mac(project, client);
    qemu.tamper(&format!("client{client}"), place, |mac| mac.to_vec()).unwrap()
}

/// Changes the first instruction of a program's `init` into one that is undefined.
pub fn break_init(project: &Project, file: &str) {
    use object::{Object, ObjectSegment};
    let init = project.program(file).symbol("init").unwrap().start;
    let mut bytes = fs::read(project.path(file)).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let code = elf.segments().find(|s| (s.address()..s.address() + s.size()).contains(&init));
    let offset = code.map(|code| code.file_range().0 + init - code.address()).unwrap() as usize;
    bytes[offset..offset + 4].fill(0);
    project.write(file, bytes);
}

#[test]
#[ignore = "needs seL4, U-Boot, the debug kernel and the system echo_server"]
fn echo_server_from_a_card_is_rolled_back_if_its_clients_crash_and_else_kept() {
    let mut trials = Trials::new(Project { config: "debug", ..Project::new() });
    let built = third_party::description("echo_server").unwrap().with_file_name("");
    let copy = format!("cp '{0}'/*.elf .", built.display());
    trials.project.run(&copy);
    // The system counts its idle time in a loop, which would keep a core of the host busy for minutes.
    let idle = r#"name="bench_idle0" "#;
    let limit = hydra_tests::short_or_long(r#"budget="100" period="100000" "#, "");
    let system = fs::read_to_string(built.join("echo_server.system")).unwrap();
    trials.project.write("echo_server.system", system.replace(idle, &format!("{idle}{limit}")));
    trials.integrate("echo_server.system", "");
    let setup = Setup { ready: "DHCP request finished", ..Setup::default() };
    let mut qemu = trials.boot(&format!("--ip {HYDRA_IP}"), setup);
    third_party::reach_hydra(&qemu).unwrap();

    ["echo0.elf", "echo1.elf"].iter().for_each(|file| break_init(&trials.project, file));
    trials.integrate("echo_server.system", "");
    let outcome = trials.update(&qemu);
    assert_ends(&outcome, "rolled_back", "crashed in init at 0x");
    assert!(["client0", "client1"].contains(&outcome["crash"]["domain"].as_str().unwrap()));

    // The next release makes a client's MAC address a per-device part, which the card lacks.
    trials.project.run(&copy);
    let attest = trials.project.read("attest.toml").replace("version = 1\n", "");
    let attest = attest.replace("# per-device-macs = []", "per-device-macs = ['client0']");
    trials.project.integrate(&trials.project.read("echo_server.system"), &attest).unwrap();
    trials.project.write("mac", b"\x02chose");
    let release = trials.publish();
    qemu.catch_up();
    let outcome = trials.send_data(&qemu, &release, "--data client0/mac-address=mac");
    assert_ends(&outcome, "done", "it keeps version 3");
    assert_eq!(mac_of_client(&trials.project, &qemu, 0), b"\x02chose");
    let json = trials.project.attest("a", &qemu, &[]);
    assert_trusted_without_crashes(&json);
    // The new MAC address gets a new lease.
    qemu.wait_for("IP address for netif client0").unwrap();
    third_party::echo(&third_party::reach_echo(&mut qemu).unwrap(), b"still here").unwrap();
}

#[test]
#[ignore = "needs seL4, the debug kernel and the system blk"]
fn blk_reads_its_disk() {
    let disk = third_party::description("blk").unwrap().with_file_name("disk");
    let drive = format!("file={},if=none,format=raw,id=hd,snapshot=on", disk.display());
    let disk = ["-drive", &drive, "-device", "virtio-blk-device,drive=hd,bus=virtio-mmio-bus.1"];
    let device = start("blk", "basic: successfully finished!", &disk);
    is_attested("blk", &device, ["blk_virt", "blk_virt.elf", "init"]);
}

#[test]
#[ignore = "needs seL4, the debug kernel and the system timer"]
fn timer_goes_on_ticking() {
    let mut device = start("timer", "Got a timeout!", &[]);
    is_attested("timer", &device, ["client", "client.elf", "init"]);
    device.1.catch_up();
    device.1.wait_for("Got a timeout!").unwrap();
}

#[test]
#[ignore = "needs seL4, the debug kernel and the system serial"]
fn serial_greets() {
    let device = start("serial", "I am client0.", &[]);
    is_attested("serial", &device, ["serial_driver", "serial_driver.elf", "init"]);
}

#[test]
#[ignore = "needs seL4, the debug kernel, the system simple and AArch64"]
fn simple_boots_linux_on_aarch64() {
    let device = start("simple", GUEST_SHELL, &[]);
    let json = is_attested("simple", &device, ["VMM", "vmm.elf", "init"]);
    assert!(lists(&json["not_measured"], "linux", "everything"), "{json}");
}

#[test]
#[ignore = "needs seL4, the debug kernel, the system simple and AArch64"]
fn a_vmm_stays_trusted_while_its_guest_runs_on_aarch64() {
    let (project, qemu) = start("simple", GUEST_SHELL, &[]);
    for _ in 0..hydra_tests::short_or_long(20, 10_000) {
        let json = project.attest("a", &qemu, &["--pd", "VMM", "--incremental"]);
        assert_trusted_without_crashes(&json);
    }
}

#[test]
#[ignore = "needs seL4, the debug kernel, the system rust and AArch64"]
fn rust_says_hello_on_aarch64() {
    let device = start("rust", "hello, world from Rust", &[]);
    is_attested("rust", &device, ["hello", "hello.elf", "__sel4_microkit__main"]);
}

#[test]
#[ignore = "needs seL4, the debug kernel, the system wordle and AArch64"]
fn wordle_boots_linux_beside_its_game_on_aarch64() {
    let device = start("wordle", GUEST_SHELL, &[]);
    is_attested("wordle", &device, ["wordle_server", "wordle_server.elf", "init"]);
}
