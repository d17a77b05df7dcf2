//! Patches of seeded edits give the new image, cost what is new, and survive damage.

use fastrand::Rng;
use hydra_patch::{Assembly, BATCH, Malformed, Patch, Reader, SEGMENT};

fn noise(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

/// Assembles each batch with a reader of its own, as a device that is cut after each would.
fn apply(patch: &Patch, old: &[u8], length: usize) -> Result<Vec<u8>, Malformed> {
    let mut new = vec![0; length];
    let mut dictionary = vec![0; size_of::<hydra_patch::Dictionary>()];
    for (offset, batch) in (0..).step_by(BATCH).zip(new.chunks_mut(BATCH)) {
        let mut segments = patch.segments.iter();
        let (segment, position) = segments.find_map(|s| Some((s, s.position_of(offset)?))).unwrap();
        assert!(segment.bytes.len() <= SEGMENT);
        let mut records = Reader::new(&segment.bytes, dictionary.first_chunk_mut().unwrap());
        let mut assembly = Assembly::new(offset, position);
        while !assembly.has_filled(batch) {
            assembly.step(&mut records, batch, |from, to: &mut [u8]| {
                let bytes = old.get(from..).unwrap_or_default().get(..to.len()).ok_or(Malformed)?;
                to.copy_from_slice(bytes);
                Ok::<_, Malformed>(())
            })?;
        }
    }
    Ok(new)
}

/// Returns the size of the patch, after checking that it works.
fn cost(old: &[u8], new: &[u8]) -> usize {
    let patch = Patch::new(old, new);
    assert!(apply(&patch, old, new.len()).is_ok_and(|made| made == new));
    patch.segments.iter().map(|segment| segment.bytes.len()).sum()
}

#[test]
fn any_mix_of_edits_gives_the_new_image() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let most = if seed % 10 == 0 { BATCH / 2 } else { 1 << rng.u8(..12) };
        let alphabet = [2, 5, u8::MAX][rng.usize(..3)];
        let old = Vec::from_iter((0..rng.usize(..8 * most)).map(|_| rng.u8(..alphabet)));
        let mut new = Vec::new();
        for _ in 0..rng.usize(..12) {
            let start = rng.usize(..=old.len());
            let mut part = old[start..old.len().min(start + rng.usize(..most))].to_vec();
            match rng.u8(..4) {
                0 => rng.fill(&mut part),
                1 => part.iter_mut().step_by(rng.usize(1..40)).for_each(|byte| *byte ^= 0x91),
                2 => part.fill(0),
                _ => {}
            }
            new.extend(part);
        }
        cost(&old, &new);
    }
}

#[test]
fn a_patch_costs_about_as_much_as_is_new() {
    let mut rng = Rng::with_seed(1);
    let old = [noise(&mut rng, 2 << 20), vec![0; 1 << 20]].concat();
    let moved = [&old[1 << 20..], b"a longer function", &old[..1 << 20]].concat();
    assert!(cost(&old, &moved) < 200);

    let grown = [&old[..77], &noise(&mut rng, 3 * BATCH), &old[77..]].concat();
    assert!(cost(&old, &grown) < 3 * BATCH + 4096);

    // Code that has moved has a new address in every few instructions.
    let mut relinked = old.clone();
    relinked[..1 << 20].iter_mut().step_by(48).for_each(|byte| *byte = byte.wrapping_add(16));
    assert!(cost(&old, &relinked) < 400);
}

#[test]
fn a_damaged_segment_gives_an_error_or_other_bytes_and_never_a_panic() {
    let mut rng = Rng::with_seed(2);
    let old = noise(&mut rng, 3000);
    let new = [&old[900..], &b"abcd".repeat(50), &old[..999]].concat();
    let mut patch = Patch::new(&old, &new);
    let whole = patch.segments[0].bytes.clone();
    let mut refused = 0;
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [flipped, whole[..at].to_vec()] {
            patch.segments[0].bytes = damaged;
            refused += usize::from(apply(&patch, &old, new.len()).is_err());
        }
    }
    assert!(refused > whole.len() / 2, "{refused}");
}
