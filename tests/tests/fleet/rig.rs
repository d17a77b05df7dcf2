//! A simulated fleet and its database.

use std::collections::HashSet;
use std::ops::Deref;
use std::process::Command;

use hydra_manifest::Profile;
use hydra_sim::{Conduct, Faults, Link, Release, Server, example_release};
use hydra_tests::publisher::Published;
use hydra_tests::{Fleet, Watcher, poll};
use rusqlite::Connection;
use serde_json::Value;
use tempfile::TempDir;

pub const A: &str = "sim-00000";
pub const B: &str = "sim-00001";
pub const C: &str = "sim-00002";

/// In `GAIN_TABLE`, in `FRICTION_TABLE`, and in the code's second page.
pub const GAIN: u64 = 0x2000_1000;
pub const FRICTION: u64 = 0x2001_f000;
pub const CODE: u64 = 0x20_1800;

/// An operator's token, and one that only reads.
pub const ADA: &str = "0123456789abcdef-ada";
pub const READER: &str = "0123456789abcdef-reader";

/// Lets an outage show soon.
pub const IMPATIENT: [&str; 2] = ["--timeout", "500ms"];

pub struct Rig {
    fleet: Fleet,
    pub sim: Server,
    /// All devices start on the first, `v0`. The fleet has not been given the others.
    pub releases: Vec<Release>,
    _folder: TempDir,
}

impl Deref for Rig {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Rig {
    pub fn new(devices: usize) -> Self {
        Self::unenrolled(devices).enrolled()
    }

    /// On a server, whichever store the other tests use.
    pub fn postgres(devices: usize) -> Self {
        Self::on("postgres", devices, usual_releases(), Faults::default()).enrolled()
    }

    /// Its devices boot `v0` from their cards, and can be reset, healed, erased and updated.
    pub fn with_cards(devices: usize) -> Self {
        let first = Published::example(0, Conduct::Good);
        let rig = Self::of(devices, vec![first.reference.clone().into()], Faults::default());
        (0..devices).for_each(|number| rig.sim.device(number).insert(first.card()));
        rig.enrolled()
    }

    /// Writes a signed release to the folder `vVERSION`.
    pub fn publish(&self, version: u64, conduct: Conduct) {
        Published::example(version, conduct).write(&self.path(format!("v{version}"))).unwrap();
    }

    /// Runs a command with `--json`, and returns its exit code too.
    pub fn outcome(&self, line: &str) -> (i32, Value) {
        let output = self.command(&Vec::from_iter(line.split(' '))).arg("--json").output().unwrap();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        (output.status.code().unwrap(), json)
    }

    pub fn unenrolled(devices: usize) -> Self {
        Self::of(devices, usual_releases(), Faults::default())
    }

    pub fn of(devices: usize, releases: Vec<Release>, faults: Faults) -> Self {
        let store = std::env::var("HYDRA_TEST_STORE").unwrap_or("sqlite".into());
        Self::on(&store, devices, releases, faults)
    }

    fn on(store: &str, devices: usize, releases: Vec<Release>, faults: Faults) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let link = Link::new(faults, 1);
        let sim =
            Server::fleet(folder.path(), devices, &releases[..1], Profile::RESEARCH, link).unwrap();
        for (number, release) in releases.iter().enumerate() {
            release.reference().save(&folder.path().join(format!("v{number}.bin"))).unwrap();
        }
        Self { fleet: Fleet::on(store, folder.path()).unwrap(), sim, releases, _folder: folder }
    }

    pub fn enrolled(self) -> Self {
        self.ok("device import devices.csv");
        self.ok("reference add v0.bin --name v0");
        self
    }

    pub fn ok(&self, line: &str) -> String {
        self.run(&line.split(' ').collect::<Vec<_>>()).unwrap()
    }

