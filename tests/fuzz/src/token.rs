//! A fuzz target for the PKCS #11 token, with a Linux that sends anything but lacks the PINs.

use std::sync::{Arc, LazyLock};

use hydra_manifest::Profile;
use hydra_protocol::DeviceKey;
use hydra_sim::{Device, example_reference, with_token};
use hydra_token::messages::{Credential, Header, MESSAGE_BYTES, Opcode, Refusal, Role, traits};
use hydra_vault_client::{Kind, Operation};
use zerocopy::{FromBytes, IntoBytes};

const PIN: &[u8] = b"a PIN that no mutation finds";
const SECRET: &[u8] = b"nobody may ever get these bytes!";

/// A device whose user is logged in, the user's pass, and the id of a private key. The key's value
/// and its attributes are both `SECRET`.
static DEVICE: LazyLock<(Device, Credential, u32)> = LazyLock::new(|| {
    let reference = Arc::new(with_token(example_reference(1)));
    let mut device = Device::new(DeviceKey::new([7; _]), reference, Profile::RESEARCH, [1; _]);
    let mut ok = |header: Header, first: &[u8], second: &[u8]| {
        ask(&mut device, &message(header, first, second)).expect("it is a good message")
    };
    let as_role =
        |role: Role| Header { number: (role as u32).into(), ..Header::new(Opcode::Login) };
    let credential = |bytes: Vec<u8>| bytes.try_into().expect("it is a pass");
    ok(Header::new(Opcode::InitToken), PIN, &[b' '; 32]);
    let officer = credential(ok(as_role(Role::Officer), PIN, &[]));
    ok(Header { credential: officer, ..Header::new(Opcode::InitPin) }, PIN, &[]);
    let credential = credential(ok(as_role(Role::User), PIN, &[]));
    let key = Header {
        credential,
        kind: Kind::Ed25519 as u8,
        traits: traits::PERSISTENT | traits::SIGN,
        ..Header::new(Opcode::Create)
    };
    let id = u32::read_from_bytes(&ok(key, SECRET, SECRET)).expect("it is an id");
    (device, credential, id)
});

fn message(header: Header, first: &[u8], second: &[u8]) -> Vec<u8> {
    let lengths = [first, second].map(|input| (input.len() as u16).into());
    [Header { lengths, ..header }.as_bytes(), first, second].concat()
}

fn ask(device: &mut Device, message: &[u8]) -> Result<Vec<u8>, Refusal> {
    Refusal::check(&device.ask_token(message).expect("every message is answered")).map(Vec::from)
}

/// Sends the input as a message, which is about the key unless it names another object. Checks that
/// the answer has neither the secret nor a signature, and that the key is unchanged.
pub fn check(input: &[u8]) -> bool {
    let (mut device, credential, key) = DEVICE.clone();
    let mut input = input[..input.len().min(MESSAGE_BYTES)].to_vec();
    let mut is_using = false;
    if let Ok((header, _)) = Header::mut_from_prefix(&mut input) {
        header.object ^= key;
        is_using = header.opcode == Opcode::Use as u8;
    }
    let answer = ask(&mut device, &input);
    let has_secret = |bytes: &[u8]| bytes.windows(SECRET.len()).any(|window| window == SECRET);
    assert!(!answer.as_ref().is_ok_and(|answer| is_using || has_secret(answer)));
    let sign = Header {
        credential,
        object: key.into(),
        operation: Operation::Sign as u8,
        ..Header::new(Opcode::Use)
    };
    assert!(ask(&mut device, &message(sign, b"x", &[])).is_ok());
    let read = ask(&mut device, &message(Header { opcode: Opcode::Read as u8, ..sign }, &[], &[]));
    assert!(read.is_ok_and(|object| object.ends_with(SECRET)));
    answer.is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let plain = [
        Opcode::Ping,
        Opcode::Describe,
        Opcode::List,
        Opcode::Disconnect,
        Opcode::Random,
        Opcode::Create,
    ];
    let operation = Operation::Sign as u8;
    let header = |opcode| Header { number: 1.into(), operation, ..Header::new(opcode) };
    plain.map(|opcode| message(header(opcode), b"1234", &[b'x'; 32])).into()
}
