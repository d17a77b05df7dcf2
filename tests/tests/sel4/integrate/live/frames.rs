//! The frames that are derived from the instructions agree with the compilers' own unwind tables.

use gimli::{CfaRule, RegisterRule};
use hydra_analysis::{Analysis, Setting};
use hydra_manifest::live::Row;

use super::unwinding::{UnwindTables, link_register, stack_pointer};
use super::*;

/// Compares the frame at each call, where the tables of every compiler are exact. Returns how many
/// calls were compared, and at how many the frame is not known.
fn compare(path: &Path) -> (usize, usize) {
    let program = Program::load(path).unwrap();
    let analysis = Analysis::new(&program.binary().unwrap(), &Setting::default()).unwrap();
    let tables = UnwindTables::load(path);
    let mut compared = 0;
    let mut unknown = 0;
    for address in analysis.calls.iter().map(|call| call.return_address - 1) {
        let Some(theirs) = tables.row(address) else { continue };
        let ours = analysis.rows.iter().rfind(|row| row.start <= address).unwrap();
        let place = format!("{} at {address:#x}: {ours:?}", path.display());
        assert!(!ours.has(Row::UNREACHABLE), "{place}");
        if ours.base == Row::UNKNOWN_FRAME {
            // If `init` never returns, no path leads to the rest of `main`.
            unknown += usize::from(!ours.has(Row::OUTERMOST));
            continue;
        }
        if let Some(RegisterRule::Offset(offset)) = theirs.register(link_register()) {
            assert_eq!(i64::from(ours.return_address), -offset, "{place}");
        }
        if let CfaRule::RegisterAndOffset { register, offset } = *theirs.cfa()
            && (register == stack_pointer()) == (ours.base == Row::FROM_STACK_POINTER)
        {
            assert_eq!(i64::from(ours.frame_size), offset, "{place}");
        }
        compared += 1;
    }
    println!("{}: {compared} calls agree, {unknown} are not known", path.display());
    (compared, unknown)
}

#[test]
#[ignore = "needs seL4, a C compiler, Clang and LLD"]
fn in_c_and_in_rust() {
    let project = Project::new();
    let builds = Build::all();
    project.build_each(&source("live/habits.c"), &builds);
    let in_c = builds.iter().map(|build| project.path(&format!("{}.elf", build.name)));
    let in_rust = ["net", "console", "token"]
        .map(|name| programs(MACHINE.board, "release").join(format!("{name}.elf")));
    for path in in_c.chain(in_rust) {
        let (compared, unknown) = compare(&path);
        assert!(compared >= 10 && unknown * 10 <= compared, "{}", path.display());
    }
}

#[test]
#[ignore = "needs seL4 and the system echo_server"]
fn in_echo_server() {
    let system = hydra_tests::third_party::description("echo_server").unwrap();
    let (compared, unknown) = compare(&system.with_file_name("echo0.elf"));
    assert!(compared > 500 && unknown * 50 <= compared);
}
