//! Debian's U-Boot runs the release's own script, and starts only what the owner's key has signed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hydra_tests::{Qemu, Secrets, Setup, in_checkout, tool};

use crate::rig::*;

/// What U-Boot's `reset` says.
const REFUSED: &str = "resetting ...";

/// What it says if it gets past the release's commands, where the prompt comes next.
const PROMPT: &str = "the commands have ended";

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// A release with a device, two signing keys, and U-Boot's device tree.
struct Factory(tempfile::TempDir);

impl Factory {
    fn new() -> Self {
        let factory = Self(provision(&Variant::small().build().unwrap()));
        for key in ["owner", "stranger"] {
            run(factory
                .command("openssl")
                .args(["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"])
                .args(["-keyout", &format!("{key}.key"), "-out", &format!("{key}.crt")]));
        }
        let mut qemu = Command::new(in_checkout("board").join(MACHINE.board).join("qemu.sh"));
        qemu.args(["none", "0", "-machine", "dumpdtb=control.dtb"]).current_dir(&factory.0);
        run(qemu.envs([("FIRMWARE", &*u_boot()), ("IDENTITY", ""), ("NETDEV", "user")]));
        fs::create_dir(factory.0.path().join("card")).unwrap();
        factory
    }

    fn command(&self, program: &str) -> Command {
        let mut command =
            if program == "hydra-image" { tool(program) } else { Command::new(program) };
        command.current_dir(&self.0);
        command
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn ram(&self) -> PathBuf {
        self.0.path().join("ram")
    }

    fn sign(&self, key: &str, more: &[&str]) -> Vec<u8> {
        run(self.command("hydra-image").args(["sign", "--release", ".", "--key", key]).args(more));
        self.read("release.itb")
    }

    /// Boots from a card with the identity and this FIT, or none if it is empty, by the release's commands.
    fn boot(&self, fit: &[u8], ready: &'static str) -> Qemu {
        let card = self.0.path().join("card");
        match fit {
            [] => fs::remove_file(card.join("release.itb")).unwrap(),
            _ => fs::write(card.join("release.itb"), fit).unwrap(),
        }
        self.run_script("verified.cmd", ready)
    }

    /// Has U-Boot run one of the release's scripts, with the identity and whatever else is on the card.
    fn run_script(&self, script: &str, ready: &'static str) -> Qemu {
        let _ = fs::remove_file(self.ram());
        let card = self.0.path().join("card");
        fs::write(card.join("identity.bin"), self.read("identity.bin")).unwrap();
        let commands = String::from_utf8(self.read(script)).unwrap().replace('\n', "; ");
        let commands = format!("virtio scan; {commands} echo {PROMPT}");
        run(self.command("fdtput").args([
            "-p",
            "-ts",
            "control.dtb",
            "/config",
            "bootcmd",
            &commands,
        ]));
        run(self.command("fdtput").args(["-ti", "control.dtb", "/config", "bootdelay", "0"]));

        let drive = format!("if=none,id=card,format=raw,readonly=on,file=fat:{}", card.display());
        let tree = self.0.path().join("control.dtb");
        let environment = vec![("FIRMWARE", u_boot().into()), ("IDENTITY", "".into())];
        let setup = Setup { environment, ready, counter: false, ..Setup::default() };
        let ram = self.ram();
        let setup = setup.with_ram_in(&ram).with(&[
            "-dtb",
            tree.to_str().unwrap(),
            "-drive",
            &drive,
            "-device",
            "virtio-blk-device,drive=card",
        ]);
        Qemu::boot(self.0.path(), &setup).unwrap()
    }

    /// The console of a boot that starts nothing and gives no prompt, up to U-Boot's next start.
    fn refusal(&self, fit: &[u8]) -> String {
        let mut qemu = self.boot(fit, REFUSED);
        qemu.wait_for("U-Boot 20").unwrap();
        let console = qemu.console();
        assert!(!console.contains("Starting kernel") && !console.contains(PROMPT), "{console}");
        console
    }

    /// The kernel of `release.itb` in U-Boot's older format, which has no signature.
    fn legacy_image(&self) -> Vec<u8> {
        run(self.command("dumpimage").args(["-T", "flat_dt", "-o", "kernel.bin", "release.itb"]));
        // It boots only with a device tree, which comes third, after any RAM disk.
        let parts = "kernel.bin:empty.dtb:empty.dtb";
        let address = format!("{:#x}", MACHINE.loader - 0x1000);
        run(self
            .command("mkimage")
            .args([
                "-A",
                MACHINE.architecture.u_boot_name(),
                "-O",
                "linux",
                "-T",
                "multi",
                "-C",
                "none",
            ])
            .args(["-a", &address, "-e", &address, "-d", parts, "legacy.img"]));
        self.read("legacy.img")
    }
}

fn u_boot() -> String {
    std::env::var("U_BOOT").expect("run these with `make test`")
}

fn is_trusted(qemu: &Qemu) -> bool {
    json_of(qemu.attest_command().args(["--json", "--timeout", "120"]))["verdict"] == "trusted"
}

/// `fit` with one bit changed, in the first place that holds these bytes of an ELF file's code.
fn with_changed(fit: &[u8], elf: &Path, symbol: &str) -> Vec<u8> {
    use object::{Object, ObjectSection, ObjectSymbol};
    let bytes = fs::read(elf).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let symbol = elf.symbol_by_name(symbol).unwrap();
    let section = elf.section_by_index(symbol.section_index().unwrap()).unwrap();
    let code = section.data_range(symbol.address(), 64).unwrap().unwrap();
    let mut fit = fit.to_vec();
    let at = fit.windows(code.len()).position(|window| window == code).unwrap();
    fit[at] ^= 1;
    fit
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn no_domain_can_reach_the_copies_of_the_key_that_booting_leaves() {
    let factory = Factory::new();
    let qemu = factory
        .boot(&factory.sign("owner.key", &["--control-tree", "control.dtb"]), "HYDRA is ready");
    assert!(is_trusted(&qemu));
    let key = hydra_files::key::load(&factory.0.path().join("device.key")).unwrap();
    let secrets = Secrets::new(key.expose());
    let dump = qemu.dump(&factory.ram()).unwrap();
    assert_eq!(secrets.leaks(&dump), [].into());
    let copies = secrets.plain_copies(&dump);
    let unmapped: Vec<_> = copies.iter().filter(|(_, at)| dump.users(*at).is_empty()).collect();
    println!("Halves of keys that no domain maps: {unmapped:x?}");
    assert!(copies.len() > unmapped.len(), "the search missed attest's own");
    assert!(
        unmapped.iter().all(|(_, at)| *at >> 12 != MACHINE.identity >> 12),
        "boot.identity is not wiped"
    );
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn the_plain_script_boots_the_bare_image_on_riscv64() {
    let factory = Factory::new();
    fs::write(factory.0.path().join("card/loader.img"), factory.read("loader.img")).unwrap();
    assert!(is_trusted(&factory.run_script("boot.cmd", "HYDRA is ready")));
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn only_the_signed_image_boots() {
    let factory = Factory::new();
    let strangers = factory.sign("stranger.key", &[]);
    let good = factory.sign("owner.key", &["--control-tree", "control.dtb"]);
    assert!(is_trusted(&factory.boot(&good, "HYDRA is ready")));

    let legacy = factory.legacy_image();
    let truncated = good[..good.len() / 2].to_vec();
    run(factory.command("fdtput").args(["-r", "release.itb", "/configurations/release/signature"]));
    let sdk = std::env::var("MICROKIT_SDK").unwrap();
    let kernel = Path::new(&sdk).join("board").join(MACHINE.board).join("release/elf/sel4.elf");
    let attest = hydra_tests::programs(MACHINE.board, "release").join("attest.elf");
    for (fit, why) in [
        (with_changed(&good, &kernel, "handleSyscall"), "Bad hash value"),
        (with_changed(&good, &attest, "notified"), "Bad hash value"),
        (factory.read("release.itb"), "Failed to verify required signature"),
        (strangers, "Failed to verify required signature"),
        (truncated, "Bad FIT"),
        (Vec::new(), "Failed to load 'release.itb'"),
    ] {
        let console = factory.refusal(&fit);
        assert!(console.contains(why), "{console}");
    }
    for other in [legacy, factory.read("loader.img")] {
        let console = factory.refusal(&other);
        let was_loaded = console.contains(&format!("{} bytes read", other.len()));
        assert!(was_loaded && !console.contains("Image"), "bootm was given it: {console}");
    }
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn signing_with_what_is_no_key_fails() {
    let factory = Factory::new();
    let output = factory
        .command("hydra-image")
        .args(["sign", "--release", ".", "--key", "owner.crt"])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("must be an RSA-2048 private key"));
    assert!(output.status.code() == Some(2) && !factory.0.path().join("release.itb").exists());
}

#[test]
#[ignore = "needs seL4 and U-Boot"]
fn a_key_that_no_device_can_check_is_refused_before_anything_is_written() {
    let factory = Factory::new();
    for (name, kind) in [
        ("4096", "rsa:4096"),
        ("3072", "rsa:3072"),
        ("2047", "rsa:2047"),
        ("curve", "ec -pkeyopt ec_paramgen_curve:P-256"),
        ("pss", "rsa-pss -pkeyopt rsa_keygen_bits:2048"),
    ] {
        let line = format!("req -x509 -nodes -subj /CN=test -newkey {kind}");
        let files = ["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")];
        run(factory.command("openssl").args(line.split(' ')).args(files));
    }
    // This key is of the right kind, but U-Boot would be given another's certificate.
    fs::write(factory.0.path().join("mixed.key"), factory.read("owner.key")).unwrap();
    fs::write(factory.0.path().join("mixed.crt"), factory.read("stranger.crt")).unwrap();
    let updatable = Variant::small().offering("update", "").build().unwrap();
    updatable.write(&factory.0.path().join("updatable")).unwrap();

    for release in [".", "updatable"] {
        let sign = |key: &str| {
            let line =
                format!("sign --release {release} --key {key}.key --control-tree control.dtb");
            factory.command("hydra-image").args(line.split(' ')).output().unwrap()
        };
        let files = || {
            [&format!("{release}/release.itb"), &format!("{release}/release.sig"), "control.dtb"]
                .map(|name| fs::read(factory.0.path().join(name)).ok())
        };
        assert!(sign("owner").status.success());
        let good = files();
        for key in ["4096", "3072", "2047", "curve", "pss", "mixed"] {
            let output = sign(key);
            let cause =
                if key == "mixed" { "is not the certificate" } else { "must be an RSA-2048" };
            assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
            assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{output:?}");
            assert!(files() == good, "{key} has changed a file of {release}");
        }
    }
}
