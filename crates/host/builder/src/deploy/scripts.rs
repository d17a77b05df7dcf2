//! Writes the commands with which U-Boot starts a release. No command spans lines, so the lines can
//! be joined by semicolons.

use std::mem::offset_of;

use hydra_block::SECTOR;
use hydra_files::Reference;
use hydra_manifest::Seed;
use hydra_recovery::DataArea;
use hydra_recovery::card::{
    CRC, FALLBACK_MARK, FALLBACK_NOTE, HEADER, Phase, SLOT_SECTORS, SLOTS, STATES, Slot, State,
    TRIED,
};
use hydra_recovery::signed::DATA_HEADER;
use sha2::{Digest, Sha256};

use super::card_file::Placement;
use crate::board::{Board, Boot};

/// The file of a release that has the commands of [`Scripts::slots`].
pub const SLOTS_SCRIPT: &str = "slots.cmd";

/// The first word of a FIT, as a little-endian core reads it.
const FIT_MAGIC: u32 = 0xd00d_feed_u32.swap_bytes();

pub struct Scripts<'a> {
    board: &'a Board,
    /// The name and the size of the file with the per-device bytes.
    per_device: Option<(String, usize)>,
    /// The room in each slot for per-device bytes that have come over the network.
    data_room: u32,
    loads_identity: bool,
}

impl<'a> Scripts<'a> {
    pub fn new(board: &'a Board, reference: &Reference) -> Self {
        Self {
            board,
            per_device: reference.placed_file(),
            data_room: reference.offers().data_room,
            loads_identity: true,
        }
    }

    pub fn without_identity(board: &'a Board) -> Self {
        Self { board, per_device: None, data_room: 0, loads_identity: false }
    }

    /// Returns a digest of which files the commands load for the release, and where. A card's
    /// commands never change, so a release with another digest needs per-device bytes of its own.
    pub fn layout(&self) -> [u8; 16] {
        let name = self.per_device.as_ref().map_or("", |(name, _)| name);
        let shared = self.board.shared_partition.map_or(String::new(), |index| format!(" {index}"));
        let digest = Sha256::digest(format!("{:#x} {name}{shared}", self.board.boot.identity));
        std::array::from_fn(|index| digest[index])
    }

    /// Returns the [`Self::layout`] of a release that has no per-device bytes.
    pub fn bare_layout(board: &'a Board) -> [u8; 16] {
        Self::without_identity(board).layout()
    }

    /// Returns commands that start `loader.img`, which has `size` bytes, without any check.
    ///
    /// They give the image Linux's header, so that `booti` takes it. The simpler `go` first flushes
    /// the console, which never ends on the Meson and the PL011 in a U-Boot before v2023.10. On
    /// RISC-V, `go` also fails to tell the loader which core it is on.
    pub fn plain(&self, size: u64) -> String {
        let Boot { image, disk, .. } = &self.board.boot;
        let (address, header) = self.board.linux_header(size);
        let words = (address..).step_by(8).zip(header).filter(|(_, word)| *word != 0);
        let writes =
            String::from_iter(words.map(|(at, word)| format!("mw.q {at:#x} {word:#x} && ")));
        let data = self.load_data();
        let start = format!("booti {address:#x} - $fdtcontroladdr");
        self.script(&[format!("{data}load {disk} {image:#x} loader.img && {writes}{start}")])
    }

    /// Returns commands that start `release.itb`. If `bootm` refuses the image they reset the
    /// board, since reaching their end would leave U-Boot at its prompt.
    pub fn verified(&self) -> String {
        let Boot { fit, disk, .. } = &self.board.boot;
        let load = format!("{}load {disk} {fit:#x} release.itb", self.load_data());
        self.script(&[self.boot_fit(&load), "reset".into()])
    }

