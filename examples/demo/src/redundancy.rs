//! `make redundancy-demo`: one flipped bit makes a gateway leak, unless it has copies.

use std::path::Path;

use anyhow::{Result, ensure};
use hydra_rig::gateway::{Counts, Gateway, Options, Running};

/// Runs the demo. The folder `built` must contain the kit.
pub fn run(built: &Path) -> Result<()> {
    let build = |copies: usize| Gateway::new(&built.join("kit"), Options::with_copies(copies));
    println!(
        "\n== A gateway on seL4 in QEMU encrypts a packet about every millisecond. One bit of its routes is flipped"
    );
    let gateway = build(1)?;
    let running = gateway.boot()?;
    let (_, after) = flip_and_watch(&running, 0)?;
    ensure!(after.leaked > 0 && running.overheard()?.starts_with(b"ATTACK"), "expected a leak");
    println!("It LEAKS, and nothing has noticed.");
    drop(running);

    println!("\n== The same program as two copies. The same bit is flipped in the second");
    let gateway = build(2)?;
    let running = gateway.boot()?;
    let (_, after) = flip_and_watch(&running, 1)?;
    let is_silent = running.after(100)?.encrypted == after.encrypted;
    ensure!(after.wrong == 0 && is_silent, "expected silence");
    println!("It has STOPPED, before any wrong byte left.");
    show_verdict(&running, "it is STOPPED")?;
    drop(running);

    println!("\n== As three copies. The bit is flipped in each in turn");
    let gateway = build(3)?;
    let running = gateway.boot()?;
    running.serves(10)?;
    let usual = rate(&running.after(1)?, &running.after(200)?);
    for copy in 0..3 {
        let (before, after) = flip_and_watch(&running, copy)?;
        // Each reading of the counts moves the guest's clock on, by up to one packet's time.
        let unbroken = rate(&before, &after) > 0.97 * usual;
        ensure!(after.wrong == 0 && unbroken, "expected unbroken service");
    }
    println!("It SERVES on, at its usual rate.");
    show_verdict(&running, "3 faults in gateway since boot; 3 of its 3 copies serve")
}

/// Returns the packets encrypted per millisecond.
fn rate(before: &Counts, after: &Counts) -> f64 {
    (after.encrypted - before.encrypted) as f64 / (after.milliseconds - before.milliseconds) as f64
}

fn flip_and_watch(running: &Running, copy: usize) -> Result<(Counts, Counts)> {
    running.serves(10)?;
    let before = running.flip_route(copy)?;
    let after = running.after(200)?;
    println!(
        "In {} ms: {} packets encrypted, {} in plain text. The last on the wire: {}",
        after.milliseconds - before.milliseconds,
        after.encrypted - before.encrypted,
        after.leaked,
        running.overheard()?[..16].escape_ascii()
    );
    Ok((before, after))
}

fn show_verdict(running: &Running, expected: &str) -> Result<()> {
    let output = running.qemu.attest_command().args(["--timeout", "60"]).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let hardware = text.lines().skip_while(|line| !line.trim_start().starts_with("hardware"));
    println!("$ hydra-verifier attest");
    text.lines().take(1).chain(["  …"]).chain(hardware).for_each(|line| println!("{line}"));
    let is_expected = text.contains(expected) && text.contains("in routes");
    ensure!(output.status.success() && is_expected, "expected a report with `{expected}`");
    Ok(())
}
