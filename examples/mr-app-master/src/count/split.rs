//! Splitting a stream into words, with no allocation for a word and no branch for a byte.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::io::Read;

use anyhow::{Context, Result};

const BLOCK: usize = 64;

pub(super) enum Word<'a> {
    Short(Short),
    Long(&'a [u8]),
}

/// A word of up to 15 bytes, then zeros, then its length. It hashes and compares as one number,
/// and read from the front that number has the order of the words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Short([u8; 16]);

impl Short {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0[..usize::from(self.0[15])]
    }
}

impl Hash for Short {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(u128::from_ne_bytes(self.0));
    }
}

impl Ord for Short {
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for Short {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The word in the first `len` bytes of `text`, which is at least 16 long.
#[inline]
fn word(text: &[u8], len: usize) -> Word<'_> {
    match text.first_chunk() {
        Some(&head) if len < 16 => {
            let bytes = u128::from_le_bytes(head) & ((1 << (8 * len)) - 1);
            Word::Short(Short((bytes | (len as u128) << 120).to_le_bytes()))
        }
        _ => Word::Long(&text[..len]),
    }
}

/// Bit `n` is set if byte `n` is not white space, which is what C's `isspace` says it is.
#[inline]
fn word_bits(block: &[u8; BLOCK]) -> u64 {
    let flags = block.map(|byte| u8::from(byte != b' ' && !(b'\t'..=b'\r').contains(&byte)));
    // The product gathers the low bits of eight bytes in its top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080);
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight) >> 56)
}

/// Gives each word of `text` to `found`, reading `chunk` bytes at a time. After each read,
/// `progress` hears the total.
pub(super) fn words(
    mut text: impl Read,
    chunk: usize,
    mut found: impl FnMut(Word<'_>),
    mut progress: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    // It begins with the `kept` bytes of a word that the last read cut off.
    let mut buffer = Vec::new();
    let (mut kept, mut total) = (0, 0);
    loop {
        buffer.resize(kept + chunk + 2 * BLOCK, 0);
        let read = text.read(&mut buffer[kept..][..chunk]).context("cannot read it")?;
        let end = kept + read;
        // Padding, so that the last word ends and whole blocks can be loaded.
        buffer[end..][..BLOCK].fill(b' ');

        let (mut start, mut inside, mut cut) = (0, kept > 0, end);
        let blocks = &buffer[kept..].as_chunks().0[..=read / BLOCK];
        for (block, base) in blocks.iter().zip((kept..).step_by(BLOCK)) {
            let bits = word_bits(block);
            let mut edges = bits ^ (bits << 1 | u64::from(inside));
            while edges != 0 {
                let at = base + edges.trailing_zeros() as usize;
                edges &= edges - 1;
                if !inside {
                    start = at;
                } else if at < end || read == 0 {
                    found(word(&buffer[start..], at - start));
                } else {
                    cut = start;
                }
                inside = !inside;
            }
        }
        if read == 0 {
            return Ok(());
        } else if cut > 0 {
            buffer.copy_within(cut..end, 0);
        }
        kept = end - cut;
        total += read as u64;
        progress(total)?;
    }
}
