//! Tests that files read the same however they were saved, and that bad ones get a helpful error.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hydra_files::typed::{Address, memory_range};
use hydra_files::{DeviceFile, FileError, Reference, Region, Symbol, key};
use hydra_protocol::Platform;
use sha2::{Digest, Sha256};

const DEVICE: &str = "version = 1\nplatform = \"sel4\"\naddress = \"pump-7.example:9000\"\n\
    key = \"device.key\"\nreference = \"/releases/1.ref\"\n";

fn load<T>(bytes: &[u8], load: fn(&Path) -> Result<T, FileError>) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("the-file");
    fs::write(&path, bytes).unwrap();
    load(&path).map_err(|error| {
        let line = error.to_string();
        assert!(line.starts_with(path.to_str().unwrap()) && !line.contains('\n'), "{line}");
        line
    })
}

fn as_people_save(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let texts = [
        text.to_owned(),
        text.trim_end().to_owned(),
        text.replace('\n', "\r"),
        text.replace('\n', " \t\u{a0}\n"),
        format!("\n\n{text}\n\n"),
        windows.clone(),
    ];
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes]
        .map(|order| windows.encode_utf16().flat_map(order).collect());
    texts.map(String::into_bytes).into_iter().chain(utf16).collect()
}

#[test]
fn a_device_file_reads_the_same_however_it_was_saved() {
    let latin1 = [b"# caf\xe9\n", DEVICE.as_bytes()].concat();
    for bytes in as_people_save(DEVICE).into_iter().chain([latin1]) {
        let device = load(&bytes, DeviceFile::load).unwrap();
        assert_eq!(device.platform, Platform::Sel4);
        assert_eq!(device.address, Some(Address { host: "pump-7.example".into(), port: 9000 }));
        assert!(device.key.is_absolute() && device.key.ends_with("device.key"));
        assert_eq!(device.reference, Path::new("/releases/1.ref"));
    }
}

#[test]
fn a_bad_device_file_names_the_cause() {
    for (from, to, expected) in [
        ("address", "adress", "line 3: unknown field `adress`"),
        ("key = \"device.key\"\n", "", "missing field `key`"),
        ("\"device.key\"", "device.key", "line 4: "),
        ("device.key", " ", "`key` is empty"),
        ("sel4", "linux", "write sel4 or simulator"),
        ("9000", "90000", "port from 1 to 65535"),
        ("version = 1", "version = 2\nfuture = true", "its format is version 2"),
    ] {
        let error = load(DEVICE.replace(from, to).as_bytes(), DeviceFile::load).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let error = load(&vec![b' '; 2 << 20], DeviceFile::load).unwrap_err();
    assert!(error.contains("over 1 MiB"), "{error}");
}

#[test]
fn a_key_reads_the_same_however_it_was_saved() {
    let digits = "a5".repeat(32);
    for text in [format!("hydra-key-v1:{digits}\n"), digits.to_uppercase()] {
        for bytes in as_people_save(&text) {
            assert_eq!(load(&bytes, key::load).unwrap().expose(), &[0xa5; 32]);
        }
    }
}

#[test]
fn no_error_quotes_a_key() {
    let digits = "a5".repeat(32);
    let bad_keys =
        [format!("hydra-key-v1:{digits}a5"), format!("hydra-key-v{digits}:"), "0".repeat(64)];
    let mut errors = bad_keys.map(|text| load(text.as_bytes(), key::load).unwrap_err()).to_vec();
    for text in [format!("hydra-key-v1:{digits}"), DEVICE.replace("device.key", &digits)] {
        errors.push(load(text.as_bytes(), DeviceFile::load).unwrap_err());
    }
    assert!(errors.iter().all(|error| !error.contains("a5a5a5")), "{errors:#?}");
}

#[test]
fn a_new_key_is_random_private_and_never_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b] = ["a.key", "b.key"].map(|name| folder.path().join(name));
    let [first, again, other] =
        [&a, &a, &b].map(|path| *key::load_or_create(path).unwrap().expose());
    assert!(first == again && first != other);
    assert_eq!(a.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fs::write(&b, "damaged").unwrap();
    assert!(key::load_or_create(&b).is_err());
    assert_eq!(fs::read(&b).unwrap(), b"damaged");
}

/// Assembles a version 1 reference without using the encoder.
fn reference_file(index: &str) -> Vec<u8> {
    let length = (index.len() as u32).to_be_bytes();
    let file = [b"HYDRAREF\0\0\0\x01", &length[..], index.as_bytes(), &[7; 4096]].concat();
    [&file[..], &Sha256::digest(&file)].concat()
}

const INDEX: &str = r#"{"supervised":{"1":"w"},"regions":[{"pd":"w","name":"code","start":4096,"end":8192,"page_size":4096,"writable":false,"writes_expected":false,"symbols":[{"name":"f","start":4096,"end":4100}]}]}"#;

#[test]
fn version_1_of_the_reference_has_these_bytes() {
    let symbols = vec![Symbol { name: "f".into(), start: 4096, end: 4100 }];
    let region = Region {
        pd: "w".into(),
        name: "code".into(),
        start: 4096,
        end: 8192,
        page_size: 4096,
        writable: false,
        writes_expected: false,
        symbols,
        bytes: vec![7; 4096],
        ..Region::default()
    };
    let reference = Reference::new([(1, "w".into())].into(), vec![region]);
    assert_eq!(load(&reference_file(INDEX), Reference::load), Ok(reference));
}

#[test]
fn a_damaged_reference_is_refused() {
    let file = reference_file(INDEX);
    for index in (0..200).chain([2000, file.len() - 33, file.len() - 1]) {
        let mut changed = file.clone();
        changed[index] ^= 1;
        assert!(load(&changed, Reference::load).is_err(), "byte {index}");
        assert!(load(&file[..index], Reference::load).is_err(), "cut at {index}");
    }
    for end in ["0", "4096", "8191", "12288", "18446744073709547520"] {
        let error =
            load(&reference_file(&INDEX.replace("8192", end)), Reference::load).unwrap_err();
        assert!(error.contains("malformed"), "{error}");
    }
}

#[test]
fn network_addresses_read_as_typed() {
    for (typed, meant) in [
        (" LocalHost : 80 ", "LocalHost:80"),
        ("10.0.0.7", "10.0.0.7:7878"),
        ("::1", "[::1]:7878"),
        ("[::1]", "[::1]:7878"),
        ("[::1]:80", "[::1]:80"),
    ] {
        assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
    }
    for typed in ["", ":80", "host:", "host:0", "host:http", "udp://host:80", "two words"] {
        assert!(typed.parse::<Address>().is_err(), "{typed}");
    }
}

#[test]
fn memory_ranges_read_as_typed() {
    for typed in ["0x20ab00..0x20AC00", "20AB00..20ac00", " 0X20_ab00 .. 0000_0020_ac00 "] {
        assert_eq!(memory_range(typed), Ok(0x20_ab00..0x20_ac00));
    }
    for typed in ["", "10", "10..", "..10", "10..10", "11..10", "0..1_0000_0000_0000_0000", "0..g"]
    {
        assert!(memory_range(typed).is_err(), "{typed}");
    }
}
