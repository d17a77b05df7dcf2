//! Both Ethernet drivers, run on the host against QEMU's models of their controllers.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Stdio};
use std::time::Instant;

use hydra_peripherals::Registers;
use hydra_peripherals::ethernet::{BUFFER, Controller, Fec, Gmac, Link, Memory, Nic, RING};
use hydra_tests::{
    TIMEOUT, free_udp_address, guarded, in_checkout, monitor, receive, udp_socket, wait_until,
};

const MAC: [u8; 6] = [2, 1, 2, 3, 4, 5];

struct Model {
    command: &'static [&'static str],
    /// The model's name for `-nic`.
    nic: &'static str,
    /// Two instructions that sleep for ever, and the number of cores that must run them.
    idle_loop: u64,
    cores: u8,
    registers: u64,
    ram: u64,
    phy: u8,
    megabits: u16,
    /// What the controller adds to a receive descriptor after a wrong checksum.
    bad_checksum: u32,
    /// The register and bit that say "a frame has come".
    event: (usize, u32),
}

/// A machine whose cores do nothing, driven over QEMU's qtest protocol.
struct Machine {
    model: &'static Model,
    qemu: Child,
    qtest: RefCell<BufReader<UnixStream>>,
    /// Each datagram is one frame.
    wire: UdpSocket,
    folder: tempfile::TempDir,
    start: Instant,
}

impl Machine {
    fn start(model: &'static Model) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let wire = udp_socket().unwrap();
        let far_end = free_udp_address().unwrap();
        let listener = UnixListener::bind(folder.path().join("qtest")).unwrap();
        let socket = |name: &str| format!("unix:{}", folder.path().join(name).display());
        let near_end = wire.local_addr().unwrap();
        let nic = format!("socket,id=net,model={},udp={near_end},localaddr={far_end}", model.nic);
        let idle = model.ram + 0x10_0000;
        let mut command = guarded(&in_checkout("scripts/qemu10.sh"));
        command.args(model.command);
        command
            .args(["-device", &format!("loader,addr={idle},data={},data-len=8", model.idle_loop)]);
        for core in 0..model.cores {
            command.args(["-device", &format!("loader,addr={idle},cpu-num={core}")]);
        }
        command.args(["-display", "none", "-qtest-log", "none", "-nic", &nic]);
        command.args(["-qtest", &socket("qtest")]);
        command.args(["-monitor", &(socket("monitor") + ",server=on,wait=off")]);
        let qemu = command.stdout(Stdio::null()).spawn().unwrap();
        listener.set_nonblocking(true).unwrap();
        let (stream, _) = wait_for_some(|| listener.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        wire.connect(far_end).unwrap();
        let qtest = BufReader::new(stream).into();
        Self { model, qemu, qtest, wire, folder, start: Instant::now() }
    }

    fn ask(&self, command: String) -> String {
        let mut qtest = self.qtest.borrow_mut();
        let mut reply = String::new();
        qtest.get_mut().write_all((command + "\n").as_bytes()).unwrap();
        qtest.read_line(&mut reply).unwrap();
        reply.strip_prefix("OK").expect(&reply).trim().trim_start_matches("0x").into()
    }

    fn word(&self, address: u64) -> u32 {
        u32::from_str_radix(&self.ask(format!("readl {address}")), 16).unwrap()
    }

    fn set_link(&self, state: &str) {
        monitor(&self.folder.path().join("monitor"), &format!("set_link net {state}")).unwrap();
    }

    fn sent(&self) -> Vec<u8> {
        receive(&self.wire).unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.qemu.wait().unwrap();
    }
}

impl Registers for &Machine {
    fn read(&self, offset: usize) -> u32 {
        self.word(self.model.registers + offset as u64)
    }

    fn write(&self, offset: usize, value: u32) {
        self.ask(format!("writel {} {value}", self.model.registers + offset as u64));
    }

    fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }
}

impl Memory for &Machine {
    fn addresses(&self) -> [u32; 2] {
        [self.model.ram as u32, self.model.ram as u32 + 4096]
    }

    fn descriptor(&self, word: usize) -> u32 {
        self.word(self.model.ram + 4 * word as u64)
    }

    fn set_descriptor(&mut self, word: usize, value: u32) {
        self.ask(format!("writel {} {value}", self.model.ram + 4 * word as u64));
    }

    fn read_buffer(&mut self, index: usize, bytes: &mut [u8]) {
        if !bytes.is_empty() {
            let at = self.addresses()[1] as usize + index * BUFFER;
            hex::decode_to_slice(self.ask(format!("read {at} {}", bytes.len())), bytes).unwrap();
        }
    }

