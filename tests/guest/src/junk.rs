//! Plays a root user who writes junk to the link, the memory that Linux shares with seL4.
#![allow(unsafe_code, reason = "maps the link")]

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use anyhow::Result;
use hydra_vault_client::{MAILBOX_BYTES, Mailbox};
use rustix::mm::{MapFlags, ProtFlags, mmap};

/// Sends nearly valid messages, and changes words of the link while the PKCS #11 token reads them.
pub fn flood(address: u64, seconds: u64) -> Result<()> {
    let memory = File::options().read(true).write(true).open("/dev/mem")?;
    let rights = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: The mapping is new and is never undone, and it is reached only as atomics.
    let words: &[AtomicU64] = unsafe {
        let start =
            mmap(ptr::null_mut(), MAILBOX_BYTES, rights, MapFlags::SHARED, &memory, address)?;
        slice::from_raw_parts(start.cast(), MAILBOX_BYTES / 8)
    };
    let link = Mailbox::in_words(words).expect("it is large enough");
    let start = Instant::now();
    let mut sent = 0_u64;
    let mut random = fastrand::Rng::with_seed(1);
    while start.elapsed() < Duration::from_secs(seconds) {
        let mut message = Vec::from_iter(
            (0..random.usize(2..200)).map(|_| random.u8(..) >> random.u8(..8) >> random.u8(..8)),
        );
        message[0] = 1;
        message[1] = random.u8(..17);
        if link.send(&message).is_ok() {
            sent += 1;
            if sent == 500 {
                println!("flooding");
            }
        } else if random.u8(..) == 0 {
            words[random.usize(..40)].store(random.u64(..) >> random.u8(..64), Ordering::Relaxed);
        }
    }
    Ok(())
}
