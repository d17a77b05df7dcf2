//! Runs the fleet commands of `hydra-verifier`, and starts watchers.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{Postgres, TIMEOUT, kill, poll, stdout_of, tool, words};

/// The arguments that `watch` gets unless the caller gives the same flag.
const WATCH_DEFAULTS: [(&str, &str); 3] =
    [("--udp", "127.0.0.1:0"), ("--listen", "127.0.0.1:0"), ("--stop-after", "10m")];

/// A fleet, and the folder in which its commands run.
pub struct Fleet {
    /// Without a PostgreSQL server, the database is `fleet.db` in this folder.
    pub folder: PathBuf,
    /// The only environment variables that the commands get.
    pub environment: Vec<(&'static str, String)>,
    server: Option<Mutex<Postgres>>,
}

/// A running `watch`. Dropping a `Watcher` kills the process, as `kill -9` does.
pub struct Watcher {
    pub child: Child,
    /// The URL of the status page, without a slash at the end.
    pub page: String,
    /// The address to which devices send check-ins.
    pub udp: SocketAddr,
    log: Arc<Mutex<String>>,
}

/// Returns an HTTP client that uses no proxy, and does not treat any status as an error.
pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(TIMEOUT)).build().into()
}

impl Fleet {
    /// Creates a fleet on SQLite, with the default key file.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), environment: Vec::new(), server: None }
    }

    /// Creates a fleet on a new PostgreSQL server, with its key in `fleet.key`.
    pub fn on_postgres(folder: &Path) -> Result<Self> {
        let mut fleet = Self::new(folder);
        let server = Postgres::new()?;
        fleet.run(&["keys", "new", "fleet.key"])?;
        fleet.environment = vec![
            ("HYDRA_DB", server.url()),
            ("HYDRA_KEY_FILE", "fleet.key".into()),
            ("PGPASSWORD", Postgres::PASSWORD.into()),
        ];
        Ok(Self { server: Some(server.into()), ..fleet })
    }

    /// Creates a fleet on the store with this name, `sqlite` or `postgres`.
    pub fn on(store: &str, folder: &Path) -> Result<Self> {
        match store {
            "sqlite" => Ok(Self::new(folder)),
            "postgres" => Self::on_postgres(folder),
            _ => anyhow::bail!("the store is sqlite or postgres, and not {store:?}"),
        }
    }

    pub fn server(&self) -> Option<MutexGuard<'_, Postgres>> {
        self.server.as_ref().map(|server| server.lock().expect("a user of the server has panicked"))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    /// Prepares `hydra-verifier` with these arguments, and none of the caller's environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = tool("hydra-verifier");
        command
            .env_clear()
            .envs(self.environment.clone())
            .current_dir(&self.folder)
            .args(arguments);
        command
    }

    /// Prepares `hydra-verifier` with the words of `line` as its arguments.
    pub fn command_line(&self, line: &str) -> Command {
        self.command(&words(line))
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        stdout_of(&mut self.command(arguments))
    }

    /// Does what [`Self::run`] does, with the words of `line` as the arguments.
    pub fn run_line(&self, line: &str) -> Result<String> {
        self.run(&words(line))
    }

    /// Runs a command that must succeed with `--json`, and parses what it printed.
    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())?)?)
    }

    /// Repeats a command until `done` accepts its JSON, and returns that JSON.
    pub fn until(&self, arguments: &[&str], done: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        let waited = poll(|| {
            last = self.json(arguments)?;
            Ok(done(&last))
        });
        waited.with_context(|| format!("{arguments:?} still gives {last:#}")).map(|()| last)
    }

    /// Waits until a device's verdict has this cause, and returns its status.
    pub fn wait_for(&self, device: &str, cause: &str) -> Result<Value> {
        self.until(&["device", "show", device], |status| status["cause"] == cause)
    }

    /// Prepares `watch`, on free ports of loopback and for a bounded time.
    pub fn watch_command(&self, arguments: &[&str]) -> Command {
        let defaults = WATCH_DEFAULTS.iter().filter(|(flag, _)| !arguments.contains(flag));
        let mut command = self.command(&[&["watch"], arguments].concat());
        command.args(defaults.flat_map(|(flag, value)| [flag, value]));
        command
    }

    pub fn start_watcher(&self, arguments: &[&str]) -> Result<Watcher> {
        Watcher::start(&mut self.watch_command(arguments))
    }
}

impl Watcher {
    /// Starts `watch`, and waits until it has printed the addresses on which it listens.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (out, err) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
        let log = Arc::<Mutex<String>>::default();
        let written = log.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(err).lines().map_while(Result::ok) {
                written.lock().expect("a reader of the log has panicked").extend([&line, "\n"]);
            }
        });
        let lines = BufReader::new(out).lines().map_while(Result::ok).skip(1).take(2);
        let addresses: Vec<_> =
            lines.filter_map(|l| l.split(' ').next_back().map(String::from)).collect();
        let [page, udp] = &addresses[..] else {
            let _ = child.wait();
            let _ = reader.join();
            anyhow::bail!("watch did not start: {}", log.lock().expect("its writer has ended"));
        };
        Ok(Self { child, page: page.trim_end_matches('/').into(), udp: udp.parse()?, log })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn log(&self) -> String {
        self.log.lock().expect("the log's writer has panicked").clone()
    }

    /// Fetches `path` from the watcher, and fails unless the status is a success.
    pub fn get(&self, path: &str) -> Result<String> {
        let mut response = http().get(format!("{}{path}", self.page)).call()?;
        let body = response.body_mut().with_config().read_to_string()?;
        ensure!(response.status().is_success(), "{path}: {} {body}", response.status());
        Ok(body)
    }

    /// Returns the sum of the watcher's metrics whose names start with `name`.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.get("/metrics")?;
        let series = metrics.lines().filter(|line| line.starts_with(name));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        kill(&mut self.child);
    }
}
