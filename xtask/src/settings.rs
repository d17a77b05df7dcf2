//! The Makefile's variables, and the board that a job works for.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use xshell::Shell;

use crate::arch::{self, Architecture};

pub const SDK_VERSION: &str = "2.3.0";

/// Returns a variable of the Makefile or the environment, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn variable_or(name: &str, default: &str) -> String {
    variable(name).unwrap_or_else(|| default.into())
}

/// Returns whether a variable is set to anything but 0.
pub fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| value != "0")
}

/// Returns the words of a variable, which are split at white space.
pub fn words(name: &str) -> Vec<String> {
    variable_or(name, "").split_whitespace().map(Into::into).collect()
}

/// Returns a path in the folder that keeps downloads between checkouts.
pub fn in_cache(name: &str) -> PathBuf {
    env::home_dir().unwrap_or_default().join(".cache/hydra").join(name)
}

pub fn cached_sdk() -> PathBuf {
    in_cache(&format!("microkit-sdk-{SDK_VERSION}"))
}

/// Returns the folder into which the tests unpack Debian 13's U-Boot.
pub fn recent_u_boot_folder() -> PathBuf {
    in_cache("u-boot-trixie")
}

pub fn sdk() -> PathBuf {
    let Some(named) = variable("MICROKIT_SDK") else { return cached_sdk() };
    match named.strip_prefix("~/") {
        Some(rest) => env::home_dir().unwrap_or_default().join(rest),
        None => named.into(),
    }
}

/// Returns the folder into which `make checkers` installs.
pub fn checkers() -> PathBuf {
    variable("CHECKERS").map_or_else(|| in_cache("checkers"), Into::into)
}

/// Returns the folders to search for programs, which end with those of `make checkers`.
fn search_path() -> Vec<PathBuf> {
    let own = ["conda/bin", "node_modules/.bin"].map(|folder| checkers().join(folder));
    env::split_paths(&variable_or("PATH", "")).chain(own).collect()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    search_path().iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

pub fn has_program(name: &str) -> bool {
    find_program(name).is_some()
}

/// Returns the names in a folder, sorted. A folder that is missing has none.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort();
    names
}

/// A board, and one of the SDK's configurations for it.
#[derive(Clone)]
pub struct Board {
    pub name: String,
    pub config: String,
    /// The SDK's name for the board.
    pub microkit_board: String,
    pub family: String,
    /// The extensions that its cores have beyond the Rust target's.
    pub extensions: Vec<String>,
    pub arch: &'static Architecture,
}

impl Board {
    /// Returns the board that `BOARD` and `CONFIG` name.
    pub fn chosen() -> Result<Self> {
        Self::load(&variable_or("BOARD", &arch::AARCH64.virt()), &variable_or("CONFIG", "release"))
    }

    pub fn load(name: &str, config: &str) -> Result<Self> {
        let path = format!("board/{name}/board.toml");
        let Ok(text) = fs::read_to_string(&path) else {
            bail!("BOARD={name} is unknown; the boards are: {}", names_in("board").join(" "));
        };
        let table: toml::Table = text.parse().with_context(|| path.clone())?;
        let setting = |key: &str| table.get(key).and_then(toml::Value::as_str);
        let required = |key: &str| setting(key).with_context(|| format!("{path} lacks `{key}`"));
        let architecture = setting("architecture").unwrap_or(arch::AARCH64.name);
        let arch = arch::ALL.into_iter().find(|arch| arch.name == architecture);
        let extensions =
            table.get("extensions").and_then(toml::Value::as_array).into_iter().flatten();
        Ok(Self {
            name: name.into(),
            config: config.into(),
            microkit_board: required("microkit_board")?.into(),
            family: required("family")?.into(),
            extensions: extensions.filter_map(toml::Value::as_str).map(Into::into).collect(),
            arch: arch
                .with_context(|| format!("{path}: {architecture} is no known architecture"))?,
        })
    }

    /// Returns an architecture's board in QEMU, in the release configuration.
    pub fn virt(arch: &Architecture) -> Result<Self> {
        Self::load(&arch.virt(), "release")
    }

    pub fn build_folder(&self) -> PathBuf {
        variable_or("BUILD", &format!("build/{}", self.name)).into()
    }

    /// Returns the folder from which the tests and the fuzz targets read the board's programs.
    pub fn test_folder(&self) -> PathBuf {
        Path::new("build/test").join(&self.name).join(&self.config)
    }

    pub fn sdk_folder(&self) -> PathBuf {
        sdk().join("board").join(&self.microkit_board).join(&self.config)
    }

    /// Returns the script that boots the board in QEMU, if QEMU has a model of it.
    pub fn qemu_script(&self) -> Option<PathBuf> {
        Some(PathBuf::from(format!("board/{}/qemu.sh", self.name))).filter(|path| path.exists())
    }

    /// Returns a shell with the variables that the rig, the tests and the QEMU scripts read.
    pub fn shell(&self) -> Result<Shell> {
        let sh = Shell::new()?;
        let arch = self.arch;
        sh.set_var("PATH", env::join_paths(search_path())?);
        sh.set_var("MICROKIT_SDK", sdk());
        sh.set_var("BOARD", &self.name);
        sh.set_var("CONFIG", &self.config);
        sh.set_var("ARCHITECTURE", arch.name);
        sh.set_var("VIRT", arch.virt());
        sh.set_var("RUST_TARGET", arch.rust_target);
        sh.set_var("CHECKERS", checkers());
        sh.set_var("STOCK_U_BOOT", arch.stock_u_boot);
        let in_package = arch.stock_u_boot.trim_start_matches('/');
        sh.set_var("RECENT_U_BOOT", recent_u_boot_folder().join(in_package));

        let u_boot = match arch.stock_u_boot_has_rsa {
            true => arch.stock_u_boot.into(),
            false => in_cache(&format!("u-boot-{}.bin", arch.name)),
        };
        // A compiler or a U-Boot that the user names is for the architecture of `BOARD` alone.
        let is_chosen = Self::chosen()?.arch.name == arch.name;
        for (name, default) in
            [("CROSS", format!("{}-linux-gnu-", arch.name).into()), ("U_BOOT", u_boot)]
        {
            sh.set_var(name, variable(name).filter(|_| is_chosen).map_or(default, PathBuf::from));
        }

        // Debian installs its libraries for this Python, which need not be first on the path.
        let python = Some(PathBuf::from("/usr/bin/python3")).filter(|path| path.exists());
        for (name, default) in [
            ("PYTHON", python.unwrap_or("python3".into())),
            ("MICROKIT_EXAMPLES", sdk().join("example")),
            ("POSTGRES_BIN", postgres_folder().unwrap_or_default()),
        ] {
            sh.set_var(name, variable(name).map_or(default, PathBuf::from));
        }
        Ok(sh)
    }
}

/// Returns the folder with PostgreSQL's server programs. Debian keeps them off the path.
fn postgres_folder() -> Option<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql");
    match names_in(debian).last() {
        Some(version) => Some(debian.join(version).join("bin")),
        None => Some(find_program("initdb")?.canonicalize().ok()?.parent()?.into()),
    }
}
