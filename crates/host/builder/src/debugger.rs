//! Speaks GDB's remote protocol to QEMU's debugger port, to read a guest's physical memory.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Result, ensure};

/// A connection to the debugger port. The guest is paused for as long as this value exists.
pub struct Debugger<S: Read + Write>(BufReader<S>);

impl<S: Read + Write> Debugger<S> {
    /// The bytes in one command, which are well within QEMU's packet size.
    pub const CHUNK: usize = 1024;

    pub fn attach(stream: S) -> Result<Self> {
        let mut debugger = Self(BufReader::new(stream));
        debugger.expect_ok("Qqemu.PhyMemMode:1")?;
        Ok(debugger)
    }

    pub fn read(&mut self, physical: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let at = physical + bytes.len() as u64;
            let count = Self::CHUNK.min(length - bytes.len());
            let piece = hex::decode(self.ask(&format!("m{at:x},{count:x}"))?)?;
            ensure!(!piece.is_empty(), "QEMU gives no bytes at {at:#x}");
            bytes.extend(piece);
        }
        Ok(bytes)
    }

    pub fn expect_ok(&mut self, command: &str) -> Result<()> {
        let reply = self.ask(command)?;
        ensure!(reply == "OK", "QEMU answered {reply:?}");
        Ok(())
    }

    pub fn ask(&mut self, command: &str) -> Result<String> {
        self.send(command)?;
        loop {
            let reply = self.receive()?;
            // QEMU announces by itself that attaching has stopped the guest.
            if !reply.starts_with('T') {
                return Ok(reply);
            }
        }
    }

    pub fn send(&mut self, command: &str) -> Result<()> {
        let sum = command.bytes().fold(0, u8::wrapping_add);
        Ok(self.0.get_mut().write_all(format!("${command}#{sum:02x}").as_bytes())?)
    }

    pub fn receive(&mut self) -> Result<String> {
        let mut reply = Vec::new();
        self.0.skip_until(b'$')?;
        self.0.read_until(b'#', &mut reply)?;
        self.0.read_exact(&mut [0; 2])?;
        reply.pop();
        Ok(String::from_utf8(reply)?)
    }
}

impl<S: Read + Write> Drop for Debugger<S> {
    fn drop(&mut self) {
        // If this fails QEMU has gone, and there is nothing to resume.
        let _ = self.expect_ok("D");
    }
}
