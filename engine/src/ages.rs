use creel_core::Time;
use smallvec::SmallVec;

const MAX_MARKS: usize = 64;

/// When the items of a first-in, first-out queue came, without a time for each item.
#[derive(Debug, Default)]
pub struct Ages {
    /// Each mark is a time, and how many items had come up to the next mark's.
    marks: SmallVec<[(Time, u64); 1]>,
    added: u64,
    removed: u64,
}

impl Ages {
    /// `count` items have come, at `time` or a little later.
    #[inline]
    pub fn add(&mut self, time: Time, count: u64) {
        self.added += count;
        match self.marks.last_mut() {
            _ if count == 0 => {}
            Some((last, until)) if *last == time => *until = self.added,
            _ => self.push(time),
        }
    }

    #[inline]
    fn push(&mut self, time: Time) {
        if self.marks.len() == MAX_MARKS {
            self.merge_pairs();
        }
        self.marks.push((time, self.added));
    }

    #[cold]
    fn merge_pairs(&mut self) {
        self.marks = self.marks.chunks_exact(2).map(|pair| (pair[0].0, pair[1].1)).collect();
    }

    /// The first `count` items have gone.
    #[inline]
    pub fn remove(&mut self, count: u64) {
        self.removed += count;
        let gone = self.marks.iter().take_while(|&&(_, until)| until <= self.removed).count();
        self.marks.drain(..gone);
    }

    /// For a queue that is only looked at now and then: so many have ever come, and so many gone.
    pub fn catch_up(&mut self, now: Time, added: u64, removed: u64) {
        self.add(now, added.saturating_sub(self.added));
        self.remove(removed.saturating_sub(self.removed));
    }

    /// When the oldest item came.
    pub fn oldest(&self) -> Option<Time> {
        self.marks.first().map(|&(time, _)| time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_is_exact_with_few_marks_and_never_too_young_with_many() {
        for (items, exact) in [(60, true), (10_000, false)] {
            let mut ages = Ages::default();
            (0..items).for_each(|n| ages.add(Time(n), 1));
            assert!(ages.marks.len() <= MAX_MARKS);
            for n in 0..items {
                let oldest = ages.oldest().unwrap();
                assert!(oldest == Time(n) || (!exact && oldest < Time(n)));
                ages.remove(1);
            }
            assert_eq!(ages.oldest(), None);
        }
    }
}
