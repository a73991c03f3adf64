//! The word count: map, reduce, and the merge of the reducers' output. It knows nothing of creel.

mod decode;
mod split;
mod tally;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::hash::BuildHasher;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashMapExt};

use split::Short;
use tally::{Tally, append};

/// How many bytes a map reads, and how many entries a reducer adds, between two heartbeats.
const BEAT_BYTES: u64 = 4 << 20;
const BEAT_ENTRIES: usize = 1 << 18;

/// Words with their counts, in the order of their partitions. A reducer's are in that of the words.
#[derive(Default)]
pub(crate) struct Counts {
    short: Vec<Entry<Short>>,
    /// Each word is a range of `text`.
    long: Vec<Entry<Range<usize>>>,
    text: Vec<u8>,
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
    let text = decode::decoded(text).context("cannot read it")?;
    let mut tally = Tally::with_capacity((size / 12).min(3000) as usize);
    let mut next_beat = BEAT_BYTES;
    let progress = |read| {
        if read < next_beat {
            return Ok(());
        }
        next_beat = read + BEAT_BYTES;
        beat((read as f64 / size as f64).min(1.0))
    };
    split::words(text, size.clamp(4 << 10, 64 << 10) as usize, |word| tally.add(word), progress)?;
    tally.flush();

    // Fixed, because all maps must agree on a word's partition.
    let hasher = foldhash::quality::FixedState::default();
    let Tally { short, long, text, .. } = tally;
    let short = partition(short, partitions, |word| hasher.hash_one(word));
    let long = partition(long, partitions, |range| hasher.hash_one(&text[range.clone()]));
    Ok(Counts { short, long, text })
}

fn partition<W>(
    counts: impl IntoIterator<Item = (W, u64)>,
    partitions: u32,
    hash: impl Fn(&W) -> u64,
) -> Vec<Entry<W>> {
    let entry = |(word, count)| {
        let partition = ((hash(&word) >> 32) * u64::from(partitions)) >> 32;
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
            *long.entry(&map.text[entry.word.clone()]).or_default() += entry.count;
            step()?;
        }
    }
    let mut text = Vec::new();
    let short = sorted(short, partition, |word| word);
    let long = sorted(long, partition, |word| append(&mut text, word));
    Ok(Counts { short, long, text })
}

fn share<W>(entries: &[Entry<W>], partition: u32) -> &[Entry<W>] {
    let rest = &entries[entries.partition_point(|entry| entry.partition < partition)..];
    &rest[..rest.partition_point(|entry| entry.partition == partition)]
}

fn sorted<K: Ord, W>(
    counts: HashMap<K, u64>,
    partition: u32,
    mut keep: impl FnMut(K) -> W,
) -> Vec<Entry<W>> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    counts.into_iter().map(|(word, count)| Entry { partition, word: keep(word), count }).collect()
}

/// Words with their counts, in order.
type Run<'a> = Box<dyn Iterator<Item = (&'a [u8], u64)> + 'a>;

/// Writes the reducers' output as `word<TAB>count` lines, sorted by bytes.
pub(crate) fn write_merged(reduced: &[Arc<Counts>], out: &mut impl Write) -> io::Result<()> {
    let mut runs: Vec<Run> = Vec::new();
    for Counts { short, long, text } in reduced.iter().map(Arc::as_ref) {
        runs.push(Box::new(short.iter().map(|entry| (entry.word.bytes(), entry.count))));
        runs.push(Box::new(long.iter().map(|entry| (&text[entry.word.clone()], entry.count))));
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
