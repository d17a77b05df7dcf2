//! Links the SDK's `libmicrokit.a`, and reads the invocation labels of its kernel.
//!
//! `MICROKIT_BOARD_DIR` is the SDK's folder for one board and configuration. Without it the crate
//! can be checked and linted, but nothing can be linked against it.

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// Their numbers depend on the kernel's configuration.
const LABELS: [(&str, &str); 6] = [
    ("IRQ_ACK", "IRQAckIRQ"),
    ("PAGE_MAP", "ARMPageMap"),
    ("TCB_RESUME", "TCBResume"),
    ("TCB_SUSPEND", "TCBSuspend"),
    ("TCB_WRITE_REGISTERS", "TCBWriteRegisters"),
    ("UNIFY_INSTRUCTION", "ARMVSpaceUnify_Instruction"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=MICROKIT_BOARD_DIR");
    println!("cargo::rustc-link-lib=static:-bundle=microkit");
    let mut numbers: Option<HashMap<String, u64>> = None;
    if let Some(folder) = env::var_os("MICROKIT_BOARD_DIR").map(PathBuf::from) {
        let path = folder.join("invocations_all.json");
        println!("cargo::rerun-if-changed={}", path.display());
        println!("cargo::rustc-link-search={}", folder.join("lib").display());
        let json = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        numbers = Some(serde_json::from_slice(&json)?);
    }
    let mut source = String::new();
    for (constant, name) in LABELS {
        let number = numbers.as_ref().map_or(Some(&0), |numbers| numbers.get(name));
        let number = number.ok_or(format!("the SDK's kernel has no {name}"))?;
        source += &format!("pub const {constant}: u64 = {number};\n");
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("labels.rs"), source)?)
}
