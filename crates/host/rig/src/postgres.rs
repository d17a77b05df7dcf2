//! A real PostgreSQL server, in a temporary folder and on loopback.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::poll;

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

/// It stops by itself after this long.
const LIFETIME: &str = "3600";

/// A server with the database `fleet`, which the user `hydra` owns. Dropping it stops it.
pub struct Postgres {
    /// Its port on 127.0.0.1.
    pub port: u16,
    server: Option<Child>,
    folder: TempDir,
}

/// One of PostgreSQL's programs, from the folder that `POSTGRES_BIN` names.
fn program(name: &str) -> Result<PathBuf> {
    let folder = std::env::var_os("POSTGRES_BIN").filter(|folder| !folder.is_empty());
    let path = Path::new(&folder.context("install postgresql, or set POSTGRES_BIN")?).join(name);
    ensure!(
        path.exists(),
        "{} is missing; set POSTGRES_BIN to a folder that has it",
        path.display()
    );
    Ok(path)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

impl Postgres {
    /// The password of `hydra`. It has what a URL and a password file must escape.
    pub const PASSWORD: &str = "s3:c@r/t";

    /// Makes a new one, with these lines added to its configuration, and starts it.
    pub fn new(settings: &str) -> Result<Self> {
        let mut this = Self { port: 0, server: None, folder: tempfile::tempdir()? };
        // Without its client, waiting for the server would never end.
        program("psql")?;
        this.give(this.folder.path())?;
        let options = ["-D", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"];
        let methods = ["--auth-local=trust", "--auth-host=scram-sha-256"];
        output(this.as_server(program("initdb")?).args(options).args(methods))?;
        this.start_on_a_free_port(settings)?;
        this.psql("postgres", &format!("CREATE USER hydra PASSWORD '{}'", Self::PASSWORD))?;
        this.psql("postgres", "CREATE DATABASE fleet OWNER hydra")?;
        Ok(this)
    }

    /// Makes a hot standby that follows this server, and starts it.
    pub fn standby(&self) -> Result<Self> {
        let mut standby = Self { port: 0, server: None, folder: tempfile::tempdir()? };
        standby.give(standby.folder.path())?;
        let mut copy = standby.as_server(program("pg_basebackup")?);
        copy.args(["-D", "data", "-U", "postgres", "--checkpoint=fast", "--no-sync", "-h"]);
        output(copy.arg(self.folder.path()).args(["-p", &self.port.to_string()]))?;
        standby.save("standby.signal", b"")?;
        let socket = self.folder.path().display();
        let port = self.port;
        standby.start_on_a_free_port(&format!(
            "primary_conninfo = 'host={socket} port={port} user=postgres'\n"
        ))?;
        Ok(standby)
    }

    fn start_on_a_free_port(&mut self, settings: &str) -> Result<()> {
        let folder = self.folder.path().display();
        let own = format!("listen_addresses = '127.0.0.1'\nunix_socket_directories = '{folder}'\n");
        self.save("postgresql.auto.conf", (own + settings).as_bytes())?;
        // Another test may take the port first.
        let mut tries_left = 4;
        loop {
            self.port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            match self.start() {
                Err(_) if tries_left > 0 => self.crash()?,
                started => return started,
            }
            tries_left -= 1;
        }
    }

    /// The folder that has its socket.
    pub fn socket_folder(&self) -> PathBuf {
        self.folder.path().into()
    }

    /// The rows that `psql` gets for a query, from whichever server it chooses by this URL.
    pub fn query_at(url: &str, query: &str) -> Result<String> {
        let mut psql = Command::new(program("psql")?);
        psql.env_clear().env("PGPASSWORD", Self::PASSWORD).args(["-XqAt", "-d", url, "-c", query]);
        Ok(output(&mut psql)?.trim().into())
    }

    /// The URL of `fleet`, without the password.
    pub fn url(&self) -> String {
        format!("postgres://hydra@127.0.0.1:{}/fleet", self.port)
    }

    /// Starts it again, and waits until it answers.
    pub fn start(&mut self) -> Result<()> {
        let log = self.folder.path().join("log");
        let mut command = self.as_server("timeout".into());
        command.args(["--foreground", "--signal=QUIT", LIFETIME]).arg(program("postgres")?);
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        let server = command.stdout(Stdio::null()).stderr(fs::File::create(&log)?).spawn()?;
        let server = std::cell::RefCell::new(server);
        let started = poll(|| {
            if server.borrow_mut().try_wait()?.is_some() {
                bail!("PostgreSQL did not start: {}", fs::read_to_string(&log)?);
            }
            Ok(self.psql("postgres", "SELECT").is_ok())
        });
        self.server = Some(server.into_inner());
        started
    }

    /// Stops it as a crash does, with no checkpoint.
    pub fn crash(&mut self) -> Result<()> {
        if let Some(mut server) = self.server.take()
            && server.try_wait()?.is_none()
        {
            kill_process(Pid::from_child(&server), Signal::QUIT)?;
            server.wait()?;
        }
        Ok(())
    }

    /// The id of its first process, whose children the others are.
    pub fn process(&self) -> Result<u32> {
        let text = fs::read_to_string(self.folder.path().join("data/postmaster.pid"))?;
        Ok(text.lines().next().unwrap_or_default().parse()?)
    }

    /// Runs statements in `fleet`, as the administrator, and returns their rows.
    pub fn sql(&self, statements: &str) -> Result<String> {
        self.psql("fleet", statements)
    }

    /// What `pg_dump` gives for `fleet`.
    pub fn dump(&self) -> Result<String> {
        output(self.client("pg_dump")?.arg("fleet"))
    }

    /// Writes a file in its data folder, which only it can read.
    pub fn save(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.folder.path().join("data").join(name);
        hydra_files::replace(&path, bytes, hydra_files::Visibility::Secret)?;
        self.give(&path)
    }

    fn psql(&self, database: &str, statements: &str) -> Result<String> {
        let rows = output(self.client("psql")?.args(["-XqAt", "-d", database, "-c", statements]))?;
        Ok(rows.trim().into())
    }

    fn client(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(program(name)?);
        command.env_clear().env("PGOPTIONS", "-c search_path=hydra").args([
            "-U",
            "postgres",
            "-p",
            &self.port.to_string(),
            "-h",
        ]);
        command.arg(self.folder.path());
        Ok(command)
    }

    fn as_server(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn give(&self, path: &Path) -> Result<()> {
        let owner = geteuid().is_root().then_some(NOBODY);
        Ok(std::os::unix::fs::chown(path, owner, owner)?)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}
