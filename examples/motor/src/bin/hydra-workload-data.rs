//! Writes the example workload's `config.bin` and `tables.bin` into a folder.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use hydra_control::{Config, table};

fn main() -> ExitCode {
    let Some(folder) = env::args_os().nth(1) else {
        eprintln!("usage: hydra-workload-data FOLDER");
        return ExitCode::from(2);
    };
    let config = Config::SHIPPED.to_word().to_le_bytes().to_vec();
    let tables = (0..table::ENTRIES).flat_map(|index| table::entry(index).to_le_bytes()).collect();
    for (name, bytes) in [("config.bin", config), ("tables.bin", tables)] {
        let path = Path::new(&folder).join(name);
        if let Err(error) = fs::write(&path, bytes) {
            eprintln!("error: cannot write {}: {error}", path.display());
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