    /// Returns commands that start the active slot or, once, the slot on trial. If `bootm` refuses
    /// the active slot twice, they leave a note for the recovery domain and start the inactive
    /// slot.
    ///
    /// The state is read to where the image will go, and two sectors of scratch follow it.
    pub fn slots(&self, placement: Placement) -> String {
        let Boot { fit, disk, .. } = &self.board.boot;
        let on_disk =
            |sector: u64| placement.locate(sector, 1).expect("it lies in the slots' area");
        // `disk` has the form "mmc 1:1".
        let (bus, partition) = disk.split_once(' ').unwrap_or_default();
        let number = partition.split(':').next().unwrap_or_default();
        let [tried_sector, note_sector] = [TRIED, FALLBACK_NOTE].map(on_disk);
        let tried = fit + SECTOR as u64;
        let computed = self.crc_address();
        let field = |offset: usize| format!("*{:#x}", fit + (HEADER + offset) as u64);
        let [first, second] =
            STATES.map(on_disk).map(|sector| format!("{bus} read {fit:#x} {sector:#x} 1"));
        let phase = field(offset_of!(State, phase));
        let serial = offset_of!(State, serial);
        let is_whole = self.is_whole();
        let is_untried = format!(
            "{bus} read {tried:#x} {tried_sector:#x} 1 && itest.l *{:#x} != {}",
            tried + (HEADER + serial) as u64,
            field(serial)
        );
        let [active, inactive] =
            [("active", offset_of!(State, active)), ("inactive", offset_of!(State, inactive))];
        let places = SLOTS.map(|slot| {
            let record = DataArea::new(slot, self.data_room).record;
            [slot, record, record + 1].map(on_disk)
        });
        let [find_active, find_inactive] = [active, inactive].map(|(name, slot)| {
            let [first, sectors] = [offset_of!(Slot, first), offset_of!(Slot, sectors)];
            find_slot(name, &field(slot + first), &field(slot + sectors), places)
        });
        let [boot_active, boot_inactive] = [active, inactive].map(|(name, _)| {
            let sectors = ["", "_record", "_data"].map(|suffix| format!("${name}{suffix}"));
            self.boot_slot(
                bus,
                &format!("itest ${name} != 0"),
                sectors,
                &format!("${name}_sectors"),
            )
        });
        // The state may not describe the other slot's image, so all of that slot is read.
        let [boot_first, boot_second] = places.map(|place| {
            let sectors = place.map(|sector| format!("{sector:#x}"));
            let is_other = format!("itest $active != {}", sectors[0]);
            self.boot_slot(bus, &is_other, sectors, &format!("{SLOT_SECTORS:#x}"))
        });
        let start_watchdog = self.board.watchdog_commands().join("; ");
        let script = self.script(&[
            format!("{bus} dev {number}"),
            format!("if {first} && {is_whole}; then true; else {second}; fi"),
            find_active,
            find_inactive,
            format!(
                "if itest.b {phase} == {} && {is_untried} && {bus} write {fit:#x} {tried_sector:#x} 1; \
                 then echo Trying the new release; {start_watchdog}; {boot_inactive}; reset; fi",
                Phase::Pending as u8,
            ),
            boot_active.clone(),
            // Try twice, because one bad read must not bring back an older release.
            boot_active,
            "echo The active slot is damaged. Trying the other".into(),
            format!("mw.l {fit:#x} {FALLBACK_MARK:#x} {:#x}", SECTOR / size_of::<u32>()),
            format!("{bus} write {fit:#x} {note_sector:#x} 1"),
            start_watchdog,
            boot_first,
            boot_second,
            "reset".into(),
        ]);
        // Without one of these commands the script would not stop, but misjudge the state.
        let needed = [
            ("itest", "0 == 0".into(), "CMD_ITEST"),
            ("mw", format!("{fit:#x} 0"), "CMD_MEMORY"),
            ("crc32", format!("{fit:#x} 4 {computed:#x}"), "CMD_CRC32"),
        ];
        only_with(&needed, &script)
    }

