//! Links the SDK's `libmicrokit.a`, and reads the invocation labels of its kernel.
//!
//! `MICROKIT_BOARD_DIR` is the SDK's folder for one board and configuration. Without it the crate
//! can be checked and linted, but nothing can be linked against it.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=MICROKIT_BOARD_DIR");
    println!("cargo::rustc-link-lib=static:-bundle=microkit");
    let mut numbers: BTreeMap<String, u64> = BTreeMap::new();
    if let Some(folder) = env::var_os("MICROKIT_BOARD_DIR").map(PathBuf::from) {
        let path = folder.join("invocations_all.json");
        println!("cargo::rerun-if-changed={}", path.display());
        println!("cargo::rustc-link-search={}", folder.join("lib").display());
        let json = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        numbers = serde_json::from_slice(&json)?;
    }
    let source = format!("&{:?}", Vec::from_iter(numbers));
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("labels.rs"), source)?)
}
