//! Panics in user code, as errors.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::log_error;

/// A panic in a callback, as an error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("panicked: {message}")]
#[non_exhaustive]
pub struct Panic {
    /// The panic's message.
    pub message: String,
}

#[cold]
fn panic_error(payload: Box<dyn Any + Send>) -> anyhow::Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let message = text.or(payload.downcast_ref().copied()).unwrap_or("(not a string)").to_owned();
    // The payload is a user's value too, and its destructor may panic.
    mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    Panic { message }.into()
}

/// Runs user code, and turns a panic into a [`Panic`] error.
#[inline]
pub fn catch<T>(call: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| Err(panic_error(payload)))
}

/// As [`catch`], for code that returns no error.
#[inline]
pub fn catch_panic<T>(call: impl FnOnce() -> T) -> anyhow::Result<T> {
    catch(|| Ok(call()))
}

/// Drops a user's value. This is the one policy for destructors.
///
/// A destructor's panic is an error, which fails the service that held the value. A value that no
/// running service holds, such as a job's result or a stored error, goes to [`dispose_or_log`]. A
/// destructor that panics during another panic aborts the process, as it does anywhere in Rust.
#[inline]
pub fn dispose<T>(value: T) -> anyhow::Result<()> {
    if mem::needs_drop::<T>() { catch_panic(|| drop(value)) } else { Ok(()) }
}

/// As [`dispose`], but a panic is logged.
#[inline]
pub fn dispose_or_log<T>(value: T) {
    if let Err(panic) = dispose(value) {
        log_error!("a destructor {panic}");
    }
}
