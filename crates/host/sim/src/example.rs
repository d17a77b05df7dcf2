//! What a simulated device holds, unless it is given a reference.

use hydra_control::{Config, table};
use hydra_files::{
    Erasable, Offers, Reference, Region, Replicated, Symbol, VaultClient, VaultOffer,
};
use hydra_protocol::{Algorithm, PAGE, Service};

/// The number of pages in the example workload's whole table.
pub const EXAMPLE_TABLE_PAGES: usize = table::ENTRIES * size_of::<u32>() / PAGE;

/// Returns a reference for the example workload, with `table_pages` of its table. Building its code
/// would need the SDK, so seeded bytes stand in for the code.
pub fn example_reference(table_pages: usize) -> Reference {
    example_release(table_pages, 0)
}

/// Returns the example's reference with different code for each `version`.
pub fn example_release(table_pages: usize, version: u64) -> Reference {
    let mut code = vec![0; 2 * PAGE];
    fastrand::Rng::with_seed(version).fill(&mut code);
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
        symbols: symbols(name, start, bytes.len() as u64),
        bytes,
        ..Region::default()
    });
    Reference::new([(0, "workload".into())].into(), regions.into())
        .with_macs(Algorithm::BY_SPEED.iter().copied())
}

/// Returns the example's offers for these services. It can heal all regions, and erase a log.
pub fn example_offers(services: &[Service]) -> Offers {
    let only_for =
        |service: Service, value: u32| if services.contains(&service) { value } else { 0 };
    let log = Erasable { name: "workload/log".into(), size: 6000 };
    Offers {
        services: services.iter().map(Service::to_string).collect(),
        healable: (0..only_for(Service::Heal, 3) as usize).collect(),
        erasable: Vec::from_iter(services.contains(&Service::Erase).then_some(log)),
        trial_s: only_for(Service::Update, 300),
        ticket_s: only_for(Service::Watchdog, 3600),
        health_reports: Vec::new(),
        data_room: only_for(Service::Update, crate::card::DATA_ROOM),
    }
}

/// Returns made-up symbols that divide a region into equal shares.
fn symbols(region: &str, start: u64, size: u64) -> Vec<Symbol> {
    let names: &[&str] = match region {
        "code" => &["init", "read_sensor", "control_step", "drive_motor"],
        "config" => &["LIMITS"],
        _ => &["GAIN_TABLE", "FRICTION_TABLE"],
    };
    let edge = |index: usize| start + size * index as u64 / names.len() as u64;
    let symbol = |(index, name): (usize, &&str)| Symbol {
        name: (*name).into(),
        start: edge(index),
        end: edge(index + 1),
    };
    names.iter().enumerate().map(symbol).collect()
}

/// Returns a vault with a card for these domains. Only the workload has memory to check.
pub fn example_vault(domains: &[&str]) -> VaultOffer {
    let client = |pd: &&str| VaultClient {
        pd: (*pd).into(),
        items: 32,
        bytes: 20 << 10,
        clean: *pd == "workload",
    };
    VaultOffer { clients: domains.iter().map(client).collect(), has_card: true, rehash_s: 60 }
}

/// Replicates the workload three times, with a variable at 0x30_0000. Only copy 1 has regions.
pub fn example_replicas(reference: Reference) -> Reference {
    let variable = Symbol { name: "integral".into(), start: 0x30_0000, end: 0x30_0008 };
    let measured = reference.regions().iter().flat_map(|region| region.symbols.clone());
    let symbols = measured.chain([variable]).collect();
    let copies = ["workload", "workload#2", "workload#3"].map(Into::into).into();
    reference.with_replicated(vec![Replicated { copies, bytes: 0, symbols }])
}
