//! Runs a real PostgreSQL server, in a temporary folder and on loopback.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{poll, stdout_of};

/// The user who runs the server if the tests run as root, which PostgreSQL refuses.
const NOBODY: u32 = 65534;

/// The seconds after which a server stops by itself, in case its test was killed.
const LIFETIME: &str = "3600";

/// A server with the database `fleet`, which the user `hydra` owns. The server stops on drop.
pub struct Postgres {
    pub port: u16,
    server: Option<Child>,
    folder: TempDir,
}

/// Finds one of PostgreSQL's programs in the folder that `POSTGRES_BIN` names.
fn program(name: &str) -> Result<PathBuf> {
    let folder = std::env::var_os("POSTGRES_BIN").filter(|folder| !folder.is_empty());
    let path = Path::new(&folder.context("install postgresql, or set POSTGRES_BIN")?).join(name);
    ensure!(path.exists(), "{path:?} is missing; set POSTGRES_BIN to a folder that has it");
    Ok(path)
}

impl Postgres {
    /// The password of the user `hydra`, with characters that URLs and password files must escape.
    pub const PASSWORD: &str = "s3:c@r/t";

    /// Creates a server, and starts it.
    pub fn new() -> Result<Self> {
        let mut this = Self { port: 0, server: None, folder: tempfile::tempdir()? };
        // Fail now if `psql` is missing. Otherwise `start` would wait for it until the timeout.
        program("psql")?;
        this.chown_to_server(this.folder.path())?;
        this.make_cluster()?;
        this.start_on_a_free_port("")?;
        this.psql("postgres", &format!("CREATE USER hydra PASSWORD '{}'", Self::PASSWORD))?;
        this.psql("postgres", "CREATE DATABASE fleet OWNER hydra")?;
        Ok(this)
    }

    /// Makes the data folder. `initdb` takes over a second, so its first result is kept, and copied.
    fn make_cluster(&self) -> Result<()> {
        let initdb = program("initdb")?;
        let kept =
            crate::in_checkout("target/postgres").join(initdb.to_string_lossy().replace('/', "_"));
        let data = self.folder.path().join("data");
        let copy =
            |from: &Path, to: &Path| stdout_of(Command::new("cp").arg("-a").args([from, to]));
        if kept.exists() {
            return copy(&kept.join("data"), &data).map(drop);
        }
        let options = ["-D", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"];
        let methods = ["--auth-local=trust", "--auth-host=scram-sha-256"];
        stdout_of(self.as_server(initdb).args(options).args(methods))?;
        std::fs::create_dir_all(kept.with_file_name(""))?;
        let new = tempfile::tempdir_in(kept.with_file_name(""))?;
        copy(&data, new.path())?;
        // The rename fails if another test was quicker, and that test's copy is as good.
        _ = std::fs::rename(&new, kept);
        Ok(())
    }

    /// Makes a hot standby that follows this server, and starts it.
    pub fn standby(&self) -> Result<Self> {
        let mut standby = Self { port: 0, server: None, folder: tempfile::tempdir()? };
        standby.chown_to_server(standby.folder.path())?;
        let mut copy = standby.as_server(program("pg_basebackup")?);
        copy.args(["-D", "data", "-U", "postgres", "--checkpoint=fast", "--no-sync", "-h"]);
        stdout_of(copy.arg(self.folder.path()).args(["-p", &self.port.to_string()]))?;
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

    pub fn socket_folder(&self) -> PathBuf {
        self.folder.path().into()
    }

    /// Returns the rows of a query, from whichever server `psql` chooses by this URL.
    pub fn query_at(url: &str, query: &str) -> Result<String> {
        let mut psql = Command::new(program("psql")?);
        psql.env_clear().env("PGPASSWORD", Self::PASSWORD).args(["-XqAt", "-d", url, "-c", query]);
        Ok(stdout_of(&mut psql)?.trim().into())
    }

    /// Returns the URL of the database `fleet`, without the password.
    pub fn url(&self) -> String {
        format!("postgres://hydra@127.0.0.1:{}/fleet", self.port)
    }

    /// Starts the server, also after a crash, and waits until it answers.
    pub fn start(&mut self) -> Result<()> {
        let log = self.folder.path().join("log");
        let mut command = self.as_server("timeout".into());
        command.args(["--foreground", "--signal=QUIT", LIFETIME]).arg(program("postgres")?);
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        let mut server = command.stdout(Stdio::null()).stderr(fs::File::create(&log)?).spawn()?;
        let started = poll(|| {
            if server.try_wait()?.is_some() {
                bail!("PostgreSQL did not start: {}", fs::read_to_string(&log)?);
            }
            Ok(self.psql("postgres", "SELECT").is_ok())
        });
        self.server = Some(server);
        started
    }

    /// Stops the server as a crash does, with no checkpoint.
    pub fn crash(&mut self) -> Result<()> {
        if let Some(mut server) = self.server.take()
            && server.try_wait()?.is_none()
        {
            kill_process(Pid::from_child(&server), Signal::QUIT)?;
            server.wait()?;
        }
        Ok(())
    }

    /// Returns the id of the server's main process, which is the parent of its other processes.
    pub fn process(&self) -> Result<u32> {
        let text = fs::read_to_string(self.folder.path().join("data/postmaster.pid"))?;
        Ok(text.lines().next().unwrap_or_default().parse()?)
    }

    /// Runs statements in `fleet`, as the administrator, and returns their rows.
    pub fn sql(&self, statements: &str) -> Result<String> {
        self.psql("fleet", statements)
    }

    pub fn dump(&self) -> Result<String> {
        stdout_of(self.client("pg_dump")?.arg("fleet"))
    }

    /// Writes a file in the server's data folder, which only the server can read.
    pub fn save(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.folder.path().join("data").join(name);
        hydra_files::replace(&path, bytes, hydra_files::Visibility::Secret)?;
        self.chown_to_server(&path)
    }

    fn psql(&self, database: &str, statements: &str) -> Result<String> {
        let rows =
            stdout_of(self.client("psql")?.args(["-XqAt", "-d", database, "-c", statements]))?;
        Ok(rows.trim().into())
    }

    fn client(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(program(name)?);
        command.env_clear().env("PGOPTIONS", "-c search_path=hydra");
        command.args(["-U", "postgres", "-p", &self.port.to_string()]);
        command.arg("-h").arg(self.folder.path());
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

    fn chown_to_server(&self, path: &Path) -> Result<()> {
        let owner = geteuid().is_root().then_some(NOBODY);
        Ok(std::os::unix::fs::chown(path, owner, owner)?)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}
