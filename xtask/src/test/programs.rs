//! Builds the domains and the kit that the seL4 tests read from `build/test`.

use anyhow::Result;

use super::needs;
use super::plan::{Place, Run};
use crate::arch::Architecture;
use crate::domains::{self, Extra};
use crate::host::Profile;
use crate::settings::Board;
use crate::{kit, linux};

const KIT: &str = "build/test/kit";

/// The needs that take a build of their own, in the order in which those are made.
const BUILT_NEEDS: [&str; 6] = [
    needs::SEL4,
    needs::BOARDS,
    needs::DEBUG_KERNEL,
    needs::GENERIC_BOARDS,
    needs::LINUX,
    needs::SEVERAL_CORES,
];

/// One build: an architecture's title, and the need that the build meets.
pub type Build = (&'static str, &'static str);

/// Returns the builds that a run must wait for.
pub fn needed_by(run: &Run) -> impl Iterator<Item = Build> {
    let is_on_sel4 = matches!(run.place, Place::Sel4(_));
    BUILT_NEEDS
        .into_iter()
        .filter(move |need| is_on_sel4 && run.test.needs(need))
        .map(|need| (run.place.name(), need))
}

/// Makes those builds of an architecture that any of the runs need, and calls `done` after each.
pub fn build(arch: &Architecture, runs: &[Run], done: impl Fn(Build)) -> Result<()> {
    let virt = arch.virt();
    for need in BUILT_NEEDS {
        if !runs.iter().flat_map(needed_by).any(|build| build == (arch.title, need)) {
            continue;
        }
        match need {
            needs::SEL4 => build_board(&Board::virt(arch)?, Extra::Tests)?,
            needs::DEBUG_KERNEL => build_board(&Board::load(&virt, "debug")?, Extra::None)?,
            needs::SEVERAL_CORES => {
                build_board(&Board::load(&virt, "smp-release")?, Extra::Hostile)?
            }
            needs::GENERIC_BOARDS => {
                let (name, family) = ("generic".to_owned(), "generic".to_owned());
                let generic_virt = Board { name, family, ..Board::load(&virt, "debug")? };
                build_board(&generic_virt, Extra::None)?;
                domains::build_self_test(&generic_virt, &generic_virt.test_folder())?;
                build_board(&Board::load("zcu102", "release")?, Extra::None)?
            }
            needs::LINUX => linux::build("build/test/linux".as_ref(), true, Profile::Checked)?,
            _ => arch.tested_boards.iter().try_for_each(|name| build_physical_board(name))?,
        }
        done((arch.title, need));
    }
    Ok(())
}

fn build_physical_board(name: &str) -> Result<()> {
    let mut board = Board::load(name, "release")?;
    if board.qemu_script().is_some() {
        return build_board(&board, Extra::Hostile);
    }
    // No test boots this board, and its extensions would have every library compiled again.
    board.extensions.clear();
    build_board(&board, Extra::None)
}

fn build_board(board: &Board, extra: Extra) -> Result<()> {
    let folder = board.test_folder();
    domains::build(board, &folder, extra)?;
    domains::write_workload_data(&board.shell()?, &folder, Profile::Checked)?;
    kit::add_domains(board, &folder, KIT.as_ref())
}

/// Writes the kit's common files. That must happen before any test starts to read them.
pub fn start_kit(board: &Board) -> Result<()> {
    kit::add_common_files(&board.shell()?, KIT.as_ref())
}
