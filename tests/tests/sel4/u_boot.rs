//! Debian's U-Boot runs the release's own script, and starts only what the owner's key has signed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hydra_tests::{Secrets, UpdateRig, in_checkout, kernel_elf};

use crate::rig::*;

/// What U-Boot's `reset` says.
const REFUSED: &str = "resetting ...";

/// What U-Boot prints if it gets past the release's commands, after which it would give a prompt.
const PROMPT: &str = "the commands have ended";

/// A folder with a release, a device, two signing keys, and U-Boot's device tree.
struct BootRig(tempfile::TempDir);

impl BootRig {
    fn new() -> Self {
        let rig = Self(provision(&Variant::small().build().unwrap()));
        for key in ["owner", "stranger"] {
            rig.make_key(key, "rsa:2048");
        }
        let mut qemu = Command::new(in_checkout("board").join(MACHINE.board).join("qemu.sh"));
        qemu.args(["none", "0", "-machine", "dumpdtb=control.dtb"]).current_dir(&rig.0);
        succeeds(qemu.envs([("FIRMWARE", &*u_boot()), ("IDENTITY", ""), ("NETDEV", "user")]));
        fs::create_dir(rig.path("card")).unwrap();
        rig
    }

    fn command(&self, program: &str) -> Command {
        let mut command =
            if program == "hydra-image" { tool(program) } else { Command::new(program) };
        command.current_dir(&self.0);
        command
    }

    /// Runs a program that must succeed, with the words of `line` as its arguments.
    fn run(&self, program: &str, line: &str) {
        succeeds(self.command(program).args(line.split(' ')));
    }

