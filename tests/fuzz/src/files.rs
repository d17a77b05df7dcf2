//! Fuzz targets for the files that users keep: identities, counters, references and text files.

use std::path::Path;

use hydra_block::Sector;
use hydra_boot_id::Record as Counter;
use hydra_files::{
    DeviceFile, FileError, PerDeviceBytes, PerDeviceRange, Reference, WriteCursor, key, sheet,
    typed,
};
use hydra_identity::{Record, Secrets, Settings};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use crate::take;

const KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// Checks that a record opens as only one kind, and that a boot counter never repeats an id.
pub fn records(mut input: &[u8]) -> bool {
    let mut record: Record = take(&mut input);
    let mut store: [Sector; 2] = take(&mut input);
    let (body, checksum) = record.as_mut_bytes().split_at_mut(240);
    checksum.copy_from_slice(&Sha256::digest(body)[..16]);
    let settings = record.open::<Settings>();
    assert!(settings.is_none() || record.open::<Secrets>().is_none());
    let is_printable = |id: &str| id.bytes().all(|byte| byte.is_ascii_graphic());
    assert!(settings.is_none_or(|settings| is_printable(settings.id())));

    let [first, second] = [(); 2].map(|()| hydra_boot_id::next(&mut store, None));
    if let Some(second) = second {
        assert!(first.is_some_and(|first| first.count < second.count));
    }
    settings.is_some() && first.is_some()
}

pub fn record_seeds() -> Vec<Vec<u8>> {
    let settings = Settings { id: [b'a'; _], ..Settings::new_zeroed() };
    let seed = |counts: [u64; 2]| {
        let sectors = counts.map(|count| Counter { epoch: [7; _], count }.encode());
        [Record::new(&settings).as_bytes(), sectors.as_flattened()].concat()
    };
    [[3, 3], [9, 8], [u64::MAX - 1, 0]].map(seed).into()
}

/// Reads the input as a reference's index, and checks that an accepted reference can be used in
/// every way.
pub fn reference(index: &[u8]) -> bool {
    let header = [&b"HYDRAREF\0\0\0\x01"[..], &(index.len() as u32).to_be_bytes()].concat();
    let mut file = [&header, index, &[7; 4 * 4096]].concat();
    file.extend(Sha256::digest(&file));
    let path = Path::new("reference.bin");
    assert!(Reference::decode(&[&header[..12], index].concat(), path).is_err(), "it has no digest");
    let Ok(reference) = Reference::decode(&file, path) else { return false };

    let again = Reference::decode(&reference.encode(), path).expect("it reads what it writes");
    assert!(again.regions() == reference.regions());
    let _ = (reference.holes(), reference.placed_file());
    let own: PerDeviceBytes =
        reference.parts().map(|part| (part.name.clone(), vec![9; part.size()])).collect();
    let digests = reference.per_device_digests(&own);
    let whole = reference.personalised(&own);
    assert_eq!(digests.is_some(), whole.is_some());
    for (digests, whole) in digests.zip(whole).iter() {
        for (number, tree) in whole.trees().iter().enumerate() {
            assert_eq!(*reference.root(digests, number), tree.root().digest);
        }
    }
    true
}

pub fn reference_seeds() -> Vec<Vec<u8>> {
    let mut regions = hydra_sim::example_reference(1).regions().to_vec();
    let start = regions[0].start;
    regions[0].holes.push(start + 8..start + 16);
    for (name, start) in [("a/b", start + 4000), ("a/c", start + 5000)] {
        let part = PerDeviceRange {
            name: name.into(),
            start,
            end: start + 200,
            padded: false,
            placed: true,
        };
        regions[0].per_device.push(part);
    }
    let file = Reference::new([(0, "workload".into())].into(), regions).encode();
    vec![file[16..file.len() - 4 * 4096 - 32].to_vec()]
}

/// Reads the input as each kind of text file. Checks that what is accepted is valid, and that each
/// error is one line that repeats no key.
pub fn text(input: &[u8]) -> bool {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().expect("there is room"));
    let path = FOLDER.with(|folder| folder.path().join("input"));
    std::fs::write(&path, input).expect("there is room");
    let is_ok = |result: Result<(), FileError>| {
        let error = result.err().map(|error| error.to_string());
        let is_safe = |error: &String| !error.contains(['\n', '\r']) && !error.contains(KEY);
        assert!(error.as_ref().is_none_or(is_safe), "{error:?}");
        error.is_none()
    };

    if let Ok(text) = str::from_utf8(input) {
        let address = text.parse::<typed::Address>().ok();
        assert_eq!(address.as_ref().and_then(|address| address.to_string().parse().ok()), address);
        assert!(typed::memory_range(text).ok().is_none_or(|range| !range.is_empty()));
    }
    let rows = sheet::read(&path, &["id", "key"])
        .map(|(rows, _)| assert!(rows.is_sorted_by_key(|row| row.line)));
    let device = DeviceFile::load(&path).map(|file| {
        assert!(file.generation > 0 && file.id.is_none_or(|id| hydra_identity::is_id(&id)))
    });
    let results = [
        rows,
        device,
        key::load(&path).map(|key| assert_ne!(*key.expose(), [0; 32])),
        WriteCursor::load(&path).map(drop),
    ];
    results.map(is_ok).contains(&true)
}

pub fn text_seeds() -> Vec<Vec<u8>> {
    let device = "version = 1\nid = \"pump-7\"\ngeneration = 2\nplatform = \"sel4\"\naddress = \"[::1]:7878\"\n\
        key = \"device.key\"\nreference = \"reference.bin\"\n[data]\n\"pump/trim\" = \"part.bin\"\n";
    let utf16 = "\u{feff}".encode_utf16().chain(device.encode_utf16()).flat_map(u16::to_le_bytes);
    let texts = [
        device.into(),
        format!("{device}# {KEY}\n"),
        format!("hydra-key-v1:{KEY}\r\n"),
        format!("\u{feff}Pumps;;\r\n\r\nID;Key;Note\r\np1;{KEY};\"a;\r\nb\"\r\n"),
        "version = 1\nboot_id = \"00ff\"\n[regions]\n\"workload/tables\" = 17\n".into(),
    ];
    texts.map(String::into_bytes).into_iter().chain([utf16.collect()]).collect()
}
