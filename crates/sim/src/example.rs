//! The files of a simulated device.

use std::net::SocketAddr;
use std::path::Path;

use hydra_control::{Config, table};
use hydra_files::{DeviceFile, FileError, Reference, Region, key};
use hydra_protocol::{DeviceKey, PAGE, Platform};

/// The pages in the example workload's whole table.
pub const EXAMPLE_TABLE_PAGES: usize = table::ENTRIES * size_of::<u32>() / PAGE;

/// The example workload's regions, with `table_pages` of its table. Its code needs the target's
/// compiler and the SDK, so seeded bytes stand in for that.
pub fn example_reference(table_pages: usize) -> Reference {
    let mut code = vec![0; 2 * PAGE];
    fastrand::Rng::with_seed(0).fill(&mut code);
    let mut config = Config::SHIPPED.to_word().to_le_bytes().to_vec();
    config.resize(PAGE, 0);
    let entries = (0..).flat_map(|index| table::entry(index).to_le_bytes());
    let tables = entries.take(table_pages * PAGE).collect();

    let regions = [
        ("code", 0x20_0000, code),
        ("config", 0x1000_0000, config),
        ("tables", 0x2000_0000, tables),
    ];
    let regions = regions.map(|(name, start, bytes)| Region {
        pd: "workload".into(),
        name: name.into(),
        start,
        end: start + bytes.len() as u64,
        page_size: PAGE,
        writable: name != "code",
        writes_expected: false,
        symbols: Vec::new(),
        bytes,
        ..Region::default()
    });
    Reference::new([(0, "workload".into())].into(), regions.into())
}

/// Writes a key, a reference and `device.toml` into `folder`, and returns the key.
///
/// The key's file has a name of its own, so a simulator never takes up a real device's key.
pub fn enrol(
    folder: &Path,
    address: SocketAddr,
    reference: &Reference,
) -> Result<DeviceKey, FileError> {
    let path = folder.join("device.toml");
    if DeviceFile::load(&path).is_ok_and(|old| old.platform != Platform::Simulator) {
        return Err(FileError::new(
            &path,
            "it is a real device's",
            "give the simulator another folder",
        ));
    }
    let device = DeviceFile {
        id: Some("simulator".into()),
        generation: 1,
        platform: Platform::Simulator,
        address: Some(address.into()),
        key: "simulator.key".into(),
        reference: "reference.bin".into(),
        data: Default::default(),
    };
    let key = key::load_or_create(&folder.join(&device.key))?;
    reference.save(&folder.join(&device.reference))?;
    device.save(&path)?;
    Ok(key)
}
