//! Builds the protection domains for one board, and copies them to a folder as `NAME.elf`.

use std::path::{self, Path, PathBuf};

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::host::{Profile, cargo};
use crate::settings::{Board, names_in};
use crate::{rustc_wrapper, setup};

/// What is built beside the domains that ship.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Extra {
    None,
    /// The self-test, and the domains of `tests/hostile`.
    Hostile,
    /// All of `Hostile`, and builds of attest with no CPU extension and with each tested one.
    Tests,
    /// All of `Tests`, and the domains of `bench/domains`.
    Bench,
}

/// Returns the names of the domains that have a description.
pub fn described() -> Vec<String> {
    let has_description = |name: &String| Path::new("pds").join(name).join("domain.toml").exists();
    names_in("pds").into_iter().filter(has_description).collect()
}

/// Writes the example workload's data into `folder`, with a program that is built already.
pub fn write_workload_data(sh: &Shell, folder: &Path, profile: Profile) -> Result<()> {
    Ok(sh.cmd(profile.program("hydra-workload-data")).arg(folder).quiet().run()?)
}

/// Builds only what `make demo` boots. The vault alone would double the wait for the first verdict.
pub fn build_for_demo(board: &Board, folder: &Path) -> Result<()> {
    let mut names = described();
    names.retain(|name| !["vault", "token", "copier", "ticker"].contains(&name.as_str()));
    let builder = Builder::new(board, folder)?;
    builder.build_domains(&names)?;
    builder.build_hostile(&["malware".into(), "valve".into()])
}

pub fn build_self_test(board: &Board, folder: &Path) -> Result<()> {
    Builder::new(board, folder)?.build_domains(&["self-test".into()])
}

pub fn build(board: &Board, folder: &Path, extra: Extra) -> Result<()> {
    let builder = Builder::new(board, folder)?;
    // The voter has no description, since it takes after the domain that it stands in for.
    builder.build_domains(&[described(), vec!["voter".into()]].concat())?;
    builder.collect("voter", "hydra-voter")?;
    if extra >= Extra::Hostile {
        builder.build_domains(&["self-test".into()])?;
        let sources = names_in("tests/hostile/src/bin");
        builder
            .build_hostile(&Vec::from_iter(sources.iter().map(|name| name.replace(".rs", ""))))?;
    }
    if extra >= Extra::Tests {
        builder.cargo("build").arg("--package=attest").run()?;
        builder.collect("attest", "attest-plain")?;
        for extension in board.arch.tested_extensions {
            builder.build_tuned(
                "attest",
                &[extension.to_string()],
                &format!("attest-{extension}"),
            )?;
        }
    }
    if extra >= Extra::Bench {
        builder.build_for_benchmark()?;
    }
    Ok(())
}

struct Builder<'a> {
    board: &'a Board,
    /// A shell in `pds/`.
    sh: Shell,
    out: PathBuf,
}

impl<'a> Builder<'a> {
    fn new(board: &'a Board, folder: &Path) -> Result<Self> {
        setup::need_sdk(board)?;
        println!("Building the protection domains for {} ({})", board.name, board.config);
        let sh = board.shell()?;
        let out = sh.create_dir(folder)?;
        rustc_wrapper::install(&sh)?;
        sh.set_var("MICROKIT_BOARD_DIR", path::absolute(board.sdk_folder())?);
        sh.set_var("CARGO_BUILD_TARGET", board.arch.rust_target);
        sh.change_dir("pds");
        // All boards share one folder, so each library is compiled once for each set of flags.
        sh.set_var("CARGO_TARGET_DIR", "target");
        Ok(Self { board, sh, out })
    }

    fn cargo(&self, subcommand: &str) -> Cmd<'_> {
        // Flags that are meant for the host would replace those in pds/.cargo/config.toml.
        let command = cargo(&self.sh, subcommand).args(["--quiet", "--release"]);
        command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS")
    }

    fn drivers(&self) -> String {
        format!("--features=hydra-drivers/{}", self.board.family)
    }

    fn build_domains(&self, names: &[String]) -> Result<()> {
        let is_tuned = |name: &&String| Path::new("pds").join(name).join("tuning.toml").exists();
        let (tuned, plain): (Vec<_>, Vec<_>) = names.iter().partition(is_tuned);
        for name in tuned {
            self.build_tuned(name, &self.board.extensions, name)?;
        }
        let packages = plain.iter().map(|name| format!("--package={name}"));
        self.cargo("build").args(packages).arg(self.drivers()).run()?;
        plain.iter().try_for_each(|name| self.collect(name, name))
    }

    fn build_hostile(&self, names: &[String]) -> Result<()> {
        let programs = names.iter().map(|name| format!("--bin={name}"));
        let packages = ["--package=hostile", "--package=hydra-drivers"];
        self.cargo("build").args(packages).args(programs).arg(self.drivers()).run()?;
        names.iter().try_for_each(|name| self.collect(name, name))
    }

    /// Builds a domain with the flags in its `tuning.toml`, for a core with these extensions.
    fn build_tuned(&self, name: &str, extensions: &[String], file: &str) -> Result<()> {
        let flags =
            String::from_iter(extensions.iter().map(|name| format!("'-Ctarget-feature=+{name}',")));
        self.cargo("build")
            .arg(format!("--package={name}"))
            .arg(format!("--config={name}/tuning.toml"))
            .arg(format!("--config=target.{}.rustflags=[{flags}]", self.board.arch.rust_target))
            .run()?;
        self.collect(name, file)
    }

    fn build_for_benchmark(&self) -> Result<()> {
        self.cargo("build").args(["--package=bench-domains", "--bin=pacer"]).run()?;
        self.collect("pacer", "pacer")?;

        let [suite, architecture] = self.board.arch.openssl_from;
        self.build_peer("openssl", [suite, architecture, "libssl-dev"], None)?;
        // Mbed TLS also names files, clocks and more of the C library, on paths that are not timed.
        let leniency = Some("-Clink-arg=--unresolved-symbols=ignore-all");
        self.build_peer("mbedtls", ["trixie", architecture, "libmbedtls-dev"], leniency)
    }

    /// Builds a domain of the benchmark around a library from Debian. Without that package the
    /// benchmark leaves out the comparison, and says so.
    fn build_peer(&self, name: &str, package: [&str; 3], flag: Option<&str>) -> Result<()> {
        let folder = self.out.join(name);
        if cmd!(self.sh, "../scripts/unpack-debian.sh {folder} {package...}").quiet().run().is_err()
        {
            return Ok(());
        }
        let libraries = folder.join(format!("usr/lib/{}-linux-gnu", self.board.arch.name));
        let command = self.cargo("rustc").args(["--package=bench-domains", "--bin", name, "--"]);
        command.args(flag).arg("-L").arg(libraries).run()?;
        self.collect(name, name)
    }

    fn collect(&self, program: &str, file: &str) -> Result<()> {
        let built = format!("target/{}/release/{program}", self.board.arch.rust_target);
        Ok(self.sh.copy_file(built, self.out.join(format!("{file}.elf")))?)
    }
}
