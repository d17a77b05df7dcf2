//! Builds all that runs beside seL4 in `docs/guides/linux.md`: Debian's OpenSBI and kernel, both
//! device trees, and an initramfs with the PKCS #11 module, `hydra-tee`, OpenSSL and OpenSC.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::host::{Profile, cargo};
use crate::settings::{Board, has_program, in_cache, names_in};
use crate::{arch, setup};

const TARGET: &str = "riscv64gc-unknown-linux-gnu";
const LINKER: &str = "riscv64-linux-gnu-gcc";
const LIBRARIES: &str = "usr/lib/riscv64-linux-gnu";

/// The first entry is apt's pattern for whichever kernel is Debian's latest.
const PACKAGES: &str = "?reverse-depends(?exact-name(linux-image-riscv64)) opensbi busybox-static \
    libc6 libgcc-s1 openssl libssl3t64 openssl-provider-legacy pkcs11-provider zlib1g libzstd1 \
    opensc opensc-pkcs11 libeac3 libglib2.0-0t64 libatomic1 libblkid1 libffi8 libmount1 \
    libpcre2-8-0 libselinux1 libsofthsm2 libsqlite3-0 libstdc++6";

/// The low word of the address at which the initramfs is loaded, as `linux.dts` has it.
const INITRAMFS_START: usize = 0x0800_0000;

pub const TOOLS: &str = "cpio device-tree-compiler gcc-riscv64-linux-gnu libc6-dev-riscv64-cross";

/// Returns whether apt and the packages in [`TOOLS`] are installed.
pub fn has_tools(sh: &Shell) -> bool {
    // The compiler prints a whole path only for a file that it has.
    let has_libc =
        cmd!(sh, "{LINKER} -print-file-name=crti.o").read().is_ok_and(|path| path.contains('/'));
    has_libc && ["apt-get", "cpio", "dtc"].into_iter().all(has_program)
}

/// Fills `folder`. `for_tests` adds `tests/guest`, and SoftHSM to compare with.
pub fn build(folder: &Path, for_tests: bool, profile: Profile) -> Result<()> {
    let sh = Board::virt(&arch::RISCV64)?.shell()?;
    ensure!(has_tools(&sh), "Linux WAS NOT BUILT. Run: sudo apt-get install {TOOLS}");
    setup::need_rust_target(&sh, TARGET)?;
    println!("Building Linux's side");
    let out = sh.create_dir(folder)?;

    let debian = in_cache("debian-13-riscv64");
    let packages = PACKAGES.split(' ');
    cmd!(sh, "scripts/unpack-debian.sh {debian} trixie riscv64 {packages...}").quiet().run().context(
        "Linux WAS NOT BUILT: Debian 13's packages could not be had. That takes debian-archive-keyring and the network",
    )?;
    cargo(&sh, "build")
        .args(["--quiet", "--profile", profile.name(), "--package=hydra-pkcs11"])
        .args(["--target", TARGET, "--target-dir=target"])
        .args(for_tests.then_some("--package=hydra-guest"))
        .env("CARGO_TARGET_RISCV64GC_UNKNOWN_LINUX_GNU_LINKER", LINKER)
        .env("CARGO_TARGET_RISCV64GC_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-Cstrip=symbols")
        .run()?;

    let built = format!("target/{TARGET}/{}", profile.name());
    let initramfs = pack_initramfs(&sh, &debian, &built, &out.join("root"), for_tests)?;
    sh.write_file(out.join("initramfs.cpio"), &initramfs)?;
    let kernel =
        names_in(debian.join("boot")).into_iter().find(|name| name.starts_with("vmlinux-"));
    sh.copy_file(
        debian.join("boot").join(kernel.context("Debian's package has no kernel")?),
        out.join("vmlinux"),
    )?;
    sh.copy_file(
        debian.join(LIBRARIES).join("opensbi/generic/fw_dynamic.bin"),
        out.join("opensbi.bin"),
    )?;
    for tree in ["opensbi", "linux"] {
        cmd!(sh, "dtc -q -O dtb -o {out}/{tree}.dtb board/qemu_virt_riscv64/linux/{tree}.dts")
            .quiet()
            .run()?;
    }
    let end = (INITRAMFS_START + initramfs.len()).to_string();
    Ok(cmd!(sh, "fdtput {out}/linux.dtb /chosen linux,initrd-end 1 {end}").quiet().run()?)
}

/// Lays the guest's files out under `root`, and returns them as a cpio archive.
fn pack_initramfs(
    sh: &Shell,
    debian: &Path,
    built: &str,
    root: &Path,
    for_tests: bool,
) -> Result<Vec<u8>> {
    sh.remove_path(root)?;
    for folder in [LIBRARIES, "usr/bin", "etc", "dev", "proc", "sys", "tmp"] {
        sh.create_dir(root.join(folder))?;
    }
    symlink("usr/bin", root.join("bin"))?;
    symlink("usr/lib", root.join("lib"))?;

    let is_wanted = |name: &String| {
        name.contains(".so") || name == "ossl-modules" || (for_tests && name == "softhsm")
    };
    let mut from_debian =
        Vec::from(["busybox", "openssl", "pkcs11-tool"].map(|name| format!("usr/bin/{name}")));
    for folder in ["usr/lib", LIBRARIES] {
        from_debian.extend(
            names_in(debian.join(folder))
                .into_iter()
                .filter(is_wanted)
                .map(|name| format!("{folder}/{name}")),
        );
    }
    cmd!(sh, "env -C {debian} cp -a --parents {from_debian...} {root}").quiet().run()?;

    let guest = for_tests.then(|| format!("{built}/hydra-guest"));
    cmd!(sh, "cp {built}/hydra-tee {guest...} linux/guest/tls-example {root}/usr/bin")
        .quiet()
        .run()?;
    sh.copy_file(format!("{built}/libhydra_pkcs11.so"), root.join("usr/lib"))?;
    sh.copy_file("linux/guest/init", root)?;
    sh.copy_file("linux/guest/openssl.cnf", root.join("etc"))?;

    let _in_root = sh.push_dir(root);
    let files = cmd!(sh, "find .").read()?;
    Ok(cmd!(sh, "cpio --quiet --create --format newc --owner 0:0")
        .stdin(files + "\n")
        .output()?
        .stdout)
}
