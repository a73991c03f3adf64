//! The `tracing` span that travels with a piece of work.

use std::cell::Cell;
use std::sync::Arc;

use tracing::Span;
use tracing::level_filters::LevelFilter;

use crate::panic::catch_panic;
use crate::sync::{after_locks, thread_local};

/// A span is passed on this many times. So a long cascade does not keep one trace open for ever.
const MAX_HOPS: u8 = 64;

thread_local! {
    /// How often the span of the work that the thread is doing has been passed on.
    static HOPS: Cell<u8> = const { Cell::new(0) };
}

/// A span on its way to a callback, if there is one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Carried(Option<Arc<Hop>>);

#[derive(Debug)]
struct Hop {
    span: Span,
    number: u8,
}

impl Drop for Hop {
    fn drop(&mut self) {
        let span = std::mem::replace(&mut self.span, Span::none());
        after_locks(move || drop(span));
    }
}

impl Carried {
    /// The calling thread's span. Without a subscriber, this is one load.
    #[inline(always)]
    pub(crate) fn current() -> Self {
        #[inline(never)]
        fn ask_subscriber() -> Carried {
            let span = Span::current();
            let number = if span.is_disabled() { u8::MAX } else { HOPS.with(Cell::get) + 1 };
            Carried((number <= MAX_HOPS).then(|| Arc::new(Hop { span, number })))
        }
        if LevelFilter::current() == LevelFilter::OFF { Self(None) } else { ask_subscriber() }
    }

    #[inline(always)]
    pub(crate) fn is_some(&self) -> bool {
        self.0.is_some()
    }

    /// The same span, one hop further.
    pub(crate) fn passed_on(&self) -> Self {
        let hop = self.0.as_ref().filter(|hop| hop.number < MAX_HOPS);
        Self(hop.map(|hop| Arc::new(Hop { span: hop.span.clone(), number: hop.number + 1 })))
    }

    /// Of two spans, the newer goes on, and follows from the older.
    pub(crate) fn merge(&mut self, newer: Self) {
        let Some(newer) = newer.0 else { return };
        let older = self.0.replace(newer.clone());
        if let Some(older) = older.filter(|older| older.span.id() != newer.span.id()) {
            after_locks(move || _ = newer.span.follows_from(&older.span));
        }
    }

    /// Makes the span the thread's current one, until the answer is dropped.
    pub(crate) fn enter(&self) -> Option<Entered> {
        let hop = self.0.clone()?;
        catch_panic(|| hop.span.with_subscriber(|(id, subscriber)| subscriber.enter(id))).ok()?;
        Some(Entered { outer_hops: HOPS.with(|hops| hops.replace(hop.number)), hop })
    }
}

/// Keeps a thread out of the spans that it was in, until this is dropped.
#[derive(Debug)]
pub(crate) struct Left {
    /// The innermost comes first.
    spans: Vec<Span>,
    hops: u8,
}

impl Left {
    /// `tracing` cannot enter "no span", so this exits each one.
    pub(crate) fn all() -> Option<Self> {
        /// In case a subscriber's current span does not change on an exit.
        const MAX_DEPTH: usize = 256;

        if LevelFilter::current() == LevelFilter::OFF {
            return None;
        }
        let mut spans = Vec::new();
        let _ = catch_panic(|| {
            let current = || Some(Span::current()).filter(|span| !span.is_disabled());
            for span in std::iter::from_fn(current).take(MAX_DEPTH) {
                span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
                spans.push(span);
            }
        });
        Some(Self { spans, hops: HOPS.with(|hops| hops.replace(0)) })
    }
}

impl Drop for Left {
    fn drop(&mut self) {
        HOPS.with(|hops| hops.set(self.hops));
        while let Some(span) = self.spans.pop() {
            let _ =
                catch_panic(move || span.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
        }
    }
}

#[derive(Debug)]
pub(crate) struct Entered {
    hop: Arc<Hop>,
    outer_hops: u8,
}

impl Drop for Entered {
    fn drop(&mut self) {
        HOPS.with(|hops| hops.set(self.outer_hops));
        let span = &self.hop.span;
        let _ = catch_panic(|| span.with_subscriber(|(id, subscriber)| subscriber.exit(id)));
    }
}
