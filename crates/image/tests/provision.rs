//! Tests `hydra-image provision`, which needs nothing of a release but its reference.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hmac_sha256::HKDF;
use hydra_files::{DeviceFile, key};
use hydra_identity::{File, Secrets, Settings};
use zerocopy::FromBytes;

/// A scratch folder with two releases, `v1` and `v2`, in which the command runs.
struct Workspace(tempfile::TempDir);

impl Workspace {
    fn new() -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        for (release, pages) in [("v1", 1), ("v2", 2)] {
            let folder = workspace.0.path().join(release);
            fs::create_dir(&folder).unwrap();
            hydra_sim::example_reference(pages).save(&folder.join("reference.bin")).unwrap();
        }
        workspace
    }

    /// Runs the command, and returns its standard output, or its standard error if it fails.
    fn provision(&self, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hydra-image"));
        command.current_dir(&self.0).args(["provision", "--out", "fleet"]);
        command.args(arguments.split(' '));
        if !arguments.contains("--release") {
            command.args(["--release", "v1"]);
        }
        let output = command.output().unwrap();
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout).unwrap()),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// Returns a device's file, settings and key, and checks that the verifier has the same key.
    fn device(&self, id: &str) -> (DeviceFile, Settings, String) {
        let folder = self.0.path().join("fleet").join(id);
        let file = DeviceFile::load(&folder.join("device.toml")).unwrap();
        let records =
            File::read_from_bytes(&fs::read(folder.join("identity.bin")).unwrap()).unwrap();
        let key = records.secret.open::<Secrets>().unwrap().key;
        assert!(key == *key::load(&file.key).unwrap().expose() && file.reference.exists());
        assert_eq!(folder.join("identity.bin").metadata().unwrap().permissions().mode() & 0o77, 0);
        (file, *records.settings.open().unwrap(), hex::encode(key))
    }

    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let folders = fs::read_dir(self.0.path().join("fleet")).unwrap();
        let files = folders.flat_map(|folder| fs::read_dir(folder.unwrap().path()).unwrap());
        let paths = files.map(|file| file.unwrap().path());
        paths.map(|path| (path.display().to_string(), fs::read(path).unwrap())).collect()
    }
}

#[test]
fn one_device_gets_what_was_asked_for() {
    let workspace = Workspace::new();
    let network = "--mac 02-00-5E-10-00-07 --ip 192.0.2.7/24 --gateway 192.0.2.1";
    workspace.provision(&format!("--id Pump-7 {network}")).unwrap();
    let (file, settings, _) = workspace.device("Pump-7");
    assert_eq!((settings.id(), settings.mac), ("Pump-7", [2, 0, 0x5e, 0x10, 0, 7]));
    assert_eq!((settings.address, settings.prefix), ([192, 0, 2, 7], 24));
    assert_eq!(settings.gateway, [192, 0, 2, 1]);
    assert_eq!(file.address.unwrap().to_string(), "192.0.2.7:7878");
}

#[test]
fn a_list_resumes_where_it_stopped_and_keeps_every_key() {
    let workspace = Workspace::new();
    let list = "\u{feff}Hall 3;;\r\nID;Check In;Note\r\np1;203.0.113.9;x\r\n;;\r\np2;;\r\np3;;\r\n";
    workspace.write("list.csv", list);
    workspace.provision("--csv list.csv").unwrap();
    assert_eq!(workspace.device("p1").1.check_in(), "203.0.113.9:7878".parse().ok());
    let mut before = workspace.files();
    let key = workspace.device("p2").2;

    // Act as if the command had died after writing p2's key, and before reaching p3.
    for file in ["p2/device.toml", "p2/identity.bin"] {
        fs::remove_file(workspace.0.path().join("fleet").join(file)).unwrap();
    }
    fs::remove_dir_all(workspace.0.path().join("fleet/p3")).unwrap();
    let said = workspace.provision("--csv list.csv").unwrap();
    assert_eq!(said, "fleet/p1: exists already; unchanged\nfleet/p2: made\nfleet/p3: made\n");
    let after = workspace.files();
    before.retain(|name, bytes| after[name] != *bytes);
    // An identity that is made again has the same key, and a new seed for the vault.
    assert_eq!(workspace.device("p2").2, key);
    let changed = Vec::from_iter(before.keys().filter_map(|name| name.rsplit("fleet/").next()));
    assert_eq!(changed, ["p2/identity.bin", "p3/device.key", "p3/identity.bin"]);
}

