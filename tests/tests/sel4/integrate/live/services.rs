//! The vault and a trial treat a diverted domain as they treat one whose code has changed.

use super::*;
use crate::integrate::trials::Trials;

/// A statement that leaves a gadget's address in a function pointer.
const HIJACK: &str = "hook = (void (*)(void))((uintptr_t)init + 4);";

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn the_vault_refuses_a_diverted_caller_its_key() {
    const CHANGED: i32 = 16;
    let project = Project::new();
    let system = example("signer/signer.system").replace("signer", "client");
    let client = fs::read_to_string(source("calibrated.c")).unwrap();
    let client = client.replace("void init", "void (*volatile hook)(void);\nvoid init");
    project.write("client.c", client.replace("trim[0]++;", HIJACK).replace("trim[1]", "is_bad"));
    for (id, is_bad, answer, verdict) in [("a", 0, 0, "trusted"), ("b", 1, CHANGED, "compromised")]
    {
        project.compile_as(
            &project.path("client.c"),
            "client",
            &format!("-g -Dis_bad={is_bad}"),
            GNU_LD,
        );
        project.integrate(&system, "[vault.clients.client]").unwrap();
        project.provision(id, "");
        let qemu = project.boot_with_card(id);
        let status = project.program("client.elf").symbol("status").unwrap().clone();
        let read = || qemu.bytes("client", &status).unwrap();
        wait_until(|| read() != (-1_i32).to_le_bytes());
        assert_eq!(read(), answer.to_le_bytes());
        assert_eq!(project.attest(id, &qemu, &[])["verdict"], verdict);
    }
}

#[test]
#[ignore = "needs seL4, U-Boot and a C compiler"]
fn from_a_card_a_release_that_is_diverted_on_trial_is_rolled_back() {
    let mut trials = Trials::new(Project::new());
    trials.project.write("valve.system", example("valve/valve.system"));
    let integrate = |trials: &Trials, statement: &str| {
        let valve = example("valve/valve.c")
            .replace("void init", "void (*volatile hook)(void);\nvoid init")
            .replace("    control();", &format!("{statement} control();"));
        trials.project.write("source.c", valve);
        trials.project.run(&Build::gcc("valve", "-O2").line);
        trials.integrate("valve.system", "trial-seconds = 5");
    };
    integrate(&trials, "");
    let qemu = trials.boot("", Setup::default());
    integrate(&trials, HIJACK);
    let outcome = trials.update(&qemu);
    assert_ends(&outcome, "rolled_back", "a domain has left the states");
    assert_eq!(outcome["pages"][0]["anomaly"]["field"], "hook");
    assert_eq!(trials.project.attest("a", &qemu, &[])["verdict"], "trusted");
}
