//! Finds the ranges of the old image that a batch of the new one resembles.
//!
//! The rules are those of Percival's `bsdiff`: keep the present alignment until another is clearly
//! better, and then stretch both for as long as half of their bytes agree. Candidates come from a
//! hash table, which is built in linear time whatever the image holds.

/// The old image is indexed at every fourth byte, which finds any match of `WORD + 3` bytes.
const STRIDE: usize = 4;
const WORD: usize = size_of::<u64>();

/// The most places that are compared for one word.
const CANDIDATES: usize = 32;

/// How many more bytes must agree before the alignment changes. Each change costs the device a read
/// of its card, and LZMA does about as well with shorter matches.
const LEAST_GAIN: usize = 24;

const NONE: u32 = u32::MAX;

/// A range of a batch that is copied from the old image, and then corrected.
pub struct Match {
    /// The offset in the batch.
    pub at: usize,
    /// The offset in the old image. It may lie past the end if `length` is zero.
    pub from: usize,
    pub length: usize,
}

pub struct Matcher<'a> {
    old: &'a [u8],
    /// For each hash, the last offset with a word of that hash.
    heads: Vec<u32>,
    /// For each indexed offset, the one before it with the same hash.
    earlier: Vec<u32>,
}

impl<'a> Matcher<'a> {
    pub fn new(old: &'a [u8]) -> Self {
        let entries = old.len() / STRIDE;
        let heads = vec![NONE; 1 << entries.max(2).ilog2()];
        let mut matcher = Self { old, heads, earlier: vec![NONE; entries] };
        let mut previous = None;
        for entry in 0..entries {
            let word = old[entry * STRIDE..].first_chunk();
            // Of a run of equal words only the first is indexed, since it has the longest match.
            if let Some(word) = word.filter(|word| Some(*word) != previous) {
                let hash = matcher.hash(word);
                matcher.earlier[entry] = matcher.heads[hash];
                matcher.heads[hash] = (entry * STRIDE) as u32;
            }
            previous = word;
        }
        matcher
    }

    /// Returns the matches of a batch in order. The first starts at the batch's first byte, and is
    /// tried at `from` in the old image.
    pub fn matches(&self, batch: &[u8], mut from: usize) -> Vec<Match> {
        let mut matches = Vec::new();
        let mut start = 0;
        let mut scanned = 0;
        loop {
            let better = self.next_better(batch, scanned, from + scanned - start);
            let end = better.as_ref().map_or(batch.len(), |better| better.at);
            let between = &batch[start..end];
            let mut length = stretch(self.tail(from).iter().zip(between));
            let Some(better) = better else {
                matches.push(Match { at: start, from, length });
                return matches;
            };
            let before = self.old[..better.from].iter().rev();
            let mut back = stretch(before.zip(between.iter().rev()));
            if length + back > between.len() {
                // Both matches claim some bytes. Part them where the most bytes agree.
                let first = between.len() - back;
                let gains = (first..length).map(|at| {
                    let agrees = |old: usize| isize::from(self.old[old] == between[at]);
                    agrees(from + at) - agrees(better.from + at - between.len())
                });
                length = first + best_prefix(gains);
                back = between.len() - length;
            }
            matches.push(Match { at: start, from, length });
            start = better.at - back;
            from = better.from - back;
            scanned = better.at + better.length;
        }
    }

    /// Returns the first exact match from `start` on that beats the alignment of `start` to `from`.
    fn next_better(&self, batch: &[u8], start: usize, from: usize) -> Option<Match> {
        let mut at = start;
        loop {
            at += common_prefix(self.tail(from + at - start), batch.get(at..)?);
            let (found, length) = self.longest(&batch[at..]);
            let aligned = self.tail(from + at - start).iter().zip(&batch[at..][..length]);
            if length > LEAST_GAIN + aligned.filter(|(old, new)| old == new).count() {
                return Some(Match { at, from: found, length });
            }
            at += 1;
        }
    }

    /// Returns the offset and the length of the longest start of `bytes` that the index knows.
    fn longest(&self, bytes: &[u8]) -> (usize, usize) {
        let offset = |link: u32| (link != NONE).then_some(link as usize);
        let head = bytes.first_chunk().and_then(|word| offset(self.heads[self.hash(word)]));
        let chain = std::iter::successors(head, |from| offset(self.earlier[from / STRIDE]));
        let lengths = chain.map(|from| (from, common_prefix(&self.old[from..], bytes)));
        lengths.take(CANDIDATES).max_by_key(|(_, length)| *length).unwrap_or_default()
    }

    fn hash(&self, word: &[u8; WORD]) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let product = u64::from_le_bytes(*word).wrapping_mul(GOLDEN_RATIO);
        (product >> (u64::BITS - self.heads.len().ilog2())) as usize
    }

    fn tail(&self, from: usize) -> &[u8] {
        self.old.get(from..).unwrap_or_default()
    }
}

pub fn common_prefix(old: &[u8], new: &[u8]) -> usize {
    let words = old.as_chunks::<WORD>().0.iter().zip(new.as_chunks::<WORD>().0);
    let whole = words.take_while(|(old, new)| old == new).count() * WORD;
    whole + old[whole..].iter().zip(&new[whole..]).take_while(|(old, new)| old == new).count()
}

/// Returns how many of the pairs to take so that the equal ones outnumber the others by the most.
fn stretch<'a>(pairs: impl Iterator<Item = (&'a u8, &'a u8)>) -> usize {
    best_prefix(pairs.map(|(old, new)| if old == new { 1 } else { -1 }))
}

/// Returns the length of the prefix with the highest sum.
fn best_prefix(gains: impl Iterator<Item = isize>) -> usize {
    let mut sum = 0;
    let mut best = (0, 0);
    for (length, gain) in (1..).zip(gains) {
        sum += gain;
        if sum > best.0 {
            best = (sum, length);
        }
    }
    best.1
}
