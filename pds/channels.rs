//! The build script of every domain that names its channels. It turns the channels and interrupts
//! in `domain.toml` into the constants that `hydra_microkit::channels!` declares.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use toml::{Table, Value};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=domain.toml");
    let description: Table = fs::read_to_string("domain.toml")?.parse()?;
    let mut source = String::new();
    for (list, key, suffix) in [("channels", "id", ""), ("devices", "irq_id", "_IRQ")] {
        for entry in description.get(list).and_then(Value::as_array).into_iter().flatten() {
            let name = entry.get("name").and_then(Value::as_str).ok_or("an entry has no name")?;
            if let Some(id) = entry.get(key).and_then(Value::as_integer) {
                let name = name.to_uppercase();
                source += &format!("pub const {name}{suffix}: Channel = Channel::new({id});\n");
            }
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("channels.rs"), source)?)
}
