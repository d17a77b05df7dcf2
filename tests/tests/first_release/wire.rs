//! Plays an exchange that was recorded with release 0.1.0 to today's device and today's verifier.

use std::sync::Arc;
use std::time::Duration;

use hydra_manifest::Profile;
use hydra_protocol::{Keys, Lock, Welcome};
use hydra_verifier::{Algorithm, Device, Platform, Query, Selection, Session, Verdict};

use crate::*;

struct Exchange {
    now_ns: u64,
    sent: Vec<u8>,
    reply: Vec<u8>,
}

fn recording() -> Vec<Exchange> {
    let text = std::fs::read_to_string(stored("wire.txt")).unwrap();
    let lines =
        text.lines().map(|line| line.split(' ').collect::<Vec<_>>()).map(|words| Exchange {
            now_ns: words[1].parse().unwrap(),
            sent: hex::decode(words[2]).unwrap(),
            reply: hex::decode(words[3]).unwrap(),
        });
    lines.collect()
}

#[test]
fn the_old_verifier_gets_the_same_answers() {
    let mut device =
        hydra_sim::Device::new(pump_key(), Arc::new(reference()), Profile::RESEARCH, [0xee; 16]);
    let recording = recording();
    assert_eq!(recording.len(), 22);
    for Exchange { now_ns, sent, reply } in recording {
        let answer = device.handle(&sent, now_ns).unwrap();
        // A welcome has its features in a byte that was reserved, and that no old verifier reads.
        let keys = Keys::new(&pump_key());
        match keys.open::<Welcome>(&answer).zip(keys.open::<Welcome>(&reply)) {
            Some((new, old)) => assert_eq!(Welcome { features: 0, ..*new }, *old, "at {now_ns}"),
            None => assert_eq!(hex::encode(answer), hex::encode(reply), "at {now_ns}"),
        }
    }
}

#[test]
fn the_old_device_gets_the_same_questions_and_its_answers_are_understood() {
    let all = Query::new(Selection::Regions((0..3).collect()));
    let changed = |change: &dyn Fn(&mut Query)| {
        let mut query = all;
        change(&mut query);
        (query, Verdict::Trusted)
    };
    let macs = ["hmac-sha256", "blake2s", "aes-cbc", "speck", "simon"];
    let by_name = |name| Algorithm::ALL.into_iter().find(|mac| mac.to_string() == name).unwrap();
    let queries = macs.map(|name| changed(&|query| query.mac = by_name(name))).into_iter().chain([
        changed(&|query| {
            query.selection = Selection::Range { region: 2, start: 0x2000_0ff0, end: 0x2000_1011 };
        }),
        changed(&|query| query.shuffle = true),
        changed(&|query| query.incremental = Some(3600)),
        (Query::new(Selection::Regions([5].into_iter().collect())), Verdict::Inconclusive),
        changed(&|query| {
            query.lock = Lock::All;
            query.hold_ms = 5000;
        }),
    ]);

    let device = Device {
        address: "127.0.0.1".parse().unwrap(),
        platform: Platform::Simulator,
        keys: Keys::new(&pump_key()),
        reference: Arc::new(reference()),
    };
    for (number, ((query, verdict), lines)) in (0..).zip(queries.zip(recording().chunks(2))) {
        let mut bytes = 16 * number + 1..;
        let mut session = Session::new(&device.keys, query, move || [bytes.next().unwrap(); 16]);
        let mut answer = None;
        for line in lines {
            assert_eq!(hex::encode(&session.transmit(Duration::ZERO)[0]), hex::encode(&line.sent));
            answer = session.receive(&line.reply);
        }
        assert_eq!(device.appraise(&session, &answer.unwrap()).verdict(), verdict, "{query:?}");
    }
}
