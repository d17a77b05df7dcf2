//! Runs every fuzz target on seeded mutations, which are the same in each run.

use fastrand::Rng;

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let at = rng.usize(..=input.len());
    let end = input.len().min(at + rng.usize(1..=8));
    match rng.u8(..8) {
        0 => _ = input.drain(at..end),
        1 if rng.u8(..4) == 0 => input.truncate(at),
        2 => {
            let from = rng.usize(..other.len());
            input.splice(at..at, other[from..].iter().copied().take(rng.usize(..64)));
        }
        3 => input[at..end].fill(rng.choice([0, 0xff, b'9']).unwrap()),
        4 => rng.fill(&mut input[at..end]),
        _ => input.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

/// Runs a target on `runs` mutations. Some must be accepted and some refused, which shows that they
/// reach past the first check.
fn survives(name: &str, runs: u64) {
    let target = hydra_fuzz::target(name);
    let seeds = (target.seeds)();
    let mut accepted = 0;
    assert!(seeds.iter().all(|seed| (target.check)(seed)), "a seed is refused");
    for run in 0..runs {
        let mut rng = Rng::with_seed(run);
        let mut input = rng.choice(&seeds).unwrap().clone();
        for _ in 0..1 << rng.u8(..6) {
            mutate(&mut input, rng.choice(&seeds).unwrap(), &mut rng);
        }
        let result = std::panic::catch_unwind(|| (target.check)(&input));
        accepted +=
            u64::from(result.unwrap_or_else(|_| panic!("run {run}: {}", input.escape_ascii())));
    }
    assert!(runs / 100 < accepted && accepted < runs, "{accepted} of {runs} were accepted");
}

macro_rules! targets {
    ($($(#[$attribute:meta])? $name:ident $runs:literal,)+) => {$(
        #[test]
        $(#[$attribute])?
        fn $name() {
            survives(stringify!($name), $runs);
        }
    )+};
}

targets! {
    requests 3000,
    replies 3000,
    rings 100_000,
    segments 5000,
    vault 3000,
    token 3000,
    records 20_000,
    reference 20_000,
    text 10_000,
    #[ignore = "needs seL4"] image 500,
    #[ignore = "needs seL4"] elf 3000,
    #[ignore = "needs seL4"] description 2000,
}

/// Mutated bytes seldom spell a huge number, so this test puts such numbers in directly.
#[test]
#[ignore = "needs seL4"]
fn each_number_in_a_description_at_each_extreme() {
    let target = hydra_fuzz::target("description");
    let seed = String::from_utf8((target.seeds)().remove(0)).unwrap();
    let pieces = seed.split('"').collect::<Vec<_>>();
    let mut refused = 0;
    for index in
        (1..pieces.len()).filter(|index| pieces[*index].starts_with(|c: char| c.is_ascii_digit()))
    {
        for number in
            [0, 1, 1 << 32, 1 << 40, 1 << 63, !0xfff, u64::MAX].map(|number| number.to_string())
        {
            let changed = [&pieces[..index], &[&number], &pieces[index + 1..]].concat().join("\"");
            let result = std::panic::catch_unwind(|| (target.check)(changed.as_bytes()));
            refused +=
                usize::from(!result.unwrap_or_else(|_| panic!("{}{number}", pieces[index - 1])));
        }
    }
    assert!(refused > 0);
}
