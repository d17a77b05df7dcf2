//! A target with no unit tests or no examples says so in its manifest, which saves compiling it
//! again. This checks that no such setting hides a test that was added later.

use std::fs;
use std::path::Path;
use std::process::Command;

use hydra_tests::{files_under, in_checkout, succeeds};
use serde_json::Value;

/// Returns the source of a target, without the programs that lie in a library's folder.
fn source_of(target: &Value) -> String {
    let root = Path::new(target["src_path"].as_str().unwrap());
    let folder = root.parent().unwrap();
    if target["kind"][0] == "bin" && folder.join("lib.rs").exists() || folder.ends_with("bin") {
        return fs::read_to_string(root).unwrap();
    }
    let files = files_under(folder.to_str().unwrap()).into_iter().map(in_checkout);
    let is_own = |file: &Path| !file.starts_with(folder.join("bin"));
    let files = files.filter(|file| file.extension() == Some("rs".as_ref()) && is_own(file));
    files.map(|file| fs::read_to_string(file).unwrap()).collect()
}

#[test]
fn cargo_runs_every_unit_test_and_every_example() {
    let mut cargo = Command::new("cargo");
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(in_checkout(""));
    let metadata: Value = serde_json::from_str(&succeeds(&mut cargo)).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let mut counts = [0, 0];
    let targets = packages.iter().flat_map(|package| package["targets"].as_array().unwrap());
    for target in targets.filter(|target| target["kind"][0] != "custom-build") {
        let source = source_of(target);
        let has_tests = source.contains("#[test]");
        let is_library = !["bin", "test", "example"].iter().any(|kind| target["kind"][0] == *kind);
        let has_examples = is_library && (source.contains("//! ```") || source.contains("/// ```"));
        assert!(target["test"] == true || !has_tests, "remove `test = false` from {target}");
        assert!(target["doctest"] == true || !has_examples, "remove `doctest = false`: {target}");
        counts[0] += usize::from(has_tests);
        counts[1] += usize::from(has_examples);
    }
    assert!(counts[0] > 20 && counts[1] > 3, "{counts:?}");
}
