//! Keeps the documents true. `UPDATE_DOCS=1` rewrites the worked exchange in `docs/protocol.md`.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use hydra_files::{Reference, Region};
use hydra_manifest::Profile;
use hydra_protocol::*;
use hydra_tests::in_checkout;
use hydra_tests::second_verifier::{MACS, MESSAGES, derive, measure};
use hydra_verifier::{Answer, Session};

const BEGIN: &str = "<!-- worked exchange -->\n";
const END: &str = "<!-- end of worked exchange -->";

fn document() -> String {
    std::fs::read_to_string(in_checkout("docs/protocol.md")).unwrap()
}

/// Cuts a message up by the offsets and sizes in the document's own table for it.
fn annotate(document: &str, name: &str, message: &[u8]) -> String {
    let (_, section) =
        document.split_once(&format!("### {name} ({} bytes)\n", message.len())).expect(name);
    let rows = section.lines().take_while(|line| !line.starts_with('#')).filter_map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        Some((
            cells.get(1)?.parse::<usize>().ok()?,
            cells[2].parse::<usize>().ok()?,
            cells[3].to_owned(),
        ))
    });
    let (mut text, mut end) = (format!("\n{name}\n"), 0);
    for (offset, size, field) in rows {
        assert_eq!(offset, end, "{name}: {field}");
        end += size;
        for (index, chunk) in message[offset..end].chunks(32).enumerate() {
            let label = if index == 0 { field.as_str() } else { "" };
            writeln!(text, "  {label:<14} {}", hex::encode(chunk)).unwrap();
        }
    }
    assert_eq!(end, message.len(), "{name}");
    text
}

fn worked_exchange(document: &str) -> String {
    let key = DeviceKey::new(std::array::from_fn(|index| index as u8));
    let (pd, name, bytes) = ("w".into(), "r".into(), (0..4096).map(|n| n as u8).collect());
    let region = Region {
        pd,
        name,
        start: 0x1000,
        end: 0x2000,
        page_size: 4096,
        writable: true,
        writes_expected: false,
        symbols: vec![],
        bytes,
        ..Region::default()
    };
    let reference = Arc::new(Reference::new([].into(), vec![region]));
    let mut device =
        hydra_sim::Device::new(key.clone(), reference.clone(), Profile::RESEARCH, [0xee; 16]);

    let selection = Selection::Range { region: 0, start: 0x1010, end: 0x1025 };
    let query = Query::new(selection);
    let (keys, mut nonces) = (Keys::new(&key), [0xaa, 0xcc, 0xbb].into_iter());
    let mut session = Session::new(&keys, query, move || [nonces.next().unwrap(); 16]);
    let hello = session.transmit(Duration::ZERO).remove(0);
    let welcome = device.handle(&hello, 12_000_000_000).unwrap();
    session.receive(&welcome);
    let request = session.transmit(Duration::ZERO).remove(0);
    let report = device.handle(&request, 12_001_000_000).unwrap();
    let Some(Answer::Report { request: sealed, .. }) = session.receive(&report) else { panic!() };

    // The other messages are not in the listing, but their tables must fit them too.
    for (name, size) in [
        ("Refusal", size_of::<Sealed<Refusal>>()),
        ("Unlock", size_of::<Sealed<Unlock>>()),
        ("Unlocked", size_of::<Sealed<Unlocked>>()),
        ("Inspect", size_of::<Sealed<Inspect>>()),
        ("Nodes", size_of::<Sealed<Nodes>>()),
    ] {
        annotate(document, name, &vec![0; size]);
    }

    let mut text = String::from("```text\nKeys\n");
    for info in MESSAGES.map(|name| format!("tag {name}")) {
        writeln!(text, "  {info:<14} {}", hex::encode(derive(key.expose(), info.as_bytes())))
            .unwrap();
    }
    for (name, message) in
        [("Hello", &hello), ("Welcome", &welcome), ("Request", &request), ("Report", &report)]
    {
        text += &annotate(document, name, message);
    }
    text += "\nThe measurement of these same request and memory bytes by each algorithm\n";
    let memory = &reference.regions()[0].bytes[0x10..0x25];
    for (name, algorithm) in MACS.into_iter().zip(Algorithm::ALL) {
        let key = derive(
            key.expose(),
            &[b"measure ", name.as_bytes(), b" ", sealed.sealed().tag()].concat(),
        );
        let theirs = measure(name, &key, &[&request, memory].concat()).unwrap();
        let mut ours = keys.measurement(&sealed, algorithm, memory.len() as u64);
        ours.update(memory);
        assert_eq!(ours.finish(), theirs);
        writeln!(text, "  {name:<14} {}", hex::encode(theirs)).unwrap();
    }
    text + "```\n"
}

#[test]
fn the_worked_exchange_is_what_the_code_does() {
    let document = document();
    let place = document.find(BEGIN).unwrap() + BEGIN.len()..document.find(END).unwrap();
    let actual = worked_exchange(&document);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        let updated = [&document[..place.start], &actual, &document[place.end..]].concat();
        std::fs::write(in_checkout("docs/protocol.md"), updated).unwrap();
    }
    assert_eq!(document[place], actual);
}

#[test]
fn every_cause_is_documented_with_its_code() {
    let document = document().to_lowercase();
    for cause in RefusalCause::ALL {
        let row = format!("| {} | {cause}", *cause as u8).to_lowercase();
        assert!(document.contains(&row), "{row}");
    }
}

/// A link has the start of a name, and leads to the file.
#[test]
fn every_test_that_the_security_page_names_exists() {
    let page = std::fs::read_to_string(in_checkout("docs/security.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Property")).skip(2);
    let cells = rows.map_while(|row| row.split('|').nth(3));
    let links: Vec<_> = cells.flat_map(|cell| cell.split("[`").skip(1)).collect();
    assert!(links.len() > 20);
    for link in links {
        let (name, path) =
            link.split_once(')').and_then(|(link, _)| link.split_once("`](")).unwrap();
        let source = std::fs::read_to_string(in_checkout("docs").join(path)).expect(path);
        assert!(source.contains(&format!("fn {name}")), "{path} has no {name}");
    }
}
