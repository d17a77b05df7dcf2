//! Wraps a release in a signed FIT, with U-Boot's `mkimage`, and signs that for devices to take as an update.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_files::{Package, Reference, Visibility};
use hydra_protocol::Service;
use hydra_recovery::card::SLOT_BYTES;
use hydra_recovery::signed::{HEADER, Manifest};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::release_key::sign_manifest;
use super::scripts::Scripts;
use crate::arch::LINUX_HEADER;
use crate::board::Board;

/// What to sign, and with what.
#[derive(Args)]
pub struct Signing {
    /// The release's folder. The result goes there, as release.itb
    #[arg(long, value_name = "FOLDER")]
    pub release: PathBuf,
    /// An RSA-2048 private key in PEM, with its certificate beside it as .crt
    #[arg(long, value_name = "FILE")]
    pub key: PathBuf,
    /// U-Boot's own device tree, to add the public key to and make it required
    #[arg(long, value_name = "FILE")]
    pub control_tree: Option<PathBuf>,
}

impl Signing {
    /// Signs, and returns the FIT's path.
    pub fn run(&self) -> Result<PathBuf> {
        let board = Board::load(&self.release)?;
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        // Links with fixed names keep the user's paths out of the source, and mkimage's shell.
        let mut inputs =
            vec![("empty.dtb", self.release.join("empty.dtb")), ("hydra.key", self.key.clone())];
        let mut command = Command::new("mkimage");
        command.current_dir(&scratch).args(["-f", "release.its", "-k", "."]);
        if let Some(tree) = &self.control_tree {
            inputs.extend([
                ("hydra.crt", self.key.with_extension("crt")),
                ("control.dtb", tree.clone()),
            ]);
            command.args(["-K", "control.dtb", "-r"]);
        }
        for (name, path) in inputs {
            let target =
                path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
            std::os::unix::fs::symlink(target, scratch.path().join(name))?;
        }
        let image = hydra_files::read(
            &self.release.join("loader.img"),
            2 << 30,
            "name a release's folder",
        )?;
        let (address, header) = board.linux_header(image.len() as u64);
        fs::write(scratch.path().join("loader.img"), as_linux(&image, header))?;
        fs::write(
            scratch.path().join("release.its"),
            source(address, board.architecture.u_boot_name()),
        )?;

        let output = command.arg("release.itb").output();
        let output =
            output.context("cannot run mkimage; install u-boot-tools and device-tree-compiler")?;
        let said = String::from_utf8_lossy(&output.stdout);
        // Some versions only warn when they cannot sign.
        ensure!(
            output.status.success()
                && said.contains("Sign value:")
                && !said.contains("Sign value:   unavailable"),
            "mkimage could not sign with {}, which must be an RSA-2048 private key in PEM: {}",
            self.key.display(),
            String::from_utf8_lossy(&output.stderr).trim()
        );
        let (fit, path) =
            (fs::read(scratch.path().join("release.itb"))?, self.release.join("release.itb"));
        hydra_files::replace(&path, &fit, Visibility::Public)?;
        Ok(path)
    }

    /// After [`Self::run`], gives the release a version, and signs it as an update. Returns that
    /// file's path, or `None` for a release that does not offer updates.
    pub fn sign_update(&self, version: u64) -> Result<Option<PathBuf>> {
        let reference = Reference::load(&self.release.join("reference.bin"))?;
        if !reference.offers().has(Service::Update) {
            return Ok(None);
        }
        let (board, fix) = (Board::load(&self.release)?, "no slot holds more; shrink the system");
        let image = hydra_files::read(&self.release.join(Package::IMAGE), SLOT_BYTES, fix)?;
        let mut name = [0; _];
        name.iter_mut().zip(board.microkit_board.bytes()).for_each(|(to, byte)| *to = byte);
        let manifest = Manifest {
            header: HEADER,
            board: name,
            layout: Scripts::new(&board, &reference).layout(),
            release: reference.release(),
            version: version.into(),
            size: (image.len() as u64).into(),
            digest: Sha256::digest(&image).into(),
        };
        let path = self.release.join(Package::SIGNATURE);
        hydra_files::replace(
            &path,
            sign_manifest(manifest, &self.key)?.as_bytes(),
            Visibility::Public,
        )?;
        Ok(Some(path))
    }
}

/// U-Boot starts Linux with DMA stopped and the caches off, which suits Microkit's loader. But its
/// later versions want Linux's header, so that goes in a page in front, and jumps over it.
fn as_linux(image: &[u8], header: [u64; 8]) -> Vec<u8> {
    let mut header = header.map(u64::to_le_bytes).concat();
    header.resize(LINUX_HEADER as usize, 0);
    [&header, image].concat()
}

/// The signature is on the configuration, so that no signed part can be paired with another.
fn source(address: u64, architecture: &str) -> String {
    format!(
        r#"/dts-v1/;
/ {{
    description = "HYDRA release";
    #address-cells = <1>;
    images {{
        kernel {{
            description = "seL4 and all domains";
            data = /incbin/("loader.img");
            type = "kernel"; arch = "{architecture}"; os = "linux"; compression = "none";
            load = <{address:#x}>; entry = <{address:#x}>;
            hash {{ algo = "sha256"; }};
        }};
        fdt {{
            description = "empty";
            data = /incbin/("empty.dtb");
            type = "flat_dt"; arch = "{architecture}"; compression = "none";
            hash {{ algo = "sha256"; }};
        }};
    }};
    configurations {{
        default = "release";
        release {{
            description = "HYDRA release";
            kernel = "kernel"; fdt = "fdt";
            signature {{ algo = "sha256,rsa2048"; key-name-hint = "hydra"; sign-images = "kernel", "fdt"; }};
        }};
    }};
}};
"#
    )
}
