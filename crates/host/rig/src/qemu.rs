//! Boots a device in QEMU with the board's `qemu.sh`, and reads and changes its memory.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use hydra_builder::Layout;
use hydra_files::Symbol;
use hydra_protocol::PAGE;
use hydra_verifier_core::Device;
use tempfile::TempDir;

use crate::gdb::Gdb;
use crate::{Setup, TIMEOUT, free_udp_address, guarded, in_checkout, shortcuts};

/// A running device. Dropping this value cuts the power.
pub struct Qemu {
    supervisor: Child,
    console: Receiver<String>,
    seen: Vec<String>,
    address: SocketAddr,
    folder: PathBuf,
    layout: Layout,
    sockets: TempDir,
}

impl Qemu {
    /// Boots the image in `folder` on a free port, and waits until it is ready.
    pub fn boot(folder: &Path, setup: &Setup) -> Result<Self> {
        // Someone else may take the port between our finding it and QEMU's binding it.
        for _ in 0..5 {
            let mut qemu = Self::start(folder, setup)?;
            match qemu.wait_until_ready(setup) {
                Err(_) if qemu.console().contains("host forwarding") => {}
                result => return result.map(|()| qemu),
            }
        }
        bail!("QEMU could not bind any of five free ports")
    }

    fn wait_until_ready(&mut self, setup: &Setup) -> Result<()> {
        if !setup.ready.is_empty() {
            return self.wait_for(setup.ready);
        }
        crate::poll(|| Ok(self.sockets.path().join("monitor").exists()))
    }

