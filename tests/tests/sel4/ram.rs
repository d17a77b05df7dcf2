//! An image keeps out of the RAM that firmware has, or is refused.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use hydra_tests::in_checkout;

use crate::rig::*;

const IMX: &str = "imx8mp_evk";

fn with_region(attributes: &str) -> Variant {
    let region = format!(r#"<memory_region name="extra" {attributes}/>"#);
    let map = r#"<map mr="extra" vaddr="0x8000_0000"/>"#;
    Variant::small().in_system(&region).in_workload(map)
}

/// Returns the error from building `variant` for a board whose file has `to` in place of `from`.
fn refusal(variant: Variant, board: &str, (from, to): (&str, &str)) -> String {
    let text = fs::read_to_string(in_checkout("board").join(board).join("board.toml")).unwrap();
    assert!(text.contains(from), "{from}");
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("board.toml"), text.replacen(from, to, 1)).unwrap();
    let programs = Some(programs(if board == "odroidc4" { board } else { IMX }, "release"));
    let board = folder.path().display().to_string().leak();
    format!("{:#}", Variant { board, programs, ..variant }.build().err().expect(to))
}

#[test]
#[ignore = "needs seL4"]
fn a_boot_writes_no_ram_but_what_the_release_counts_on() {
    const MARK: [u8; 8] = *b"firmware";
    let std::ops::Range { start, end } = MACHINE.ram;
    for size in [0x1000, 0x1000_0000] {
        let release = with_region(&format!(r#"size="{size:#x}""#)).build().unwrap();
        let folder = provision(&release);
        let path = folder.path().join("ram");
        let ram = File::create_new(&path).unwrap();
        ram.set_len(end - start).unwrap();
        let is_free = |at: &u64| !MACHINE.filled_ram.iter().any(|filled| filled.contains(at));
        let marks = || (start..end).step_by(1 << 17).filter(is_free);
        marks().for_each(|at| ram.write_all_at(&MARK, at - start).unwrap());
        let _device = boot_folder(folder, &Setup::default().with_ram_in(&path));

        let is_changed = |at: &u64| {
            let mut bytes = [0; 8];
            ram.read_exact_at(&mut bytes, at - start).unwrap();
            bytes != MARK
        };
        let is_counted = |at: &u64| release.ram().iter().any(|used| used.place.contains(at));
        let changed: Vec<_> = marks().filter(is_changed).collect();
        let missed: Vec<_> = changed.iter().filter(|at| !is_counted(at)).collect();
        assert!(missed.is_empty(), "{missed:x?} are outside {:x?}", release.ram());
        // The release counts on all of the top 16 MiB, of which the kernel takes only a part. Its
        // estimate of the objects errs on the large side, and so may reach one block too far.
        let last = release.ram().iter().rfind(|used| used.what.starts_with("the system's objects"));
        let is_certain = |at: &u64| *at < end - (16 << 20) && !last.unwrap().place.contains(at);
        let changed = changed.into_iter().filter(is_certain).count();
        let counted = marks().filter(is_counted).filter(is_certain).count();
        println!("{changed} marks changed, and {counted} are counted on");
        assert!(changed > counted * 9 / 10, "{changed} marks changed, of {counted} counted on");
    }
}

#[test]
#[ignore = "needs seL4, the boards and AArch64"]
fn boards_refuse_an_image_that_reaches_their_firmware_on_aarch64() {
    let small = Variant::small;
    let same = ("", "");
    let top = |start: u64| {
        format!("reserved = [{{ start = {start:#x}, end = {:#x} }}]", start + (32 << 20))
    };
    let fixed = |at: &str| with_region(&format!(r#"size="0x1000" phys_addr="{at}""#));
    for (variant, board, change, expected) in [
        (small(), IMX, ("fit = 0x6000_0000", "fit = 0x55ff_0000"), "the signed image"),
        (small(), IMX, ("identity = 0x6f00_0000", "identity = 0x57ff_f000"), "the identity"),
        (small(), IMX, ("memory = 0x7000_0000", "memory = 0x5600_0000"), "a fixed address; move"),
        (small(), IMX, ("start = 0x5600_0000", "start = 0x4100_0000"), "the loader"),
        (small(), "odroidc4", ("start = 0x0500_0000", "start = 0"), "the kernel"),
        (fixed("0x5f00_0000"), IMX, same, "a fixed address, and seL4 clears"),
        (with_region(r#"size="0x1000_0000""#), IMX, same, "the system's objects"),
        (with_region(r#"size="0x500_0000""#), "odroidc4", same, "the system's objects"),
        (small(), "imx8mm_evk", ("reserved = []", &top(0xbe00_0000)), "the top of its RAM"),
        (small(), "imx8mq_evk", ("reserved = []", &top(0xfe00_0000)), "the top of its RAM"),
    ] {
        let error = refusal(variant, board, change);
        assert!(error.contains("for firmware") && error.contains(expected), "{expected}: {error}");
    }
}
