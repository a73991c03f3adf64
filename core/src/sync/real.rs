//! The primitives of an ordinary build.

use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
pub use std::thread::sleep as nap;
use std::time::Duration;
pub use std::time::Instant;
pub use std::{thread, thread_local};

pub use parking_lot::{Condvar, Mutex, MutexGuard};
pub use spin::mutex::SpinMutexGuard as BriefGuard;

/// Declares a static, which the model checker makes anew for each schedule.
macro_rules! global {
    ($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr;) => {
        $(#[$meta])* static $name: $type = $value;
    };
}
pub(crate) use global;

/// A mutex for sections in which no code waits. Its unlock is a plain store, which halves the cost of a
/// section. Nobody is woken by that store, so a thread that cannot get the lock soon takes naps.
#[derive(Debug, Default)]
pub struct BriefMutex<T>(spin::mutex::SpinMutex<T>);

impl<T> BriefMutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    /// Takes the lock if it is free.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        self.0.try_lock()
    }

    /// Waits for the lock.
    #[inline(always)]
    pub fn lock(&self) -> BriefGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait_for_lock())
    }

    #[cold]
    fn wait_for_lock(&self) -> BriefGuard<'_, T> {
        let (mut guard, mut duration) = (None, Duration::from_micros(10));
        loop {
            spin_until(|| {
                guard = (!self.0.is_locked()).then(|| self.try_lock()).flatten();
                guard.is_some()
            });
            match guard {
                Some(guard) => return guard,
                // The holder has lost its core, perhaps to this thread.
                None => nap(duration),
            }
            duration = (2 * duration).min(Duration::from_millis(1));
        }
    }
}

/// Lets a few microseconds pass without sleeping.
///
/// No spin yields: on a busy machine that gives a neighbour a whole time slice, and work waits milliseconds.
pub fn pause_for(duration: Duration) {
    let began = Instant::now();
    while began.elapsed() < duration {
        spin_loop();
    }
}

/// Waits some microseconds for `is_over`, which is far cheaper than being woken. False if in vain.
#[inline]
pub fn spin_until(mut is_over: impl FnMut() -> bool) -> bool {
    (0..160).any(|_| {
        let over = is_over();
        if !over {
            spin_loop();
        }
        over
    })
}

/// The calling thread's core, where the system tells it.
pub(super) fn current_core() -> Option<usize> {
    std::cfg_select! {
        target_os = "linux" => Some(rustix::thread::sched_getcpu()),
        _ => None,
    }
}
