//! The primitives of an ordinary build.

pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;
pub use std::time::Instant;
pub use std::{thread, thread_local};

pub use parking_lot::{Condvar, Mutex, MutexGuard};

/// Declares a static, which the model checker makes anew for each schedule.
macro_rules! global {
    ($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr;) => {
        $(#[$meta])* static $name: $type = $value;
    };
}
pub(crate) use global;

/// Lets a few microseconds pass without sleeping, and gives the core to any thread that wants it.
pub fn pause_for(duration: Duration) {
    let began = Instant::now();
    while began.elapsed() < duration {
        thread::yield_now();
    }
}

/// Waits some microseconds for `is_over`, which is far cheaper than being woken. False if in vain.
#[inline]
pub fn spin_until(mut is_over: impl FnMut() -> bool) -> bool {
    // The last rounds yield, in case the other side needs this core.
    (0..104).any(|round| {
        let over = is_over();
        match round {
            _ if over => {}
            ..100 => std::hint::spin_loop(),
            _ => thread::yield_now(),
        }
        over
    })
}
