//! Checks the manual against the code. `UPDATE_DOCS=1` rewrites the worked exchange in
//! `docs/reference/protocol.md`.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use hmac_sha256::HMAC;
use hydra_files::{Reference, Region};
use hydra_manifest::Profile;
use hydra_protocol::*;
use hydra_tests::second_verifier::{MACS, MESSAGES, derive, measure, tree};
use hydra_tests::{files_under, in_checkout};
use hydra_verifier::{Answer, Session};

const BEGIN: &str = "<!-- worked exchange -->\n";
const END: &str = "<!-- end of worked exchange -->";

fn document() -> String {
    std::fs::read_to_string(in_checkout("docs/reference/protocol.md")).unwrap()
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
    let mut text = format!("\n{name}\n");
    let mut end = 0;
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

fn line(label: &str, bytes: impl AsRef<[u8]>) -> String {
    format!("  {label:<14} {}\n", hex::encode(bytes))
}

/// Region 0 is one page that counts from 0 to 255. In region 1, every byte of page n is n.
fn regions() -> Vec<Region> {
    let region = |name: &str, start: u64, bytes: Vec<u8>| Region {
        pd: "w".into(),
        name: name.into(),
        start,
        end: start + bytes.len() as u64,
        page_size: PAGE,
        writable: true,
        bytes,
        ..Region::default()
    };
    vec![
        region("r", 0x1000, (0..PAGE).map(|n| n as u8).collect()),
        region("s", 0x10_0000, (0..18).flat_map(|n| [n; PAGE]).collect()),
    ]
}

/// Returns the text of the worked exchange. The messages come from the product. Every key, digest
/// and MAC beside them comes from the second verifier, and must agree with them.
fn worked_exchange(document: &str) -> String {
    let key = DeviceKey::new(std::array::from_fn(|index| index as u8));
    let keys = Keys::new(&key);
    let regions = regions();
    let derive = |info: &[&[u8]]| derive(key.expose(), &info.concat());
    let reference = Arc::new(Reference::new([].into(), regions.clone()));
    let mut device = hydra_sim::Device::new(key.clone(), reference, Profile::RESEARCH, [0xee; 16]);
    let mut attest = |query: Query, now_ns: u64, nonces: [u8; 3]| {
        let mut nonces = nonces.into_iter();
        let mut session = Session::new(&keys, query, move || [nonces.next().unwrap(); 16]);
        let hello = session.transmit(Duration::ZERO).remove(0);
        let welcome = device.handle(&hello, now_ns).unwrap();
        session.receive(&welcome);
        let request = session.transmit(Duration::ZERO).remove(0);
        let report = device.handle(&request, now_ns + 1_000_000).unwrap();
        assert!(matches!(session.receive(&report), Some(Answer::Report { .. })));
        [hello, welcome, request, report]
    };

    let mut text = String::from("```text\nKeys\n");
    for info in MESSAGES.map(|name| format!("tag {name}")) {
        text += &line(&info, derive(&[info.as_bytes()]));
    }

    text += "\n==== A range\n";
    let range = Query::new(Selection::Range { region: 0, start: 0x1010, end: 0x1025 });
    let messages = attest(range, 12_000_000_000, [0xaa, 0xcc, 0xbb]);
    for (name, message) in ["Hello", "Welcome", "Request", "Report"].iter().zip(&messages) {
        text += &annotate(document, name, message);
    }
    let request = &messages[2];
    let memory = &regions[0].bytes[0x10..0x25];
    text +=
        "\nEach algorithm's key for this request, and below it its measurement of the same bytes\n";
    for (name, algorithm) in MACS.into_iter().zip(Algorithm::ALL) {
        let key = derive(&[b"measure ", name.as_bytes(), b" ", &request[96..]]);
        let theirs = measure(name, &key, request, memory).unwrap();
        let mut ours =
            keys.measurement(&keys.open(request).unwrap(), algorithm, memory.len() as u64);
        ours.update(memory);
        assert_eq!(ours.finish(), theirs);
        text += &(line(name, key) + &line("", theirs));
    }

    text += "\n==== A set of regions, incrementally\n";
    let mut set = Query::new(Selection::Regions((0..2).collect()));
    set.incremental = Some(3600);
    let [_, _, request, report] = attest(set, 13_000_000_000, [0x11, 0x33, 0x22]);
    text += &annotate(document, "Request", &request);
    let trees = [&regions[0], &regions[1]].map(|region| tree(&region.bytes));
    text +=
        "\nThe trees' nodes, by region, level and index. Pages 1 to 15 of region 1 are left out\n";
    for (region, level, index) in
        [(0, 0, 0), (1, 0, 0), (1, 0, 16), (1, 0, 17), (1, 1, 0), (1, 1, 1), (1, 2, 0)]
    {
        let root = if level + 1 == trees[region].len() { " root" } else { "" };
        text += &line(&format!("{region} {level} {index}{root}"), trees[region][level][index]);
    }
    let roots = trees.each_ref().map(|levels| levels.last().unwrap()[0]);
    let key = derive(&[b"measure hmac-sha256 ", &request[96..]]);
    let measurement = measure("hmac-sha256", &key, &request, roots.as_flattened()).unwrap();
    assert_eq!(report[40..72], measurement);
    text += "\nThe measurement, of the request and the two roots\n";
    text += &(line("key", key) + &line("measurement", measurement));

    let inspect = Inspect {
        region: 1,
        level: 0,
        reserved: [0; _],
        parent: 1.into(),
        nonce: [0x44; 16],
        padding: [0; _],
    };
    let inspect = keys.seal(inspect).sealed().to_datagram();
    let nodes = device.handle(&inspect, 14_000_000_000).unwrap();
    let key = derive(&[b"fingerprint ", &inspect[324..]]);
    text += "\nAn inspect of region 1, level 0, parent 1, with a nonce of 0x44s\n";
    text += &(line("its tag", &inspect[324..]) + &line("key", key) + &line("now", &nodes[60..68]));
    for (position, digest) in trees[1][0][16..].iter().enumerate() {
        let fingerprint =
            &HMAC::mac([&nodes[60..68], &[position as u8], digest].concat(), key)[..8];
        assert_eq!(&nodes[68 + 16 * position..][..8], fingerprint);
        text += &line(&format!("fingerprint {position}"), fingerprint);
    }
    text + "```\n"
}

#[test]
fn the_table_of_each_message_covers_its_bytes() {
    for (name, size) in [
        ("Refusal", size_of::<Sealed<Refusal>>()),
        ("Unlock", size_of::<Sealed<Unlock>>()),
        ("Unlocked", size_of::<Sealed<Unlocked>>()),
        ("Inspect", size_of::<Sealed<Inspect>>()),
        ("Nodes", size_of::<Sealed<Nodes>>()),
        ("Command", size_of::<Sealed<Command>>()),
        ("Response", size_of::<Sealed<Response>>()),
        ("Short command", size_of::<Sealed<hydra_protocol::ShortCommand>>()),
        ("Short response", size_of::<Sealed<hydra_protocol::ShortResponse>>()),
        ("Piece", size_of::<Sealed<hydra_protocol::Piece>>()),
    ] {
        // This asserts that the fields have no gap and end where the message does.
        annotate(&document(), name, &vec![0; size]);
    }
}

#[test]
fn the_worked_exchange_is_what_the_code_does() {
    let document = document();
    let place = document.find(BEGIN).unwrap() + BEGIN.len()..document.find(END).unwrap();
    let actual = worked_exchange(&document);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        let updated = [&document[..place.start], &actual, &document[place.end..]].concat();
        std::fs::write(in_checkout("docs/reference/protocol.md"), updated).unwrap();
    }
    assert_eq!(document[place], actual);
}