    /// Returns the lines of U-Boot's `.config` that the scripts depend on.
    pub fn configuration(&self, has_slots: bool) -> String {
        let Boot { disk, prepare, seed, .. } = &self.board.boot;
        let mut options = vec!["HUSH_PARSER", "FIT", "CMD_BOOTI", "CMD_BOOTM", "CMD_ECHO"];
        options.extend(["CMD_FAT", "CMD_FS_GENERIC", "CMD_ITEST", "CMD_MEMORY", "CMD_SOURCE"]);
        options.extend(prepare.iter().any(|command| command == "dhcp").then_some("CMD_DHCP"));
        options.extend(seed.then_some(["CMD_FDT", "DM_RNG"]).into_iter().flatten());
        if has_slots {
            let writes = if disk.starts_with("mmc ") { "MMC_WRITE" } else { "CMD_VIRTIO" };
            options.extend(["CMD_CRC32", writes]);
            options.extend(disk.starts_with("mmc ").then_some("CMD_MMC"));
        }
        options.iter().map(|option| format!("CONFIG_{option}=y\n")).collect()
    }

    /// Returns commands that start a slot if `condition` holds. `sectors` are the first sectors of
    /// its image, of its record of per-device bytes and of those bytes.
    ///
    /// A slot without a record takes the card's file. A record that is there but not whole stops
    /// the boot, as [`DataArea::manifest`] expects.
    fn boot_slot(&self, bus: &str, condition: &str, sectors: [String; 3], length: &str) -> String {
        let boot = &self.board.boot;
        let fit = boot.fit;
        let [image, record, data] = sectors;
        let start = self.boot_fit(&format!("{bus} read {fit:#x} {image} {length}"));
        let from_file = self.load_data();
        if self.data_room == 0 {
            return format!("{condition} && {from_file}{start}");
        }
        let read_record = format!("{condition} && {bus} read {fit:#x} {record} 1");
        let words = DATA_HEADER.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        let differences = (fit..).step_by(size_of::<u32>()).zip(words).take(2);
        let has_none = String::from_iter(
            differences.map(|(at, word)| format!("itest.l *{at:#x} != {word:#x} && ")),
        );
        let is_whole = self.is_whole();
        let room = self.data_room as usize / SECTOR;
        let from_slot = format!("{bus} read {:#x} {data} {room:#x}", boot.data());
        format!(
            "{read_record} && {has_none}{from_file}{start}; \
             {read_record} && {is_whole} && {from_slot} && {start}"
        )
    }

    /// Returns a condition that holds if the record that was read last has the right CRC.
    fn is_whole(&self) -> String {
        let fit = self.board.boot.fit;
        let computed = self.crc_address();
        let stored = fit + CRC as u64;
        format!("crc32 {fit:#x} {CRC:#x} {computed:#x} && itest.l *{computed:#x} == *{stored:#x}")
    }

    fn crc_address(&self) -> u64 {
        self.board.boot.fit + 2 * SECTOR as u64
    }

