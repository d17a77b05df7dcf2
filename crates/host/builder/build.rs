//! Lists the description of each of HYDRA's domains, for `domains` to build in.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // A new domain is a new package. To watch the whole folder would be to watch its `target` too.
    println!("cargo::rerun-if-changed=../../pds/Cargo.lock");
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
