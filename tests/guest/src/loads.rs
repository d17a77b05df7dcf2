//! Measures Linux's throughput at three kinds of work.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use sha2::{Digest, Sha256};

const BLOCK: usize = 32 << 10;

/// Prints each load's name and its KiB a second.
pub fn measure() -> Result<()> {
    let mut block = [1; BLOCK];
    let mut memory = vec![1_u8; 16 << 20];
    report("hashing", || Ok(_ = black_box(Sha256::digest(black_box(&block)))))?;
    let mut places = (0..memory.len() / 2).step_by(BLOCK).cycle();
    report("copying memory", || {
        let at = places.next().unwrap_or(0);
        let half = memory.len() / 2;
        black_box(&mut memory).copy_within(at..at + BLOCK, half + at);
        Ok(())
    })?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (mut far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    report("TCP on loopback", || near.write_all(&block).and_then(|()| far.read_exact(&mut block)))
}

fn report(name: &str, mut one_block: impl FnMut() -> io::Result<()>) -> Result<()> {
    let start = Instant::now();
    let mut blocks = 0;
    while start.elapsed() < Duration::from_millis(150) {
        one_block()?;
        blocks += 1;
    }
    println!("{name}={}", (blocks * BLOCK / 1024) as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
