//! The word count: map, reduce, and the merge of the reducers' output. It knows nothing of creel.

mod split;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::hash::{BuildHasher, Hash};
use std::io::{self, Read, Write};
use std::sync::Arc;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use foldhash::{HashMap, HashMapExt};

use split::{Short, Word};

/// How many bytes a map reads, and how many entries a reducer adds, between two heartbeats.
const BEAT_BYTES: u64 = 4 << 20;
const BEAT_ENTRIES: usize = 1 << 18;

/// Words with their counts, in the order of their partitions. A reducer's are in that of the words.
#[derive(Default)]
pub(crate) struct Counts {
    short: Vec<Entry<Short>>,
    long: Vec<Entry<Box<[u8]>>>,
}

struct Entry<W> {
    partition: u32,
    word: W,
    count: u64,
}

/// Counts the words of a text of about `size` bytes. `beat` hears how far it is, and can end it.
pub(crate) fn map(
    text: impl Read,
    size: u64,
    partitions: u32,
    mut beat: impl FnMut(f64) -> Result<()>,
) -> Result<Counts> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(text);
    let mut short = HashMap::with_capacity((size / 12).min(3000) as usize);
    let mut long = HashMap::<Box<[u8]>, u64>::new();
    let mut next_beat = BEAT_BYTES;
    split::words(
        text,
        size.clamp(4 << 10, 64 << 10) as usize,
        |word| match word {
            Word::Short(word) => *short.entry(word).or_default() += 1,
            Word::Long(word) => match long.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(long.insert(word.into(), 1)),
            },
        },
        |read| {
            if read < next_beat {
                return Ok(());
            }
            next_beat = read + BEAT_BYTES;
            beat((read as f64 / size as f64).min(1.0))
        },
    )?;
    Ok(Counts { short: partition(short, partitions), long: partition(long, partitions) })
}

fn partition<W: Hash>(counts: HashMap<W, u64>, partitions: u32) -> Vec<Entry<W>> {
    // Fixed, because all maps must agree on a word's partition.
    let hasher = foldhash::quality::FixedState::default();
    let entry = |(word, count)| {
        let partition = ((hasher.hash_one(&word) >> 32) * u64::from(partitions)) >> 32;
        Entry { partition: partition as u32, word, count }
    };
    let mut entries: Vec<_> = counts.into_iter().map(entry).collect();
    entries.sort_unstable_by_key(|entry| entry.partition);
    entries
}

/// Adds up one partition of all the maps' counts, and sorts it.
pub(crate) fn reduce(
    maps: &[Arc<Counts>],
    partition: u32,
    mut beat: impl FnMut(f64) -> Result<()>,
) -> Result<Counts> {
    let (mut short, mut long) = (HashMap::new(), HashMap::new());
    let mut unreported = 0;
    for (done, map) in maps.iter().enumerate() {
        let mut step = || {
            unreported = (unreported + 1) % BEAT_ENTRIES;
            if unreported == 0 { beat(done as f64 / maps.len() as f64) } else { Ok(()) }
        };
        for entry in share(&map.short, partition) {
            *short.entry(entry.word).or_default() += entry.count;
            step()?;
        }
        for entry in share(&map.long, partition) {
            *long.entry(&*entry.word).or_default() += entry.count;
            step()?;
        }
    }
    Ok(Counts { short: sorted(short, partition), long: sorted(long, partition) })
}

fn share<W>(entries: &[Entry<W>], partition: u32) -> &[Entry<W>] {
    let rest = &entries[entries.partition_point(|entry| entry.partition < partition)..];
    &rest[..rest.partition_point(|entry| entry.partition == partition)]
}

fn sorted<K: Into<W>, W: Ord>(counts: HashMap<K, u64>, partition: u32) -> Vec<Entry<W>> {
    let entry = |(word, count): (K, u64)| Entry { partition, word: word.into(), count };
    let mut entries: Vec<_> = counts.into_iter().map(entry).collect();
    entries.sort_unstable_by(|a, b| a.word.cmp(&b.word));
    entries
}

/// Writes the reducers' output as `word<TAB>count` lines, sorted by bytes.
pub(crate) fn write_merged(reduced: &[Arc<Counts>], out: &mut impl Write) -> io::Result<()> {
    let mut runs: Vec<Box<dyn Iterator<Item = (&[u8], u64)>>> = Vec::new();
    for counts in reduced {
        runs.push(Box::new(counts.short.iter().map(|entry| (entry.word.bytes(), entry.count))));
        runs.push(Box::new(counts.long.iter().map(|entry| (&*entry.word, entry.count))));
    }
    let heads =
        runs.iter_mut().enumerate().filter_map(|(at, run)| Some(Reverse((run.next()?, at))));
    let mut heads: BinaryHeap<_> = heads.collect();
    while let Some(mut least) = heads.peek_mut() {
        let Reverse(((word, count), run)) = *least;
        out.write_all(word)?;
        writeln!(out, "\t{count}")?;
        match runs[run].next() {
            Some(next) => *least = Reverse((next, run)),
            None => drop(PeekMut::pop(least)),
        }
    }
    Ok(())
}
