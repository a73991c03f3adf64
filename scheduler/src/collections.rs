//! The two small collections that each job passes through.

use std::collections::BTreeSet;
use std::ops::Bound;

/// An ordered set that holds one value without an allocation, as most groups do most of the time.
pub(crate) struct SmallSet<T> {
    /// Less than all the `rest`, and `None` only if there are none.
    first: Option<T>,
    rest: BTreeSet<T>,
}

impl<T: Ord + Copy> SmallSet<T> {
    pub(crate) fn new() -> Self {
        Self { first: None, rest: BTreeSet::new() }
    }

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

/// A queue of a table's slots, which any of them can leave at once.
pub(crate) struct SlotQueue {
    /// A ring of (previous, next). Place 0 joins its ends, and a slot's place is one above it.
    links: Vec<(u32, u32)>,
    len: usize,
}

impl SlotQueue {
    pub(crate) fn new() -> Self {
        Self { links: vec![(0, 0)], len: 0 }
    }

    /// The slot must not be in the queue.
    #[inline]
    pub(crate) fn push(&mut self, slot: u32) {
        let (place, last) = (slot + 1, self.links[0].0);
        self.links.resize(self.links.len().max(place as usize + 1), (0, 0));
        self.links[place as usize] = (last, 0);
        (self.links[last as usize].1, self.links[0].0) = (place, place);
        self.len += 1;
    }

    /// The slot must be in the queue.
    #[inline]
    pub(crate) fn remove(&mut self, slot: u32) {
        let (previous, next) = self.links[slot as usize + 1];
        (self.links[previous as usize].1, self.links[next as usize].0) = (next, previous);
        self.len -= 1;
    }

    pub(crate) fn pop(&mut self) -> Option<u32> {
        self.links[0].1.checked_sub(1).inspect(|&slot| self.remove(slot))
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn a_small_set_behaves_as_a_sorted_set() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut set, mut model) = (SmallSet::new(), BTreeSet::new());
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

    #[test]
    fn slots_leave_in_the_order_they_came_unless_they_are_removed() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut queue, mut model) = (SlotQueue::new(), VecDeque::new());
        for _ in 0..5000 {
            let slot = random.u32(..8);
            if random.u8(..4) == 0 {
                assert_eq!(queue.pop(), model.pop_front());
            } else if model.contains(&slot) {
                queue.remove(slot);
                model.retain(|&other| other != slot);
            } else {
                queue.push(slot);
                model.push_back(slot);
            }
            assert_eq!(queue.len(), model.len());
        }
    }
}
