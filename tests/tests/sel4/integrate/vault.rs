//! The vault for a system in C, from a few lines of `attest.toml`.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use hydra_tests::poll;

use super::*;

fn example(file: &str) -> String {
    fs::read_to_string(in_checkout("examples/signer").join(file))
        .unwrap()
        .replace("version = 1\n", "")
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
    project.integrate(&example("signer.system"), &example("attest.toml")).unwrap();
    let program = project.program("signer.elf");
    outcome(&mut project.hydra_image("counter --release v1 --card card")).unwrap();
    let boot = |more: &str| {
        project.provision("a", more);
        let environment = vec![
            ("IDENTITY", project.path("fleet/a/identity.bin")),
            ("COUNTER", project.path("card")),
        ];
        let qemu =
            Qemu::boot(&project.path("v1"), &Setup { environment, ..Setup::default() }).unwrap();
        let read = |name: &str| {
            let symbol = program.symbol(name).unwrap();
            qemu.tamper("signer", symbol.start..symbol.end, |bytes| bytes.to_vec()).unwrap()
        };
        poll(|| Ok(read("status") != (-1_i32).to_le_bytes())).unwrap();
        assert_eq!(read("status"), [0; 4]);
        let [key, signature] = ["public_key", "signature"]
            .map(|name| read(name)[..read(&format!("{name}_length"))[0].into()].to_vec());
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &key)
            .verify(b"flow=96", &signature)
            .unwrap();
        assert_eq!(project.attest("a", &qemu, &[])["verdict"], "trusted");
        (key, project.read("fleet/a/device.toml"))
    };
    let (first, second) = (boot(""), boot("--rotate"));
    assert!(first.0 == second.0 && first.1 != second.1);
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn what_the_vault_cannot_serve_is_refused_at_its_line_in_c() {
    let project = signer();
    project.compile(&source("sensor.c"));
    let system =
        example("signer.system").replace("</system>", &(sensor("sensor", "", "") + "</system>"));
    for (attest, why) in [
        ("[vault.clients.singer]", "singer"),
        ("[vault.clients.sensor]", "include hydra_vault.h"),
        ("[vault.clients.signer]\nbytes = 400000", "room for 327680 more bytes"),
        ("[vault.client.signer]", "client"),
    ] {
        let error = project.integrate(&system, attest).unwrap_err();
        assert!(
            error.contains(why) && (error.contains("attest.toml:2") || error.contains("line 2")),
            "{error}"
        );
    }
}