#[test]
fn a_bad_row_or_a_duplicate_stops_all_of_them() {
    let workspace = Workspace::new();
    workspace.provision("--id old --ip 192.0.2.1/24 --mac 02:00:00:00:00:01").unwrap();
    let before = workspace.files();
    for (row, expected) in [
        ("A,,,", "the id A is given twice"),
        ("OLD,,,", "differs only in letter case"),
        ("old,192.0.2.2/24,,", "old exists, with other settings"),
        ("b,192.0.2.1/16,,", "old has the ip 192.0.2.1 already"),
        ("b,,0200.0000.0001,", "old has the Ethernet address"),
        ("b,,,A.example", "a has the address a.example:7878"),
        ("b,192.0.2.9,,", "ip: write a host's IPv4 address and prefix"),
        ("b,,01:00:5e:00:00:01,", "not a unicast address"),
        ("../b,,,", "id: an id is 1 to 64"),
        (",,,b.example", "it has no id"),
    ] {
        workspace.write("list.csv", &format!("id,ip,mac,address\na,,,a.example\n{row}\n"));
        let error = workspace.provision("--csv list.csv").unwrap_err();
        assert!(error.contains("list.csv: line 3: ") && error.contains(expected), "{error}");
        assert!(workspace.files() == before);
    }
    assert!(workspace.provision("--ip 192.0.2.5/24").unwrap_err().contains("--id"));
}

#[test]
fn only_a_rotation_changes_the_key_and_the_old_one_is_kept() {
    let workspace = Workspace::new();
    workspace.provision("--id p --ip 192.0.2.7/24").unwrap();
    let (first, _, key) = workspace.device("p");
    assert!(workspace.provision("--id p --release v2").unwrap_err().contains("--update"));
    let said = workspace.provision("--id p --release v2 --update").unwrap();
    assert_eq!(said, "fleet/p: device.toml changed\n");
    assert!(workspace.device("p").2 == key && workspace.device("p").0.reference != first.reference);

    workspace.provision("--id p --release v2 --rotate").unwrap();
    let (file, settings, second) = workspace.device("p");
    assert!(file.generation == 2 && settings.generation == 2 && settings.prefix == 24);
    assert_ne!(second, key);
    assert_eq!(hex::encode(key::load(&first.key).unwrap().expose()), key);
    workspace.provision("--id p --release v2 --rotate 2").unwrap();
    assert_eq!(workspace.device("p").2, second);

    fs::remove_file(file.key).unwrap();
    assert!(workspace.provision("--id p --update").unwrap_err().contains("device.2.key"));
    assert!(workspace.provision("--id q --rotate").unwrap_err().contains("no key to rotate"));
}

#[test]
fn the_vaults_seed_is_new_with_each_key_and_in_no_file_of_the_verifier() {
    let workspace = Workspace::new();
    let seed_after = |arguments: &str| {
        workspace.provision(arguments).unwrap();
        let bytes = fs::read(workspace.0.path().join("fleet/p/identity.bin")).unwrap();
        let records = File::read_from_bytes(&bytes).unwrap();
        records.secret.open::<hydra_identity::Secrets>().unwrap().vault_seed
    };
    let first = seed_after("--id p");
    assert_eq!(seed_after("--id p --ip 192.0.2.7/24 --update"), first);
    let second = seed_after("--id p --rotate");
    assert!(first != [0; 16] && second != [0; 16] && first != second);
    let mut holders = workspace.files();
    holders.retain(|_, bytes| bytes.windows(16).any(|window| window == second));
    assert!(holders.len() == 1 && holders.keys().all(|name| name.ends_with("identity.bin")));
}

#[test]
fn a_fleet_secret_gives_the_documented_keys_and_stays_behind() {
    let workspace = Workspace::new();
    let secret = [0x5a; 32];
    workspace.write("fleet.key", &hex::encode(secret));
    for (arguments, info) in [("", "device p 1"), (" --rotate", "device p 2")] {
        workspace.provision(&format!("--id p --fleet-secret fleet.key{arguments}")).unwrap();
        let mut expected = [0; 32];
        HKDF::expand(&mut expected, HKDF::extract("HYDRA fleet 1", secret), info);
        assert_eq!(workspace.device("p").2, hex::encode(expected));
    }
    let leaks =
        |bytes: &Vec<u8>| bytes.windows(16).any(|w| w == [0x5a; 16] || w == b"5a5a5a5a5a5a5a5a");
    assert!(!workspace.files().values().any(leaks));
}
