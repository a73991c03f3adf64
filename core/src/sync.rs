//! The one place that names locks, atomics and threads, so that a model checker can stand in.

pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
pub use std::{thread, thread_local};

pub use crossbeam_utils::{Backoff, CachePadded};
pub use parking_lot::{Condvar, Mutex, MutexGuard};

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

/// Lets a few microseconds pass without sleeping, and gives the core to any thread that wants it.
pub fn pause_for(duration: Duration) {
    let began = Instant::now();
    while began.elapsed() < duration {
        thread::yield_now();
    }
}
