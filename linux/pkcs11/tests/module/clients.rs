//! Tests the module with many threads, many processes, and processes that misbehave.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::thread;

use hydra_pkcs11::{Attributes, Token};
use hydra_vault_client::{Entry, Request};

use crate::rig::*;

#[test]
fn threads_and_processes_each_get_their_own_answers() {
    let rig = Rig::new();
    let logged_in = rig.user();
    let module = &rig.module;
    let slot = rig.slot();
    thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || {
                let session = module.open_rw_session(slot).unwrap();
                let (public, private) = generate(&session, P256, &[]);
                for round in 0..20 {
                    let message = [number, round];
                    let signature =
                        session.sign(&Mechanism::EcdsaSha256, private, &message).unwrap();
                    session.verify(&Mechanism::EcdsaSha256, public, &message, &signature).unwrap();
                }
            });
        }
        let each = "for m in 1 2 3 4 5; do echo $n $m | $TEE put $n && $TEE get $n | grep -x \"$n $m\"; done";
        let printed = rig.ok(&format!("for n in a b c d e f; do {each} & done; wait"));
        assert_eq!(printed.lines().count(), 30);
    });
    assert_eq!(labels(&logged_in), ["a", "b", "c", "d", "e", "f"]);
}

#[test]
fn a_process_that_goes_takes_its_session_objects_along() {
    let rig = Rig::new();
    let session = rig.session();
    let mut other = Token::at(rig.socket.clone());
    session.create_object(&data("ours", &[])).unwrap();
    other.login(hydra_token::messages::Role::User, PIN.as_bytes()).unwrap();
    let template = hydra_pkcs11::template_for(hydra_vault_client::Kind::P256);
    other.generate_pair(&template, &Attributes::default()).unwrap();
    assert_eq!(labels(&session), ["ours"]);
    let items = || Entry::all(&rig.device().ask_vault(0, &Request::list()).unwrap()).count();
    assert_eq!(items(), 5);
    drop(other);
    assert!((0..1_000_000).any(|_| rig.module.get_slots_with_token().is_ok() && items() == 2));
    assert_eq!(labels(&session), ["ours"]);
}

#[test]
fn junk_and_half_messages_hold_nobody_up() {
    let rig = Rig::new();
    let junk: [&[u8]; 4] = [b"\xff\xffxx", b"\x50\x00half", b"\x01\x00x", &[0x30; 0x3032]];
    let open = junk.map(|bytes| {
        UnixStream::connect(&*rig.socket).inspect(|mut stream| stream.write_all(bytes).unwrap())
    });
    assert_eq!(rig.session().generate_random_vec(8).unwrap().len(), 8);
    drop(open);
}

#[test]
#[ignore = "needs pkcs11-tool"]
fn pkcs11_tool_sets_it_up_and_finds_no_error() {
    let rig = Rig::blank();
    let tool = |line: &str| rig.ok(&format!("pkcs11-tool --module $MODULE {line}"));
    tool("--init-token --label pump --so-pin $HYDRA_SO_PIN");
    tool("--login --so-pin $HYDRA_SO_PIN --init-pin --pin $HYDRA_PIN");
    for (id, kind) in ["rsa:2048", "EC:prime256v1", "EC:edwards25519"].iter().enumerate() {
        tool(&format!("--pin $HYDRA_PIN --keypairgen --key-type {kind} --id 0{id}"));
    }
    let objects = tool("--pin $HYDRA_PIN --list-objects");
    assert_eq!(objects.matches("never extractable, local").count(), 3);
    let printed = tool("--pin $HYDRA_PIN --test");
    assert!(printed.contains("all 4 signature functions seem to work"), "{printed}");
    assert!(printed.contains("No errors"), "{printed}");
}
