//! Reads and writes a guest's RAM from outside, through QEMU's debugger port.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Bytes per command, well within QEMU's packet size.
const CHUNK: usize = 1024;

/// The guest stands still for as long as this exists.
pub struct Gdb(BufReader<UnixStream>);

impl Gdb {
    pub fn attach(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).context("cannot reach QEMU's debugger port")?;
        stream.set_read_timeout(Some(crate::PATIENCE))?;
        let mut gdb = Self(BufReader::new(stream));
        gdb.order("Qqemu.PhyMemMode:1")?;
        Ok(gdb)
    }

    pub fn read(&mut self, physical: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let (at, count) = (physical + bytes.len() as u64, CHUNK.min(length - bytes.len()));
            bytes.extend(hex::decode(self.ask(&format!("m{at:x},{count:x}"))?)?);
        }
        Ok(bytes)
    }

    pub fn write(&mut self, physical: u64, bytes: &[u8]) -> Result<()> {
        (physical..).step_by(CHUNK).zip(bytes.chunks(CHUNK)).try_for_each(|(at, chunk)| {
            self.order(&format!("M{at:x},{:x}:{}", chunk.len(), hex::encode(chunk)))
        })
    }

    fn order(&mut self, command: &str) -> Result<()> {
        let reply = self.ask(command)?;
        ensure!(reply == "OK", "QEMU answered {reply:?}");
        Ok(())
    }

    fn ask(&mut self, command: &str) -> Result<String> {
        let sum = command.bytes().fold(0, u8::wrapping_add);
        self.0.get_mut().write_all(format!("${command}#{sum:02x}").as_bytes())?;
        loop {
            let mut reply = Vec::new();
            self.0.skip_until(b'$')?;
            self.0.read_until(b'#', &mut reply)?;
            self.0.read_exact(&mut [0; 2])?;
            reply.pop();
            // QEMU announces by itself that attaching has stopped the guest.
            if !reply.starts_with(b"T") {
                return Ok(String::from_utf8(reply)?);
            }
        }
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        // If this fails QEMU has gone, and there is nothing to resume.
        let _ = self.order("D");
    }
}