    /// Runs a command that must be refused with `cause` in its message.
    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        refused(&mut self.command(&line.split(' ').collect::<Vec<_>>()), cause);
    }

    pub fn show(&self, device: &str) -> Value {
        self.json(&["device", "show", device]).unwrap()
    }

    #[track_caller]
    pub fn wait(&self, device: &str, cause: &str) -> Value {
        self.wait_for(device, cause).unwrap()
    }

    /// Waits for an attestation that begins after this call, and returns its verdict.
    pub fn recheck(&self, device: &str) -> Value {
        serde_json::from_slice(
            &self.command(&["recheck", device, "--json"]).output().unwrap().stdout,
        )
        .unwrap()
    }

    /// Oldest first, each as its verdict or else its kind.
    pub fn events(&self, device: &str) -> Vec<String> {
        let events = self.json(&["history", device, "--limit", "1000"]).unwrap();
        let name =
            |event: &Value| event["verdict"].as_str().or(event["kind"].as_str()).unwrap().into();
        events.as_array().unwrap().iter().rev().map(name).collect()
    }

    pub fn watch(&self, arguments: &[&str]) -> Watcher {
        Watcher::start(&mut self.watching(arguments)).unwrap()
    }

    /// It polls often, and no limit runs out unless a test sets one.
    pub fn watching(&self, arguments: &[&str]) -> Command {
        let defaults =
            [["--period", "100ms"], ["--timeout", "5m"], ["--expiry", "1h"], ["--lease", "1h"]];
        let defaults: Vec<_> =
            defaults.into_iter().filter(|[flag, _]| !arguments.contains(flag)).collect();
        self.watch_command(&[arguments, defaults.as_flattened()].concat())
    }

    /// These arguments of `watch`, and those that make Ada an operator.
    pub fn with_operators<'a>(&self, arguments: &[&'a str]) -> Vec<&'a str> {
        self.save("operators", format!("\u{feff}# Who may act\r\n\r\nAda Lovelace\t{ADA} \r\n"));
        [arguments, &["--operator-token-file", "operators"]].concat()
    }

    pub fn exit_code(&self, line: &str) -> i32 {
        self.command(&line.split(' ').collect::<Vec<_>>()).output().unwrap().status.code().unwrap()
    }

    /// Waits until so many devices have this verdict.
    #[track_caller]
    pub fn wait_for_count(&self, verdict: &str, count: usize) {
        self.until(&["status", "--search", "nothing has this"], |fleet| {
            fleet["counts"][verdict] == count
        })
        .unwrap();
    }

    pub fn sql(&self, statements: &str) {
        self.sql_for_each_store(statements, statements);
    }

    pub fn sql_for_each_store(&self, sqlite: &str, postgres: &str) {
        match self.server() {
            Some(server) => drop(server.sql(postgres).unwrap()),
            None => Connection::open(self.path("fleet.db")).unwrap().execute_batch(sqlite).unwrap(),
        }
    }

    /// How often a device's key is in these bytes, as it is or in hexadecimal.
    pub fn keys_in(&self, bytes: &[u8]) -> usize {
        let sheet = std::fs::read_to_string(self.path("devices.csv")).unwrap();
        let digits = sheet.lines().skip(1).map(|row| row.rsplit(',').next().unwrap());
        let keys: HashSet<Vec<u8>> =
            digits.flat_map(|key| [hex::decode(key).unwrap(), key[..32].into()]).collect();
        bytes.windows(32).filter(|window| keys.contains(*window)).count()
    }

    /// Has the workload flip a bit. A second time puts it back.
    pub fn write(&self, device: usize, address: u64) {
        self.sim.device(device).write("workload", &[address], 0).unwrap();
    }

    pub fn update(&self, device: usize, release: usize) {
        self.sim.device(device).update(self.releases[release].clone());
    }

    /// A device's key, in hexadecimal.
    pub fn key(&self, device: usize) -> String {
        let sheet = std::fs::read_to_string(self.path("devices.csv")).unwrap();
        sheet.lines().nth(device + 1).unwrap().rsplit(',').next().unwrap().into()
    }

    pub fn save(&self, name: &str, text: impl AsRef<[u8]>) {
        hydra_files::replace(&self.path(name), text.as_ref(), hydra_files::Visibility::Secret)
            .unwrap();
    }
}

fn usual_releases() -> Vec<Release> {
    (0..3).map(|version| Release::shared(example_release(32, version))).collect()
}

/// Returns the message.
#[track_caller]
pub fn refused(command: &mut Command, cause: &str) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(2) && message.contains(cause),
        "{}: {message}",
        output.status
    );
    message
}

/// Waits until the watcher has made so many more attempts.
pub fn more_attempts(watcher: &Watcher, more: u32) {
    let attempts = || watcher.metric("hydra_attestations_total");
    let enough = attempts().unwrap() + f64::from(more);
    poll(|| Ok(attempts()? >= enough)).unwrap();
}

pub fn logged(watcher: &Watcher, text: &str) {
    poll(|| Ok(watcher.log().contains(text))).unwrap_or_else(|_| panic!("{}", watcher.log()));
}

/// Each item's value for a field.
pub fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A program from `scripts/install-checkers.sh`.
pub fn checker(name: &str) -> Command {
    Command::new(std::path::Path::new(&std::env::var_os("CHECKERS").expect("CHECKERS")).join(name))
}

/// Makes `NAME.pem` and `NAME.key` for a host, signed by `issuer` or else by itself.
pub fn certify(rig: &Rig, name: &str, host: &str, issuer: Option<&str>) {
    let mut line = format!(
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} \
         -keyout {name}.key -out {name}.pem -addext subjectAltName={host}"
    );
    if let Some(issuer) = issuer {
        line += &format!(" -CA {issuer}.pem -CAkey {issuer}.key -addext basicConstraints=CA:FALSE");
    }
    let output = Command::new("openssl").current_dir(&rig.folder).args(line.split(' ')).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}
