//! Each MAC against an implementation that shares no code with it.

use hydra_mac::{Algorithm, Mac};
use hydra_tests::second_verifier::measure;

#[test]
fn both_agree_at_every_length() {
    let mut rng = fastrand::Rng::with_seed(0);
    for length in (0..300).chain([4096, 70_001]) {
        let (mut key, mut message) = ([0; 32], vec![0; length]);
        rng.fill(&mut key);
        rng.fill(&mut message);
        for algorithm in Algorithm::ALL {
            let mut ours = Mac::new(algorithm, &key, length as u64);
            ours.update(&message);
            let theirs = measure(algorithm.name(), &key, &message).unwrap();
            assert_eq!(ours.finish(), theirs, "{algorithm}, {length} bytes");
        }
    }
}
