//! Packs the kit: HYDRA's domains, headers and crates, for `hydra-image integrate`.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::domains::{self, Extra};
use crate::settings::{Board, names_in, variable};
use crate::setup;

const VERSION: &str = env!("CARGO_PKG_VERSION");

const HEADERS: [&str; 3] = ["app/hydra_app.h", "channel/hydra.h", "vault-client/hydra_vault.h"];

/// The crates that users link, each with its folder and the rest of its manifest.
const CRATES: [(&str, &str, &str); 4] = [
    ("hydra-app", "client/app", ""),
    (
        "hydra-channel",
        "client/channel",
        "\n[dependencies]\nhydra-ring = { path = \"../hydra-ring\" }\n",
    ),
    ("hydra-ring", "platform/ring", ""),
    ("hydra-vault-client", "client/vault-client", ""),
];

/// Packs the kit for the configuration in `CONFIG`, or else for each that the SDK has for the board.
pub fn dist(board: &Board) -> Result<()> {
    setup::need_sdk(board)?;
    let mut others = names_in(board.sdk_folder().with_file_name(""));
    others.retain(|config| *config != board.config && variable("CONFIG").is_none());
    // The board's own configuration comes last, so that its programs stay in the build folder.
    for config in others.into_iter().chain([board.config.clone()]) {
        let board = Board { config, ..board.clone() };
        domains::build(&board, &board.build_folder(), Extra::None)?;
        pack(&board, &board.build_folder(), "build/hydra-kit".as_ref())?;
    }
    let sh = board.shell()?;
    Ok(cmd!(sh, "tar -czf build/hydra-kit.tar.gz -C build hydra-kit").run()?)
}

/// Adds the domains in `programs` to the kit in the folder `kit`, which keeps those of other boards.
pub fn pack(board: &Board, programs: &Path, kit: &Path) -> Result<()> {
    add_domains(board, programs, kit)?;
    add_common_files(&board.shell()?, kit)
}

/// Adds the files that are the same for every board.
pub fn add_common_files(sh: &Shell, kit: &Path) -> Result<()> {
    sh.create_dir(kit)?;
    cmd!(sh, "cp -R board docs examples scripts {kit}").quiet().run()?;
    // Only the examples in C can be built from the kit.
    for example in sh.read_dir(kit.join("examples"))? {
        if example.join("Cargo.toml").exists() {
            sh.remove_path(example)?;
        }
    }
    let include = sh.create_dir(kit.join("include"))?;
    for header in HEADERS {
        sh.copy_file(Path::new("crates/client").join(header), &include)?;
    }
    sh.write_file(kit.join("VERSION"), format!("{VERSION}\n"))?;

    // In the checkout these crates take their settings from the workspace. In the kit they stand alone.
    for (name, source, rest) in CRATES {
        let folder = sh.create_dir(kit.join("rust").join(name))?;
        cmd!(sh, "cp -R crates/{source}/src {folder}").quiet().run()?;
        let manifest = format!(
            "[package]\nname = \"{name}\"\nversion = \"{VERSION}\"\nedition = \"2024\"\n{rest}"
        );
        sh.write_file(folder.join("Cargo.toml"), manifest)?;
    }
    Ok(())
}

pub fn add_domains(board: &Board, programs: &Path, kit: &Path) -> Result<()> {
    let sh = board.shell()?;
    let folder = sh.create_dir(kit.join("domains").join(&board.name).join(&board.config))?;
    for name in domains::described() {
        let description: toml::Table = sh.read_file(format!("pds/{name}/domain.toml"))?.parse()?;
        if description.contains_key("integrated") {
            sh.copy_file(
                programs.join(format!("{name}.elf")),
                folder.join(format!("hydra-{name}.elf")),
            )?;
        }
    }
    Ok(sh.copy_file(programs.join("hydra-voter.elf"), folder)?)
}
