//! Redirects code pointers and return addresses at random, and counts how many the device finds.
//!
//! The places owe nothing to HYDRA's analysis. A code pointer is any word of a variable that holds a
//! function's address, and the compiler's unwind tables say where the return addresses are. A target
//! is a function, the place after a call or any instruction, with equal chances.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::mem::offset_of;
use std::net::{TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use hydra_analysis::{Analysis, Setting};
use hydra_protocol::AnomalyRecord;
use hydra_tests::third_party;
use object::{Object, ObjectSymbol, SymbolKind};

use super::unwinding::UnwindTables;
use super::*;
use crate::integrate::third_party::{GUEST_SHELL, start};
use crate::rig::{Booted, Variant, boot};

/// A larger variable is a buffer or a guest's image.
const LARGEST_VARIABLE: u64 = 256 << 10;

/// A running device.
struct Device {
    qemu: Qemu,
    attest: Command,
    /// A socket whose datagrams make the domain run.
    socket: Option<UdpSocket>,
    /// A connection that keeps the domain's objects for TCP in use.
    _connection: Option<TcpStream>,
    _folder: tempfile::TempDir,
}

impl Device {
    fn of_third_party(name: &str, at_work: &'static str) -> Self {
        let (project, qemu) = start(name, at_work, &[]);
        let attest = project.verifier("attest", "a", &qemu);
        Self { qemu, attest, socket: None, _connection: None, _folder: project.folder }
    }
}

struct Subject {
    boot: fn() -> Device,
    domain: &'static str,
    program: PathBuf,
    inspector: &'static str,
    config: &'static str,
    /// Functions that run again and again.
    busy_functions: &'static [&'static str],
}

struct Campaign {
    subject: Subject,
    device: Device,
    program: Program,
    inspector: Program,
    /// The result of [`Self::find_open_flags`], which is the same in every boot.
    open_flags: Vec<u64>,
    /// The functions, the places after calls, and the instructions.
    targets: [Vec<u64>; 3],
    random: fastrand::Rng,
    found: usize,
    /// How many code pointers the first check left in doubt, because the domain was busy.
    doubted: usize,
    /// How many redirections the program followed, so that they did not outlast a check.
    followed: usize,
    /// The place and the target of each redirection that was missed.
    missed: Vec<String>,
}

impl Campaign {
    fn new(subject: Subject) -> Self {
        let program = Program::load(&subject.program).unwrap();
        let analysis = Analysis::new(&program.binary().unwrap(), &Setting::default()).unwrap();
        let file = fs::read(&subject.program).unwrap();
        let elf = object::File::parse(&*file).unwrap();
        let functions = elf.symbols().filter(|s| s.kind() == SymbolKind::Text && s.size() > 0);
        let functions = Vec::from_iter(functions.map(|s| s.address()..s.address() + s.size()));
        let targets = [
            functions.iter().map(|function| function.start).collect(),
            analysis.calls.iter().map(|call| call.return_address).collect(),
            functions.into_iter().flat_map(|function| function.step_by(4)).collect(),
        ];
        let inspector = programs(MACHINE.board, subject.config).join("inspector.elf");
        let campaign = Self {
            open_flags: Vec::new(),
            device: Self::boot(&subject),
            inspector: Program::load(&inspector).unwrap(),
            random: fastrand::Rng::with_seed(1),
            found: 0,
            doubted: 0,
            followed: 0,
            missed: Vec::new(),
            subject,
            program,
            targets,
        };
        Self { open_flags: campaign.find_open_flags(), ..campaign }
    }

    fn boot(subject: &Subject) -> Device {
        let mut device = (subject.boot)();
        device.attest.args(["--json", "--incremental", "--timeout", "10", "--pd", subject.domain]);
        device
    }

    /// Returns a target other than `old`.
    fn target(&mut self, old: u64) -> u64 {
        let targets = self.random.choice(&self.targets).unwrap();
        *self.random.choice(Vec::from_iter(targets.iter().filter(|it| **it != old))).unwrap()
    }

    /// Returns whether the domain has an open anomaly, or `None` if it has crashed or hung the device.
    fn check(&mut self) -> Option<bool> {
        let json = json_of(&mut self.device.attest);
        let anomalies = json["anomalies"].as_array().filter(|_| json["crashes"]["count"] == 0)?;
        Some(anomalies.iter().any(|anomaly| anomaly["restarted"] == false))
    }

