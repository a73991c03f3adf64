//! The one place that names locks, atomics, threads and the clock, so that a model checker can
//! stand in.

#[cfg_attr(creel_shuttle, path = "sync/model.rs")]
#[cfg_attr(not(creel_shuttle), path = "sync/real.rs")]
mod primitives;

mod deferring;

use std::cell::Cell;
pub use std::sync::atomic::Ordering;
use std::time::Duration;

pub use crossbeam_utils::CachePadded;
pub(crate) use deferring::after_locks;
pub use deferring::{Deferral, DeferringGuard, DeferringMutex};
pub(crate) use primitives::global;
pub use primitives::{
    AtomicBool, AtomicU8, AtomicU64, AtomicUsize, BriefGuard, BriefMutex, Condvar, Instant, Mutex,
    MutexGuard, nap, pause_for, spin_until, thread, thread_local,
};

thread_local! {
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Runs a part of a future, which must not pause its executor's thread.
#[inline]
pub fn as_task<T>(part: impl FnOnce() -> T) -> T {
    let set = |is_in_task| IN_TASK.try_with(|flag| flag.replace(is_in_task)).unwrap_or(false);
    let _outer = scopeguard::guard(set(true), |outer| _ = set(outer));
    part()
}

/// Locks a mutex that streams of submissions go through.
///
/// Two cores that take it by turns move its cache line each time, and are together several times
/// slower than one alone. So a thread that finds it taken stays away for some microseconds,
/// unless it is polling a future.
#[inline(always)]
pub fn lock_in_turn<G>(try_lock: impl Fn() -> Option<G>, lock: impl FnOnce() -> G) -> G {
    #[cold]
    #[inline(never)]
    fn stay_away<G>(try_lock: impl Fn() -> Option<G>, lock: impl FnOnce() -> G) -> G {
        let pause_then_try = |micros| {
            pause_for(Duration::from_micros(micros));
            try_lock()
        };
        // The holder has lost its core. `lock` would yield first, which on a busy machine costs a time slice.
        let nap_then_try = |_| {
            nap(Duration::from_micros(10));
            try_lock()
        };
        if IN_TASK.try_with(Cell::get).unwrap_or(false) {
            return lock();
        }
        let paused = [1, 4, 8, 16, 16].into_iter().find_map(pause_then_try);
        paused.or_else(|| (0..2).find_map(nap_then_try)).unwrap_or_else(lock)
    }
    try_lock().unwrap_or_else(|| stay_away(try_lock, lock))
}

/// The core of the thread that last woke a waiter, counted from 1. While the waiter spins on that core, that thread cannot run.
#[derive(Debug, Default)]
pub struct LastWaker(std::sync::atomic::AtomicUsize);

impl LastWaker {
    /// The calling thread is waking the waiter.
    pub fn note(&self) {
        self.0.store(primitives::current_core().map_or(0, |core| core + 1), Ordering::Relaxed);
    }

    /// As [`spin_until`], but false at once on the last waker's core.
    #[inline]
    pub fn spin_until(&self, is_over: impl FnMut() -> bool) -> bool {
        let core = self.0.load(Ordering::Relaxed).checked_sub(1);
        (core.is_none() || core != primitives::current_core()) && spin_until(is_over)
    }
}
