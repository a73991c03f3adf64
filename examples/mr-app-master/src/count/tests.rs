use std::collections::BTreeMap;

use super::*;

/// Gives a few bytes at a time, so that reads end at every place in a word.
struct Trickle<'a>(&'a [u8], fastrand::Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.1.usize(1..200).min(buffer.len());
        self.0.read(&mut buffer[..most])
    }
}

#[test]
fn any_bytes_cut_into_any_reads_are_counted_as_a_plain_split_counts_them() {
    for seed in 0..200 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (gap, partitions) = (dice.u32(2..40), dice.u32(1..6));
        let mut byte = |_| match dice.u32(..gap) {
            0 => b" \t\n\x0b\x0c\r"[dice.usize(..6)],
            _ => b"aaaa\0\0\x08\x0e\xa0\xff"[dice.usize(..10)],
        };
        let texts: [Vec<u8>; 2] = [3000, seed].map(|len| (0..len).map(&mut byte).collect());

        let mut plain = BTreeMap::<&[u8], u64>::new();
        let words = texts.iter().flat_map(|text| text.split(|b| b" \t\n\x0b\x0c\r".contains(b)));
        words.filter(|word| !word.is_empty()).for_each(|w| *plain.entry(w).or_default() += 1);
        let line = |(word, count)| [word, format!("\t{count}\n").as_bytes()].concat();
        let expected: Vec<u8> = plain.into_iter().flat_map(line).collect();

        let count = |text| map(Trickle(text, dice.fork()), 0, partitions, |_| Ok(()));
        let maps = texts.each_ref().map(Vec::as_slice).map(count).map(|m| Arc::new(m.unwrap()));
        let reduced = (0..partitions).map(|at| Arc::new(reduce(&maps, at, |_| Ok(())).unwrap()));
        let mut output = Vec::new();
        write_merged(&reduced.collect::<Vec<_>>(), &mut output).unwrap();
        assert!(output == expected, "seed {seed}");
    }
}

#[test]
fn reducers_get_even_shares() {
    let text: String = (0..8000).map(|number| format!("{number} ")).collect();
    let maps = [Arc::new(map(text.as_bytes(), 0, 4, |_| Ok(())).unwrap())];
    for partition in 0..4 {
        let share = reduce(&maps, partition, |_| Ok(())).unwrap().short.len();
        assert!((1700..2300).contains(&share), "partition {partition} has {share} of 8000 words");
    }
}

#[test]
fn a_large_text_beats_even_within_one_word_and_a_beat_can_end_it() {
    let size = 4 * BEAT_BYTES;
    let mut heard = 0.0;
    let ended = map(io::repeat(b'x').take(size), size, 1, |progress| {
        heard = progress;
        anyhow::bail!("killed")
    });
    assert!(ended.is_err() && (0.25..0.26).contains(&heard), "heard {heard}");
}
