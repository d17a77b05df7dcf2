//! Writes the commands with which U-Boot starts a release. No command spans lines, so the lines can
//! be joined by semicolons.

use std::mem::offset_of;

use hydra_block::SECTOR;
use hydra_files::Reference;
use hydra_recovery::card::{
    CRC, FALLBACK_MARK, FALLBACK_NOTE, HEADER, Phase, SLOT_SECTORS, SLOTS, STATES, Slot, State,
    TRIED,
};
use sha2::{Digest, Sha256};

use crate::board::{Board, Boot};

/// The file of a release that has the commands of [`Scripts::slots`].
pub const SLOTS_SCRIPT: &str = "slots.cmd";

/// The first word of a FIT, as a little-endian core reads it.
const FIT_MAGIC: u32 = 0xd00d_feed_u32.swap_bytes();

pub struct Scripts<'a> {
    board: &'a Board,
    /// The name and the size of the file with the per-device bytes.
    per_device: Option<(String, usize)>,
}

impl<'a> Scripts<'a> {
    pub fn new(board: &'a Board, reference: &Reference) -> Self {
        Self { board, per_device: reference.placed_file() }
    }

    /// Returns a digest of which files the commands load for the release, and where. A card's
    /// commands never change, so the card accepts only releases with the same digest.
    pub fn layout(&self) -> [u8; 16] {
        let name = self.per_device.as_ref().map_or("", |(name, _)| name);
        let digest = Sha256::digest(format!("{:#x} {name}", self.board.boot.identity));
        std::array::from_fn(|index| digest[index])
    }

    /// Returns commands that start `loader.img`, which has `size` bytes, without any check.
    pub fn plain(&self, size: u64) -> String {
        let Boot { image, disk, .. } = &self.board.boot;
        let start = if self.board.architecture.starts_by_go() {
            format!("go {image:#x}")
        } else {
            let (address, header) = self.board.linux_header(size);
            let words = (address..).step_by(8).zip(header).filter(|(_, word)| *word != 0);
            let writes =
                String::from_iter(words.map(|(at, word)| format!("mw.q {at:#x} {word:#x} && ")));
            format!("{writes}booti {address:#x} - $fdtcontroladdr")
        };
        self.script(&[format!("{}load {disk} {image:#x} loader.img && {start}", self.load_data())])
    }

    /// Returns commands that start `release.itb`. If `bootm` refuses the image they reset the
    /// board, since reaching their end would leave U-Boot at its prompt.
    pub fn verified(&self) -> String {
        let Boot { fit, disk, .. } = &self.board.boot;
        self.script(&[self.boot_fit(&format!("load {disk} {fit:#x} release.itb")), "reset".into()])
    }

    /// Returns commands that start the active slot or, once, the slot on trial. If `bootm` refuses
    /// the active slot twice, they leave a note for the recovery domain and start the inactive
    /// slot.
    ///
    /// The state is read to where the image will go, and two sectors of scratch follow it.
    pub fn slots(&self) -> String {
        let Boot { fit, disk, watchdog, .. } = &self.board.boot;
        // `disk` has the form "mmc 1:1".
        let (bus, partition) = disk.split_once(' ').unwrap_or_default();
        let number = partition.split(':').next().unwrap_or_default();
        let tried = fit + SECTOR as u64;
        let computed = fit + 2 * SECTOR as u64;
        let field = |offset: usize| format!("*{:#x}", fit + (HEADER + offset) as u64);
        let choose = |slot: usize| {
            let first = field(slot + offset_of!(Slot, first));
            let sectors = field(slot + offset_of!(Slot, sectors));
            format!("setexpr.l slot {first}; setexpr.l sectors {sectors}")
        };
        let [first, second] = STATES.map(|sector| format!("{bus} read {fit:#x} {sector:#x} 1"));
        let phase = field(offset_of!(State, phase));
        let serial = offset_of!(State, serial);
        let is_whole = format!(
            "crc32 {fit:#x} {CRC:#x} {computed:#x} && itest.l *{computed:#x} == *{:#x}",
            fit + CRC as u64
        );
        let is_untried = format!(
            "{bus} read {tried:#x} {TRIED:#x} 1 && itest.l *{:#x} != {}",
            tried + (HEADER + serial) as u64,
            field(serial)
        );
        // Check the length, because the state is not signed and a long read would overwrite U-Boot.
        let boot_chosen = self.boot_fit(&format!(
            "itest $sectors <= {SLOT_SECTORS:#x} && {bus} read {fit:#x} $slot $sectors"
        ));
        // The state may not describe the other slot's image, so all of that slot is read.
        let [boot_first, boot_second] = SLOTS.map(|slot| {
            self.boot_fit(&format!(
                "itest $slot != {slot:#x} && {bus} read {fit:#x} {slot:#x} {SLOT_SECTORS:#x}"
            ))
        });
        let start_watchdog = watchdog.join("; ");
        self.script(&[
            format!("{bus} dev {number}"),
            format!("if {first} && {is_whole}; then true; else {second}; fi"),
            choose(offset_of!(State, active)),
            format!(
                "if itest.b {phase} == {} && {is_untried} && {bus} write {fit:#x} {TRIED:#x} 1; \
                 then echo Trying the new release; {}; {start_watchdog}; {boot_chosen}; reset; fi",
                Phase::Pending as u8,
                choose(offset_of!(State, inactive)),
            ),
            boot_chosen.clone(),
            // Try twice, because one bad read must not bring back an older release.
            boot_chosen,
            "echo The active slot is damaged. Trying the other".into(),
            format!("mw.l {fit:#x} {FALLBACK_MARK:#x} {:#x}", SECTOR / size_of::<u32>()),
            format!("{bus} write {fit:#x} {FALLBACK_NOTE:#x} 1"),
            start_watchdog,
            boot_first,
            boot_second,
            "reset".into(),
        ])
    }

    /// Returns a command that starts what `load` loads, but only if that is a FIT. `bootm` checks
    /// no signature on an image of another format.
    fn boot_fit(&self, load: &str) -> String {
        let data = self.load_data();
        let fit = self.board.boot.fit;
        format!("{data}{load} && itest.l *{fit:#x} == {FIT_MAGIC:#x} && bootm {fit:#x}#release")
    }

    /// Returns a condition that loads the per-device bytes. A device must not start unless the file
    /// is there in full, or other bytes would stand where its calibration should be.
    fn load_data(&self) -> String {
        let disk = &self.board.boot.disk;
        let at = self.board.boot.data();
        self.per_device.as_ref().map_or(String::new(), |(name, size)| {
            format!("load {disk} {at:#x} {name} {size:#x} && itest $filesize == {size:#x} && ")
        })
    }

    /// Puts the board's preparation and the loading of the identity before `rest`. The identity is
    /// not signed, so it is loaded first, and no more of it than fits its place.
    fn script(&self, rest: &[String]) -> String {
        let Boot { identity, disk, prepare, .. } = &self.board.boot;
        let size = size_of::<hydra_identity::File>();
        let load = format!("load {disk} {identity:#x} identity.bin {size:#x}");
        prepare.iter().chain([&load]).chain(rest).flat_map(|line| [line, "\n"]).collect()
    }
}
