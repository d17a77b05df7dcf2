//! Linux's end of the link: a mailbox in memory that both systems can reach.
#![allow(unsafe_code, reason = "maps the link")]

use std::fs::{self, File};
use std::time::{Duration, Instant};
use std::{io, ptr, slice, thread};

use anyhow::{Context, Result, ensure};
use hydra_token::messages::{MESSAGE_BYTES, Refusal};
use hydra_vault_client::{MAILBOX_BYTES, Mailbox};
use rustix::mm::{MapFlags, ProtFlags, mmap};

/// The device tree's property with the link's address and size, in eight bytes each.
const PLACE: &str = "/sys/firmware/devicetree/base/hydra-link/reg";

/// How long to wait for a reply. Generating an RSA key is slowest, and takes far less than this.
const TIMEOUT: Duration = Duration::from_secs(600);

/// The shortest and longest pause between two polls. The TEE cannot interrupt Linux.
const PAUSES: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(50)];

pub struct Link {
    mailbox: &'static Mailbox,
    /// `/dev/mem`, which stays locked to keep a second relay off the link.
    _memory: File,
}

impl Link {
    pub fn open() -> Result<Self> {
        let place = fs::read(PLACE).with_context(|| {
            format!("this machine has no link to a TEE at {PLACE}; see docs/guides/linux.md")
        })?;
        let numbers = Vec::from_iter(place.as_chunks().0.iter().copied().map(u64::from_be_bytes));
        let is_valid = numbers.len() == 2 && numbers[1] >= MAILBOX_BYTES as u64;
        ensure!(is_valid, "{PLACE} must give an address, and 20 KiB or more");
        let memory = File::options().read(true).write(true).open("/dev/mem");
        let memory = memory.context("cannot open /dev/mem; run this as root")?;
        memory.try_lock().context("another `hydra-tee serve` has the link")?;
        // SAFETY: The mapping is new and is never undone, and it is reached only as atomics.
        let words = unsafe {
            let rights = ProtFlags::READ | ProtFlags::WRITE;
            let start =
                mmap(ptr::null_mut(), MAILBOX_BYTES, rights, MapFlags::SHARED, &memory, numbers[0]);
            slice::from_raw_parts(start.context("cannot map the link")?.cast(), MAILBOX_BYTES / 8)
        };
        Ok(Self { mailbox: Mailbox::in_words(words).expect("it is large enough"), _memory: memory })
    }

    pub fn exchange(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        // A relay that was killed may have left a message that is still being answered.
        self.wait()?;
        let mut buffer = [0; MESSAGE_BYTES];
        let mut reply = None;
        if self.mailbox.send(message).is_ok() {
            self.wait()?;
            reply = self.mailbox.collect(&mut buffer).and_then(Result::ok);
        }
        // A missing reply means that something else wrote to the link. Fail only this message.
        Ok(reply.map_or(vec![Refusal::Malformed.code()], Vec::from))
    }

    /// Polls until no message is waiting. Pauses grow with the wait, so a long wait costs little.
    fn wait(&self) -> io::Result<()> {
        let start = Instant::now();
        while self.mailbox.waiting().is_some() {
            if start.elapsed() > TIMEOUT {
                let message = "the TEE does not answer; was its image built with [linux]?";
                return Err(io::Error::other(message));
            }
            thread::sleep((start.elapsed() / 16).clamp(PAUSES[0], PAUSES[1]));
        }
        Ok(())
    }
}
