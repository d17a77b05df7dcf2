//! A fuzz target for a ring whose peer can write anything to the shared memory.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hydra_events::{EventRing, Printer};
use hydra_manifest::Labels;
use hydra_ring::Ring;
use zerocopy::FromZeros;

use crate::take;

/// The size of an event, so that the console's code can read the same ring.
const BYTES: usize = 40;
const SLOTS: usize = 3;

/// Checks that an undisturbed ring behaves as a queue, and does so again after any junk once the
/// reader has emptied it.
pub fn check(mut input: &[u8]) -> bool {
    let memory: [AtomicU64; 2 + SLOTS * (2 + BYTES / 8)] = Default::default();
    let ring = Ring::<BYTES>::new(&memory);
    let labels = Labels::new_zeroed();
    let mut buffer = [0; BYTES];
    let mut expected = Some(VecDeque::new());
    let mut delivered = false;
    while let Some(operation) = input.split_off_first() {
        match operation % 5 {
            0 => {
                let [label, length]: [u8; 2] = take(&mut input);
                let message = input.split_off(..input.len().min(length.into())).unwrap_or_default();
                let pushed = ring.push(label.into(), message);
                if let Some(queue) = &mut expected {
                    assert_eq!(pushed, message.len() <= BYTES && queue.len() < SLOTS);
                    queue.extend(pushed.then_some((label.into(), message)));
                }
            }
            1 => {
                let popped = ring.pop(&mut buffer);
                expected.iter_mut().for_each(|queue| assert_eq!(popped, queue.pop_front()));
                delivered |= popped.is_some();
            }
            2 => {
                let mut text = String::new();
                let printed = EventRing::new(&memory)
                    .pop()
                    .map(|event| Printer::new(&labels, None).print(&mut text, "net", event));
                assert!(printed.is_none_or(|printed| printed.is_ok() && text.starts_with("net: ")));
                assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
                expected.iter_mut().for_each(|queue| _ = queue.pop_front());
            }
            3 => {
                memory[usize::from(take::<u8>(&mut input)) % memory.len()]
                    .store(take(&mut input), Relaxed);
                expected = None;
            }
            _ => {
                assert!((0..=SLOTS).any(|_| ring.pop(&mut buffer).is_none()));
                // Where the counts wrap, two messages can share a slot. Only junk makes them that
                // large.
                expected =
                    (memory[0].load(Relaxed) < u64::MAX - input.len() as u64).then(VecDeque::new);
            }
        }
    }
    delivered
}

pub fn seeds() -> Vec<Vec<u8>> {
    let push = |label: u8| [&[0, label, BYTES as u8][..], &[1; BYTES]].concat();
    let near_the_end = |word: u8| [&[3, word][..], &(u64::MAX - 1).to_le_bytes()].concat();
    vec![
        [push(7), vec![2], push(6), push(9), vec![1, 2, 1]].concat(),
        [near_the_end(0), near_the_end(1), vec![4], push(1), push(2), push(3), vec![1, 1, 1]]
            .concat(),
    ]
}
