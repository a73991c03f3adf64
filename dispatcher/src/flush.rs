//! Waiting for the events accepted so far and their follow-ups, but not for what others post later.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use creel_core::sync::AtomicBool;
use creel_core::sync::Ordering::SeqCst;

/// The consumer's record of the flushes under way.
#[derive(Default)]
pub(crate) struct Flushes {
    /// Nobody else has posted since these began, so they wait for all that the consumer holds, and
    /// follow-ups cost them nothing.
    total: Vec<Arc<AtomicBool>>,
    selective: Vec<Selective>,
}

struct Selective {
    /// The positions that it waits for, in order.
    awaited: VecDeque<Range<u64>>,
    finished: Arc<AtomicBool>,
}

impl Selective {
    fn new(end: u64, finished: Arc<AtomicBool>) -> Self {
        Self { awaited: VecDeque::from_iter(std::iter::once(0..end)), finished }
    }

    fn end(&self) -> u64 {
        self.awaited.back().map_or(0, |range| range.end)
    }
}

impl Flushes {
    /// `count` events from the inbox have got the positions from `first` on. Each of `begun` comes
    /// with how many of them were there when it began.
    #[inline]
    pub(crate) fn pulled(
        &mut self,
        first: u64,
        count: usize,
        begun: impl Iterator<Item = (usize, Arc<AtomicBool>)>,
    ) {
        self.total.retain(|finished| Arc::strong_count(finished) > 1);
        if count > 0 {
            let overtaken = self.total.drain(..).map(|finished| Selective::new(first, finished));
            self.selective.extend(overtaken);
        }
        for (end, finished) in begun {
            match end == count {
                true => self.total.push(finished),
                false => self.selective.push(Selective::new(first + end as u64, finished)),
            }
        }
    }

    /// Whether each follow-up has to be [followed](Self::follow).
    #[inline]
    pub(crate) fn are_selective(&self) -> bool {
        !self.selective.is_empty()
    }

    /// The handler of the event at `parent` has posted the one at `child`. Both only grow from call
    /// to call.
    pub(crate) fn follow(&mut self, parent: u64, child: u64) {
        for Selective { awaited, .. } in &mut self.selective {
            while awaited.pop_front_if(|range| range.end <= parent).is_some() {}
            if awaited.front().is_some_and(|range| range.start <= parent) {
                match awaited.back_mut() {
                    Some(last) if child <= last.end => last.end = last.end.max(child + 1),
                    _ => awaited.push_back(child..child + 1),
                }
            }
        }
    }

    /// The first position in a batch at which one of them may be over.
    #[inline]
    pub(crate) fn next_end(&self) -> u64 {
        self.selective.iter().map(Selective::end).min().unwrap_or(u64::MAX)
    }

    #[inline]
    pub(crate) fn may_be_over(&self, done: u64, tail: u64) -> bool {
        self.are_selective() || (done == tail && !self.total.is_empty())
    }

    /// Whether one of them is over.
    pub(crate) fn any_is_over(&self, done: u64, tail: u64) -> bool {
        self.next_end() <= done || (done == tail && !self.total.is_empty())
    }

    /// Forgets those that are finished, or given up by their callers. True if any has finished.
    pub(crate) fn settle(&mut self, done: u64, tail: u64) -> bool {
        self.selective.retain(|flush| Arc::strong_count(&flush.finished) > 1);
        let total = self.total.extract_if(.., |_| done == tail);
        let selective = self.selective.extract_if(.., |flush| flush.end() <= done);
        let over = total.chain(selective.map(|flush| flush.finished));
        over.map(|finished| finished.store(true, SeqCst)).count() > 0
    }
}