    fn start(folder: &Path, setup: &Setup) -> Result<Self> {
        let layout = serde_json::from_slice(&std::fs::read(folder.join("layout.json"))?)?;
        let address = free_udp_address()?;
        let sockets = tempfile::tempdir()?;
        let (output, console_end) = std::io::pipe()?;
        let supervisor = guarded(&in_checkout("board").join(setup.board).join("qemu.sh"))
            .arg(folder.join("loader.img"))
            .args([&address.port().to_string(), "-gdb"])
            .arg(format!("unix:{},server=on,wait=off", sockets.path().join("gdb").display()))
            .arg("-monitor")
            .arg(format!("unix:{},server=on,wait=off", sockets.path().join("monitor").display()))
            .args(&setup.arguments)
            .args(shortcuts::arguments(setup))
            .env("CONFIG", setup.config)
            .env("COUNTER", if setup.counter { folder.join("counter.img") } else { "".into() })
            .env("RNG", if setup.rng { "on" } else { "off" })
            .env("NETDEV", setup.netdev.as_deref().unwrap_or_default())
            .envs(setup.environment.iter().cloned())
            .envs(shortcuts::firmware(setup, sockets.path())?)
            .stdout(console_end.try_clone()?)
            .stderr(console_end)
            .spawn()?;
        let (sender, console) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim_end().into()))
        });
        let folder = folder.into();
        Ok(Self { supervisor, console, seen: Vec::new(), address, folder, layout, sockets })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the device as the verifier's library sees it.
    pub fn device(&self) -> Result<Device> {
        let address = self.address.to_string().parse()?;
        Ok(Device { address, ..Device::load(&self.folder.join("device.toml"))? })
    }

    /// Prepares `hydra-verifier attest` for this device.
    pub fn attest_command(&self) -> Command {
        self.verifier_command("attest")
    }

    /// Prepares a subcommand of `hydra-verifier` for this device.
    pub fn verifier_command(&self, name: &str) -> Command {
        let mut command = crate::verifier_command(name, &self.folder);
        command.args(["--address", &self.address.to_string()]);
        command
    }

    /// Reads the console until a new line contains `text`.
    pub fn wait_for(&mut self, text: &str) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while let Ok(line) =
            self.console.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            let found = line.contains(text);
            self.seen.push(line);
            if found {
                return Ok(());
            }
        }
        bail!("the console never said {text:?}. It said:\n{}", self.console())
    }

    /// Reads the console up to now, so that only a later line can end a wait.
    pub fn catch_up(&mut self) {
        self.seen.extend(self.console.try_iter());
    }

    /// Returns the console's output, as far as it has been read.
    pub fn console(&self) -> String {
        self.seen.join("\n")
    }

    /// Pauses the guest, and lets `change` read and alter a range of a domain's memory.
    pub fn tamper<R>(
        &self,
        domain: &str,
        addresses: std::ops::Range<u64>,
        change: impl FnOnce(&mut [u8]) -> R,
    ) -> Result<R> {
        let mut gdb = self.gdb()?;
        let mut pieces = Vec::new();
        let mut bytes = Vec::new();
        while let at = addresses.start + bytes.len() as u64
            && at < addresses.end
        {
            let length = (PAGE as u64 - at % PAGE as u64).min(addresses.end - at) as usize;
            let physical = self.physical(domain, at)?;
            pieces.push((physical, bytes.len()..bytes.len() + length));
            bytes.extend(gdb.read(physical, length)?);
        }
        let result = change(&mut bytes);
        pieces.into_iter().try_for_each(|(physical, range)| gdb.write(physical, &bytes[range]))?;
        Ok(result)
    }

    /// Writes `bytes` at a virtual address of a domain.
    pub fn overwrite(&self, domain: &str, address: u64, bytes: &[u8]) -> Result<()> {
        self.tamper(domain, address..address + bytes.len() as u64, |old| old.copy_from_slice(bytes))
    }

    /// Reads a static variable of a domain's program.
    pub fn bytes(&self, domain: &str, symbol: &Symbol) -> Result<Vec<u8>> {
        self.tamper(domain, symbol.start..symbol.end, |bytes| bytes.to_vec())
    }

    /// Translates a virtual address of a domain, by the image's layout.
    pub fn physical(&self, domain: &str, address: u64) -> Result<u64> {
        let physical = self.layout.physical(domain, address);
        physical.with_context(|| format!("{domain} has nothing at {address:#x}"))
    }

    /// Gives QEMU's monitor a command, and waits until it is done.
    pub fn monitor(&self, command: &str) -> Result<()> {
        crate::monitor(&self.sockets.path().join("monitor"), command)
    }

    /// Writes a device's register, or RAM.
    pub fn poke(&self, physical: u64, bytes: &[u8]) -> Result<()> {
        self.gdb()?.write(physical, bytes)
    }

    /// Shortens the hardware watchdog's timeout from a minute to two seconds, without starting it.
    pub fn hurry_watchdog(&self) -> Result<()> {
        const RELOAD: u64 = 0xc;
        let mut gdb = self.gdb()?;
        let stage_ms = 1000_u32.to_le_bytes();
        for (offset, bytes) in [(0, &stage_ms[..]), (4, &stage_ms), (RELOAD, &[0, 1])] {
            // Two keys unlock the registers for one write.
            for (offset, bytes) in [(RELOAD, &[0x80, 0][..]), (RELOAD, &[0x86, 0]), (offset, bytes)]
            {
                gdb.write(crate::MACHINE.watchdog + offset, bytes)?;
            }
        }
        Ok(())
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Waits until the first core has nothing to run.
    pub fn settle(&self) -> Result<()> {
        crate::poll(|| self.gdb()?.is_idle(0))
    }

    /// Pauses the guest, for as long as the result exists.
    pub fn gdb(&self) -> Result<Gdb> {
        Gdb::attach(&self.debugger_socket())
    }

    pub fn debugger_socket(&self) -> PathBuf {
        self.sockets.path().join("gdb")
    }

    /// Returns the physical address of `pc`, if the first core is running that page of `domain`.
    pub(crate) fn running(&self, gdb: &mut Gdb, domain: &str, pc: u64) -> Result<Option<u64>> {
        let Some(physical) = self.layout.physical(domain, pc) else { return Ok(None) };
        let within = pc % PAGE as u64;
        let same = gdb.read_virtual(pc - within, PAGE)? == gdb.read(physical - within, PAGE)?;
        Ok(same.then_some(physical))
    }

    /// Lets `change` see and alter the words of a static variable in a domain's program.
    pub fn variable<R>(
        &self,
        domain: &str,
        symbol: &Symbol,
        change: impl FnOnce(&mut [u64]) -> R,
    ) -> Result<R> {
        self.tamper(domain, symbol.start..symbol.end, |bytes| {
            let chunks = bytes.as_chunks_mut().0;
            let mut words: Vec<_> = chunks.iter().copied().map(u64::from_le_bytes).collect();
            let result = change(&mut words);
            chunks.iter_mut().zip(words).for_each(|(chunk, word)| *chunk = word.to_le_bytes());
            result
        })
    }

    /// Flips the lowest bit of one byte of a domain's memory.
    pub fn flip(&self, domain: &str, address: u64) -> Result<()> {
        self.tamper(domain, address..address + 1, |bytes| bytes[0] ^= 1)
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Waiting closes the supervising shell's input, upon which the shell ends QEMU.
        let _ = self.supervisor.wait();
    }
}
