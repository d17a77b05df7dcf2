//! Tests the `hydra-tee` command.

use crate::rig::*;

#[test]
fn it_gives_random_numbers_keeps_data_and_makes_keys_that_applications_see() {
    let mut rig = Rig::blank();
    assert_eq!(rig.ok("$TEE random 16").trim().len(), 32);
    assert!(rig.shell("$TEE list").1.contains("run `hydra-tee init`"));
    rig.ok("$TEE init --label pümp && echo old | $TEE put 'a b' && $TEE random 14336 --raw >data && $TEE put 'a b' <data");
    let public_key = rig.ok("$TEE generate tls --kind Ed25519");
    assert!(public_key.starts_with("-----BEGIN PUBLIC KEY-----\nMCowBQYDK2Vw"));
    rig.start();
    rig.ok("$TEE get 'a b' | cmp - data && $TEE evidence tls --nonce 0011223344556677 | grep -a hydra-token");
    assert!(rig.ok("$TEE list").contains("private key  Ed25519   key-"));
    assert_eq!(labels(&rig.user()), ["a b", "tls", "tls"]);
    rig.ok("$TEE delete tls");
    assert_eq!(labels(&rig.user()), ["a b"]);
}

#[test]
fn each_mistake_is_named_and_loses_nothing() {
    let rig = Rig::new();
    rig.ok("echo kept | $TEE put note && $TEE generate key");
    for (line, why) in [
        ("$TEE init", "set up already"),
        ("env -u HYDRA_PIN $TEE get note", "put the PIN in HYDRA_PIN"),
        ("HYDRA_PIN=4321 $TEE get note", "the PIN is wrong"),
        ("$TEE get nothing", r#"no data has the label "nothing""#),
        ("$TEE put note </dev/zero", "over 14 KiB"),
        ("$TEE generate key", "has the label \"key\" already"),
        ("$TEE generate ''", "a label has 1 to 255 bytes"),
        ("$TEE evidence key --nonce 12", "8 to 64 bytes"),
        ("$TEE --socket nowhere random 1", "no token answers at nowhere"),
        ("$TEE serve", "has no link to a TEE"),
    ] {
        let (status, printed) = rig.shell(line);
        assert!(status == 2 && printed.contains(why), "{line}: {printed}");
    }
    assert_eq!(rig.ok("$TEE get note"), "kept\n");
}
