//! Only the architecture modules and `board/` ask which architecture it is.

use std::fs;

use hydra_tests::{files_under, in_checkout};

const QUESTIONS: [&str; 6] = [
    "target_arch",
    "Architecture::Aarch64",
    "Architecture::Riscv64",
    "asm!",
    r#"" = aarch64"#,
    r#"" = riscv64"#,
];

#[test]
fn no_other_code_asks() {
    let mut askers = Vec::new();
    for path in
        ["crates", "pds", "verifier", "scripts", "examples"].into_iter().flat_map(files_under)
    {
        let text = String::from_utf8_lossy(&fs::read(in_checkout(&path)).unwrap()).into_owned();
        // A crate chooses its module by an attribute on it.
        let mut lines = text.lines().filter(|line| !line.contains(r#"path = "arch/"#));
        let asks = lines.any(|line| QUESTIONS.iter().any(|question| line.contains(question)));
        askers.extend(asks.then_some(path));
    }
    let (modules, others): (Vec<_>, Vec<_>) =
        askers.iter().partition(|path| path.iter().any(|part| part == "arch" || part == "arch.rs"));
    assert!(others.is_empty() && modules.len() >= 4, "{others:?}");
}
