use std::any::Any;
use std::cell::Cell;
use std::num::NonZeroU64;

use crate::sync::thread_local;
use crate::time::Time;

thread_local! {
    static CURRENT: Cell<Cause> = const { Cell::new(Cause(None)) };
}

/// The traced piece of work that submitted another, if any did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cause(pub Option<NonZeroU64>);

impl Cause {
    /// The piece of work that the calling thread is doing.
    #[inline]
    pub fn current() -> Cause {
        CURRENT.with(Cell::get)
    }

    /// Makes this the cause of what `call` submits.
    pub fn during<T>(self, call: impl FnOnce() -> T) -> T {
        struct Restore(Cause);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.with(|current| current.set(self.0));
            }
        }

        let _outer = Restore(CURRENT.with(|current| current.replace(self)));
        call()
    }
}

/// One piece of work, as it begins.
#[derive(Debug)]
pub struct Span<'a> {
    /// The path of the engine that runs it.
    pub engine: &'a str,
    /// The full name of the value's type.
    pub kind: &'static str,
    /// The event, the task's key or the job's id.
    pub value: &'a dyn Any,
    /// What submitted it.
    pub cause: Cause,
    /// The tree's time.
    pub now: Time,
}

/// Hears of each piece of work, on the thread that does it and under no lock. It must not panic.
pub trait Tracer: Send + Sync {
    /// Work begins. The answer is its id.
    fn begin(&self, span: Span<'_>) -> NonZeroU64;

    /// The work with this id has ended.
    fn end(&self, id: NonZeroU64, now: Time);
}

/// Makes a span the thread's current cause, and calls `end` when dropped.
pub(crate) struct SpanGuard<F: Fn()> {
    end: F,
}

impl<F: Fn()> SpanGuard<F> {
    pub(crate) fn new(id: NonZeroU64, end: F) -> Self {
        CURRENT.with(|current| current.set(Cause(Some(id))));
        Self { end }
    }
}

impl<F: Fn()> Drop for SpanGuard<F> {
    fn drop(&mut self) {
        CURRENT.with(|current| current.set(Cause(None)));
        (self.end)();
    }
}
