use std::any::Any;
use std::cell::Cell;
use std::num::NonZeroU64;

use crate::spans::{Carried, Entered, Left};
use crate::sync::thread_local;
use crate::time::Time;

thread_local! {
    /// The recorder's entry for the work that the thread is doing.
    static ENTRY: Cell<Option<NonZeroU64>> = const { Cell::new(None) };
}

/// What submitted a piece of work: its entry in a recording, and its `tracing` span, if it has those.
#[derive(Clone, Debug, Default)]
pub struct Cause {
    entry: Option<NonZeroU64>,
    span: Carried,
}

/// Keeps a thread in a cause's span, until this is dropped.
#[derive(Debug)]
pub struct InSpan {
    _entered: Entered,
}

/// Makes `id` the thread's entry, until the answer is dropped.
pub(crate) fn enter_entry(id: Option<NonZeroU64>) -> impl Sized {
    let set = |id| ENTRY.with(|entry| entry.replace(id));
    scopeguard::guard(set(id), move |outer| _ = set(outer))
}

impl Cause {
    /// The piece of work that the calling thread is doing. This calls a `tracing` subscriber, so take it before a lock.
    #[inline]
    pub fn current() -> Cause {
        Self { entry: ENTRY.with(Cell::get), span: Carried::current() }
    }

    /// As [`current`](Self::current), for work that may come so much later that no span should stay open for it.
    #[inline]
    pub fn current_without_span() -> Cause {
        Self { entry: ENTRY.with(Cell::get), span: Carried::default() }
    }

    /// As [`current`](Self::current), if the thread is in a span. This is the cheapest look.
    #[inline(always)]
    pub fn current_if_in_span() -> Option<Cause> {
        let span = Carried::current();
        span.is_some().then(|| Self { entry: ENTRY.with(Cell::get), span })
    }

    /// The id of the recorder's entry.
    pub fn entry(&self) -> Option<NonZeroU64> {
        self.entry
    }

    /// Whether there is an entry or a span.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.entry.is_some() || self.span.is_some()
    }

    /// The cause of work that comes round again and again, which has no span.
    #[must_use]
    pub fn without_span(&self) -> Cause {
        Self { entry: self.entry, span: Carried::default() }
    }

    /// The cause of a retry. After 64 retries and follow-ups, the span is left behind.
    #[must_use]
    pub fn passed_on(&self) -> Cause {
        Self { entry: self.entry, span: self.span.passed_on() }
    }

    /// Work of a `newer` cause merges into work of this one. The newer span goes on, and follows from this one.
    pub fn merge(&mut self, newer: Cause) {
        self.entry = self.entry.or(newer.entry);
        self.span.merge(newer.span);
    }

    /// Enters the span, if there is one.
    #[inline]
    pub fn enter_span(&self) -> Option<InSpan> {
        if self.span.is_some() {
            self.span.enter().map(|entered| InSpan { _entered: entered })
        } else {
            None
        }
    }

    /// Takes the thread out of its spans until the answer is dropped, so that it can do unrelated work.
    #[must_use]
    pub fn leave_spans() -> impl Sized {
        Left::all()
    }

    /// As [`leave_spans`](Self::leave_spans), and the thread has no entry in a recording either.
    #[must_use]
    pub fn leave() -> impl Sized {
        (enter_entry(None), Left::all())
    }

    /// Makes this the cause of what `call` submits.
    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        let _outer = (enter_entry(self.entry), self.enter_span());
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
    /// The id of the work that submitted it.
    pub cause: Option<NonZeroU64>,
    /// The tree's time.
    pub now: Time,
}

/// Hears of each piece of work, on the thread that does it and under no lock. It must not panic.
pub trait Tracer: Any + Send + Sync {
    /// Work begins. The answer is its id.
    fn begin(&self, span: Span<'_>) -> NonZeroU64;

    /// The work with this id has ended.
    fn end(&self, id: NonZeroU64, now: Time);
}
