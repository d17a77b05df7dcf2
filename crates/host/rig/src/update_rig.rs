//! Signs releases and makes a device's card, with the real commands.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hydra_builder::Release;
use tempfile::TempDir;

use crate::{Qemu, Setup, identity, tool};

/// A folder with the release key `owner`, a folder for each release, and one device's `card.img`.
pub struct UpdateRig(TempDir);

impl UpdateRig {
    /// One with nothing but the key.
    pub fn new() -> Result<Self> {
        let update_rig = Self(tempfile::tempdir()?);
        update_rig.make_key("owner").map(|()| update_rig)
    }

    /// One whose device has this release on its card, as version 1. Both are in the folder `v1`.
    pub fn with_device(release: &Release) -> Result<Self> {
        let update_rig = Self::new()?;
        release.write_device(&identity(), &update_rig.path("v1"))?;
        update_rig.sign("v1", "owner", 1)?;
        update_rig.make_card("v1", "v1").map(|()| update_rig)
    }

    /// A file in it.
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
        let from = format!("--release {release} --device {device}/device.toml");
        self.run(
            tool("hydra-image"),
            &format!("card {from} --certificate owner.crt --card card.img"),
        )
    }

    /// Has Debian's U-Boot start whatever the card says.
    pub fn boot(&self, mut setup: Setup) -> Result<Qemu> {
        let u_boot = std::env::var_os("STOCK_U_BOOT").context("run this through make")?;
        setup.environment.extend([("FIRMWARE", u_boot.into()), ("IDENTITY", "".into())]);
        self.boot_first_release(setup)
    }

    /// Has QEMU start `v1` itself, with the card attached. That is quicker, and no trial ever starts.
    pub fn boot_first_release(&self, mut setup: Setup) -> Result<Qemu> {
        setup.environment.push(("COUNTER", self.path("card.img")));
        Qemu::boot(&self.path("v1"), &setup)
    }

    fn run(&self, mut command: Command, line: &str) -> Result<()> {
        let output = command.current_dir(&self.0).args(line.split(' ')).output()?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}
