//! The rig of the fleet's tests: simulated devices and a database, in a temporary folder.

use std::collections::HashSet;
use std::ops::Deref;
use std::process::Command;

pub use hydra_files::Reference;
use hydra_manifest::Profile;
pub use hydra_sim::{Behaviour, Release, example_release};
use hydra_sim::{Faults, Link, Server};
pub use hydra_tests::publisher::Published;
use hydra_tests::{CuttableLink, Relay};
pub use hydra_tests::{Fleet, Watcher, assert_contains, http, poll, succeeds, wait_until, words};
use rusqlite::Connection;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
use tempfile::TempDir;

pub use hydra_tests::Hook;

pub const A: &str = "sim-00000";
pub const B: &str = "sim-00001";
pub const C: &str = "sim-00002";

/// Addresses in the workload's `GAIN_TABLE`, its `FRICTION_TABLE` and its code's second page.
pub const GAIN: u64 = 0x2000_1000;
pub const FRICTION: u64 = 0x2001_f000;
pub const CODE: u64 = 0x20_1800;

/// The API token of the operator Ada, and an API token that can only read.
pub const ADA: &str = "0123456789abcdef-ada";
pub const READER: &str = "0123456789abcdef-reader";

/// Arguments of `watch` with which an outage shows soon.
pub const SHORT_TIMEOUT: [&str; 2] = ["--timeout", "500ms"];

pub struct Rig {
    fleet: Fleet,
    pub sim: Server,
    /// All devices start on `releases[0]`, named `v0`. The fleet has not been given the others.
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

    /// Creates a fleet on PostgreSQL, whichever store the other tests use.
    pub fn postgres(devices: usize) -> Self {
        Self::on("postgres", devices, usual_releases(), Faults::default()).enrolled()
    }

    /// Creates a fleet whose devices boot `v0` from cards, and offer reset, heal, erase and update.
    /// The folder `v1` has a good release to update to.
    pub fn with_cards(devices: usize) -> Self {
        let rig = Self::booting(devices, &Published::example(0, Behaviour::Good));
        rig.publish(1, Behaviour::Good);
        rig
    }

    /// Creates a fleet whose devices boot `first` from cards.
    pub fn booting(devices: usize, first: &Published) -> Self {
        let rig = Self::of(devices, vec![first.reference.clone().into()]);
        (0..devices).for_each(|number| rig.sim.device(number).insert(first.card()));
        rig.enrolled()
    }

    /// Creates a fleet whose devices run `reference`.
    pub fn running(devices: usize, reference: Reference) -> Self {
        Self::of(devices, vec![Release::shared(reference)]).enrolled()
    }

    /// Writes a signed release to the folder `vVERSION`.
    pub fn publish(&self, version: u64, conduct: Behaviour) {
        Published::example(version, conduct).write(&self.path(format!("v{version}"))).unwrap();
    }

    /// Runs a command with `--json`, and returns its exit code too.
    pub fn outcome(&self, line: &str) -> (i32, Value) {
        let output = self.command_line(line).arg("--json").output().unwrap();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        (output.status.code().unwrap(), json)
    }

    /// Runs an operation, and asserts its exit code and its result on each device.
    #[track_caller]
    pub fn assert_results(&self, line: &str, code: i32, expected: &[&str]) {
        let (actual, results) = self.outcome(line);
        assert_eq!(actual, code, "{results}");
        assert_eq!(column(&results, "result"), json!(expected), "{results}");
    }

    /// Runs a command that must succeed, and returns its JSON.
    #[track_caller]
    pub fn query(&self, line: &str) -> Value {
        self.json(&words(line)).unwrap()
    }

    /// Repeats a command until `done` accepts its JSON, and returns that JSON.
    #[track_caller]
    pub fn query_until(&self, line: &str, done: impl Fn(&Value) -> bool) -> Value {
        self.until(&words(line), done).unwrap()
    }

