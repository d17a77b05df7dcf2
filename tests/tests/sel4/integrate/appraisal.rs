//! The pump with a vault gets the same answer through every interface, in each state.

use hydra_tests::Fleet;
use hydra_tests::interfaces::{Interface, Subject};
use hydra_vault_client::Error;

use super::*;

/// The lines that are added to the example's `attest.toml`.
const SERVICES: &str = "restart = true

[recovery]
reset = true
heal = true
watchdog-seconds = 3600

[vault.clients.pump]
";

/// C code that is added to the pump, so that the test can make it flip a bit or use a key.
const REMOTE_CONTROL: &str = r#"
#include <hydra_vault.h>

volatile uint8_t *volatile to_flip;
volatile uint64_t request;
volatile uint64_t status;

void obey(void)
{
    static uint8_t answer[128];
    size_t length;
    int result;

    if (to_flip) {
        *to_flip ^= 1;
        to_flip = 0;
    }
    if (!request) {
        return;
    }
    if (request == 1) {
        hydra_vault_generate("key", HYDRA_P256, 0);
    } else {
        hydra_vault_sign("key", 0, "x", 1);
    }
    while ((result = hydra_vault_answer(answer, sizeof answer, &length)) == HYDRA_NO_ANSWER) {
        seL4_Yield();
    }
    status = result;
    request = 0;
}
"#;

const GENERATE: u64 = 1;
const SIGN: u64 = 2;

struct Pump {
    qemu: Qemu,
    program: Program,
}

impl Pump {
    fn word(&self, name: &str) -> u64 {
        self.qemu.variable("pump", self.program.symbol(name).unwrap(), |words| words[0]).unwrap()
    }

    /// Sets a variable of `REMOTE_CONTROL`, and waits until the pump has acted on it.
    fn tell(&self, name: &str, value: u64) {
        let symbol = self.program.symbol(name).unwrap();
        self.qemu.variable("pump", symbol, |words| words[0] = value).unwrap();
        wait_until(|| self.word(name) == 0);
    }

    fn address_of(&self, name: &str) -> u64 {
        self.program.symbol(name).unwrap().start
    }

    fn write(&self, name: &str, times: usize) {
        (0..times).for_each(|_| self.tell("to_flip", self.address_of(name)));
    }

    fn ask_vault(&self, request: u64) -> Option<Error> {
        self.tell("request", request);
        Error::from_code(self.word("status"))
    }
}

fn boot() -> (Project, Pump) {
    let project = Project::new();
    let source = example("pump/pump.c").replace("        dose();", "dose(); obey();");
    project.write("pump.c", format!("void obey(void);\n{source}{REMOTE_CONTROL}"));
    project.compile(&project.path("pump.c"));
    let attest = example("pump/attest.toml").replace("version = 1\n", "") + SERVICES;
    project.integrate(&example("pump/pump.system"), &attest).unwrap();
    project.write("trim", [9, 1, 0, 0]);
    project.provision("a", "--data pump/trim=trim");
    let qemu = project.boot_with_card("a");
    let program = project.program("pump.elf");
    (project, Pump { qemu, program })
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn the_pump_gets_the_same_answer_through_every_interface_in_c() {
    let (project, pump) = boot();
    let subject = Subject {
        folder: &project.path("fleet/a"),
        reference: &project.path("v1/reference.bin"),
        id: "a",
        address: pump.qemu.address(),
        client: "pump",
        is_simulator: false,
        load_time: "60s",
    };
    assert_eq!(pump.ask_vault(GENERATE), None);
    let assumptions = &project.attest("a", &pump.qemu, &[])["assumptions"];
    assert_eq!(assumptions["trusted_for_dma"], json!(["hydra-driver"]));
    assert!(!assumptions["untracked"].to_string().contains("pump"), "{assumptions}");

    type Enter = fn(&Pump);
    let states: [(&str, &str, Option<Error>, Enter); 4] = [
        ("changed per-device bytes", "compromised", Some(Error::Changed), |pump| {
            pump.write("trim", 1)
        }),
        ("a restored write", "inconclusive", Some(Error::Written), |pump| {
            pump.write("max_flow", 2)
        }),
        ("a flip behind the MMU", "compromised", Some(Error::Changed), |pump| {
            pump.qemu.flip("pump", pump.address_of("flow")).unwrap()
        }),
        ("clean", "trusted", None, |_| ()),
    ];
    for (name, expected, refusal, enter) in states {
        // This leaves the device with digests from before the change.
        assert_eq!(pump.ask_vault(SIGN), None, "before {name}");
        enter(&pump);
        let agrees = |interface: Interface| {
            let (verdict, json) = interface.verdict(&subject).unwrap();
            assert_eq!(verdict, expected, "{name}, through {interface:?}: {json}");
            json
        };
        Interface::READING.into_iter().for_each(|interface| drop(agrees(interface)));
        assert_eq!(pump.ask_vault(SIGN), refusal, "{name}");
        assert_eq!(agrees(Interface::Reset)["result"], "done");
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn healing_a_restored_write_restarts_the_pump_and_only_then_is_it_acknowledged_in_c() {
    const MARK: u64 = 1 << 60;
    let (project, pump) = boot();
    let device = project.path("fleet/a");
    let address = pump.qemu.address().to_string();
    let fleet = Fleet::new(project.folder.path());
    fleet.run(&["device", "add", device.to_str().unwrap(), "--address", &address]).unwrap();
    let _watcher = fleet.start_watcher(&["--period", "30m", "--timeout", "2m"]).unwrap();
    fleet.wait_for("a", "matches").unwrap();
    assert_eq!(pump.ask_vault(GENERATE), None);

    pump.write("max_flow", 2);
    fleet.command(&["recheck", "a"]).output().unwrap();
    fleet.wait_for("a", "restored_write").unwrap();
    fleet.command(&["ack", "--findings", "--note", "healed"]).output().unwrap();
    assert_eq!(fleet.json(&["device", "show", "a"]).unwrap()["cause"], "restored_write");
    fleet.run(&["heal", "--findings", "--timeout", "2m"]).unwrap();
    fleet.command(&["recheck", "a"]).output().unwrap();
    fleet.run(&["ack", "--findings", "--note", "healed"]).unwrap();
    fleet.wait_for("a", "matches").unwrap();

    // The pump never writes `status` by itself, so only a restart takes this mark off.
    let status = pump.program.symbol("status").unwrap();
    pump.qemu.variable("pump", status, |words| words[0] = MARK).unwrap();
    let outcome = project.operate(&pump.qemu, "heal");
    assert_ends(&outcome, "done", "pump restarted");
    assert!(pump.word("status") == 0 && outcome["needs_reboot"] == json!(["pump"]), "{outcome}");
    assert_eq!(pump.ask_vault(SIGN), Some(Error::Written));
}
