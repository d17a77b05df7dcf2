//! `make tee-demo`: Linux beside seL4 uses a key in the vault, and cannot get at it.

use std::path::Path;

use anyhow::{Result, ensure};
use hydra_rig::tee::{MODULE, RunningTee, Tee};

/// Runs the demo. The folder `built` must contain the kit and Linux.
pub fn run(built: &Path) -> Result<()> {
    let tee = Tee::new(built)?;
    println!("\n== One RISC-V machine in QEMU boots seL4 on one hart, and Debian's Linux on two");
    let mut machine = tee.boot()?;
    show(&mut machine, "uname -srm; nproc")?;

    println!("\n== Root reaches for seL4's memory, and then for its network card. Both FAULT");
    for address in ["0x80200000", "0x10001000"] {
        let (status, printed) = machine.run(&format!("devmem {address}"))?;
        print!("# devmem {address}\n{printed}");
        ensure!(status == 139, "expected a fault");
    }

    println!("\n== The vault gives random numbers, keeps data, and makes keys");
    show(&mut machine, "hydra-tee init && hydra-tee random 16")?;
    show(&mut machine, "echo flow=96 | hydra-tee put setting && hydra-tee get setting")?;
    show(
        &mut machine,
        "hydra-tee generate pump-7 && hydra-tee generate legacy --kind rsa2048 >/dev/null",
    )?;

    println!("\n== OpenSC tests the PKCS #11 token");
    let test = format!("pkcs11-tool --module {MODULE} --login --pin env:HYDRA_PIN --test");
    ensure!(show(&mut machine, &test)?.contains("No errors"), "expected no errors");

    println!("\n== After a power cut, all is still there");
    drop(machine);
    let mut machine = tee.boot()?;
    show(&mut machine, "hydra-tee list && hydra-tee get setting | grep flow=96")?;

    println!("\n== OpenSSL logs in to a TLS server with the key pump-7");
    show(&mut machine, "tls-example pump-7")?;

    println!("\n== The verifier attests seL4 while Linux runs, and says that Linux is left out");
    let verdict = machine.qemu.attest_command().args(["--timeout", "60"]).output()?;
    let text = String::from_utf8_lossy(&verdict.stdout);
    print!("{text}");
    let leaves_linux_out = text.contains("everything of Linux");
    ensure!(verdict.status.success() && leaves_linux_out, "expected `trusted`, without Linux");

    println!("\n== The vault's evidence shows a third party that the key was made in it");
    ensure!(
        tee.appraisal(&mut machine, "pump-7")?.status()?.success(),
        "expected trusted evidence"
    );
    Ok(())
}

/// Prints a line of Linux's shell, runs it, and prints and returns its output.
fn show(machine: &mut RunningTee, line: &str) -> Result<String> {
    println!("# {line}");
    machine.ok(line).inspect(|printed| print!("{printed}"))
}
