//! Wraps a release in a signed FIT with U-Boot's `mkimage`, and signs that FIT as an update.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_block::SECTOR;
use hydra_files::{Package, Reference, Visibility};
use hydra_protocol::Service;
use hydra_recovery::card::SLOT_BYTES;
use hydra_recovery::signed::{HEADER, Manifest};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::release_key::{ReleaseKey, public_key};
use super::scripts::Scripts;
use crate::arch::LINUX_HEADER;
use crate::board::Board;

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

/// The files that [`Signing::run`] has written.
pub struct SignedFiles {
    pub image: PathBuf,
    /// The FIT's signature as an update, if the release offers updates.
    pub update: Option<PathBuf>,
}

/// The name of the copy of U-Boot's device tree that `mkimage` changes.
const CONTROL_TREE: &str = "control.dtb";

impl Signing {
    /// Signs the release, and gives it `version` as an update.
    ///
    /// All the work is done in a scratch folder, so a failure leaves the user's files as they were.
    pub fn run(&self, version: u64) -> Result<SignedFiles> {
        let board = Board::load(&self.release)?;
        let reference = Reference::load(&self.release.join("reference.bin"))?;
        let key = self.load_key()?;
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        let fit = self.make_fit(&board, scratch.path())?;

        let mut written = SignedFiles { image: self.release.join(Package::IMAGE), update: None };
        let mut files = Vec::new();
        if let Some(tree) = &self.control_tree {
            // Resolve the path, so that a symbolic link of the user's stays a link.
            files.push((tree.canonicalize()?, fs::read(scratch.path().join(CONTROL_TREE))?));
        }
        if reference.offers().has(Service::Update) {
            let signed = key.sign_manifest(manifest(&board, &reference, &fit, version)?)?;
            let path = written.update.insert(self.release.join(Package::SIGNATURE));
            files.push((path.clone(), signed.as_bytes().to_vec()));
        }
        files.push((written.image.clone(), fit));
        hydra_files::replace_all(&files, Visibility::Public)?;
        Ok(written)
    }

    /// Refuses a key or a certificate that U-Boot could not use. `mkimage` signs with any RSA key
    /// and still names it RSA-2048.
    fn load_key(&self) -> Result<ReleaseKey> {
        let key = self.key.display();
        let loaded = ReleaseKey::load(&self.key)
            .with_context(|| format!("{key} must be an RSA-2048 private key in PEM"))?;
        if self.control_tree.is_some() {
            let certificate = self.key.with_extension("crt");
            ensure!(
                public_key(&certificate)? == loaded.modulus,
                "{} is not the certificate of {key}, so U-Boot would refuse the release",
                certificate.display()
            );
        }
        Ok(loaded)
    }

    /// Returns the signed FIT, and leaves any changed control tree in `scratch`.
    fn make_fit(&self, board: &Board, scratch: &Path) -> Result<Vec<u8>> {
        // Links with fixed names keep the user's paths out of the FIT's source and mkimage's shell.
        let mut inputs =
            vec![("empty.dtb", self.release.join("empty.dtb")), ("hydra.key", self.key.clone())];
        let mut command = Command::new("mkimage");
        command.current_dir(scratch).args(["-f", "release.its", "-k", "."]);
        if let Some(tree) = &self.control_tree {
            let bytes = hydra_files::read(tree, 64 << 20, "name U-Boot's own device tree")?;
            fs::write(scratch.join(CONTROL_TREE), bytes)?;
            inputs.push(("hydra.crt", self.key.with_extension("crt")));
            command.args(["-K", CONTROL_TREE, "-r"]);
        }
        for (name, path) in inputs {
            let real =
                path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
            std::os::unix::fs::symlink(real, scratch.join(name))?;
        }
        let loader = self.release.join("loader.img");
        let image = hydra_files::read(&loader, 2 << 30, "name a release's folder")?;
        let (address, header) = board.linux_header(image.len() as u64);
        fs::write(scratch.join("loader.img"), as_linux(&image, header))?;
        fs::write(scratch.join("release.its"), source(address, board.architecture.u_boot_name()))?;

        let output = command.arg("release.itb").output();
        let output =
            output.context("cannot run mkimage; install u-boot-tools and device-tree-compiler")?;
        let said = String::from_utf8_lossy(&output.stdout);
        // Some versions of mkimage only warn when they cannot sign.
        ensure!(
            output.status.success()
                && said.contains("Sign value:")
                && !said.contains("Sign value:   unavailable"),
            "mkimage could not sign with {}: {}",
            self.key.display(),
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(fs::read(scratch.join("release.itb"))?)
    }
}

/// Describes a FIT for devices to take as an update.
fn manifest(board: &Board, reference: &Reference, image: &[u8], version: u64) -> Result<Manifest> {
    let most = SLOT_BYTES - u64::from(reference.offers().data_room) - SECTOR as u64;
    ensure!(
        image.len() as u64 <= most,
        "the signed image is over {} MiB, and no slot holds more; shrink the system",
        (most + SECTOR as u64) >> 20
    );
    let mut name = [0; _];
    name.iter_mut().zip(board.microkit_board.bytes()).for_each(|(to, byte)| *to = byte);
    Ok(Manifest {
        header: HEADER,
        board: name,
        layout: Scripts::new(board, reference).layout(),
        release: reference.release(),
        version: version.into(),
        size: (image.len() as u64).into(),
        digest: Sha256::digest(image).into(),
    })
}

/// Puts Linux's header, in a page of its own, in front of the image. U-Boot starts Linux with DMA
/// stopped and the caches off, which suits Microkit's loader, but later versions insist on the
/// header.
fn as_linux(image: &[u8], header: [u64; 8]) -> Vec<u8> {
    let mut header = header.map(u64::to_le_bytes).concat();
    header.resize(LINUX_HEADER as usize, 0);
    [&header, image].concat()
}

/// Returns the FIT's source. The signature is on the configuration, so that no signed image can be
/// paired with another.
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
