//! libFuzzer on the target that `HYDRA_FUZZ_TARGET` names. Its seeds go to the corpus that is named first.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use hydra_fuzz::Target;

static TARGET: LazyLock<&Target> =
    LazyLock::new(|| hydra_fuzz::target(&std::env::var("HYDRA_FUZZ_TARGET").unwrap_or_default()));

fn sow() {
    let corpus = std::env::args_os().nth(1).map(PathBuf::from).filter(|path| path.is_dir());
    for (corpus, (number, seed)) in corpus.iter().cycle().zip((TARGET.seeds)().iter().enumerate()) {
        std::fs::write(corpus.join(format!("seed-{number}")), seed)
            .expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.check)(input);
});
