//! What `hydra-image` writes, and what it refuses.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hydra_files::key;
use hydra_tests::code_and_text;

use crate::rig::*;

#[test]
#[ignore = "needs seL4"]
fn the_key_is_in_two_private_files_and_outlives_a_rebuild() {
    let folder = provision(&SHIPPED);
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    let before = ["device.key", "counter.img"].map(read);
    SHIPPED.write_device(&identity(), folder.path()).unwrap();
    assert_eq!(["device.key", "counter.img"].map(read), before);

    let key = *key::load(&folder.path().join("device.key")).unwrap().expose();
    let mut holders = Vec::new();
    for entry in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let bytes = fs::read(entry.path()).unwrap();
        let has = |secret: &[u8]| bytes.windows(secret.len()).any(|window| window == secret);
        if has(&key) || has(hex::encode(key).as_bytes()) {
            holders.push((name, entry.metadata().unwrap().permissions().mode() & 0o777));
        }
    }
    holders.sort();
    assert_eq!(holders, [("device.key".into(), 0o600), ("identity.bin".into(), 0o600)]);
}

#[test]
#[ignore = "needs seL4"]
fn the_reference_has_the_shipped_bytes_and_symbols() {
    let [code, config, tables, ..] = SHIPPED.reference().regions() else { panic!() };
    assert_eq!([code.start, config.start, tables.start], [CODE, CONFIG, TABLES]);
    assert_eq!([code.writable, config.writable, tables.writable], [false, true, true]);
    assert!(code.symbols.iter().any(|symbol| symbol.name == "notified"));
    let large = Variant::shipped().with_large_pages().build().unwrap();
    let in_large_pages = &large.reference().regions()[2];
    assert!(in_large_pages.bytes == tables.bytes && in_large_pages.page_size == 2 << 20);
    let shipped = fs::read(programs(MACHINE.board, "release").join("tables.bin")).unwrap();
    assert!(tables.bytes == shipped);
}

#[test]
#[ignore = "needs seL4"]
fn a_bad_description_is_refused_at_its_line() {
    let secret_in_net =
        r#"<map mr="secret" vaddr="0x5000_0000" perms="r"/><program_image path="net.elf"/>"#;
    let tables = r#"<map mr="tables" vaddr="0x5000_0000"/>"#;
    let timer = r#"<program_image path="timer.elf"/>"#;
    let net = r#"<program_image path="net.elf"/>"#;
    let secret = r#"hydra:as="secret""#;
    let config = r#"name="config" mr="config""#;
    let timer_writes = format!("{timer}{tables}");
    let timer_knows_address = format!(r#"{timer}<setvar symbol="at" region_paddr="tables"/>"#);
    let snapshot_in_net = format!("{net}{}", tables.replace("tables", "snapshot"));
    for (from, to, at, expected) in [
        (timer, &*timer_writes, "timer.elf", "tables cannot be locked: this writer is not a child"),
        (timer, &timer_knows_address, "region_paddr", "a device may write it by DMA"),
        (net, &snapshot_in_net, "net.elf", "may map the snapshot space"),
        (r#"="stall""#, r#"="ignore""#, "ignore", "stall, abort or stop"),
        (net, secret_in_net, secret, "only one domain"),
        (r#"perms="r"  hydra:as="secret""#, secret, secret, "must be mapped with"),
        (r#"attestable name="config""#, r#"atestable name="config""#, "atestable", "is unknown"),
        (config, r#"name="config" mr="dma""#, r#"mr="dma"/>"#, "maps no region named dma"),
        (config, r#"name="code" mr="config""#, r#""code" mr"#, "already has a region"),
        (
            r#"size="0xc0_0000""#,
            r#"size="0x100_0000_1000""#,
            "0x100_0000_1000",
            "Microkit can boot",
        ),
        (r#"irq_id="8""#, r#"irq_id="0xffff_ffff_ffff_ffff""#, "0xffff_ffff", "not a number below"),
        (r#"name="nic""#, r#"name="gpu""#, "gpu", "board.toml gives no entry"),
        ("workload.elf", "missing.elf", r#"domain name="workload""#, "missing.elf is in none of"),
        // This message comes from the Microkit tool itself.
        (r#"priority="10""#, r#"priority="999""#, "999", "priority must be"),
    ] {
        let variant = Variant::small().replace(from, to);
        let error = format!("{:#}", variant.build().err().expect(to));
        let place = format!("variant.xml:{}:", variant.line_of(at));
        assert!(error.contains(expected) && error.contains(&place), "{place} {error}");
    }
}

#[test]
#[ignore = "needs seL4"]
fn a_system_too_large_to_boot_is_refused() {
    let table = |size: &str| format!(r#"page_size="0x1000" size="{size}""#);
    let variant = Variant::small().replace(&table("0x1_0000"), &table("0xc00_0000"));
    assert_contains(&variant.build().err().unwrap().to_string(), "capability slots");
}

#[test]
#[ignore = "needs seL4"]
fn the_audit_reads_the_image_and_no_bad_one_is_built() {
    let folder = provision(&SHIPPED);
    let audit = || {
        let mut command = tool("hydra-image");
        let (code, said) = code_and_text(command.args(["audit", "--release"]).arg(folder.path()));
        (code, Vec::from_iter(said.split(' ').filter(|word| !word.is_empty())).join(" "))
    };
    let (code, said) = audit();
    for line in ["secret (the key) attest r", "workload no 0 200 40% -", "Every rule holds."] {
        assert!(code == 0 && said.lines().any(|found| found == line), "{line}\n{said}");
    }

    // In the image, raise the workload's budget to its whole period.
    let path = folder.path().join("loader.img");
    let context = [1000_u64, 400].map(u64::to_le_bytes).concat();
    let mut image = fs::read(&path).unwrap();
    let at = image.windows(16).position(|bytes| bytes == context).unwrap();
    image.copy_within(at..at + 8, at + 8);
    fs::write(&path, &image).unwrap();
    let (code, said) = audit();
    assert!(code == 1 && said.contains("FAILED: workload can run ahead of attest"), "{said}");
    fs::write(&path, &image[..at]).unwrap();
    assert_eq!(audit().0, 2);

    let error = Variant::small().replace(r#" budget="400""#, "").build().err().unwrap().to_string();
    assert_contains(&error, "fails its audit");
    assert_contains(&error, "workload can run ahead");
}
