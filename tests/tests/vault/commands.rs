//! `evidence`, `appraise`, `secret` and `erase`, at one device.

use std::fs;
use std::net::UdpSocket;
use std::sync::MutexGuard;
use std::thread;
use std::time::Duration;

use hydra_evidence::claims::Claims;
use hydra_evidence::commands::{Arguments, Opcode, Outcome, Status};
use hydra_files::Reference;
use hydra_manifest::Profile;
use hydra_protocol::{Command, DeviceKey, Keys, Response};
use hydra_sim::{Card, Faults, Link, Server};
use hydra_tests::{assert_prints, tool};
use p256::ecdsa::{SigningKey, VerifyingKey};
use p256::pkcs8::DecodePublicKey;
use tempfile::TempDir;
use zerocopy::{FromBytes, IntoBytes};

use crate::rig::*;

const NONCE: &str = "000102030405060708090a0b0c0d0e0f";
const DEVICE: &str = "--device device.toml --timeout 2m";
const ERASE: &str = "erase --device device.toml --timeout 2m --yes";
const APPRAISE: &str =
    "appraise --simulator --public-key key.pem --reference reference.bin --evidence eat";

const DELIVER: &str =
    "secret --device device.toml --timeout 2m --pd workload --name token --file device.toml";

/// A simulated device behind a UDP port, and the folder in which the verifier runs.
struct Rig {
    server: Server,
    folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        Self::of(release(0, |_| ()), Faults::default())
    }

    fn of(reference: Reference, faults: Faults) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let link = Link::new(faults, 1);
        let server = Server::start(folder.path(), 0, reference, Profile::RESEARCH, link).unwrap();
        Self { server, folder }
    }

    fn device(&self) -> MutexGuard<'_, Device> {
        self.server.device(0)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder.path().join(name)).unwrap()
    }

    fn save(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    #[track_caller]
    fn run(&self, line: &str, code: i32, text: &str) -> String {
        let mut verifier = tool("hydra-verifier");
        assert_prints(verifier.current_dir(&self.folder).args(line.split(' ')), code, text)
    }

    fn enrol(&self) -> String {
        let said =
            self.run(&format!("evidence {DEVICE} --public-key"), 0, "-----BEGIN PUBLIC KEY-----");
        let key = said.split_inclusive("-----END PUBLIC KEY-----\n").next().unwrap().to_owned();
        self.save("key.pem", &key);
        key
    }

    /// Reboots the device with a new key, and updates its key file.
    fn rotate(&self) {
        self.device().rekey(DeviceKey::new([8; _]));
        self.save("simulator.key", hex::encode([8; 32]));
    }

    #[track_caller]
    fn fetch_and_appraise(&self, fetch: &str, appraise: &str, code: i32, text: &str) {
        self.run(&format!("evidence {DEVICE} --nonce {NONCE} --out eat{fetch}"), 0, "");
        self.run(&format!("{APPRAISE} --nonce {NONCE}{appraise}"), code, text);
    }
}

#[test]
fn evidence_follows_memory_and_its_key_stays() {
    let rig = Rig::new();
    let key = rig.enrol();
    for (code, text) in [(0, "trusted: "), (1, "compromised: "), (4, "written  workload/tables")] {
        rig.fetch_and_appraise("", "", code, text);
        rig.device().write("workload", &[TABLES], 0).unwrap();
    }
    rig.device().reboot();
    rig.device().flip("workload", TABLES).unwrap();
    rig.fetch_and_appraise("", "", 1, "compromised: ");
    rig.device().update(std::sync::Arc::new(release(1, |_| ())).into());
    rig.fetch_and_appraise("", "", 4, "another release");
    assert_eq!(rig.enrol(), key);
}

#[test]
fn no_old_changed_or_foreign_evidence_is_trusted() {
    let rig = Rig::new();
    let appraise = format!("{APPRAISE} --nonce {NONCE}");
    let key = rig.enrol();
    rig.fetch_and_appraise("", "", 0, "trusted");
    rig.run(&format!("{appraise}00"), 4, "another nonce");
    rig.run(&appraise.replace(" --simulator", ""), 4, "comes from simulator");
    rig.save("key.pem", Rig::new().enrol());
    rig.run(&appraise, 4, "has not signed it");
    rig.save("key.pem", format!("\u{feff}The pump's key\r\n{}\r\n", key.replace('\n', " \r\n")));
    rig.run(&format!("{APPRAISE} --nonce 0x{}", NONCE.to_uppercase()), 0, "trusted");

    let token = rig.read("eat");
    let reference = release(0, |_| ());
    let der = hydra_verifier::fleet::pem::public_key(&rig.folder.path().join("key.pem")).unwrap();
    let mut appraiser = hydra_verifier::vault::Appraiser::new(&der, &reference).unwrap();
    appraiser.platform = hydra_verifier::Platform::Simulator;
    let is_trusted = |token: &[u8]| {
        let appraisal = appraiser.appraise(token, &hex::decode(NONCE).unwrap(), None);
        appraisal.is_ok_and(|appraisal| appraisal.verdict == hydra_verifier::Verdict::Trusted)
    };
    assert!(is_trusted(&token));
    for at in 0..token.len() {
        let mut changed = token.clone();
        changed[at] ^= 1;
        assert!(!is_trusted(&changed) && !is_trusted(&token[..at]), "{at}");
    }
}

