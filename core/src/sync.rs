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
    AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Condvar, Instant, Mutex, MutexGuard, pause_for,
    spin_until, thread, thread_local,
};

thread_local! {
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Runs a part of a future, which must not pause its executor's thread.
#[inline]
pub fn as_task<T>(part: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            let _ = IN_TASK.try_with(|in_task| in_task.set(self.0));
        }
    }

    let _outer = Restore(IN_TASK.try_with(|in_task| in_task.replace(true)).unwrap_or(false));
    part()
}

/// Whether the calling thread is inside [`as_task`].
pub fn is_task() -> bool {
    IN_TASK.try_with(Cell::get).unwrap_or(false)
}

/// Locks a mutex that streams of submissions go through.
///
/// Two cores that take it by turns move its cache line each time, and are together several times
/// slower than one alone. So a thread that finds it taken stays away for some microseconds,
/// unless it is polling a future.
#[inline(always)]
pub fn lock_in_turn<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cold]
    #[inline(never)]
    fn stay_away<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        for pause in [1, 4, 8, 16, 16].into_iter().filter(|_| !is_task()) {
            pause_for(Duration::from_micros(pause));
            if let Some(guard) = mutex.try_lock() {
                return guard;
            }
        }
        mutex.lock()
    }
    mutex.try_lock().unwrap_or_else(|| stay_away(mutex))
}