    fn make_key(&self, name: &str, kind: &str) {
        let files = format!("-keyout {name}.key -out {name}.crt");
        self.run("openssl", &format!("req -x509 -nodes -subj /CN=test -newkey {kind} {files}"));
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn sign(&self, key: &str, more: &[&str]) -> Vec<u8> {
        let sign = ["sign", "--release", ".", "--key", key];
        succeeds(self.command("hydra-image").args(sign).args(more));
        self.read("release.itb")
    }

    /// Boots by the release's script, from a card with the identity and this FIT image. If `fit` is
    /// empty, the card has no image.
    fn boot(&self, fit: &[u8], ready: &'static str) -> Qemu {
        let card = self.path("card");
        match fit {
            [] => fs::remove_file(card.join("release.itb")).unwrap(),
            _ => fs::write(card.join("release.itb"), fit).unwrap(),
        }
        self.run_script("verified.cmd", ready)
    }

    /// Makes a script U-Boot's own boot command, as `docs/guides/verified-boot.md` says.
    fn set_boot_command(&self, script: &str) {
        let commands = String::from_utf8(self.read(script)).unwrap().replace('\n', "; ");
        let commands = format!("virtio scan; {commands} echo {PROMPT}");
        let set_bootcmd = ["-p", "-ts", "control.dtb", "/config", "bootcmd", &commands];
        succeeds(self.command("fdtput").args(set_bootcmd));
        self.run("fdtput", "-ti control.dtb /config bootdelay 0");
    }

    /// Has U-Boot run one of the release's scripts, with the identity and whatever else is on the card.
    fn run_script(&self, script: &str, ready: &'static str) -> Qemu {
        self.run_script_with(script, Setup { ready, ..Setup::default() })
    }

    fn run_script_with(&self, script: &str, setup: Setup) -> Qemu {
        let _ = fs::remove_file(self.path("ram"));
        let card = self.path("card");
        fs::write(card.join("identity.bin"), self.read("identity.bin")).unwrap();
        self.set_boot_command(script);

        let drive = format!("if=none,id=card,format=raw,readonly=on,file=fat:{}", card.display());
        let tree = self.path("control.dtb");
        let environment = vec![("FIRMWARE", u_boot().into()), ("IDENTITY", "".into())];
        let setup = Setup { environment, counter: false, ..setup };
        let setup = setup.with_ram_in(&self.path("ram")).with(&["-dtb", tree.to_str().unwrap()]);
        let setup = setup.with(&["-drive", &drive, "-device", "virtio-blk-device,drive=card"]);
        Qemu::boot(self.0.path(), &setup).unwrap()
    }

    /// Asserts that U-Boot starts nothing and gives no prompt. Returns the console up to its next
    /// start.
    fn refusal(&self, fit: &[u8]) -> String {
        let mut qemu = self.boot(fit, REFUSED);
        qemu.wait_for("U-Boot 20").unwrap();
        let console = qemu.console();
        assert!(!console.contains("Starting kernel") && !console.contains(PROMPT), "{console}");
        console
    }

    /// Repacks the kernel of `release.itb` in U-Boot's older format, which has no signature.
    fn legacy_image(&self) -> Vec<u8> {
        self.run("dumpimage", "-T flat_dt -o kernel.bin release.itb");
        // U-Boot starts such an image only with a device tree, which comes third, after a RAM disk.
        let parts = "kernel.bin:empty.dtb:empty.dtb";
        let kind = format!("-A {} -O linux -T multi -C none", MACHINE.architecture.u_boot_name());
        let at = MACHINE.loader - 0x1000;
        self.run("mkimage", &format!("{kind} -a {at:#x} -e {at:#x} -d {parts} legacy.img"));
        self.read("legacy.img")
    }
}

fn u_boot() -> String {
    std::env::var("U_BOOT").expect("run these with `make test`")
}

fn is_trusted(qemu: &Qemu) -> bool {
    attest(qemu)["verdict"] == "trusted"
}

/// Returns `fit` with one bit changed, in the code of the function `symbol` of an ELF file.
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
#[ignore = "needs seL4 and U-Boot with RSA"]
fn no_domain_can_reach_the_copies_of_the_key_that_booting_leaves() {
    let rig = BootRig::new();
    let qemu =
        rig.boot(&rig.sign("owner.key", &["--control-tree", "control.dtb"]), "HYDRA is ready");
    assert!(is_trusted(&qemu));
    let key = hydra_files::key::load(&rig.path("device.key")).unwrap();
    let secrets = Secrets::new(key.expose());
    let dump = qemu.dump(&rig.path("ram")).unwrap();
    assert_eq!(secrets.leaks(&dump), [].into());
    let copies = secrets.plain_copies(&dump);
    let unmapped: Vec<_> = copies.iter().filter(|(_, at)| dump.users(*at).is_empty()).collect();
    println!("Halves of keys that no domain maps: {unmapped:x?}");
    assert!(copies.len() > unmapped.len(), "the search missed attest's own");
    let is_wiped = unmapped.iter().all(|(_, at)| *at >> 12 != MACHINE.identity >> 12);
    assert!(is_wiped, "boot.identity is not wiped");
}

#[test]
#[ignore = "needs seL4 and U-Boot with RSA"]
fn the_plain_script_boots_the_bare_image() {
    let rig = BootRig::new();
    fs::write(rig.path("card/loader.img"), rig.read("loader.img")).unwrap();
    assert!(is_trusted(&rig.run_script("boot.cmd", "HYDRA is ready")));
}

#[test]
#[ignore = "needs seL4 and U-Boot with RSA"]
fn the_script_for_slots_also_works_as_one_line() {
    let update_rig = UpdateRig::with_device(&vault_release("update", 20)).unwrap();
    let rig = BootRig::new();
    fs::copy(update_rig.path("v1/slots.cmd"), rig.path("slots.cmd")).unwrap();
    rig.set_boot_command("slots.cmd");
    let setup = Setup::default().with(&["-dtb", rig.path("control.dtb").to_str().unwrap()]);
    let qemu = update_rig.boot(setup).unwrap();
    assert!(is_trusted(&qemu) && !qemu.console().contains("boot.scr"), "{}", qemu.console());
}

#[test]
#[ignore = "needs seL4 and U-Boot with RSA"]
fn no_boards_script_waits_long_for_a_dhcp_server() {
    let rig = BootRig::new();
    let mut scripts = BTreeSet::new();
    for folder in fs::read_dir(in_checkout("board")).unwrap() {
        let board = fs::read_to_string(folder.unwrap().path().join("board.toml")).unwrap();
        let board: toml::Table = board.parse().unwrap();
        let commands = board["boot"].get("prepare").and_then(toml::Value::as_array).into_iter();
        let commands = commands.flatten().map(|command| command.as_str().unwrap());
        // QEMU has only one port, so the commands that choose one are left out.
        let commands = commands.filter(|command| !command.starts_with("setenv eth"));
        scripts.insert(String::from_iter(commands.flat_map(|command| [command, "\n"])));
    }
    scripts.retain(|script| script.contains("dhcp"));
    assert!(!scripts.is_empty());
    for script in scripts {
        fs::write(rig.path("prepare.cmd"), script).unwrap();
        let deaf = hydra_tests::udp_socket().unwrap();
        let netdev = format!("socket,udp={},localaddr=127.0.0.1:0", deaf.local_addr().unwrap());
        let setup = Setup { netdev: Some(netdev), ready: PROMPT, ..Setup::default() };
        let console = rig.run_script_with("prepare.cmd", setup).console();
        // By default U-Boot asks 17 times.
        assert!((1..=4).contains(&console.matches("BOOTP broadcast").count()), "{console}");
    }
}

#[test]
#[ignore = "needs seL4 and U-Boot with RSA"]
fn only_the_signed_image_boots() {
    let rig = BootRig::new();
    let signed_by_another = rig.sign("stranger.key", &[]);
    let good = rig.sign("owner.key", &["--control-tree", "control.dtb"]);
    assert!(is_trusted(&rig.boot(&good, "HYDRA is ready")));

    let legacy = rig.legacy_image();
    let truncated = good[..good.len() / 2].to_vec();
    rig.run("fdtput", "-r release.itb /configurations/release/signature");
    let kernel = kernel_elf().unwrap();
    let attest = hydra_tests::programs(MACHINE.board, "release").join("attest.elf");
    for (fit, why) in [
        (with_changed(&good, &kernel, "handleSyscall"), "Bad hash value"),
        (with_changed(&good, &attest, "notified"), "Bad hash value"),
        (rig.read("release.itb"), "Failed to verify required signature"),
        (signed_by_another, "Failed to verify required signature"),
        (truncated, "Bad FIT"),
        (Vec::new(), "Failed to load 'release.itb'"),
    ] {
        let console = rig.refusal(&fit);
        assert!(console.contains(why), "{console}");
    }
    for other in [legacy, rig.read("loader.img")] {
        let console = rig.refusal(&other);
        let was_loaded = console.contains(&format!("{} bytes read", other.len()));
        assert!(was_loaded && !console.contains("Image"), "bootm was given it: {console}");
    }
}

#[test]
#[ignore = "needs seL4 and U-Boot with RSA"]
fn signing_with_what_is_no_key_fails() {
    let rig = BootRig::new();
    let sign = ["sign", "--release", ".", "--key", "owner.crt"];
    let output = rig.command("hydra-image").args(sign).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("must be an RSA-2048 private key"));
    assert!(output.status.code() == Some(2) && !rig.path("release.itb").exists());
}

