//! Waiting for the events accepted so far and their follow-ups, but not for what others post later.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::AtomicBool;
use creel_core::sync::Ordering::SeqCst;
use creel_core::{Stage, WaitError};

use crate::inbox::Shared;

/// The consumer's record of one flush.
pub(crate) struct Flush {
    /// The positions that it waits for, in order.
    awaited: VecDeque<Range<u64>>,
    finished: Arc<AtomicBool>,
}

impl Flush {
    pub(crate) fn new(end: u64, finished: Arc<AtomicBool>) -> Self {
        Self { awaited: VecDeque::from_iter(std::iter::once(0..end)), finished }
    }

    /// The handler of the event at `parent` has posted the one at `child`. Both only grow from call
    /// to call.
    #[inline]
    pub(crate) fn follow(&mut self, parent: u64, child: u64) {
        while self.awaited.pop_front_if(|range| range.end <= parent).is_some() {}
        if self.awaited.front().is_some_and(|range| range.start <= parent) {
            match self.awaited.back_mut() {
                Some(last) if child <= last.end => last.end = last.end.max(child + 1),
                _ => self.awaited.push_back(child..child + 1),
            }
        }
    }

    /// The position after the last awaited event so far.
    pub(crate) fn end(&self) -> u64 {
        self.awaited.back().map_or(0, |range| range.end)
    }

    /// Whether the flush is over: finished at `done`, or given up by its caller.
    pub(crate) fn settle(&self, done: u64) -> bool {
        let finished = self.end() <= done;
        self.finished.store(finished, SeqCst);
        finished || Arc::strong_count(&self.finished) == 1
    }
}

impl Shared {
    pub(crate) fn flush(&self, timeout: Duration) -> Result<(), WaitError> {
        let gate = &self.gate;
        gate.may_wait_for_all()?;
        let mut inbox = self.inbox.lock();
        if inbox.abandoned {
            return Err(WaitError::Stopped);
        }
        if gate.is_started() {
            inbox.ring_timers(gate.now(), usize::MAX);
        }
        if self.is_empty(&inbox) {
            return Ok(());
        }
        let finished = Arc::new(AtomicBool::new(false));
        let end = inbox.batch.len;
        inbox.flushes.push((end, finished.clone()));
        inbox.flushing += 1;
        inbox.unchecked_until = 0;
        self.announce(inbox);
        let outcome = gate.wait(&gate.changed, timeout, || {
            // A dispatcher that closes with work undone is halted first.
            let closed = gate.stage() == Stage::Closed;
            let halted = gate.is_halted();
            let done = finished.load(SeqCst) || (closed && !halted);
            (done || halted).then_some(if done { Ok(()) } else { Err(WaitError::Stopped) })
        });
        let mut inbox = self.inbox.lock();
        inbox.flushing -= 1;
        inbox.flushes.retain(|(_, other)| !Arc::ptr_eq(other, &finished));
        outcome?
    }
}
