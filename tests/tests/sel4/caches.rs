//! Code that the fault handler puts back must leave the instruction caches, and what is healed or
//! erased must reach RAM.
//!
//! QEMU has no caches, so these tests check that the kernel is asked to flush the right page.

use std::fs;
use std::process::Stdio;

use hydra_tests::kernel_elf;
use hydra_verifier::{Lock, Query, select};
use object::{Object, ObjectSymbol};

use crate::rig::*;

/// Calls `start`, and waits until the kernel does cache maintenance on a page of the workload.
fn wait_for_flush(device: &Booted, page: u64, start: impl FnOnce()) {
    wait_for_flush_of(device, device.qemu.layout().physical("workload", page).unwrap(), start);
}

/// Calls `start`, and waits until the kernel does cache maintenance on a physical page.
fn wait_for_flush_of(device: &Booted, physical: u64, start: impl FnOnce()) {
    let kernel = fs::read(kernel_elf().unwrap()).unwrap();
    let kernel = object::File::parse(&*kernel).unwrap();
    let entry = kernel.symbol_by_name("doFlush").unwrap().address();
    device.qemu.wait_for_call(entry, physical, start).unwrap();
}

#[test]
#[ignore = "needs seL4 and AArch64"]
fn writable_code_that_copy_writeback_restores_is_fetched_afresh_on_aarch64() {
    let data = r#"vaddr="0x1000_0000" perms="rw" hydra:as="config""#;
    let code = r#"vaddr="0x1000_0000" perms="rwx" hydra:writable_code="true" hydra:as="config""#;
    let device = boot(&Variant::small().replace(data, code).build().unwrap());
    let reference = device.qemu.device().unwrap().reference;
    let mut query = Query::new(select::regions(&reference, None, Some("config")).unwrap());
    query.lock = Lock::CopyWriteback;
    let mut probe = device.probe();
    let request = probe.request(query, |_| ()).unwrap();
    wait_for_flush(&device, CONFIG, || probe.send(&request.sealed().to_datagram()).unwrap());
    assert_eq!(device.verdict(&["--region", "config", "--lock", "copy-writeback"]), "trusted");
}

#[test]
#[ignore = "needs seL4 and AArch64"]
fn writable_code_that_a_restart_restores_is_fetched_afresh_on_aarch64() {
    // Patch the workload's program, as if it had been linked with executable data.
    let mut elf = fs::read(programs(MACHINE.board, "release").join("workload.elf")).unwrap();
    let table = u64::from_le_bytes(elf[32..40].try_into().unwrap());
    let count = elf[56];
    let headers = elf[table as usize..].chunks_mut(56).take(count.into());
    headers.filter(|header| header[..5] == [1, 0, 0, 0, 6]).for_each(|header| header[4] = 7);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("workload.elf");
    fs::write(&path, elf).unwrap();

    let declared = format!(r#""{}" hydra:writable_code="true""#, path.display());
    let variant = Variant::small().replace(r#""workload.elf""#, &declared);
    let device = boot(&variant.build().unwrap());
    // Zeros are undefined instructions, so the workload crashes and is restarted over and over.
    let workload = program("workload");
    for page in &workload.code {
        device.qemu.tamper("workload", *page..page + 0x1000, |bytes| bytes.fill(0)).unwrap();
    }
    wait_for_flush(&device, workload.data[0], || ());
}

#[test]
#[ignore = "needs seL4 and AArch64"]
fn healed_and_erased_pages_are_cleaned_to_ram_on_aarch64() {
    const SCRATCH: u64 = 0x3000_0000;
    let variant = Variant::small().with_scratch().in_workload(r#"<hydra:erasable mr="scratch"/>"#);
    let release = variant.replace(r#" hydra:as="scratch""#, "").build().unwrap();
    let device = boot_for_dumps(&release, Setup::default());
    let dump = device.dump();
    device.flip(CONFIG + 100);
    // Neither page can be run or is reset by a restart, so nothing else asks the kernel about it.
    for (operation, page, more) in [("heal", CONFIG, None), ("erase", SCRATCH, Some("--yes"))] {
        let mut command = device.qemu.verifier_command(operation);
        command.args(more).args(["--timeout", "2m"]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut verifier = None;
        let physical = dump.spaces["workload"][&page];
        wait_for_flush_of(&device, physical, || verifier = Some(command.spawn().unwrap()));
        assert!(verifier.unwrap().wait().unwrap().success(), "{operation}");
    }
}

#[test]
#[ignore = "needs seL4 and RISC-V"]
fn a_healed_domain_runs_fence_i_itself_on_riscv64() {
    const RESTART_ROUTINE: u64 = 0x3e_001f_e000;
    const FENCE_I: [u8; 4] = 0x100f_u32.to_le_bytes();
    let log = tempfile::NamedTempFile::new().unwrap();
    let filter = format!("{RESTART_ROUTINE:#x}+0x1000");
    let tracing = ["-d", "exec", "-dfilter", &filter, "-D", log.path().to_str().unwrap()];
    let device =
        boot_for_dumps(&Variant::small().build().unwrap(), Setup::default().with(&tracing));
    device.flip(CONFIG + 100);

    // QEMU logs each block of code that it starts as `Trace HART: HOST [BASE/ADDRESS/...]`.
    let blocks = || {
        let trace = fs::read_to_string(&log).unwrap();
        let lines = trace.lines().filter(|line| line.starts_with("Trace ") && line.contains(']'));
        Vec::from_iter(
            lines.map(|line| u64::from_str_radix(line.split('/').nth(1).unwrap(), 16).unwrap()),
        )
    };
    assert_eq!(blocks(), [0; 0]);
    assert_ends(&device.operate("heal"), "done", "restarted");

    // A block ends with `fence.i`, so the next one starts right after it. The fault handler does not
    // map the page at this address, so the restarted domain ran the instruction, on its own hart.
    let dump = device.dump();
    assert!(!dump.spaces["fault-handler"].contains_key(&RESTART_ROUTINE));
    let code = dump.page(dump.spaces["workload"][&RESTART_ROUTINE]);
    let follows_fence =
        |address: u64| code[..(address - RESTART_ROUTINE) as usize].ends_with(&FENCE_I);
    assert!(blocks().into_iter().any(follows_fence), "{:x?}", blocks());
}
