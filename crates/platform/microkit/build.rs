//! Links the SDK's `libmicrokit.a`, and reads what depends on how its kernel was configured.
//!
//! `MICROKIT_BOARD_DIR` is the SDK's folder for one board and configuration. Without it the crate
//! can be checked and linted, but nothing can be linked against it.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=MICROKIT_BOARD_DIR");
    println!("cargo::rustc-link-lib=static:-bundle=microkit");
    let mut numbers = BTreeMap::<String, u64>::new();
    let mut config = Value::Null;
    if let Some(folder) = env::var_os("MICROKIT_BOARD_DIR").map(PathBuf::from) {
        println!("cargo::rustc-link-search={}", folder.join("lib").display());
        numbers = serde_json::from_slice(&read(&folder.join("invocations_all.json"))?)?;
        config = serde_json::from_slice(&read(&folder.join("include/kernel/gen_config.json"))?)?;
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("labels.rs"), format!("&{:?}", Vec::from_iter(numbers)))?;
    Ok(fs::write(
        out.join("timer_frequency.rs"),
        config["TIMER_FREQUENCY"].as_str().unwrap_or("1"),
    )?)
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    println!("cargo::rerun-if-changed={}", path.display());
    fs::read(path).map_err(|error| format!("{}: {error}", path.display()))
}