    /// Waits until `done` accepts the status of the latest roll-out, and returns that status.
    #[track_caller]
    pub fn rollout_until(&self, done: impl Fn(&Value) -> bool) -> Value {
        self.query_until("rollout status", |all| done(&all[0]))[0].take()
    }

    pub fn unenrolled(devices: usize) -> Self {
        Self::of(devices, usual_releases())
    }

    /// Starts devices on the first of `releases`, and does not enrol them.
    pub fn of(devices: usize, releases: Vec<Release>) -> Self {
        Self::with_faults(devices, releases, Faults::default())
    }

    pub fn with_faults(devices: usize, releases: Vec<Release>, faults: Faults) -> Self {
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
        self.run_line(line).unwrap()
    }

    /// Runs a command that must be refused with `cause` in its message.
    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        refused(&mut self.command_line(line), cause);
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
        self.outcome(&format!("recheck {device}")).1
    }

    /// Returns a device's history, oldest first, as the verdict of each event or else its kind.
    pub fn events(&self, device: &str) -> Vec<String> {
        let events = self.json(&["history", device, "--limit", "1000"]).unwrap();
        let name =
            |event: &Value| event["verdict"].as_str().or(event["kind"].as_str()).unwrap().into();
        events.as_array().unwrap().iter().rev().map(name).collect()
    }

    pub fn watch(&self, arguments: &[&str]) -> Watcher {
        Watcher::start(&mut self.watching(arguments)).unwrap()
    }

    /// Starts a watcher, and waits until it trusts every device.
    pub fn watch_until_trusted(&self, arguments: &[&str]) -> Watcher {
        let watcher = self.watch(arguments);
        self.wait_for_count("trusted", self.sim.devices());
        watcher
    }

    /// Prepares a watcher that polls often, and whose timeouts are long unless a test sets them.
    pub fn watching(&self, arguments: &[&str]) -> Command {
        let defaults =
            [["--period", "100ms"], ["--timeout", "5m"], ["--expiry", "1h"], ["--lease", "1h"]];
        let defaults: Vec<_> =
            defaults.into_iter().filter(|[flag, _]| !arguments.contains(flag)).collect();
        self.watch_command(&[arguments, defaults.as_flattened()].concat())
    }

    /// Adds to these arguments of `watch` the ones that make Ada an operator.
    pub fn with_operators<'a>(&self, arguments: &[&'a str]) -> Vec<&'a str> {
        self.save("operators", format!("\u{feff}# Who may act\r\n\r\nAda Lovelace\t{ADA} \r\n"));
        [arguments, &["--operator-token-file", "operators"]].concat()
    }

    pub fn exit_code(&self, line: &str) -> i32 {
        self.command_line(line).output().unwrap().status.code().unwrap()
    }

    /// Waits until so many devices have this verdict.
    #[track_caller]
    pub fn wait_for_count(&self, verdict: &str, count: usize) {
        // A search that matches nothing keeps the list of devices out of the output.
        let line = "status --search nothing-has-this";
        self.query_until(line, |fleet| fleet["counts"][verdict] == count);
    }

    pub fn sql(&self, statements: &str) {
        self.sql_for_each_store(statements, statements);
    }

    pub fn sql_for_each_store(&self, sqlite: &str, postgres: &str) {
        match self.server() {
            Some(server) => drop(server.sql(postgres).unwrap()),
            None => self.sqlite("fleet.db").execute_batch(sqlite).unwrap(),
        }
    }

    pub fn sqlite(&self, file: &str) -> Connection {
        Connection::open(self.path(file)).unwrap()
    }

    /// Returns the first value that a query finds in an SQLite file.
    pub fn select<T: rusqlite::types::FromSql>(&self, file: &str, query: &str) -> T {
        self.sqlite(file).query_row(query, [], |row| row.get(0)).unwrap()
    }

    /// Counts the devices' keys in these bytes, in binary or in hexadecimal.
    pub fn keys_in(&self, bytes: &[u8]) -> usize {
        let sheet = std::fs::read_to_string(self.path("devices.csv")).unwrap();
        let digits = sheet.lines().skip(1).map(|row| row.rsplit(',').next().unwrap());
        let keys: HashSet<Vec<u8>> =
            digits.flat_map(|key| [hex::decode(key).unwrap(), key[..32].into()]).collect();
        bytes.windows(32).filter(|window| keys.contains(*window)).count()
    }

    /// Makes the workload flip a bit, by a write that tracking sees.
    pub fn write(&self, device: usize, address: u64) {
        self.sim.device(device).write("workload", &[address], 0).unwrap();
    }

    /// Makes the workload flip a bit and at once flip it back, which leaves a restored write.
    pub fn write_and_restore(&self, device: usize, address: u64) {
        self.sim.device(device).write("workload", &[address; 2], 0).unwrap();
    }

    /// Changes a device's `GAIN_TABLE`, and waits until the watcher has found that.
    pub fn infect_and_wait(&self, device: usize) {
        self.write(device, GAIN);
        self.wait(&hydra_sim::id(device), "changed_memory");
    }

    /// Flips a bit behind the MMU's back, so that only a full pass sees it.
    pub fn flip(&self, device: usize, address: u64) {
        self.sim.device(device).flip("workload", address).unwrap();
    }

    /// Puts a relay between the watcher and a device, which drops what `passes` does not accept.
    pub fn filter(
        &self,
        device: usize,
        mut passes: impl FnMut(&[u8]) -> bool + Send + 'static,
    ) -> Relay {
        let carry =
            move |datagram: &[u8]| Vec::from_iter(passes(datagram).then(|| datagram.into()));
        let relay = Relay::through(self.sim.address(device), carry).unwrap();
        self.ok(&format!("device set {} --address {}", hydra_sim::id(device), relay.address()));
        relay
    }

    /// Puts a link that can be cut between the watcher and the first device.
    pub fn cuttable_link(&self) -> CuttableLink {
        let link = CuttableLink::new(self.sim.address(0)).unwrap();
        self.ok(&format!("device set {A} --address {}", link.address()));
        link
    }

    /// Writes `NAME.key`, and a device file `NAME.toml` that ends with the lines `more`.
    pub fn save_device_file(
        &self,
        name: &str,
        device: usize,
        release: usize,
        key: &str,
        more: &str,
    ) {
        let id = hydra_sim::id(device);
        let address = self.sim.address(device);
        let head =
            format!("version = 1\nid = '{id}'\nplatform = 'simulator'\naddress = '{address}'");
        let files = format!("key = '{name}.key'\nreference = 'v{release}.bin'");
        self.save(&format!("{name}.key"), key);
        self.save(&format!("{name}.toml"), format!("{head}\n{files}\n{more}"));
    }

    pub fn update(&self, device: usize, release: usize) {
        self.sim.device(device).update(self.releases[release].clone());
    }

    /// Returns a device's key, in hexadecimal.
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

/// Runs a command that must fail with exit code 2 and `cause` on standard error, which it returns.
#[track_caller]
pub fn refused(command: &mut Command, cause: &str) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    let status = output.status;
    assert!(status.code() == Some(2) && message.contains(cause), "{status}: {message}");
    message
}

/// Waits until the watcher has made `more` further attempts at attestation.
pub fn more_attempts(watcher: &Watcher, more: u32) {
    let attempts = || watcher.metric("hydra_attestations_total");
    let enough = attempts().unwrap() + f64::from(more);
    poll(|| Ok(attempts()? >= enough)).unwrap();
}

/// Waits until the watcher has logged `text`.
pub fn logged(watcher: &Watcher, text: &str) {
    poll(|| Ok(watcher.log().contains(text))).unwrap_or_else(|_| panic!("{}", watcher.log()));
}

/// Returns the value of `field` in each item of a JSON array.
pub fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Prepares to run a program that `scripts/install-checkers.sh` has installed.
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
    succeeds(Command::new("openssl").current_dir(&rig.folder).args(line.split(' ')));
}