#[test]
fn every_refusal_and_command_error_is_documented_with_its_code() {
    let document = document().to_lowercase();
    let causes = RefusalCause::ALL.iter().map(|cause| (*cause as u8, cause.text()));
    for (code, text) in causes.chain(CommandError::ALL.iter().map(|why| (*why as u8, why.text()))) {
        let row = format!("| {code} | {text}").to_lowercase();
        assert!(document.contains(&row), "{row}");
    }
}

/// The text of each link is a test's name, and its target is the test's file.
#[test]
fn every_test_that_the_security_page_names_exists() {
    let page = std::fs::read_to_string(in_checkout("docs/design/security.md")).unwrap();
    let cells = page.lines().filter_map(|row| row.split('|').nth(3));
    let links: Vec<_> = cells.flat_map(|cell| cell.split("[`").skip(1)).collect();
    assert!(links.len() > 20);
    for link in links {
        let (name, path) =
            link.split_once(')').and_then(|(link, _)| link.split_once("`](")).unwrap();
        let source = std::fs::read_to_string(in_checkout("docs/design").join(path)).expect(path);
        let mut tests = source.split("#[test]").skip(1).filter_map(|test| test.split_once("fn "));
        let is_named = |(_, rest): (&str, &str)| rest.split('(').next() == Some(name);
        assert!(tests.any(is_named), "{path} has no test {name}");
    }
}

/// Returns the headings of a page, as links spell them.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    let spell = |heading: &str| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(spell).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let docs = files_under("docs").into_iter().map(in_checkout);
    let pages = docs.chain(["README.md", "CONTRIBUTING.md"].map(in_checkout));
    let mut count = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|e| e == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_it =
                || anchors(&std::fs::read_to_string(&target).unwrap()).contains(&anchor.into());
            assert!(target.exists() && (anchor.is_empty() || has_it()), "{page:?}: {link}");
            count += 1;
        }
    }
    assert!(count > 100);
}