    /// Returns a command that starts what `load` loads, but only if that is a FIT. `bootm` checks
    /// no signature on an image of another format.
    fn boot_fit(&self, load: &str) -> String {
        let fit = self.board.boot.fit;
        format!("{load} && itest.l *{fit:#x} == {FIT_MAGIC:#x} && bootm {fit:#x}#release")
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

    /// Returns commands that draw the seed, if the board takes one from U-Boot.
    ///
    /// No command writes random bytes to RAM. But since v2024.10, `fdt chosen` puts eight into a
    /// device tree, so the commands have it do that again and again to a copy of U-Boot's own.
    fn draw_seed(&self) -> Option<String> {
        let seed = self.board.boot.seed_address()?;
        let fit = self.board.boot.fit;
        let words = size_of::<Seed>() / size_of::<u64>();
        let draws = (seed..).step_by(size_of::<u64>()).take(words).skip(1);
        let draws = String::from_iter(draws.map(|address| format!(" {address:x}")));
        let property = "/chosen kaslr-seed";
        Some(format!(
            "mw.q {seed:#x} 0 {words:#x}\n\
             mw.q {seed:#x} {:#x}\n\
             if fdt move $fdtcontroladdr {fit:#x} 0x100000 && fdt chosen && fdt rm {property} \
             && fdt chosen && fdt get addr draw {property}; \
             then for to in{draws}; \
             do fdt chosen && fdt get addr draw {property} && cp.l $draw $to 2 && fdt rm {property}; done; \
             else echo U-Boot has no entropy to give. It needs v2024.10 and CONFIG_DM_RNG=y; fi",
            u64::from_le_bytes(Seed::MARK)
        ))
    }

    /// Puts the board's preparation, the seed and the loading of the identity before `rest`. The
    /// identity is not signed, so it is loaded first, and no more of it than fits its place.
    fn script(&self, rest: &[String]) -> String {
        let Boot { identity, disk, prepare, .. } = &self.board.boot;
        let size = size_of::<hydra_identity::File>();
        let load = [format!("load {disk} {identity:#x} identity.bin {size:#x}")];
        let seed = self.draw_seed();
        prepare
            .iter()
            .chain(&seed)
            .chain(load.iter().filter(|_| self.loads_identity))
            .chain(rest)
            .flat_map(|line| [line, "\n"])
            .collect()
    }
}

/// Wraps a script so that it runs only if U-Boot knows some commands. Each comes with harmless
/// arguments and the setting that builds it. An `exit` would not do, since v2023.01 ignores that.
fn only_with(commands: &[(&str, String, &str)], script: &str) -> String {
    let tries = commands.iter().map(|(command, arguments, option)| {
        let advice = format!("{command}. Build it with CONFIG_{option}=y");
        format!("setenv lacking {advice} && {command} {arguments}")
    });
    let tries = Vec::from_iter(tries).join(" && ");
    format!("if {tries}; then true\n{script}else echo U-Boot lacks the command $lacking; fi\n")
}

/// Returns commands that set the variable `name` to a slot's first sector, or to zero if the state
/// names no slot, and `name_sectors` to a length that covers the slot's image. The arguments
/// `first` and `sectors` are the state's fields, in the form that `itest` reads, and `on_disk` has
/// the disk's numbers for each slot's image, record and per-device bytes. The last two go into
/// `name_record` and `name_data`.
///
/// Only `setexpr` could copy a field into a variable, and the ODROID-C4's U-Boot lacks it. So the
/// commands compare each field with a list of values. That also bounds the read, which matters
/// because the state is not signed, and a longer read would overwrite U-Boot.
fn find_slot(name: &str, first: &str, sectors: &str, on_disk: [[u64; 3]; 2]) -> String {
    let places = SLOTS.iter().zip(on_disk).map(|(slot, [image, record, data])| {
        format!(
            "; if itest.l {first} == {slot:#x}; then setenv {name} {image:#x}; \
             setenv {name}_record {record:#x}; setenv {name}_data {data:#x}; fi"
        )
    });
    let places = String::from_iter(places);
    let lengths = String::from_iter(lengths().iter().map(|length| format!(" {length:x}")));
    format!(
        "setenv {name} 0{places}\n\
         setenv {name}_sectors {SLOT_SECTORS:x}; for length in{lengths}; \
         do if itest.l {sectors} <= $length; then setenv {name}_sectors $length; fi; done"
    )
}

/// Returns lengths in sectors, falling from under a whole slot to 1 MiB in steps of at most a fifth.
fn lengths() -> Vec<u64> {
    let eighths = (3..10).map(|halvings| SLOT_SECTORS >> halvings);
    eighths.flat_map(|eighth| [7, 6, 5, 4].map(|count| count * eighth)).collect()
}
