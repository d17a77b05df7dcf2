//! The reference, device file, key, identity, write cursor and boot counter of release 0.1.0.

use std::fs;

use hydra_block::Sector;
use hydra_files::{DeviceFile, WriteCursor};
use hydra_identity::{File, Secrets, Settings};
use hydra_protocol::Platform;
use zerocopy::FromBytes;

use crate::*;

#[test]
fn the_reference_keeps_its_release_id_and_saves_to_the_same_bytes() {
    let reference = reference();
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(hex::encode(reference.release()), "fcf06fb25b735fc1f7570a5d9d60a9d9");
    let regions: Vec<_> = reference.regions().iter().map(|r| (r.to_string(), r.end)).collect();
    let expected = [("code", 0x20_2000), ("config", 0x1000_1000), ("tables", 0x2000_2000)];
    assert_eq!(regions, expected.map(|(name, end)| (format!("workload/{name}"), end)));
    let copy = folder.path().join("copy.bin");
    reference.save(&copy).unwrap();
    assert!(fs::read(copy).unwrap() == fs::read(stored("release/reference.bin")).unwrap());
}

#[test]
fn the_device_file_and_the_identity_agree_on_one_device() {
    let folder = copy_with_key_file();
    let file = DeviceFile::load(&folder.path().join("devices/pump-1/device.toml")).unwrap();
    assert_eq!((file.id.as_deref(), file.generation), (Some("pump-1"), 1));
    assert_eq!(file.platform, Platform::Sel4);
    assert_eq!(file.address.unwrap().to_string(), "127.0.0.1:7878");
    assert_eq!(Reference::load(&file.reference).unwrap().release(), reference().release());

    let identity = fs::read(stored("devices/pump-1/identity.bin")).unwrap();
    let identity = File::read_from_bytes(&identity).unwrap();
    let key = key::load(&file.key).unwrap();
    assert!(identity.secret.open::<Secrets>().unwrap().key == *key.expose());
    let settings: &Settings = identity.settings.open().unwrap();
    assert_eq!(settings.id(), "pump-1");
    assert_eq!(settings.generation.get(), 1);
    assert_eq!(settings.port.get(), 7878);
    assert_eq!((settings.address, settings.prefix), ([10, 0, 2, 15], 24));
    assert_eq!(settings.gateway, [10, 0, 2, 2]);
    assert_eq!(settings.check_in(), "10.0.2.2:7879".parse().ok());
}

#[test]
fn provisioning_the_device_again_changes_nothing() {
    let folder = copy_with_key_file();
    let mut provision = hydra_tests::tool("hydra-image");
    provision.current_dir(&folder).args(["provision", "--release", "release", "--out", "devices"]);
    succeeds(provision.args(["--id", "pump-1", "--update"]));
    let key_file = fs::read_to_string(folder.path().join("devices/pump-1/device.key")).unwrap();
    assert!(key_file == pump_key_file());
    for name in ["device.toml", "identity.bin"] {
        let name = format!("devices/pump-1/{name}");
        assert!(fs::read(folder.path().join(&name)).unwrap() == fs::read(stored(&name)).unwrap());
    }
}

#[test]
fn the_write_cursor_is_remembered() {
    let path = stored("devices/pump-1/device.toml.looks");
    let cursor = WriteCursor::load(&path).unwrap();
    let text = fs::read_to_string(&path).unwrap();
    let boot_id = text.split('"').nth(1).unwrap();
    assert_eq!(cursor.last(boot_id, &reference().regions()[2]), 1);
    assert!(!cursor.is_from_other_boot(boot_id) && cursor.is_from_other_boot("another boot"));
}

#[test]
fn the_boot_counter_goes_on_in_its_epoch() {
    // Both sectors of a new counter, as release 0.1.0 wrote them.
    let [epoch, checksum] =
        ["d7d7ae791291e2dddb36ea45f4528135", "a0cc8446"].map(|text| hex::decode(text).unwrap());
    let bytes = [&b"HYDRACNT\0\0\0\x01"[..], &epoch, &[0; 480], &checksum].concat().repeat(2);
    let mut disk = <[Sector; 2]>::read_from_bytes(&bytes).unwrap();
    for count in [1, 2] {
        let id = hydra_boot_id::next(&mut disk, None).unwrap();
        assert_eq!((id.count.get(), &id.salt[..]), (count, &bytes[12..28]));
    }
}
