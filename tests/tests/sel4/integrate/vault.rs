//! The vault for a system in C, from a few lines of `attest.toml`.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};

use super::*;

const NONCE: &str = "0011223344556677";

/// Runs the verifier in the project's folder. Returns its exit code and its output.
fn verifier(project: &Project, line: &str) -> (i32, String) {
    let mut command = tool("hydra-verifier");
    let output = command.current_dir(&project.folder).args(line.split(' ')).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// Returns the verifier's arguments for a device that runs in `qemu`.
fn device(id: &str, qemu: &Qemu) -> String {
    format!("--device fleet/{id}/device.toml --address {} --timeout 120", qemu.address())
}

fn signer() -> Project {
    let project = Project::new();
    project.compile(&in_checkout("examples/signer/signer.c"));
    project
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn the_signer_keeps_its_key_through_a_power_cut_and_a_new_device_key_in_c() {
    let project = signer();
    let attest = example("signer/attest.toml").replace("version = 1\n", "");
    project.integrate(&example("signer/signer.system"), &attest).unwrap();
    let program = project.program("signer.elf");
    let boot = |more: &str| {
        project.provision("a", more);
        let qemu = project.boot_with_card("a");
        let read = |name: &str| qemu.bytes("signer", program.symbol(name).unwrap()).unwrap();
        wait_until(|| read("status") != (-1_i32).to_le_bytes());
        assert_eq!(read("status"), [0; 4]);
        let [key, signature] = ["public_key", "signature"]
            .map(|name| read(name)[..read(&format!("{name}_length"))[0].into()].to_vec());
        let public_key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &key);
        public_key.verify(b"flow=96", &signature).unwrap();
        assert_eq!(project.attest("a", &qemu, &[])["verdict"], "trusted");
        (key, project.read("fleet/a/device.toml"), qemu)
    };
    let evidence_key = |qemu: &Qemu| {
        let (code, key) =
            verifier(&project, &format!("evidence {} --public-key", device("a", qemu)));
        assert_eq!(code, 0);
        key
    };
    let (key, file, qemu) = boot("");
    let old = evidence_key(&qemu);
    drop(qemu);
    let (same_key, other_file, qemu) = boot("--rotate");
    assert!(key == same_key && file != other_file && evidence_key(&qemu) == old);
    assert_eq!(verifier(&project, &format!("erase {} --yes", device("a", &qemu))).0, 0);
    assert_ne!(evidence_key(&qemu), old);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn attest_evidence_and_a_key_agree_on_per_device_bytes_in_c() {
    const CHANGED: i32 = 16;
    let project = Project::new();
    project.compile(&source("calibrated.c"));
    let system = example("signer/signer.system").replace("signer", "calibrated");
    let attest = "[attest.calibrated]\nper-device = ['trim']\n[vault.clients.calibrated]";
    project.integrate(&system, attest).unwrap();
    let status = project.program("calibrated.elf").symbol("status").unwrap().clone();
    // The second device's domain changes its bytes before attest and the vault have started.
    for (id, trim, code, answer) in [("a", [9, 1, 0, 0], 0, 0), ("b", [9, 1, 1, 0], 1, CHANGED)] {
        project.write("trim", trim);
        project.provision(id, "--data calibrated/trim=trim");
        let qemu = project.boot_with_card(id);
        let read = || qemu.bytes("calibrated", &status);
        poll(|| Ok(read()? != (-1_i32).to_le_bytes())).unwrap();
        assert_eq!(read().unwrap(), answer.to_le_bytes());
        let device = device(id, &qemu);
        let appraise = "appraise --evidence eat --public-key key --reference v1/reference.bin";
        for (line, code) in [
            (format!("attest {device}"), code),
            (format!("evidence {device} --public-key --out key"), 0),
            (format!("evidence {device} --nonce {NONCE} --out eat"), 0),
            (format!("{appraise} --nonce {NONCE}"), code),
        ] {
            let (got, said) = verifier(&project, &line);
            assert_eq!(got, code, "{line}: {said}");
        }
    }
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn what_the_vault_cannot_serve_is_refused_at_its_line_in_c() {
    let project = signer();
    project.compile(&source("sensor.c"));
    let system = example("signer/signer.system")
        .replace("</system>", &(sensor("sensor", "", "") + "</system>"));
    for (attest, why) in [
        ("[vault.clients.singer]", "singer"),
        ("[vault.clients.sensor]", "include hydra_vault.h"),
        ("[vault.clients.signer]\nbytes = 400000", "room for 327680 more bytes"),
        ("[vault.client.signer]", "client"),
    ] {
        let error = project.integrate(&system, attest).unwrap_err();
        assert!(error.contains(why), "{error}");
        assert!((error.contains("attest.toml:2") || error.contains("line 2")), "{error}");
    }
}
