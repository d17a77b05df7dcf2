//! Signs releases and makes a device's card, with the real commands.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use hydra_builder::Release;
use tempfile::TempDir;

use crate::{Qemu, Setup, identity, stdout_of, tool};

/// A folder with the release key `owner`, a folder for each release, and one device's `card.img`.
pub struct UpdateRig(TempDir);

impl UpdateRig {
    /// Creates the folder, with nothing in it but the release key.
    pub fn new() -> Result<Self> {
        let update_rig = Self(tempfile::tempdir()?);
        update_rig.make_key("owner").map(|()| update_rig)
    }

    /// Creates the folder, and a device whose card has `release` as version 1. The files of both
    /// are in `v1`.
    pub fn with_device(release: &Release) -> Result<Self> {
        let update_rig = Self::new()?;
        release.write_device(&identity(), &update_rig.path("v1"))?;
        update_rig.sign("v1", "owner", 1)?;
        update_rig.make_card("v1", "v1").map(|()| update_rig)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes `NAME.key` and `NAME.crt`.
    pub fn make_key(&self, name: &str) -> Result<()> {
        let line = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test";
        self.run(Command::new("openssl"), &format!("{line} -keyout {name}.key -out {name}.crt"))
    }

    /// Writes a release to the folder `vVERSION`, signs it, and returns that folder.
    pub fn publish(&self, release: &Release, version: u64) -> Result<PathBuf> {
        let name = format!("v{version}");
        release.write(&self.path(&name))?;
        self.sign(&name, "owner", version).map(|()| self.path(&name))
    }

    /// Signs the release in a folder.
    pub fn sign(&self, folder: &str, key: &str, version: u64) -> Result<()> {
        let line = format!("sign --release {folder} --key {key}.key --version {version}");
        self.run(tool("hydra-image"), &line)
    }

    /// Makes the card, from the folders of a release and of a device.
    pub fn make_card(&self, release: &str, device: &str) -> Result<()> {
        self.write_card(release, device, "card.img".as_ref())
    }

    /// Acts like [`Self::make_card`], on another file.
    pub fn write_card(&self, release: &str, device: &str, card: &Path) -> Result<()> {
        let from = format!("--release {release} --device {device}/device.toml");
        let line = format!("card {from} --certificate owner.crt --card {}", card.display());
        self.run(tool("hydra-image"), &line)
    }

    /// Boots Debian's U-Boot, which starts the release that the card selects.
    pub fn boot(&self, setup: Setup) -> Result<Qemu> {
        self.boot_from(stock_u_boot()?, setup)
    }

    /// Boots the U-Boot in this file, with only the disks that `setup` names.
    pub fn boot_without_card(&self, u_boot: PathBuf, mut setup: Setup) -> Result<Qemu> {
        setup.environment.extend([("FIRMWARE", u_boot), ("IDENTITY", "".into())]);
        Qemu::boot(&self.path("v1"), &setup)
    }

    /// Boots a copy of Debian's U-Boot that lacks these commands, as some boards' builds do.
    pub fn boot_without(&self, commands: &[&str], setup: Setup) -> Result<Qemu> {
        let mut u_boot = std::fs::read(stock_u_boot()?)?;
        for name in commands.iter().map(|command| format!("{command}\0")) {
            while let Some(at) = u_boot.windows(name.len()).position(|it| it == name.as_bytes()) {
                u_boot[at] = b'_';
            }
        }
        std::fs::write(self.path("u-boot.bin"), u_boot)?;
        self.boot_from(self.path("u-boot.bin"), setup)
    }

    /// Boots the U-Boot in this file, with the card.
    pub fn boot_from(&self, u_boot: PathBuf, mut setup: Setup) -> Result<Qemu> {
        setup.environment.push(("COUNTER", self.path("card.img")));
        self.boot_without_card(u_boot, setup)
    }

    /// Boots `v1` without U-Boot, with the card attached. This is quicker, but starts no trial.
    pub fn boot_directly(&self, mut setup: Setup) -> Result<Qemu> {
        setup.environment.push(("COUNTER", self.path("card.img")));
        Qemu::boot(&self.path("v1"), &setup)
    }

    fn run(&self, mut command: Command, line: &str) -> Result<()> {
        stdout_of(command.current_dir(&self.0).args(line.split(' '))).map(drop)
    }
}

/// Returns Debian 13's U-Boot for AArch64, which can draw a seed.
pub fn recent_u_boot() -> PathBuf {
    std::env::var_os("RECENT_U_BOOT").unwrap_or_default().into()
}

pub fn stock_u_boot() -> Result<PathBuf> {
    std::env::var_os("STOCK_U_BOOT").map(Into::into).context("run this through make")
}
