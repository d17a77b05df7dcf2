//! Each MAC against an implementation that shares no code with it.

use hydra_mac::{Algorithm, Mac};
use hydra_tests::second_verifier::measure;

#[test]
fn both_agree_at_every_length() {
    let mut rng = fastrand::Rng::with_seed(0);
    for length in (0..300)
        .chain([512, 1024, 4096, 8192, 16_384].into_iter().flat_map(|edge| edge - 33..edge + 34))
    {
        let mut key = [0; 32];
        let mut message = vec![0; length];
        rng.fill(&mut key);
        rng.fill(&mut message);
        for algorithm in Algorithm::ALL {
            let mut ours = Mac::new(algorithm, &key, &key[..length % 33], length as u64);
            message.chunks(rng.usize(1..6000)).for_each(|piece| ours.update(piece));
            let theirs = measure(algorithm.name(), &key, &key[..length % 33], &message).unwrap();
            assert_eq!(ours.finish(), theirs, "{algorithm}, {length} bytes");
        }
    }
}