#[test]
fn a_certificate_request_is_vouched_for_only_if_the_vault_made_its_key() {
    let rig = Rig::of(release(0, |_| ()), Faults { loss: 10, damage: 10, replay: 10 });
    rig.enrol();
    rig.device().ok(Request::generate("made", Kind::MlDsa87));
    rig.device().ok(Request::import("given", Kind::P256, &[1; 32]));
    let about = |key: &str| {
        format!(" --pd workload --key {key} --request {key}.csr --subject CN=pump-7,O=Acme")
    };
    let made = " --request made.csr";
    rig.fetch_and_appraise(&about("made"), made, 0, "its vault made the requested key");
    rig.fetch_and_appraise(&about("given"), " --request given.csr", 4, "was imported");
    rig.fetch_and_appraise(&about("given"), made, 4, "does not describe the key");
    rig.fetch_and_appraise("", made, 4, "does not describe the key");
}

#[test]
fn a_secret_goes_only_to_its_domain_in_a_trusted_boot() {
    // With the opt-out a changed domain can still find out whether a secret is there.
    let opted_out = release(0, |offer| offer.clients[WORKLOAD].clean = false);
    let rig = Rig::of(opted_out, Faults { loss: 10, damage: 10, replay: 10 });
    let bytes = [5; 8192];
    let deliver = format!("secret {DEVICE} --pd workload --name token --file bytes");
    let secret = Request::secret("token");
    rig.save("bytes", bytes);
    for (code, text) in [(1, "compromised: it was to get a secret"), (4, "inconclusive")] {
        rig.device().write("workload", &[TABLES], 0).unwrap();
        rig.run(&deliver, code, text);
        assert_eq!(rig.device().ask(secret), Err(Error::NotFound));
    }
    rig.device().reboot();
    rig.run(&deliver, 0, "done: ");
    assert_eq!(rig.device().ok(secret), bytes);
    assert_eq!(rig.device().ask_vault(OTHER, &secret), Err(Error::NotFound));
    rig.device().write("workload", &[TABLES], 0).unwrap();
    assert_eq!(rig.device().ask(secret), Err(Error::Changed));
    rig.device().reboot();
    assert_eq!(rig.device().ask(secret), Err(Error::NotFound));
}

#[test]
fn an_erase_destroys_items_secrets_and_sealed_data_and_keeps_the_evidence_key() {
    let rig = Rig::new();
    let key = rig.enrol();
    let sealed = rig.device().ok(Request::seal(b"x", b""));
    rig.device().ok(Request::put("data", &[1; 5000]));
    rig.run(&format!("secret {DEVICE} --pd workload --name token --file key.pem"), 0, "done");
    rig.run(&format!("erase {DEVICE}"), 2, "every key and item in the vault");
    assert_eq!(rig.device().names(), ["data"]);
    rig.run(ERASE, 0, "its vault is empty, and 895.0 KiB of its card read as zeros");
    for _ in 0..2 {
        let mut device = rig.device();
        assert!(device.names().is_empty());
        assert_eq!(device.ask(Request::secret("token")), Err(Error::NotFound));
        assert_eq!(device.ask(Request::unseal(&sealed, b"")), Err(Error::BadCiphertext));
        device.reboot();
    }
    assert_eq!(rig.enrol(), key);
}

