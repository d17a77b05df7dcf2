//! Runs libFuzzer on the target that `HYDRA_FUZZ_TARGET` names. The target's seeds are first
//! written to the corpus folder, which is the first argument.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use hydra_fuzz::Target;

static TARGET: LazyLock<&Target> =
    LazyLock::new(|| hydra_fuzz::target(&std::env::var("HYDRA_FUZZ_TARGET").unwrap_or_default()));

fn write_seeds() {
    let corpus = std::env::args_os().nth(1).map(PathBuf::from).filter(|path| path.is_dir());
    let Some(corpus) = corpus else { return };
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed)
            .expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.check)(input);
});
