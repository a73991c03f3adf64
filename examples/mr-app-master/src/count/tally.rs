//! A map's running counts.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::{HashMap, HashTable};

use super::split::{Short, Word};

/// Look-ups that follow each other directly wait for memory at the same time.
const BATCH: usize = 256;

pub(super) struct Tally {
    pending: Vec<Short>,
    pub(super) short: HashMap<Short, u64, RandomState>,
    /// Each word is a range of `text`.
    pub(super) long: HashTable<(Range<usize>, u64)>,
    pub(super) text: Vec<u8>,
    hasher: RandomState,
}

impl Tally {
    pub(super) fn with_capacity(words: usize) -> Self {
        Self {
            pending: Vec::with_capacity(BATCH),
            short: HashMap::with_capacity_and_hasher(words, RandomState::default()),
            long: HashTable::with_capacity(words / 8),
            text: Vec::new(),
            hasher: RandomState::default(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, word: Word<'_>) {
        match word {
            Word::Short(word) => self.pending.push(word),
            Word::Long(word) => self.add_long(word),
        }
        if self.pending.len() == BATCH {
            self.flush();
        }
    }

    /// Brings `short` up to date.
    pub(super) fn flush(&mut self) {
        self.pending.drain(..).for_each(|word| *self.short.entry(word).or_default() += 1);
    }

    fn add_long(&mut self, word: &[u8]) {
        let Self { long, text, hasher, .. } = self;
        let entry = long.entry(
            hasher.hash_one(word),
            |(range, _)| text[range.clone()] == *word,
            |(range, _)| hasher.hash_one(&text[range.clone()]),
        );
        entry.or_insert_with(|| (append(text, word), 0)).get_mut().1 += 1;
    }
}

pub(super) fn append(text: &mut Vec<u8>, word: &[u8]) -> Range<usize> {
    text.extend_from_slice(word);
    text.len() - word.len()..text.len()
}
