//! Tests the vault on seL4, with two scripted clients.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::rsa::{KeyPair, KeySize};
use hydra_builder::Release;
use hydra_tests::algorithms::Checker;
use hydra_tests::scripted_client::{FIXED, ScriptedClient};
use hydra_tests::{COUNTING, Secrets, UpdateRig, assert_prints, code_and_text, in_checkout};
use hydra_vault_client::{Error, Flags, Kind, Request};
use sha2::{Digest, Sha256};

use crate::rig::*;

const NONCE: [u8; 32] = [0xab; _];

static WITH_CLIENTS: LazyLock<Release> =
    LazyLock::new(|| Variant::small().with_vault_clients().build().unwrap());

fn clients(qemu: &Qemu) -> [ScriptedClient<'_>; 2] {
    [0, 1].map(|number| ScriptedClient(qemu, number))
}

fn alice(device: &Booted) -> ScriptedClient<'_> {
    ScriptedClient(&device.qemu, 0)
}

#[track_caller]
fn ok(client: &ScriptedClient, request: Request) -> Vec<u8> {
    client.ask(&request).unwrap().unwrap()
}

fn refusal(client: &ScriptedClient, request: Request) -> Option<Error> {
    client.ask(&request).unwrap().err()
}

/// Runs a command in the device's folder, and returns what it has printed.
#[track_caller]
fn run(device: &Booted, mut command: Command, line: &str) -> String {
    assert_prints(command.current_dir(&device.folder).args(line.split(' ')), 0, "")
}

#[track_caller]
fn evidence(device: &Booted, line: &str) -> String {
    run(device, device.qemu.verifier_command("evidence"), &format!("--timeout 2m {line}"))
}

fn check_algorithms(kinds: &[Kind]) {
    let device = boot(&WITH_CLIENTS);
    for kind in kinds {
        Checker(&mut |request| alice(&device).ask(request).unwrap()).check(*kind).unwrap();
    }
}

#[test]
#[ignore = "needs seL4"]
fn aws_lc_agrees_with_each_algorithm() {
    let is_quick = |kind: &Kind| ![Kind::Data, Kind::Rsa3072, Kind::Rsa4096].contains(kind);
    check_algorithms(&Vec::from_iter(Kind::ALL.iter().copied().filter(is_quick)));
}

#[test]
#[ignore = "needs seL4 and a long run"]
fn aws_lc_agrees_with_the_longer_rsa_keys_slowly() {
    check_algorithms(&[Kind::Rsa3072, Kind::Rsa4096]);
}

#[test]
#[ignore = "needs seL4"]
fn a_key_works_only_for_a_clean_caller_and_again_after_a_reboot() {
    let device = boot(&WITH_CLIENTS);
    let [alice, mallory] = clients(&device.qemu);
    let sign = Request::sign("key", b"x");
    for client in [&alice, &mallory] {
        ok(client, Request::generate("key", Kind::P256));
        ok(client, sign);
    }
    for cause in [Error::Changed, Error::Written] {
        mallory.flip(FIXED + 0x2_0000).unwrap();
        assert_eq!((refusal(&mallory, sign), refusal(&alice, sign)), (Some(cause), None));
    }
    // The vault's own checks of its client do not clear the record of writes for a verifier.
    let json = device.attest(&["--incremental"]);
    assert!(json["verdict"] == "inconclusive" && json["written"][0]["pd"] == "mallory", "{json}");
    let healed = device.operate("heal --pd mallory");
    assert_ends(&healed, "done", "needs a reboot");
    assert_eq!(healed["needs_reboot"], json!(["mallory"]));
    assert_eq!(refusal(&mallory, sign), Some(Error::Written));
    ok(&ScriptedClient(&device.power_cycle(&Setup::default()).qemu, 1), sign);
}