#[test]
fn a_secret_goes_to_no_other_vault_than_the_enrolled_one_until_that_is_accepted() {
    let rig = Rig::new();
    rig.run(DELIVER, 0, "is now enrolled");
    // This machine has the device's key and its release, but not its card.
    rig.device().vault_hardware().card = Card::default();
    rig.device().reboot();
    let said = rig.run(DELIVER, 4, "refused: another vault than the enrolled one");
    assert_eq!(rig.device().ask(Request::secret("token")), Err(Error::NotFound));
    let fetch = format!("evidence {DEVICE} --nonce {NONCE} --out eat");
    rig.run(&fetch, 0, "inconclusive: another vault");

    let other = &said.split("--accept-vault ").nth(1).unwrap()[..32];
    rig.run(&format!("secret {DEVICE} --accept-vault {}", &other[1..]), 2, "32 hex digits");
    rig.run(&format!("secret {DEVICE} --accept-vault {other}"), 0, other);
    rig.run(DELIVER, 0, "done");
    assert_eq!(rig.device().ok(Request::secret("token")), rig.read("device.toml"));

    rig.save("device.vault", "version = 1");
    rig.run(DELIVER, 2, "device.vault");
}

/// Runs a command through a relay that has the device key, and lets `change` rewrite the payload of
/// each answer from the vault.
fn through_relay(
    rig: &Rig,
    line: &str,
    code: i32,
    text: &str,
    mut change: impl FnMut(&Command, &mut [u8]),
) {
    let keys =
        Keys::new(&hydra_files::key::load(&rig.folder.path().join("simulator.key")).unwrap());
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    let line = format!("{line} --address {}", socket.local_addr().unwrap());
    thread::scope(|scope| {
        let command = scope.spawn(|| rig.run(&line, code, text));
        let mut buffer = [0; 1500];
        while !command.is_finished() {
            let Ok((length, peer)) = socket.recv_from(&mut buffer) else { continue };
            let Some(mut reply) = rig.device().handle(&buffer[..length], 0) else { continue };
            if let Some(command) = keys.open::<Command>(&buffer[..length]) {
                let mut response = *keys.open::<Response>(&reply).unwrap();
                change(&command, &mut response.result.payload);
                reply = keys.seal(response).sealed().to_datagram();
            }
            socket.send_to(reply.as_bytes(), peer).unwrap();
        }
    });
}

#[test]
fn a_relay_that_has_the_device_key_cannot_put_its_own_key_in_the_vaults_place() {
    let rig = Rig::new();
    rig.enrol();
    through_relay(&rig, DELIVER, 4, "cannot sign with it", |command, payload| {
        if command.opcode == Opcode::Status as u8 {
            Status::mut_from_prefix(payload).unwrap().0.boot_key[0] ^= 1;
        }
    });
}

#[test]
fn a_vault_that_signs_no_boot_key_gets_a_secret_only_if_the_user_allows_that() {
    let rig = Rig::new();
    rig.enrol();
    rig.run(&format!("evidence {DEVICE} --nonce {NONCE} --out eat"), 0, "");
    let real = VerifyingKey::from_public_key_pem(str::from_utf8(&rig.read("key.pem")).unwrap());
    let claims = Claims::verify(&rig.read("eat"), &real.unwrap()).unwrap();
    fs::remove_file(rig.folder.path().join("device.vault")).unwrap();

    // The relay stands in for a vault of release 0.1.1, whose evidence lacks the claim `boot_key`.
    let key = SigningKey::from_slice(&[7; 32]).unwrap();
    let mut token = Vec::new();
    let mut as_earlier_vault = |command: &Command, payload: &mut [u8]| {
        if command.opcode == Opcode::Status as u8 {
            let point = key.verifying_key().to_sec1_bytes();
            Status::mut_from_prefix(payload).unwrap().0.evidence_key.copy_from_slice(&point);
        } else if command.opcode == Opcode::Evidence as u8 {
            let nonce =
                Arguments::read_from_prefix(&command.payload).unwrap().0.input.items().to_vec();
            token = Claims { nonce, boot_key: None, ..claims.clone() }.sign(&key);
            Outcome::mut_from_prefix(payload).unwrap().0.length = (token.len() as u32).into();
        } else if command.opcode == Opcode::Fetch as u8 {
            let offset = u32::from_le_bytes(*command.payload.first_chunk().unwrap()) as usize;
            payload.iter_mut().zip(&token[offset..]).for_each(|(to, from)| *to = *from);
        }
    };
    through_relay(&rig, DELIVER, 4, "--allow-unsigned-key", &mut as_earlier_vault);
    assert_eq!(rig.device().ask(Request::secret("token")), Err(Error::NotFound));
    let allowed = format!("{DELIVER} --allow-unsigned-key");
    through_relay(&rig, &allowed, 0, "could read them", &mut as_earlier_vault);
    assert_eq!(rig.device().ok(Request::secret("token")), rig.read("device.toml"));
}