    /// Returns the physical address of each flag that says whether a record of the inspector is open.
    fn find_open_flags(&self) -> Vec<u64> {
        let address = |name| self.inspector.symbol(name).unwrap().start;
        let stopped = self.device.qemu.stop_at(self.subject.inspector, address("notified"), || ());
        let mut gdb = stopped.unwrap();
        let [start, size] = ["states_vaddr", "states_size"].map(|name| {
            u64::from_le_bytes(gdb.read_virtual(address(name), 8).unwrap().as_chunks().0[0])
        });
        let first = start + offset_of!(AnomalyRecord, is_open) as u64;
        let flags = (first..start + size).step_by(size_of::<hydra_inspector::State>());
        flags.map(|flag| gdb.translate(flag).unwrap().unwrap()).collect()
    }

    fn has_open_record(&self) -> bool {
        let mut gdb = self.device.qemu.gdb().unwrap();
        self.open_flags.iter().any(|flag| gdb.read(*flag, 1).unwrap() != [0])
    }

    /// Closes the inspector's records as a restart would, which spares each redirection a boot.
    fn close_records(&self) {
        let mut gdb = self.device.qemu.gdb().unwrap();
        self.open_flags.iter().for_each(|flag| gdb.write(*flag, &[0]).unwrap());
    }

