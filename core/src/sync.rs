//! The one place that names locks, atomics, threads and the clock, so that a model checker can
//! stand in.

#[cfg_attr(creel_shuttle, path = "sync/model.rs")]
#[cfg_attr(not(creel_shuttle), path = "sync/real.rs")]
mod primitives;

pub use std::sync::atomic::Ordering;
use std::time::Duration;

pub use crossbeam_utils::CachePadded;
pub(crate) use primitives::global;
pub use primitives::{
    AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Condvar, Instant, Mutex, MutexGuard, pause_for,
    spin_until, thread, thread_local,
};

/// Locks a mutex that streams of submissions go through.
///
/// Two cores that take it by turns move its cache line each time, and are together several times
/// slower than one alone. So a thread that finds it taken stays away for some microseconds.
#[inline(always)]
pub fn lock_in_turn<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cold]
    #[inline(never)]
    fn stay_away<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        for pause in [1, 4, 8, 16, 16] {
            pause_for(Duration::from_micros(pause));
            if let Some(guard) = mutex.try_lock() {
                return guard;
            }
        }
        mutex.lock()
    }
    mutex.try_lock().unwrap_or_else(|| stay_away(mutex))
}
