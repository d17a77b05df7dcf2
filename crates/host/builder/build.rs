//! Collects every `pds/NAME/domain.toml` into a list that the `domains` module includes.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // Watch the lock file, which changes with each new domain. Watching the whole folder would also
    // watch its `target` folder.
    println!("cargo::rerun-if-changed=../../../pds/Cargo.lock");
    let mut entries = Vec::new();
    for folder in Path::new("../../../pds").canonicalize()?.read_dir()? {
        let folder = folder?;
        let name = folder.file_name();
        let path = folder.path().join("domain.toml");
        if path.exists() {
            entries.push(format!("({name:?}, include_str!({path:?}))"));
        }
    }
    entries.sort();
    let list = format!("&[{}]", entries.join(", "));
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("domains.rs"), list)?)
}