#[test]
fn evidence_and_attest_show_a_change_that_tracking_missed_until_the_next_boot() {
    let rig = Rig::of(release(0, |offer| offer.rehash_s = 0), Faults::default());
    rig.enrol();
    for (region, address) in [("tables", TABLES), ("code", 0x20_0000)] {
        for cause in [Error::Changed, Error::Written] {
            rig.device().flip("workload", address).unwrap();
            assert_eq!(rig.device().ask(Request::random(1)), Err(cause));
        }
        rig.fetch_and_appraise("", "", 4, &format!("written  workload/{region}"));
        for how in ["", " --incremental"] {
            rig.run(&format!("attest --device device.toml --timeout 120{how}"), 4, region);
        }
        rig.device().reboot();
        rig.fetch_and_appraise("", "", 0, "trusted");
    }
}

#[test]
fn evidence_says_whether_a_key_needs_a_clean_caller() {
    for (clean, text) in [(true, "works only while its domain"), (false, "works whatever its")] {
        let reference = release(0, |offer| offer.clients[WORKLOAD].clean = clean);
        let rig = Rig::of(reference, Faults::default());
        rig.device().ok(Request::generate("key", Kind::P256));
        let line = format!("evidence {DEVICE} --nonce {NONCE} --out eat --pd workload --key key");
        assert_eq!(rig.run(&line, 0, text).contains("clean check"), !clean);
    }
}

#[test]
fn a_key_that_was_made_without_entropy_convinces_nobody_until_an_erase_replaces_it() {
    let rig = Rig::new();
    rig.device().vault_hardware().lacks_entropy = true;
    rig.enrol();
    rig.fetch_and_appraise("", "", 4, "inconclusive: its signing key was made without entropy");
    rig.run(DELIVER, 0, "made without entropy");
    rig.device().vault_hardware().lacks_entropy = false;
    rig.device().reboot();
    rig.run(ERASE, 0, "done");
    rig.enrol();
    rig.fetch_and_appraise("", "", 0, "trusted");
}

#[test]
fn a_rotation_and_an_erase_give_a_new_evidence_key() {
    let rig = Rig::new();
    let key = rig.enrol();
    rig.rotate();
    assert_eq!(rig.enrol(), key);
    rig.run(ERASE, 0, "done");
    let new = rig.enrol();
    rig.device().reboot();
    assert!(new != key && rig.enrol() == new);
    rig.run(DELIVER, 4, "another vault");
}

#[test]
fn an_erase_reaches_a_vault_without_clients_and_is_not_done_without_a_card() {
    let without_clients = release(1, |offer| offer.clients.clear());
    let rig = Rig::of(without_clients.clone(), Faults::default());
    let boot = |reference: Reference| rig.device().update(std::sync::Arc::new(reference).into());
    boot(release(0, |_| ()));
    rig.device().ok(Request::generate("key", Kind::P256));
    boot(without_clients);
    rig.run(ERASE, 0, "its vault is empty");
    boot(release(0, |_| ()));
    assert!(rig.device().names().is_empty());

    let rig = Rig::of(release(0, |offer| offer.has_card = false), Faults::default());
    rig.run(ERASE, 4, "sealed data still opens");
}

#[test]
fn each_mistake_is_named() {
    let rig = Rig::new();
    let fetch = format!("evidence {DEVICE} --out eat --nonce");
    let secret = format!("secret {DEVICE} --pd workload --name token --file");
    let appraise = format!("{APPRAISE} --nonce {NONCE}");
    rig.enrol();
    rig.save("empty", "");
    rig.save("long", [1; 8193]);
    for (line, code, text) in [
        (format!("{fetch} 0102"), 2, "a nonce has 8 to 64 bytes, and this one has 2"),
        (format!("{fetch} {}", "00".repeat(65)), 2, "this one has 65"),
        (format!("{fetch} xyz"), 2, "hex digits"),
        (format!("{fetch} {NONCE} --pd worklaod --key k"), 4, "it serves workload, other"),
        (format!("{fetch} {NONCE} --pd workload --key k"), 4, "nothing with that name"),
        (format!("{fetch} {NONCE} --pd workload --key ключ"), 2, "is no name"),
        (format!("{secret} empty"), 2, "it is empty"),
        (format!("{secret} long"), 2, "long"),
        (format!("{secret} none"), 2, "none"),
        (appraise.clone(), 2, "eat"),
        (appraise.replace(" eat", " key.pem"), 2, "no COSE_Sign1"),
        (appraise.replace("key.pem", "empty").replace(" eat", " long"), 2, "no whole public key"),
    ] {
        rig.run(&line, code, text);
    }
    let plain = Rig::of(hydra_sim::example_reference(4), Faults::default());
    plain.run(&format!("evidence {DEVICE} --public-key"), 4, "its release has no vault");
}
