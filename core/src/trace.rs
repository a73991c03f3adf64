use std::any::Any;
use std::cell::Cell;
use std::num::NonZeroU64;

use crate::sync::thread_local;
use crate::{Runtime, Time};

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

/// Ends a span when dropped.
#[must_use]
pub struct SpanGuard<'a> {
    runtime: &'a Runtime,
    tracer: &'a dyn Tracer,
    id: NonZeroU64,
}

impl Runtime {
    /// Begins a span if the tree has a tracer. What the thread submits until the guard is dropped
    /// has this span as its cause.
    #[inline]
    pub fn trace<T: Any>(&self, engine: &str, value: &T, cause: Cause) -> Option<SpanGuard<'_>> {
        let tracer = &**self.tracer()?;
        let kind = std::any::type_name::<T>();
        let id = tracer.begin(Span { engine, kind, value, cause, now: self.now() });
        CURRENT.with(|current| current.set(Cause(Some(id))));
        Some(SpanGuard { runtime: self, tracer, id })
    }
}

impl Drop for SpanGuard<'_> {
    fn drop(&mut self) {
        CURRENT.with(|current| current.set(Cause(None)));
        self.tracer.end(self.id, self.runtime.now());
    }
}

impl std::fmt::Debug for SpanGuard<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SpanGuard").field(&self.id).finish()
    }
}
