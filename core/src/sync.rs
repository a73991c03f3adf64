//! The one place that names locks, atomics and threads, so that a model checker can stand in.

pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
pub use std::{thread, thread_local};

pub use crossbeam_utils::{Backoff, CachePadded};
pub use parking_lot::{Condvar, Mutex, MutexGuard};