#[test]
#[ignore = "needs seL4"]
fn a_change_counts_until_a_reboot_for_each_domain_that_maps_it_and_for_an_item_that_is_put_again() {
    const SHARED: u64 = 0x1100_0000;
    let fixed = |name: &str| format!(r#"<hydra:attestable name="fixed" mr="{name}_fixed"/>"#);
    let map = format!(r#"<map mr="shared" vaddr="{SHARED}"/>"#);
    let measured = format!(r#"{map}<hydra:attestable mr="shared"/>"#);
    let mut variant = Variant::small()
        .with_vault_clients()
        .replace("<hydra:vault ", r#"<hydra:vault rehash_seconds="0" "#)
        .in_system(r#"<memory_region name="shared" size="0x1000"/>"#)
        .replace(&fixed("alice"), &(measured + &fixed("alice")))
        .replace(&fixed("mallory"), &(map + &fixed("mallory")));
    // Mallory is the later client, and opts out.
    let end = variant.xml.rfind("<hydra:vault_client/>").unwrap() + "<hydra:vault_client".len();
    variant.xml.insert_str(end, r#" clean="false""#);
    let device = boot(&variant.build().unwrap());
    let [alice, mallory] = clients(&device.qemu);
    ok(&alice, Request::generate("key", Kind::P256));
    ok(&mallory, Request::put("data", b"first").with(Flags::CLEAN));
    ok(&mallory, Request::put("data", b"second"));

    // The debugger's writes bypass the MMU, as DMA does.
    for cause in [Error::Changed, Error::Written] {
        device.qemu.flip("alice", CODE).unwrap();
        assert_eq!(refusal(&alice, Request::sign("key", b"x")), Some(cause));
    }
    let said = evidence(&device, &format!("--nonce {} --out eat", hex::encode(NONCE)));
    let shows = ["inconclusive", "alice/code", "clean check"];
    assert!(shows.iter().all(|text| said.contains(text)), "{said}");
    let json = device.attest(&[]);
    assert!(json["verdict"] == "inconclusive" && json.to_string().contains(shows[2]), "{json}");

    ok(&mallory, Request::get("data"));
    alice.flip(SHARED).unwrap();
    assert_eq!(refusal(&mallory, Request::get("data")), Some(Error::Changed));
    ok(&mallory, Request::random(1));
}

/// Switches a device off, changes its card, and boots it again.
fn with_card(device: Booted, change: impl FnOnce(&fs::File), setup: &Setup) -> Booted {
    let path = device.path("counter.img");
    drop(device.qemu);
    change(&fs::File::options().read(true).write(true).open(path).unwrap());
    boot_folder(device.folder, setup)
}

#[test]
#[ignore = "needs seL4"]
fn a_damaged_store_is_repaired_a_new_one_gets_no_secret_and_an_erase_needs_no_client() {
    const STORE: u64 = 128 * 512;
    const COPY: u64 = 896 * 512;
    let device = boot(&WITH_CLIENTS);
    let file = device.path("device.toml");
    let deliver = format!("secret --pd alice --name token --file {}", file.display());
    let public = ok(&alice(&device), Request::generate("key", Kind::P256));
    assert_ends(&device.operate(&deliver), "done", "is now enrolled");

    let flip_both = |card: &fs::File| {
        for at in [STORE + 40, STORE + COPY] {
            let mut byte = [0];
            card.read_exact_at(&mut byte, at).unwrap();
            card.write_all_at(&[byte[0] ^ 1], at).unwrap();
        }
    };
    let device = with_card(device, flip_both, &Setup::default());
    assert_eq!(ok(&alice(&device), Request::public_key("key")), public);

    let install = |device: Booted, release: &Release| {
        release.write(device.folder.path()).unwrap();
        device.power_cycle(&Setup::default())
    };
    let device = install(device, &Variant::small().build().unwrap());
    assert_ends(&device.operate("erase --yes"), "done", "its vault is empty");
    let device = install(device, &WITH_CLIENTS);
    assert_eq!(refusal(&alice(&device), Request::public_key("key")), Some(Error::NotFound));
    assert_ends(&device.operate(&deliver), "done", "its vault holds");

    // This is a machine with the device's key, and a card of its own.
    let blank = |card: &fs::File| {
        let length = card.metadata().unwrap().len();
        [STORE, length].into_iter().for_each(|length| card.set_len(length).unwrap());
    };
    let device = with_card(device, blank, &Setup::default());
    assert_ends(&device.operate(&deliver), "refused", "another vault than the enrolled one");
    assert_eq!(refusal(&alice(&device), Request::secret("token")), Some(Error::NotFound));
}

#[test]
#[ignore = "needs seL4"]
fn a_hostile_client_gets_nothing_and_no_other_domain_has_a_private_key() {
    let device = boot_for_dumps(&WITH_CLIENTS, Setup::default());
    let [alice, mallory] = clients(&device.qemu);
    let kinds = [Kind::Aes256, Kind::P256, Kind::Ed25519, Kind::MlDsa44, Kind::Data];
    let mut keys = Vec::from_iter(
        kinds.map(|kind| (format!("k{}", kind as u8), kind, Sha256::digest([kind as u8]).to_vec())),
    );
    let rsa: Pkcs8V1Der = KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
    keys.push(("rsa".into(), Kind::Rsa2048, rsa.as_ref().into()));
    for (name, kind, bytes) in &keys {
        match kind {
            Kind::Data => ok(&alice, Request::put(name, bytes)),
            _ => ok(&alice, Request::import(name, *kind, bytes)),
        };
        _ = [Request::sign(name, b"x"), Request::encrypt(name, b"x", b"")]
            .map(|request| alice.ask(&request));
    }
    // The keys have passed through Alice's buffers. This long request overwrites those copies.
    let sealed = ok(&alice, Request::seal(&[1; 2000], b""));

    mallory.scribble(1000).unwrap();
    for (name, ..) in &keys {
        let sign = Request::sign(name, b"x");
        let uses = [Request::get(name), sign, Request::public_key(name), Request::delete(name)];
        for request in uses {
            assert_eq!(refusal(&mallory, request), Some(Error::NotFound));
        }
    }
    assert_eq!(refusal(&mallory, Request::unseal(&sealed, b"")), Some(Error::BadCiphertext));
    ok(&alice, Request::sign("rsa", b"x"));
    assert_eq!(device.attest(&[])["crashes"]["count"], 0);

    // An RSA key ends with private numbers.
    let tails = Vec::from_iter(
        keys.iter().map(|(name, _, bytes)| (name.as_str(), *bytes.last_chunk().unwrap())),
    );
    let holders = || {
        let dump = device.qemu.settle().map(|()| device.dump()).unwrap();
        let copies = Secrets::of(&tails).plain_copies(&dump).into_iter();
        BTreeSet::from_iter(
            copies.map(|(name, at)| (name, Vec::from_iter(dump.users(at)).join(" "))),
        )
    };
    let only_the_vault = tails.iter().map(|(name, _)| (name.to_string(), "vault".into()));
    assert_eq!(holders(), only_the_vault.collect());
    let card = fs::read(device.path("counter.img")).unwrap();
    assert!(!card.windows(32).any(|bytes| tails.iter().any(|(_, tail)| tail == bytes)));
    assert_ends(&device.operate("erase --yes"), "done", "read as zeros");
    assert_eq!(holders(), [].into());
}

#[test]
#[ignore = "needs seL4"]
fn while_a_long_key_is_made_no_deadline_is_missed_and_others_are_served() {
    let device = boot_with(&WITH_CLIENTS, &Setup::default().with(COUNTING));
    let [alice, mallory] = clients(&device.qemu);
    ok(&alice, Request::generate("key", Kind::P256).with(Flags::CLEAN));
    let before = device.telemetry();
    // With luck the vault finds the primes at once, so try with up to five keys.
    let is_still_busy = |name: &str| {
        mallory.start(&Request::generate(name, Kind::Rsa4096), 1).unwrap();
        ok(&alice, Request::sign("key", b"x"));
        assert_eq!(device.verdict(&["--pd", "workload"]), "trusted");
        !mallory.is_answered().unwrap()
    };
    assert!(["a", "b", "c", "d", "e"].into_iter().any(is_still_busy));
    let after = device.telemetry();
    assert!(after[0] > before[0] + 10 && after[1] == 0, "{before:?} {after:?}");
}

#[test]
#[ignore = "needs seL4"]
fn without_entropy_or_a_card_it_says_so() {
    let device = boot_with(&WITH_CLIENTS, &Setup { rng: false, ..Setup::default() });
    assert_eq!(refusal(&alice(&device), Request::random(1)), Some(Error::NoEntropy));
    let line = format!("--nonce {} --out eat", hex::encode(NONCE));
    let said = evidence(&device, &line);
    assert!(said.starts_with("inconclusive: its signing key was made without entropy"), "{said}");

    // Two boots from the same card have the same boot id.
    ok(&alice(&device), Request::import("key", Kind::Aes256, &[1; 32]));
    let backup = fs::read(device.path("counter.img")).unwrap();
    let mut device = device;
    let mut boot_ids = BTreeSet::new();
    let mut nonces = BTreeSet::new();
    for message in [b"a", b"b"] {
        let restore = |card: &fs::File| card.write_all_at(&backup, 0).unwrap();
        device = with_card(device, restore, &Setup { rng: false, ..Setup::default() });
        let sealed = ok(&alice(&device), Request::encrypt("key", message, b""));
        nonces.insert(sealed[..12].to_vec());
        boot_ids.insert(device.attest(&[])["boot_id"].as_str().unwrap().to_owned());
    }
    assert_eq!((boot_ids.len(), nonces.len()), (1, 2));

    let device = device.power_cycle(&Setup { counter: false, ..Setup::default() });
    assert_eq!(refusal(&alice(&device), Request::put("data", b"x")), Some(Error::StoreFailed));
    assert_ends(&device.operate("erase --yes"), "refused", "the card could not be read");
    assert_eq!(device.verdict(&[]), "trusted");
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn from_a_card_the_store_outlasts_a_fall_back_and_an_update_and_a_secret_does_not() {
    let update_rig = UpdateRig::with_device(&vault_release("update", 20)).unwrap();
    let mut qemu = update_rig.boot(Setup::default()).unwrap();
    let alice = ScriptedClient(&qemu, 0);
    let file = update_rig.path("owner.crt");
    let public = ok(&alice, Request::generate("key", Kind::Ed25519).with(Flags::CLEAN));
    let line = format!("secret --pd alice --name token --file {}", file.display());
    assert_ends(&outcome_of(&qemu, &line), "done", "its vault holds token of alice");
    assert_eq!(ok(&alice, Request::secret("token")), fs::read(file).unwrap());

    let next = update_rig.publish(&vault_release("update", 19), 2).unwrap();

    // The trial changes the store, and then loses power.
    let mut update = qemu.verifier_command("update");
    update.args(["--soak", "4m", "--timeout", "2m", "--release"]).arg(&next);
    let mut update = update.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    qemu.wait_for("HYDRA is ready").unwrap();
    let alice = ScriptedClient(&qemu, 0);
    ok(&alice, Request::put("data", b"the trial's"));
    update.kill().and_then(|()| update.wait()).unwrap();
    drop(qemu);
    let qemu = update_rig.boot(Setup::default()).unwrap();
    let alice = ScriptedClient(&qemu, 0);
    assert_ends(&outcome_of(&qemu, &line), "done", "its vault holds token of alice");
    assert_eq!(ok(&alice, Request::get("data")), b"the trial's");

    let line = format!("update --soak 0 --release {}", next.display());
    assert_ends(&outcome_of(&qemu, &line), "done", "it keeps version 2");
    assert_eq!(ok(&alice, Request::public_key("key")), public);
    ok(&alice, Request::sign("key", b"x"));
    assert_eq!(refusal(&alice, Request::secret("token")), Some(Error::NotFound));
}

#[test]
#[ignore = "needs seL4 and OpenSSL"]
fn openssl_accepts_each_certificate_request_and_the_evidence_vouches_for_it() {
    let device = boot(&WITH_CLIENTS);
    let nonce = hex::encode(NONCE);
    evidence(&device, "--public-key --out key.pem");
    for kind in [Kind::P256, Kind::Ed25519, Kind::Rsa2048] {
        ok(&alice(&device), Request::generate(&kind.to_string(), kind));
        let key = format!("--pd alice --key {kind} --request csr --subject CN=pump-7,O=Acme");
        evidence(&device, &format!("--nonce {nonce} --out eat {key}"));
        let verify = "req -in csr -verify -noout -subject -nameopt RFC2253";
        let said = run(&device, Command::new("openssl"), verify);
        assert!(said.contains("verify OK") && said.contains("subject=CN=pump-7,O=Acme"), "{said}");
        let line = format!(
            "appraise --evidence eat --public-key key.pem --reference reference.bin --nonce {nonce} --request csr"
        );
        let said = run(&device, tool("hydra-verifier"), &line);
        assert_contains(&said, "its vault made the requested key");
    }
}

#[test]
#[ignore = "needs seL4 and pycose"]
fn pycose_verifies_the_evidence_of_the_shipped_image_as_the_manual_shows() {
    let device = boot(&SHIPPED);
    let nonce = hex::encode(NONCE);
    let manual = fs::read_to_string(in_checkout("docs/guides/evidence.md")).unwrap();
    let script = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    fs::write(device.path("check.py"), script).unwrap();
    let line = "appraise --reference reference.bin --expected --json";
    let expected = run(&device, tool("hydra-verifier"), line);
    fs::write(device.path("expected.json"), expected).unwrap();
    evidence(&device, "--public-key --out device.pem");
    let check = |nonce: &str| {
        let python =
            std::path::Path::new(&std::env::var_os("CHECKERS").unwrap()).join("python/bin/python");
        code_and_text(Command::new(python).current_dir(&device.folder).args(["check.py", nonce])).1
    };
    let fetch = format!("--nonce {nonce} --out evidence.cbor");
    assert!(evidence(&device, &fetch).starts_with("trusted"));
    assert_eq!(check(&nonce), "trusted\n");
    assert_eq!(check(&nonce.replace('a', "b")), "not trusted\n");
    device.flip(TABLES);
    assert!(evidence(&device, &fetch).starts_with("compromised"));
    assert_eq!(check(&nonce), "not trusted\n");
}
