//! One identity through updates, a roll-back and a new key, with the real commands.

use std::fs;
use std::path::Path;

use hydra_manifest::vault::IdentitySecrets;
use hydra_protocol::{Hello, Welcome, checked_in};
use hydra_tests::scripted_client::ScriptedClient;
use hydra_tests::{udp_socket, verifier_command};
use hydra_vault_client::{Error, Request};
use zerocopy::FromBytes;

use crate::rig::*;

fn run_provision(release: &Path, out: &Path, arguments: &[&str]) {
    let mut command = tool("hydra-image");
    command.arg("provision").arg("--release").arg(release).arg("--out").arg(out);
    succeeds(command.args(["--id", "pump-7"]).args(arguments));
}

fn release(variant: Variant) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    variant.build().unwrap().write(folder.path()).unwrap();
    folder
}

fn setup(identity: &Path) -> Setup {
    Setup { counter: false, environment: vec![("IDENTITY", identity.into())], ..Setup::default() }
}

#[test]
#[ignore = "needs seL4"]
fn an_identity_survives_an_update_and_a_roll_back_and_a_rotation_ends_the_old_key() {
    let old = release(Variant::small());
    let new = release(Variant::small().running("spinner"));
    let fleet = tempfile::tempdir().unwrap();
    let device = fleet.path().join("pump-7");
    let on_card = old.path().join("on-card.bin");
    let verdict = |booted: &Path, timeout: &str| {
        let qemu = Qemu::boot(booted, &setup(&on_card)).unwrap();
        assert!(qemu.console().contains("this is pump-7"));
        let mut attest = verifier_command("attest", &device);
        attest.args(["--json", "--timeout", timeout, "--address", &qemu.address().to_string()]);
        json_of(&mut attest)["verdict"].take()
    };
    run_provision(old.path(), fleet.path(), &[]);
    fs::copy(device.join("identity.bin"), &on_card).unwrap();
    assert_eq!(verdict(old.path(), "120"), "trusted");

    for (release, other) in [(&new, &old), (&old, &new)] {
        run_provision(release.path(), fleet.path(), &["--update"]);
        assert_eq!(verdict(release.path(), "120"), "trusted");
        assert_ne!(verdict(other.path(), "120"), "trusted");
    }
    assert_eq!(fs::read(device.join("identity.bin")).unwrap(), fs::read(&on_card).unwrap());

    run_provision(old.path(), fleet.path(), &["--rotate"]);
    assert_eq!(verdict(old.path(), "1"), "unreachable");
    fs::copy(device.join("identity.bin"), &on_card).unwrap();
    assert_eq!(verdict(old.path(), "120"), "trusted");
}

#[test]
#[ignore = "needs seL4"]
fn without_entropy_the_vaults_generator_gets_secrets_that_a_revoked_key_does_not_give() {
    let release = release(Variant::small().with_vault_clients());
    let fleet = tempfile::tempdir().unwrap();
    let path = fleet.path().join("pump-7/identity.bin");
    // The clock also enters the generator, so its outputs differ in any two boots and show nothing.
    // This reads the generator's secret input from the vault's memory.
    let boot = |arguments: &[&str]| {
        run_provision(release.path(), fleet.path(), arguments);
        let identity = hydra_identity::File::read_from_bytes(&fs::read(&path).unwrap()).unwrap();
        let secrets = *identity.secret.open::<hydra_identity::Secrets>().unwrap();
        let card = release.path().join("counter.img");
        let mut counter = tool("hydra-image");
        counter.arg("counter").arg("--release").arg(release.path()).arg("--card").arg(&card);
        succeeds(&mut counter);
        let ram = tempfile::NamedTempFile::new().unwrap();
        let setup = Setup { rng: false, counter: true, ..setup(&path) }.with_ram_in(ram.path());
        let qemu = Qemu::boot(release.path(), &setup).unwrap();
        let answer = ScriptedClient(&qemu, 0).ask(&Request::random(1)).unwrap();
        assert_eq!(answer, Err(Error::NoEntropy));
        let dump = qemu.dump(ram.path()).unwrap();
        let memory = Vec::from_iter(dump.spaces["vault"].values().flat_map(|at| *dump.page(*at)));
        let mut inputs = memory.windows(size_of::<IdentitySecrets>());
        let input = inputs.find(|bytes| bytes.ends_with(&secrets.vault_seed));
        let input = input.expect("the vault lacks the seed");
        (secrets, IdentitySecrets::read_from_bytes(input).unwrap())
    };
    let (_, first) = boot(&[]);
    let (rotated, second) = boot(&["--rotate"]);
    assert_eq!(first.key_root, rotated.vault_root, "this follows from the revoked key");
    assert_ne!(second.key_root, first.key_root);
    assert_ne!(second.vault_seed, first.vault_seed);
}

#[test]
#[ignore = "needs seL4"]
fn without_a_whole_identity_it_refuses_and_says_so() {
    let folder = provision(&Variant::small().build().unwrap());
    let path = folder.path().join("identity.bin");
    let ready = "refusing to attest: no identity";
    let mut damaged = fs::read(&path).unwrap();
    damaged[20] ^= 1;
    fs::write(&path, damaged).unwrap();
    for identity in [Path::new(""), &path] {
        let qemu = Qemu::boot(folder.path(), &Setup { ready, ..setup(identity) }).unwrap();
        assert!(!qemu.console().contains("HYDRA is ready"));
    }
}

#[test]
#[ignore = "needs seL4"]
fn a_device_behind_nat_checks_in_and_answers_over_the_same_flow() {
    let release = release(Variant::small());
    let fleet = tempfile::tempdir().unwrap();
    let verifier = udp_socket().unwrap();
    // QEMU's NAT shows the host's loopback at this address.
    let check_in = format!("10.0.2.2:{}", verifier.local_addr().unwrap().port());
    run_provision(release.path(), fleet.path(), &["--check-in", &check_in]);
    let device = fleet.path().join("pump-7");
    let setup =
        Setup { netdev: Some("user,ipv6=off".into()), ..setup(&device.join("identity.bin")) };
    let _qemu = Qemu::boot(release.path(), &setup).unwrap();

    let mut buffer = [0; 512];
    let (length, from) = verifier.recv_from(&mut buffer).unwrap();
    assert_eq!(checked_in(&buffer[..length]), Some("pump-7"));
    let keys =
        hydra_protocol::Keys::new(&hydra_files::key::load(&device.join("device.key")).unwrap());
    verifier.send_to(&keys.seal(Hello::new([3; 16])).sealed().to_datagram(), from).unwrap();
    let length = verifier.recv(&mut buffer).unwrap();
    assert_eq!(keys.open::<Welcome>(&buffer[..length]).unwrap().nonce, [3; 16]);
}
