//! Values by a number that counts up, of which the recent ones are used the most.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Index;

use derive_where::derive_where;

/// The ring is never much longer than this many times the values in it.
const SPARSEST: usize = 4;

/// Recent values lie in a ring, in order, where a hash table would scatter them over memory. Those
/// that outlive their neighbours move aside, so that one long job does not pin the ring.
#[derive_where(Default)]
pub(crate) struct IdMap<T> {
    ring: VecDeque<Option<T>>,
    /// How many numbers come before the ring's first place.
    passed: u64,
    in_ring: usize,
    stragglers: BTreeMap<u64, T>,
}

impl<T> IdMap<T> {
    /// Adds the value with the next number. The first has 1.
    #[inline]
    pub(crate) fn push(&mut self, value: T) {
        self.ring.push_back(Some(value));
        self.in_ring += 1;
    }

    #[inline]
    pub(crate) fn get(&self, number: u64) -> Option<&T> {
        match number.checked_sub(self.passed + 1) {
            Some(place) => self.ring.get(place.try_into().ok()?)?.as_ref(),
            None => self.stragglers.get(&number),
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        match number.checked_sub(self.passed + 1) {
            Some(place) => self.ring.get_mut(place.try_into().ok()?)?.as_mut(),
            None => self.stragglers.get_mut(&number),
        }
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, number: u64) -> Option<T> {
        let Some(place) = number.checked_sub(self.passed + 1) else {
            return self.stragglers.remove(&number);
        };
        let value = self.ring.get_mut(place.try_into().ok()?)?.take()?;
        self.in_ring -= 1;
        self.trim_front();
        Some(value)
    }

    fn trim_front(&mut self) {
        while let Some(front) = self.ring.front() {
            if front.is_none() {
                self.ring.pop_front();
            } else if self.ring.len() > SPARSEST * self.in_ring + 1024 {
                self.move_first_aside();
            } else {
                break;
            }
            self.passed += 1;
        }
    }

    #[cold]
    fn move_first_aside(&mut self) {
        let first = self.ring.pop_front().flatten();
        self.stragglers.extend(first.map(|value| (self.passed + 1, value)));
        self.in_ring -= 1;
    }

    pub(crate) fn len(&self) -> usize {
        self.in_ring + self.stragglers.len()
    }

    /// In the order of their numbers.
    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.stragglers.values().chain(self.ring.iter().flatten())
    }

    pub(crate) fn shrink(&mut self) {
        self.ring.shrink_to(2 * self.ring.len().max(256));
    }
}

impl<T> Index<u64> for IdMap<T> {
    type Output = T;

    fn index(&self, number: u64) -> &T {
        self.get(number).expect("a number in use")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_outlives_the_others_is_found_and_pins_nothing() {
        let mut values = IdMap::default();
        for number in 1..=100_000u64 {
            values.push(number);
            if number % 25_000 != 7 {
                assert_eq!(values.remove(number), Some(number));
            }
        }
        assert!(values.ring.len() < 2000);
        assert_eq!(values.values().copied().collect::<Vec<_>>(), [7, 25_007, 50_007, 75_007]);
        assert_eq!((values.get(7), values.get(8), values.get(u64::MAX)), (Some(&7), None, None));
        assert_eq!((values.remove(7), values.len()), (Some(7), 3));
    }
}