    /// Waits until the inspector has an open anomaly, or a round of checks has begun and ended.
    fn wait_for_inspector(&self) {
        let Self { device: Device { qemu, .. }, subject: Subject { inspector, .. }, .. } = self;
        // Breakpoints are slow, so they serve only to confirm a miss.
        for _ in 0..200 {
            if self.has_open_record() {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
        // The inspector hashes once after each round.
        let hash = self.inspector.symbols.iter().find(|it| it.name.ends_with("compress256"));
        for _ in 0..2 {
            qemu.stop_at(inspector, hash.unwrap().start, || ()).unwrap();
        }
    }

    /// Counts the result of a redirection that has been undone. It counts only if the domain is
    /// healthy again, since otherwise the check may have found something else.
    fn count(&mut self, is_found: Option<bool>, place: &str, target: u64) {
        if is_found.is_some() {
            self.close_records();
        }
        match is_found.filter(|_| self.check() == Some(false)) {
            Some(true) => self.found += 1,
            Some(false) => {
                let symbols = &self.program.symbols;
                let function = symbols.iter().find(|it| (it.start..it.end).contains(&target));
                let function = function.map(|it| format!("{}+{}", it.name, target - it.start));
                self.missed.push(format!("{place} to {}", function.unwrap_or_default()));
            }
            None => {
                self.followed += 1;
                self.device = Self::boot(&self.subject);
            }
        }
    }

    /// Holds the thread at the start of a busy function, with one return address redirected.
    fn redirect_return_address(&mut self, tables: &UnwindTables) {
        let Subject { domain, busy_functions, .. } = self.subject;
        let at = self.program.symbol(self.random.choice(busy_functions).unwrap()).unwrap().start;
        let Device { qemu, socket, .. } = &self.device;
        let provoke = || socket.iter().for_each(|socket| drop(socket.send(b"work")));
        let mut gdb = qemu.stop_at(domain, at, provoke).unwrap();
        // The innermost return address is still in the link register, which has no address.
        let places = tables.return_addresses(&mut gdb).into_iter().map(Some).chain([None]);
        let place = self.random.choice(Vec::from_iter(places)).unwrap();
        let old = match place {
            Some(place) => u64::from_le_bytes(gdb.read_virtual(place, 8).unwrap().as_chunks().0[0]),
            None => gdb.return_address().unwrap(),
        };
        let write = |gdb: &mut hydra_tests::Gdb, word: u64| match place {
            Some(place) => gdb.write_virtual(place, &word.to_le_bytes()).unwrap(),
            None => gdb.set_register(MACHINE.registers[1], word).unwrap(),
        };
        let physical = qemu.physical(domain, at).unwrap();
        let instruction = gdb.read(physical, MACHINE.branch_to_self.len()).unwrap();
        let target = self.target(old);
        gdb.write(physical, MACHINE.branch_to_self).unwrap();
        write(&mut gdb, target);
        drop(gdb);

        // The thread that is held may starve attest, so the checks between attestations must find this.
        self.wait_for_inspector();
        let mut gdb = self.device.qemu.stop_at(domain, at, || ()).unwrap();
        write(&mut gdb, old);
        gdb.write(physical, &instruction).unwrap();
        drop(gdb);
        let is_found = self.check();
        self.count(is_found, "a return address", target);
    }

    /// Returns the address of each code pointer, and the name of its variable.
    fn code_pointers(&self) -> Vec<(u64, String)> {
        let functions = BTreeSet::from_iter(&self.targets[0]);
        let variables = self.program.symbols.iter().filter(|symbol| {
            self.program.data.contains(&(symbol.start & !0xfff))
                && symbol.end - symbol.start <= LARGEST_VARIABLE
        });
        let mut pointers = Vec::new();
        for variable in variables {
            let bytes = self.device.qemu.bytes(self.subject.domain, variable).unwrap();
            let words =
                (variable.start..).zip(bytes.array_windows().copied().map(u64::from_le_bytes));
            let words =
                words.filter(|(address, word)| address % 8 == 0 && functions.contains(word));
            pointers.extend(words.map(|(address, _)| (address, variable.name.clone())));
        }
        pointers
    }

    fn redirect_code_pointer(&mut self, (address, variable): &(u64, String)) {
        let domain = self.subject.domain;
        let swap = |qemu: &Qemu, word: u64| {
            let swap = |bytes: &mut [u8]| {
                std::mem::replace(&mut bytes.as_chunks_mut().0[0], word.to_le_bytes())
            };
            u64::from_le_bytes(qemu.tamper(domain, *address..address + 8, swap).unwrap())
        };
        let read = |bytes: &mut [u8]| u64::from_le_bytes(bytes.as_chunks().0[0]);
        let old = self.device.qemu.tamper(domain, *address..address + 8, read).unwrap();
        let target = self.target(old);
        swap(&self.device.qemu, target);
        let mut is_found = self.check();
        if is_found == Some(false) {
            self.wait_for_inspector();
            is_found = self.check();
            self.doubted += usize::from(is_found == Some(true));
        }
        match swap(&self.device.qemu, old) {
            left if left == target => self.count(is_found, variable, target),
            // The program has written the word itself, so the redirection did not outlast the check.
            _ => self.count(None, variable, target),
        }
    }

    fn run(mut self, return_addresses: usize, code_pointers: usize) {
        let tables = UnwindTables::load(&self.subject.program);
        (0..return_addresses).for_each(|_| self.redirect_return_address(&tables));
        let pointers = self.code_pointers();
        for _ in 0..code_pointers {
            let pointer = self.random.choice(&pointers).unwrap();
            self.redirect_code_pointer(pointer);
        }
        let Self { found, doubted, followed, missed, .. } = self;
        let summary =
            format!("{found} found ({doubted} late), {followed} followed, missed: {missed:#?}");
        println!("{}: {} code pointers; {summary}", self.subject.domain, pointers.len());
        assert!(found > 0 && missed.len() <= short_or_long(1, found / 99), "{summary}");
    }
}

#[test]
#[ignore = "needs seL4, the debug kernel and the system echo_server"]
fn in_echo_server() {
    let boot = || {
        let mut device = Device::of_third_party("echo_server", "DHCP request finished");
        let socket = third_party::reach_echo(&mut device.qemu).unwrap();
        third_party::echo(&socket, b"this one waits for ARP").unwrap();
        let address = third_party::reach_tcp_echo(&mut device.qemu).unwrap();
        let mut connection = TcpStream::connect(address).unwrap();
        connection.write_all(b"!").and_then(|()| connection.read_exact(&mut [0])).unwrap();
        Device { socket: Some(socket), _connection: Some(connection), ..device }
    };
    let subject = Subject {
        boot,
        domain: "client0",
        program: third_party::description("echo_server").unwrap().with_file_name("echo0.elf"),
        inspector: "hydra-inspector",
        config: "debug",
        busy_functions: &["ip4_input", "udp_input", "udp_sendto", "ethernet_output", "memp_free"],
    };
    Campaign::new(subject).run(short_or_long(5, 300), short_or_long(5, 400));
}

#[test]
#[ignore = "needs seL4"]
fn in_a_rust_domain() {
    let boot = || {
        let Booted { qemu, folder, .. } = boot(&Variant::small().running("valve").build().unwrap());
        Device {
            attest: qemu.attest_command(),
            qemu,
            socket: None,
            _connection: None,
            _folder: folder,
        }
    };
    let subject = Subject {
        boot,
        domain: "workload",
        program: programs(MACHINE.board, "release").join("valve.elf"),
        inspector: "inspector",
        config: "release",
        busy_functions: &["notified"],
    };
    Campaign::new(subject).run(short_or_long(3, 100), short_or_long(3, 100));
}

#[test]
#[ignore = "needs seL4, the debug kernel, the system simple and AArch64"]
fn in_a_vmm_on_aarch64() {
    let subject = Subject {
        boot: || Device::of_third_party("simple", GUEST_SHELL),
        domain: "VMM",
        program: third_party::description("simple").unwrap().with_file_name("vmm.elf"),
        inspector: "hydra-inspector",
        config: "debug",
        busy_functions: &["fault_handle", "fault_handle_vppi_event", "vgic_inject_irq"],
    };
    Campaign::new(subject).run(short_or_long(3, 90), short_or_long(1, 10));
}
