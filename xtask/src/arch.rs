//! What the build and the tests need to know of each architecture.

pub struct Architecture {
    /// The name that a `board.toml` uses.
    pub name: &'static str,
    /// The name by which a test says that it needs this architecture.
    pub title: &'static str,
    pub rust_target: &'static str,
    /// The Debian package that has its QEMU.
    pub qemu_package: &'static str,
    /// Debian's U-Boot for QEMU, which can boot a card.
    pub stock_u_boot: &'static str,
    /// Whether that U-Boot can also check RSA signatures.
    pub stock_u_boot_has_rsa: bool,
    /// The Debian suite and architecture whose OpenSSL `make bench` compares with.
    pub openssl_from: [&'static str; 2],
    /// The tests also run attest with each of these extensions.
    pub tested_extensions: &'static [&'static str],
    /// The lints check the MACs with each of these extensions.
    pub linted_extensions: &'static [&'static str],
    /// The families of boards, which are the features of `hydra-drivers`.
    pub families: &'static [&'static str],
    /// The physical boards whose domains the tests need.
    pub tested_boards: &'static [&'static str],
    /// The folder under `HYDRA_THIRD_PARTY` that has the systems for this architecture.
    pub third_party: &'static str,
}

pub static AARCH64: Architecture = Architecture {
    name: "aarch64",
    title: "AArch64",
    rust_target: "aarch64-unknown-none",
    qemu_package: "qemu-system-arm",
    stock_u_boot: "/usr/lib/u-boot/qemu_arm64/u-boot.bin",
    stock_u_boot_has_rsa: true,
    openssl_from: ["bookworm", "arm64"],
    tested_extensions: &[],
    linted_extensions: &["aes"],
    families: &["virt", "imx8m", "meson", "generic"],
    tested_boards: &["imx8mp_evk", "odroidc4"],
    third_party: "",
};

pub static RISCV64: Architecture = Architecture {
    name: "riscv64",
    title: "RISC-V",
    rust_target: "riscv64gc-unknown-none-elf",
    qemu_package: "qemu-system-misc",
    stock_u_boot: "/usr/lib/u-boot/qemu-riscv64_smode/u-boot.bin",
    stock_u_boot_has_rsa: false,
    openssl_from: ["sid", "riscv64"],
    tested_extensions: &["zbb", "zknh"],
    linted_extensions: &["zbb", "zknh"],
    families: &["virt-riscv", "jh7110", "generic"],
    tested_boards: &["star64"],
    third_party: "riscv64",
};

pub static ALL: [&Architecture; 2] = [&AARCH64, &RISCV64];

impl Architecture {
    /// The name of its board in QEMU.
    pub fn virt(&self) -> String {
        format!("qemu_virt_{}", self.name)
    }

    pub fn qemu(&self) -> String {
        format!("qemu-system-{}", self.name)
    }
}
