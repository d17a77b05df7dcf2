//! Fuzz targets for what `hydra-image` reads. The tool may refuse an input, but not panic or hang.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hydra_builder::audit::Audit;
use hydra_builder::{Inputs, Program, Release};
use tempfile::TempDir;

use crate::patches;

thread_local! {
    /// A small release, and one of its programs.
    static RELEASE: TempDir = {
        let folder = tempfile::tempdir().expect("there is room");
        let sdk = in_checkout(std::env::var_os("MICROKIT_SDK").expect("run this through make"));
        let inputs = inputs(folder.path(), &description_seeds()[0], sdk);
        Release::build(&inputs).and_then(|release| release.write(folder.path())).expect("the seed builds");
        fs::copy(inputs.search_path[0].join("workload.elf"), folder.path().join("a.elf")).expect("there is room");
        folder
    };
}

fn in_checkout(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn inputs(folder: &Path, description: &[u8], sdk: PathBuf) -> Inputs {
    let system = folder.join("system.xml");
    fs::write(&system, description).expect("there is room");
    let board = std::env::var("VIRT").expect("run this through make");
    Inputs {
        system,
        board: in_checkout("board").join(&board),
        sdk,
        config: "release".into(),
        search_path: vec![in_checkout("build/test").join(&board).join("release")],
        ..Inputs::default()
    }
}

/// Runs `read` on the release's folder, while the file `name` is patched at some of `places`.
fn patched(name: &str, places: &[usize], input: &[u8], read: impl FnOnce(&Path) -> bool) -> bool {
    RELEASE.with(|folder| {
        let flip = || -> std::io::Result<()> {
            let file = File::options().read(true).write(true).open(folder.path().join(name))?;
            for (index, bits) in patches(input, places.len()) {
                let mut byte = [0];
                let offset = places[index] as u64;
                file.read_exact_at(&mut byte, offset)?;
                file.write_all_at(&[byte[0] ^ bits], offset)?;
            }
            Ok(())
        };
        flip().expect("the file can be patched");
        let is_accepted = read(folder.path());
        flip().expect("the patch can be undone");
        is_accepted
    })
}

fn original(name: &str) -> Vec<u8> {
    RELEASE.with(|folder| fs::read(folder.path().join(name))).expect("it is our file")
}

pub fn image(input: &[u8]) -> bool {
    static PLACES: LazyLock<Vec<usize>> = LazyLock::new(|| {
        let [table, spec] =
            hydra_builder::structure(&original("loader.img")).expect("it is an image");
        table.chain(spec).collect()
    });
    patched("loader.img", &PLACES, input, |folder| {
        Audit::of_folder(folder).is_ok_and(|audit| audit.violations.is_empty())
    })
}

pub fn elf(input: &[u8]) -> bool {
    // An ELF file has its headers at the start, and its symbols and sections at the end.
    static PLACES: LazyLock<Vec<usize>> = LazyLock::new(|| {
        let length = original("a.elf").len();
        (0..512).chain(length.saturating_sub(6000)..length).collect()
    });
    patched("a.elf", &PLACES, input, |folder| Program::load(&folder.join("a.elf")).is_ok())
}

/// Builds a description up to the point where the SDK's tool would run, which is not ours to test.
pub fn description(input: &[u8]) -> bool {
    RELEASE.with(|folder| {
        let error = Release::build(&inputs(folder.path(), input, "nowhere".into())).err();
        error.expect("there is no SDK").to_string().contains("not a Microkit SDK")
    })
}

pub fn description_seeds() -> Vec<Vec<u8>> {
    let small = include_str!("../../../system.xml")
        .replace(r#"prefill_path="tables.bin""#, r#"size="0x2000""#);
    let parts = r#"<hydra:part symbol="workload::TELEMETRY" kind="per-device"/><hydra:part section=".text" kind="mutable"/>"#;
    vec![small.clone().into(), small.replacen("<hydra:restart/>", parts, 1).into()]
}
