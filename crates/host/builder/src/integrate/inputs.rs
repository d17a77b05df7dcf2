//! Opens the kit and the description, which both `init` and `integrate` are given.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::board::Board;

pub fn board_in_kit(kit: &Path, board: &str) -> Result<Board> {
    let name = kit.display();
    let folder = kit.join("board").join(board);
    let version = std::fs::read_to_string(kit.join("VERSION"))
        .with_context(|| format!("{name} is not a kit; `make dist` packs one"))?;
    let version = version.trim();
    let ours = env!("CARGO_PKG_VERSION");
    let fix = "use one version";
    ensure!(version == ours, "{name} is of HYDRA {version}, and this tool of {ours}; {fix}");
    ensure!(folder.is_dir(), "{name} has no board {board}; its `board` folder lists them");
    Board::load(&folder)
}

pub fn read_description(path: &Path) -> Result<String> {
    Ok(hydra_files::read_text(path, "name your Microkit system description")?.to_string())
}
