//! A fuzz target for the vault, with a client that can write anything into its mailbox.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use hydra_manifest::Profile;
use hydra_protocol::DeviceKey;
use hydra_sim::{Device, example_reference, example_vault};
use hydra_vault_client::{DATA_BYTES, Flags, Kind, Mailbox, Request};

use crate::take;

const HOSTILE: usize = 0;
const VICTIM: usize = 1;

/// The victim's data, and the private half of each key.
const SECRET: [u8; 32] = *b"nobody may ever get these bytes!";

const KEYS: [(&str, Kind); 3] = [("a", Kind::Aes256), ("p", Kind::P256), ("e", Kind::Ed25519)];

/// A device whose clients have their items on its card.
static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let reference = example_reference(1).with_vault(Some(example_vault(&["workload", "victim"])));
    let mut device =
        Device::new(DeviceKey::new([7; _]), Arc::new(reference), Profile::RESEARCH, [1; _]);
    let imports = KEYS.map(|(name, kind)| (HOSTILE, Request::import(name, kind, &SECRET)));
    for (client, request) in imports.into_iter().chain([(VICTIM, Request::put("d", &SECRET))]) {
        device.ask_vault(client, &request).expect("it is a good request");
    }
    device
});

/// Reads the input as an operation, a number, flags, four lengths and data. Checks that the request
/// is answered, that the answer lacks the secret, and that the other client's data is unchanged.
pub fn check(mut input: &[u8]) -> bool {
    let mut device = DEVICE.clone();
    let mut answer = vec![0; DATA_BYTES];
    device.reboot();
    let [operation, number, flags, lengths @ ..] = take::<[u16; 7]>(&mut input);
    // Sign-extend each field, because mutations alone would seldom give a huge length.
    let widen = |value: u16| i64::from(value as i16) as u64;
    let head =
        [1, 0, 0, operation, number, flags].into_iter().chain(lengths).chain([0, 0]).map(widen);
    let data = input.chunks(8).map(|mut bytes| take::<u64>(&mut bytes));
    words(device.mailbox(HOSTILE))
        .iter()
        .zip(head.chain(data))
        .for_each(|(word, value)| word.store(value, SeqCst));

    // The search for an RSA key's primes takes long, and parses nothing.
    let is_making_a_key = (0..3).all(|_| device.step_vault());
    let answer = device.mailbox(HOSTILE).collect(&mut answer);
    assert!(answer.is_some() || is_making_a_key);
    let has_secret = |bytes: &[u8]| {
        bytes.windows(16).any(|window| SECRET.windows(16).any(|piece| piece == window))
    };
    assert!(has_secret(input) || !answer.is_some_and(|answer| answer.is_ok_and(has_secret)));
    assert_eq!(device.ask_vault(VICTIM, &Request::get("d")), Ok(SECRET.into()));
    answer.is_some_and(|answer| answer.is_ok())
}

#[expect(unsafe_code, reason = "a client in C sees its mailbox as plain words")]
fn words(mailbox: &Mailbox) -> &[AtomicU64; size_of::<Mailbox>() / 8] {
    // SAFETY: `Mailbox` is `repr(C)`, and consists only of `AtomicU64`s.
    unsafe { &*std::ptr::from_ref(mailbox).cast() }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut device = DEVICE.clone();
    device.reboot();
    let mut ok =
        |request: Request| device.ask_vault(HOSTILE, &request).expect("it is a good request");
    let curve = ok(Request::public_key("p"));
    let edwards = ok(Request::public_key("e"));
    let signature = ok(Request::sign("p", b"x"));
    let sealed = ok(Request::seal(b"x", b""));
    let encrypted = ok(Request::encrypt("a", b"x", b""));
    let lattice = ok(Request::generate("m", Kind::MlDsa44).with(Flags::VOLATILE));
    let rsa = ok(Request::generate("r", Kind::Rsa2048).with(Flags::VOLATILE));
    let requests = [
        Request::random(9),
        Request::generate("new", Kind::Ed25519),
        Request::import("new", Kind::P256, &curve),
        Request::import("new", Kind::Ed25519, &edwards),
        Request::import("new", Kind::MlDsa44, &lattice),
        Request::import("new", Kind::Rsa2048, &rsa),
        Request::list(),
        Request::delete("a"),
        Request::sign("e", b"x"),
        Request::verify("p", b"x", &signature),
        Request::decrypt("a", &encrypted, b""),
        Request::derive("p", &curve, b"info", "new", Kind::Aes128),
        Request::unseal(&sealed, b""),
        Request::put("d", b"x").with(Flags::CLEAN),
        Request::certificate_request("p", r"CN=a\2Cb+OU=c,1.2.3=#0c0164,C=DE"),
        Request::evidence("p", &[1; 8]),
    ];
    let encode = |Request { operation, number, flags, inputs }: Request| {
        let head = [operation as u16, number as u16, flags.0 as u16]
            .into_iter()
            .chain(inputs.map(|input| input.len() as u16));
        head.flat_map(u16::to_le_bytes).chain(inputs.concat()).collect()
    };
    requests.map(encode).into()
}
