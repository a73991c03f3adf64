//! What the consumer counts.

use creel_core::sync::Ordering::{Acquire, Relaxed, Release};
use creel_core::sync::{AtomicU64, Mutex};
use creel_engine::Times;

/// A count that only the consumer raises, and so needs no locked instruction.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(crate) fn raise(&self) {
        self.set(self.0.load(Relaxed) + 1);
    }

    #[inline]
    pub(crate) fn set(&self, count: u64) {
        self.0.store(count, Release);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// What the consumer counts for one event type. It has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct RouteCounters {
    pub(crate) name: &'static str,
    /// Follow-ups and timers' events, which do not pass through the inbox.
    pub(crate) direct: Count,
    pub(crate) finished: Count,
    pub(crate) failed: Count,
    pub(crate) missed: Count,
    pub(crate) late: Count,
    pub(crate) times: Mutex<Times>,
}

impl RouteCounters {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }
}