    fn write_buffer(&mut self, index: usize, bytes: &[u8]) {
        let at = self.addresses()[1] as usize + index * BUFFER;
        self.ask(format!("write {at} {} 0x{}", bytes.len(), hex::encode(bytes)));
    }
}

fn wait_for_some<T>(attempt: impl Fn() -> Option<T>) -> T {
    let mut found = None;
    wait_until(|| {
        found = attempt();
        found.is_some()
    });
    found.unwrap()
}

fn frame(number: usize, length: usize) -> Vec<u8> {
    MAC.into_iter().chain((number..).map(|n| n as u8)).take(length).collect()
}

fn exercise<C: Controller>(model: &'static Model) {
    let machine = Machine::start(model);
    let machine = &machine;
    let nic = RefCell::new(Nic::<C, _, _>::new(machine, machine, MAC, model.phy));
    let take = || nic.borrow_mut().receive(&mut [0; 2048]).map(<[u8]>::to_vec);
    let next = || wait_for_some(take);
    let next_good = || std::iter::repeat_with(next).find(|frame| !frame.is_empty()).unwrap();
    let filled = |slot: usize| wait_until(|| machine.descriptor(slot * C::WORDS) >> 31 == 0);
    let send = |frame: &[u8]| nic.borrow_mut().send(frame).is_some();
    let link = || nic.borrow_mut().follow_link();
    let up = Some(Link { megabits: model.megabits, full_duplex: true });

    assert!(!send(&frame(0, 60)), "there is no link yet");
    machine.set_link("on");
    assert_eq!(link(), up);

    // Both rings wrap three times, with frames from the shortest to the longest.
    for number in 0..3 * RING {
        let frame = frame(number, [60, 1514, 61, 777][number % 4]);
        machine.wire.send(&frame).unwrap();
        assert_eq!(next(), frame);
        assert!(send(&frame));
        assert_eq!(machine.sent(), frame);
    }
    let (register, bit) = model.event;
    assert_eq!(machine.read(register) & bit, bit);
    nic.borrow_mut().acknowledge();
    assert_eq!(machine.read(register) & bit, 0);

    // A full receive ring keeps what it has, may lose the rest, and then goes on.
    for number in 0..RING + 5 {
        machine.wire.send(&frame(number, 100)).unwrap();
    }
    filled(RING - 1);
    (0..RING).for_each(|number| assert_eq!(next(), frame(number, 100)));
    machine.wire.send(&frame(0, 200)).unwrap();
    while next() != frame(0, 200) {}

    // While the link is down, nothing is sent or received. The link comes back with empty rings.
    machine.set_link("off");
    assert!(link().is_none() && !send(&frame(0, 60)) && take().is_none());
    machine.set_link("on");
    assert_eq!(link(), up);

    // Bad frames are dropped: one with a wrong checksum, two that are too long, and two to send.
    machine.wire.send(&frame(1, 100)).unwrap();
    filled(0);
    let mut memory = machine;
    let status = machine.descriptor(0);
    memory.set_descriptor(0, status | model.bad_checksum);
    for length in [1515, 2000, 300] {
        machine.wire.send(&frame(2, length)).unwrap();
    }
    assert_eq!(next_good(), frame(2, 300));
    assert!(!send(&frame(0, 13)) && !send(&frame(0, 1515)));

    // A transmit descriptor that the controller still owns is not overwritten.
    let first = RING * C::WORDS;
    memory.set_descriptor(first, 1 << 31);
    assert!(!send(&frame(3, 80)));
    memory.set_descriptor(first, 0);
    assert!(send(&frame(4, 80)));
    assert_eq!(machine.sent(), frame(4, 80));
}

#[test]
#[ignore = "needs QEMU 10"]
fn qemu10_gmac() {
    exercise::<Gmac>(&Model {
        command: &["qemu-system-arm", "-machine", "npcm750-evb"],
        nic: "npcm-gmac",
        idle_loop: 0xeaff_fffd_e320_f003,
        cores: 2,
        registers: 0xf080_2000,
        ram: 0x10_0000,
        phy: 0,
        megabits: 1000,
        bad_checksum: 1 << 15 | 1 << 1,
        event: (0x1014, 1 << 6),
    });
}

#[test]
#[ignore = "needs QEMU 10"]
fn qemu10_fec() {
    exercise::<Fec>(&Model {
        command: &["qemu-system-aarch64", "-machine", "imx8mp-evk"],
        nic: "imx.enet",
        idle_loop: 0x17ff_ffff_d503_207f,
        cores: 1,
        registers: 0x30be_0000,
        ram: 0x4000_0000,
        phy: 1,
        megabits: 100,
        bad_checksum: 1 << 18,
        event: (0x004, 1 << 25),
    });
}
