//! A fleet, run through the real command.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{Postgres, TIMEOUT, poll, tool};

/// What `watch` is given unless the caller says otherwise.
const WATCH_DEFAULTS: [(&str, &str); 3] =
    [("--udp", "127.0.0.1:0"), ("--listen", "127.0.0.1:0"), ("--stop-after", "10m")];

/// A fleet, and the folder in which its commands run.
pub struct Fleet {
    /// Unless there is a server, the database is `fleet.db` there.
    pub folder: PathBuf,
    /// The variables that its commands get.
    pub environment: Vec<(&'static str, String)>,
    server: Option<Mutex<Postgres>>,
}

/// A running `watch`. Dropping it kills it, as `kill -9` does.
pub struct Watcher {
    /// Its process.
    pub child: Child,
    /// The address of its page, without a slash at the end.
    pub page: String,
    /// Where it takes check-ins.
    pub udp: SocketAddr,
    log: Arc<Mutex<String>>,
}

/// A client that uses no proxy, and takes any status for an answer.
pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(TIMEOUT)).build().into()
}

impl Fleet {
    /// One on SQLite, with the key file that is made by default.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), environment: Vec::new(), server: None }
    }

    /// One on a new server with these settings, and with its key in `fleet.key`.
    pub fn on_postgres(folder: &Path, settings: &str) -> Result<Self> {
        let mut fleet = Self::new(folder);
        let server = Postgres::new(settings)?;
        fleet.run(&["keys", "new", "fleet.key"])?;
        fleet.environment = vec![
            ("HYDRA_DB", server.url()),
            ("HYDRA_KEY_FILE", "fleet.key".into()),
            ("PGPASSWORD", Postgres::PASSWORD.into()),
        ];
        Ok(Self { server: Some(server.into()), ..fleet })
    }

    /// One on the store with this name, `sqlite` or `postgres`.
    pub fn on(store: &str, folder: &Path) -> Result<Self> {
        match store {
            "sqlite" => Ok(Self::new(folder)),
            "postgres" => Self::on_postgres(folder, ""),
            _ => anyhow::bail!("the store is sqlite or postgres, and not {store:?}"),
        }
    }

    /// Its server, if it has one.
    pub fn server(&self) -> Option<MutexGuard<'_, Postgres>> {
        self.server.as_ref().map(|server| server.lock().expect("a user of the server has panicked"))
    }

    /// A file in its folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    /// `hydra-verifier` with these arguments, and none of the caller's settings.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = tool("hydra-verifier");
        command
            .env_clear()
            .envs(self.environment.clone())
            .current_dir(&self.folder)
            .args(arguments);
        command
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = self.command(arguments).output()?;
        ensure!(
            output.status.success(),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The same with `--json`.
    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())?)?)
    }

    /// Runs a command again and again, until its JSON is `done`.
    pub fn until(&self, arguments: &[&str], done: impl Fn(&Value) -> bool) -> Result<Value> {
        let last = Mutex::new(Value::Null);
        let waited = poll(|| {
            let mut last = last.lock().expect("nothing else has it");
            *last = self.json(arguments)?;
            Ok(done(&last))
        });
        let last = last.into_inner()?;
        waited.with_context(|| format!("{arguments:?} still gives {last:#}")).map(|()| last)
    }

    /// Waits until a device's verdict has this cause, and returns its status.
    pub fn wait_for(&self, device: &str, cause: &str) -> Result<Value> {
        self.until(&["device", "show", device], |status| status["cause"] == cause)
    }

    /// The command for `watch`, on free ports of loopback and for a bounded time.
    pub fn watch_command(&self, arguments: &[&str]) -> Command {
        let defaults = WATCH_DEFAULTS.iter().filter(|(flag, _)| !arguments.contains(flag));
        let mut command = self.command(&[&["watch"], arguments].concat());
        command.args(defaults.flat_map(|(flag, value)| [flag, value]));
        command
    }
}

impl Watcher {
    /// Starts it, and waits until it has said where it listens.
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
        let words: Vec<_> =
            lines.filter_map(|l| l.split(' ').next_back().map(String::from)).collect();
        let [page, udp] = &words[..] else {
            let _ = (child.wait(), reader.join());
            anyhow::bail!("watch did not start: {}", log.lock().expect("its writer has ended"));
        };
        Ok(Self { child, page: page.trim_end_matches('/').into(), udp: udp.parse()?, log })
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        self.log.lock().expect("the log's writer has panicked").clone()
    }

    /// The body at `path`, which must be there.
    pub fn get(&self, path: &str) -> Result<String> {
        let mut response = http().get(format!("{}{path}", self.page)).call()?;
        let body = response.body_mut().with_config().read_to_string()?;
        ensure!(response.status().is_success(), "{path}: {} {body}", response.status());
        Ok(body)
    }

    /// The sum of the series of its metrics that start with `name`.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.get("/metrics")?;
        let series = metrics.lines().filter(|line| line.starts_with(name));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
