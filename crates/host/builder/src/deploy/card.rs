//! Makes a device's first card: its files, its counter, and a release in both slots.
//!
//! In the first 15 MiB, only the partition table and HYDRA's backup area are written, so a U-Boot
//! that is on the card stays. A disk that HYDRA shares with the application keeps its partitions.

use std::fs::{self, File};
use std::io::{Cursor, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_block::backup::Backup;
use hydra_block::layout::partition_table;
use hydra_block::{PARTITION_TABLE, SECTOR};
use hydra_evidence::commands::{COPY_SECTORS, store_sectors};
use hydra_files::{DeviceFile, Package, Reference};
use hydra_recovery::DataArea;
use hydra_recovery::card::{
    ANCHOR, AREA, Anchor, COUNTER, FALLBACK_NOTE, FILES, Record, SLOTS, STATES, State, TRIED,
};
use zerocopy::FromZeros;
use zeroize::Zeroizing;

use super::card_file::{CardFile, Placement};
use super::counter::write_counter;
use super::release_key::public_key;
use super::scripts::{SLOTS_SCRIPT, Scripts};
use super::shared_disk::{self, VOLUME_LABEL, Wanted};
use crate::board::Board;

const BYTES: u64 = AREA.end * SECTOR as u64;

/// The name and the contents of a file for the FAT partition.
type OwnFile = (String, Zeroizing<Vec<u8>>);

#[derive(Args)]
pub struct Card {
    /// The folder of a signed release that offers updates
    #[arg(long, value_name = "FOLDER")]
    pub release: PathBuf,
    /// The device's device.toml, which has its identity.bin beside it
    #[arg(long, value_name = "FILE")]
    pub device: PathBuf,
    /// The release key's certificate. The device will accept only updates that this key signs
    #[arg(long, value_name = "FILE")]
    pub certificate: PathBuf,
    /// The whole card, such as /dev/sdb, or a file for QEMU
    #[arg(long, value_name = "FILE")]
    pub card: PathBuf,
    /// Write the card even though it has contents. On a shared disk, only HYDRA's are replaced
    #[arg(long)]
    pub overwrite: bool,
    /// Destroy the keys and items that this device's vault has on the card [default: keep them]
    #[arg(long)]
    pub destroy_vault: bool,
}

/// What has become of the vault's store that was on a card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OldVault {
    /// No store was recognised.
    Absent,
    /// The card was this device's, or nothing showed that it was another device's.
    Kept,
    /// The user gave `--destroy-vault`.
    Destroyed,
    /// The store was destroyed, because the card belonged to the device with this id.
    OfOtherDevice(String),
}

impl Card {
    /// Writes the card, after reading and checking all inputs.
    pub fn run(&self) -> Result<OldVault> {
        let reference = Reference::load(&self.release.join("reference.bin"))?;
        let package = Package::load(&self.release, &reference)?;
        let Package { signed, image } = &package;
        let key = public_key(&self.certificate)?;
        let manifest = &signed.manifest;
        let release = self.release.display();
        let certificate = self.certificate.display();
        ensure!(signed.is_signed_by(&key), "{release} is not signed with the key of {certificate}");
        let settings = super::identity::read_settings(&self.device_folder())?;
        let board = Board::load(&self.release)?;
        let scripts = Scripts::new(&board, &reference);
        let own_files = self.read_own_files(&reference)?;
        let data_room = reference.offers().data_room;
        let mut anchor =
            Anchor { key, board: manifest.board, layout: manifest.layout, ..Anchor::new_zeroed() };
        if data_room != 0 {
            anchor.data_room = data_room.into();
            anchor.bare_layout = Scripts::bare_layout(&board);
            anchor.device = settings.id;
        }
        // The script for a shared disk depends on where the partitions go. This try only shows that
        // a script can be made, before the disk is changed.
        boot_script(&self.commands(&scripts, &board, Placement::Whole)?)?;
        let state = State::new(manifest).encode();

        // The copy only lets the first update be a patch, so the card is made even without it.
        if let Ok(file) = DeviceFile::load(&self.device) {
            let _ = package.save_beside(&file.reference, &reference);
        }

        // With the release in both slots, U-Boot has one to start if the other is damaged.
        let pieces: [(u64, &[u8]); _] = [
            (SLOTS[0], image),
            (SLOTS[1], image),
            (ANCHOR, &anchor.encode()),
            (STATES[0], &state),
            (STATES[1], &state),
            (TRIED, &[0; SECTOR]),
            (FALLBACK_NOTE, &[0; SECTOR]),
        ];
        let write = || -> Result<OldVault> {
            let mut card = self.open(&board)?;
            let commands = self.commands(&scripts, &board, card.placement)?;
            let files = file_system(&own_files, &commands)?;
            let old_vault = self.prepare_vault(&mut card, settings.id())?;
            card.write_at(FILES.start, &files)?;
            for (sector, bytes) in pieces {
                card.write_at(sector, bytes)?;
            }
            // The slots start out with the per-device bytes in the card's file.
            for slot in SLOTS.into_iter().filter(|_| data_room != 0) {
                card.write_at(DataArea::new(slot, data_room).record, &[0; SECTOR])?;
            }
            if let Placement::Whole = card.placement {
                let entries = &partition_table()[PARTITION_TABLE..];
                card.file.write_all_at(entries, PARTITION_TABLE as u64)?;
            }
            card.file.sync_all()?;
            Ok(old_vault)
        };
        let old_vault = write().with_context(|| format!("cannot write {}", self.card.display()))?;
        if board.counter_sector().is_some() {
            write_counter(&self.release, &self.card)?;
        }
        Ok(old_vault)
    }

