//! A simulated device in each state gets the same answer through every interface.
//!
//! Each question goes to a device of its own, so that no interface profits from another's work.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use hydra_files::Reference;
use hydra_manifest::Profile;
use hydra_protocol::{Remedy, Service};
use hydra_sim::{
    Device, Faults, Link, Server, example_offers, example_release, example_replicas, example_vault,
};
use hydra_tests::interfaces::{Interface, Subject};
use hydra_tests::per_device;
use hydra_vault_client::{Error, Flags, Kind, Request};
use hydra_verifier::{Query, WriteCursor, select};
use tempfile::TempDir;

const CODE: u64 = 0x20_1800;
const TABLE: u64 = 0x2000_1000;

/// Per-device bytes: the loader places `TRIM`, and the application loads `SERIAL` by itself.
const TRIM: u64 = 0x2000_3008;
const SERIAL: u64 = 0x1000_0100;

/// The vault rehashes a client's memory once its digests are this old.
const REHASH_NS: u64 = 61_000_000_000;

/// A state that a device can be in, and what each interface must then say.
struct State {
    name: &'static str,
    verdict: &'static str,
    /// The result of using a key that demands a clean caller.
    key: Result<(), Error>,
    enter: fn(&mut Device),
    is_enrolled_as_simulator: bool,
    /// Whether only self-loaded bytes differ. Signed evidence lists those as left out, since neither
    /// the vault nor a holder of the reference alone knows what they should be.
    is_beyond_the_vault: bool,
}

fn state(
    name: &'static str,
    verdict: &'static str,
    key: Result<(), Error>,
    enter: fn(&mut Device),
) -> State {
    State { name, verdict, key, enter, is_enrolled_as_simulator: true, is_beyond_the_vault: false }
}

fn release(version: u64) -> Reference {
    let mut regions = example_release(4, version).regions().to_vec();
    regions[1].per_device.push(per_device("serial", SERIAL, 1, false));
    regions[1].writes_expected = true;
    regions[2].per_device.push(per_device("trim", TRIM, 1, true));
    let services = [Service::Reset, Service::Heal, Service::Erase, Service::Watchdog];
    example_replicas(Reference::new([(0, "workload".into())].into(), regions))
        .with_offers(example_offers(&services))
        .with_vault(Some(example_vault(&["workload"])))
}

fn boot(device: &mut Device, version: u64) {
    let own = [("workload/serial".into(), vec![5]), ("workload/trim".into(), vec![9])];
    device.update(Arc::new(release(version).personalised(&own.into()).unwrap()).into());
}

fn write(device: &mut Device, addresses: &[u64]) {
    device.write("workload", addresses, 0).unwrap();
}

/// Starts a device, attests it and has it make a key, and only then puts it in `state`. The device
/// thus holds digests from before the change.
fn device_in(state: &State) -> (Server, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let link = Link::new(Faults::default(), 0);
    let server = Server::start(folder.path(), 0, release(0), Profile::RESEARCH, link).unwrap();
    boot(&mut server.device(0), 0);
    let path = folder.path().join("device.toml");
    fs::write(folder.path().join("serial"), [5]).unwrap();
    fs::write(folder.path().join("trim"), [9]).unwrap();
    let data = "[data]\n'workload/serial' = 'serial'\n'workload/trim' = 'trim'\n";
    let text = fs::read_to_string(&path).unwrap() + data;
    fs::write(&path, text).unwrap();

    let verifier = hydra_verifier::Device::load(&path).unwrap();
    let mut query = Query::new(select::regions(&verifier.reference, None, None).unwrap());
    query.incremental = Some(0);
    let before = verifier.attest(query, &mut WriteCursor::default(), Duration::from_secs(120));
    assert_eq!(before.unwrap().verdict().to_string(), "trusted");
    let generate = Request::generate("key", Kind::Ed25519).with(Flags::CLEAN);
    server.device(0).ask_vault(0, &generate).unwrap();

    (state.enter)(&mut server.device(0));
    (server, folder)
}

fn gets_one_answer(state: State) {
    for interface in Interface::READING.into_iter().chain(Interface::CHANGING) {
        let (server, folder) = device_in(&state);
        // `heal` and `secret` wait for self-loaded bytes, which this device never loads.
        if state.name == "loading" && matches!(interface, Interface::Heal | Interface::Secret) {
            continue;
        }
        // `appraise` reads no device file: a flag tells it the platform.
        if !state.is_enrolled_as_simulator && interface != Interface::Appraise {
            let path = folder.path().join("device.toml");
            let text = fs::read_to_string(&path).unwrap();
            fs::write(path, text.replace("platform = \"simulator\"", "platform = \"sel4\""))
                .unwrap();
        }
        let subject = Subject {
            folder: folder.path(),
            reference: &folder.path().join("reference.bin"),
            id: "simulator",
            address: server.address(0),
            client: "workload",
            is_simulator: state.is_enrolled_as_simulator,
            load_time: if state.name == "loading" { "1h" } else { "1ms" },
        };
        server.device(0).age(1_000_000);
        let (verdict, json) = interface.verdict(&subject).unwrap();
        if interface == Interface::Appraise && state.is_beyond_the_vault {
            assert!(json["left_out"].to_string().contains("serial"), "{json}");
        } else {
            assert_eq!(verdict, state.verdict, "{}, through {interface:?}: {json}", state.name);
        }
    }
    let (server, _folder) = device_in(&state);
    let mut device = server.device(0);
    device.handle(&[], REHASH_NS);
    let signed = device.ask_vault(0, &Request::sign("key", b"x"));
    assert_eq!(signed.map(drop), state.key, "{}", state.name);
}

#[test]
fn a_device_in_each_state_gets_the_same_answer_through_every_interface() {
    let changed = Err(Error::Changed);
    let written = Err(Error::Written);
    let states = [
        state("clean", "trusted", Ok(()), |_| ()),
        state("an expected write", "trusted", Ok(()), |device| write(device, &[SERIAL; 2])),
        state("changed", "compromised", changed, |device| write(device, &[TABLE])),
        state("changed per-device bytes", "compromised", changed, |device| write(device, &[TRIM])),
        state("a restored write", "inconclusive", written, |device| write(device, &[TABLE; 2])),
        state("restored per-device bytes", "inconclusive", written, |device| {
            write(device, &[TRIM; 2])
        }),
        state("a flip behind the MMU", "compromised", changed, |device| {
            device.flip("workload", CODE).unwrap()
        }),
        state("a flip in per-device bytes", "compromised", changed, |device| {
            device.flip("workload", TRIM).unwrap()
        }),
        state("a change beside self-loaded bytes", "compromised", changed, |device| {
            write(device, &[SERIAL + 1])
        }),
        state("outvoted", "inconclusive", written, |device| {
            device.diverge(CODE, Remedy::Repaired).unwrap()
        }),
        State {
            is_beyond_the_vault: true,
            ..state("loading", "inconclusive", Ok(()), |device| write(device, &[SERIAL]))
        },
        State {
            is_beyond_the_vault: true,
            ..state("loaded wrongly", "compromised", Ok(()), |device| write(device, &[SERIAL]))
        },
        // The vault compares with the release that it is part of, and knows of no enrolment.
        state("another release", "inconclusive", Ok(()), |device| boot(device, 1)),
        State {
            is_enrolled_as_simulator: false,
            ..state("another platform", "inconclusive", Ok(()), |_| ())
        },
    ];
    std::thread::scope(|scope| {
        for state in states {
            scope.spawn(|| gets_one_answer(state));
        }
    });
}
