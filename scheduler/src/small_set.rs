use std::collections::BTreeSet;
use std::ops::Bound;

use derive_where::derive_where;

/// An ordered set that holds one value without an allocation, as most groups do most of the time.
#[derive_where(Default)]
pub(crate) struct SmallSet<T> {
    /// Less than all the `rest`, and `None` only if there are none.
    first: Option<T>,
    rest: BTreeSet<T>,
}

impl<T: Ord + Copy> SmallSet<T> {
    #[inline]
    pub(crate) fn insert(&mut self, value: T) {
        let first = self.first.unwrap_or(value);
        self.first = Some(first.min(value));
        if first != value {
            self.rest.insert(first.max(value));
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, value: T) -> bool {
        if self.first == Some(value) {
            self.pop_first().is_some()
        } else {
            self.rest.remove(&value)
        }
    }

    #[inline]
    pub(crate) fn pop_first(&mut self) -> Option<T> {
        let next = if self.rest.is_empty() { None } else { self.rest.pop_first() };
        std::mem::replace(&mut self.first, next)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        self.first.iter().chain(&self.rest).copied()
    }

    /// The least value above one that is not below the first.
    pub(crate) fn first_after(&self, value: T) -> Option<T> {
        self.rest.range((Bound::Excluded(value), Bound::Unbounded)).next().copied()
    }

    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_small_set_behaves_as_a_sorted_set() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut set, mut model) = (SmallSet::default(), BTreeSet::new());
        for _ in 0..5000 {
            match (random.u8(..4), random.u8(..6)) {
                (0 | 1, value) => _ = (set.insert(value), model.insert(value)),
                (2, value) => assert_eq!(set.remove(value), model.remove(&value)),
                _ => assert_eq!(set.pop_first(), model.pop_first()),
            }
            assert!(set.iter().eq(model.iter().copied()));
            assert_eq!((set.len(), set.is_empty()), (model.len(), model.is_empty()));
        }
    }
}