    /// Gives the card its backup area, and keeps or blanks all three copies of the vault's store.
    fn prepare_vault(&self, card: &mut CardFile, id: &str) -> Result<OldVault> {
        let store = store_sectors(COUNTER);
        let backup = Backup::WITH_SLOTS;
        // Stop here on a read error, since the search below would take it for a blank sector.
        card.read_sectors(backup.sectors())?;
        match Backup::find(card, store.start) {
            Some(old) if old == backup => {}
            // A card without slots has its backup area elsewhere. Move the area, since no erase
            // would reach it there any more.
            Some(old) => {
                card.write_at(backup.sectors().start, &card.read_sectors(old.sectors())?)?;
                card.file.sync_all()?;
                card.clear(old.sectors())?;
            }
            None => {
                card.clear(backup.sectors())?;
                card.write_at(backup.sectors().start, &Backup::mark())?;
            }
        }

        let copies = [store.start, store.start + COPY_SECTORS, backup.store().start];
        let mut has_label = false;
        for first in copies {
            has_label |= card.read_sectors(first..first + 1)?.starts_with(b"HYDRAVLT");
        }
        let old_vault = match card.device_id() {
            _ if self.destroy_vault => OldVault::Destroyed,
            Some(other) if other != id => OldVault::OfOtherDevice(other),
            _ => OldVault::Kept,
        };
        if old_vault != OldVault::Kept {
            card.clear(store)?;
            card.clear(backup.store())?;
            // The store must be gone before the card carries the new identity.
            card.file.sync_all()?;
        }
        // The label decides only what the user is told. A copy whose label is damaged still opens,
        // so the vault itself judges whatever is left on the card.
        Ok(if has_label { old_vault } else { OldVault::Absent })
    }

    fn device_folder(&self) -> PathBuf {
        if self.device.is_dir() { self.device.clone() } else { self.device.with_file_name("") }
    }

    /// Returns the commands with which U-Boot is to boot the card.
    fn commands(&self, scripts: &Scripts, board: &Board, placement: Placement) -> Result<String> {
        if board.shared_partition.is_some() {
            return Ok(scripts.slots(placement));
        }
        let path = self.release.join(SLOTS_SCRIPT);
        Ok(hydra_files::read_text(&path, "build the release again")?.to_string())
    }

    fn open(&self, board: &Board) -> Result<CardFile> {
        if let Some(index) = board.shared_partition {
            let disk = File::options().read(true).write(true).open(&self.card)?;
            return shared_disk::open(disk, index, Wanted::Files { overwrite: self.overwrite });
        }
        // Never create a file for a mistyped device. A new file will hold the key, so it is
        // private.
        let is_new = !self.card.exists() && !self.card.starts_with("/dev");
        let mut options = File::options();
        options.read(true).write(true).create_new(is_new).mode(0o600);
        let mut card = options.open(&self.card)?;
        if is_new {
            // QEMU wants a card's size to be a power of two.
            card.set_len(BYTES.next_power_of_two())?;
        }
        ensure!(card.seek(SeekFrom::End(0))? >= BYTES, "it has under {} MiB", BYTES >> 20);
        let mut first = [0; SECTOR];
        card.read_exact_at(&mut first, 0)?;
        ensure!(
            self.overwrite || first == [0; SECTOR],
            "it is not blank; if it is the right one and its files may go, add --overwrite"
        );
        Ok(CardFile::whole(card))
    }

    /// Reads the files that are this device's own: its per-device bytes, and its identity.
    fn read_own_files(&self, reference: &Reference) -> Result<Vec<OwnFile>> {
        let folder = self.device_folder();
        let per_device = reference.placed_file().map(|(name, _)| name);
        let read = |name: String| {
            let fix = "provision the device for this release; a card has 31 MiB for its files";
            let bytes = hydra_files::read(&folder.join(&name), 31 << 20, fix)?;
            Ok((name, Zeroizing::new(bytes)))
        };
        per_device.into_iter().chain(["identity.bin".into()]).map(read).collect()
    }
}

/// Returns the bytes of the FAT partition.
fn file_system(own_files: &[OwnFile], commands: &str) -> Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(vec![0; (FILES.end - FILES.start) as usize * SECTOR]);
    let options = fatfs::FormatVolumeOptions::new().volume_label(VOLUME_LABEL);
    fatfs::format_volume(Cursor::new(&mut bytes[..]), options)?;
    let volume = fatfs::FileSystem::new(Cursor::new(&mut bytes[..]), fatfs::FsOptions::new())?;
    volume.root_dir().create_file("boot.scr")?.write_all(&boot_script(commands)?)?;
    volume.root_dir().create_file(SLOTS_SCRIPT)?.write_all(commands.as_bytes())?;
    for (name, file) in own_files {
        volume.root_dir().create_file(name)?.write_all(file)?;
    }
    volume.unmount()?;
    Ok(bytes)
}

/// Wraps boot commands as the `boot.scr` that stock U-Boot looks for.
fn boot_script(commands: &str) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    fs::write(scratch.path().join("boot.cmd"), commands)?;
    let mut mkimage = Command::new("mkimage");
    mkimage.args(["-T", "script", "-C", "none", "-d", "boot.cmd", "boot.scr"]);
    let output = mkimage.current_dir(&scratch).output();
    let output = output.context("cannot run mkimage; install u-boot-tools")?;
    ensure!(output.status.success(), "mkimage failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(fs::read(scratch.path().join("boot.scr"))?)
}