#[test]
#[ignore = "needs seL4 and U-Boot with RSA"]
fn a_key_that_no_device_can_check_is_refused_before_anything_is_written() {
    let rig = BootRig::new();
    for (name, kind) in [
        ("4096", "rsa:4096"),
        ("3072", "rsa:3072"),
        ("2047", "rsa:2047"),
        ("curve", "ec -pkeyopt ec_paramgen_curve:P-256"),
        ("pss", "rsa-pss -pkeyopt rsa_keygen_bits:2048"),
    ] {
        rig.make_key(name, kind);
    }
    // This key is of the right kind, but U-Boot would be given another's certificate.
    fs::write(rig.path("mixed.key"), rig.read("owner.key")).unwrap();
    fs::write(rig.path("mixed.crt"), rig.read("stranger.crt")).unwrap();
    let updatable = Variant::small().offering("update", "").build().unwrap();
    updatable.write(&rig.path("updatable")).unwrap();

    for release in [".", "updatable"] {
        let sign = |key: &str| {
            let line =
                format!("sign --release {release} --key {key}.key --control-tree control.dtb");
            rig.command("hydra-image").args(line.split(' ')).output().unwrap()
        };
        let files = || {
            [&format!("{release}/release.itb"), &format!("{release}/release.sig"), "control.dtb"]
                .map(|name| fs::read(rig.path(name)).ok())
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
