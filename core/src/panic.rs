//! Panics in user code, as errors.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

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

/// As [`catch`], for code that returns no error, such as a destructor.
#[inline]
pub fn contain<T>(call: impl FnOnce() -> T) -> anyhow::Result<T> {
    catch(|| Ok(call()))
}

/// Drops values one at a time, because a second panic while unwinding would abort the process.
/// Yields the panics.
pub fn drop_each<T>(values: impl IntoIterator<Item = T>) -> impl Iterator<Item = anyhow::Error> {
    values.into_iter().filter_map(|value| contain(|| drop(value)).err())
}

/// Drops values one at a time, as [`drop_each`] does, for a destructor that owns many. The first
/// panic goes on afterwards, and the others are logged.
pub fn drop_apart<T>(values: impl IntoIterator<Item = T>) {
    let mut panics = drop_each(values);
    let first = if std::thread::panicking() { None } else { panics.next() };
    panics.for_each(|panic| log_error!("a destructor {panic}"));
    if let Some(Ok(Panic { message })) = first.map(anyhow::Error::downcast) {
        resume_unwind(Box::new(message));
    }
}

/// A value of any type, which can only be dropped.
pub trait Erased {}

impl<T> Erased for T {}

/// Boxes a value, so that it can be dropped in one sequence with values of other types.
pub fn erase<'a>(value: impl Sized + 'a) -> Box<dyn Erased + 'a> {
    Box::new(value)
}
