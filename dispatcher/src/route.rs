//! The consumer's side of one event type: its handlers, and its events in the current batch.

use std::any::{Any, type_name};
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::Release;
use creel_core::{Cause, Time, contain, short_type_name};

use crate::batch::{KEEP_BYTES, Lane, trim, typed};
use crate::counters::RouteCounters;
use crate::handler::Guarded;
use crate::inbox::Shared;
use crate::leftovers::Callbacks;
use crate::{EventContext, MultiListenerHandler};

pub(crate) type Owner<E> = dyn FnMut(E, &mut EventContext) -> anyhow::Result<()> + Send;

pub(crate) trait Route: Any + Send {
    /// Swaps its emptied buffer for a lane's events. True if they are many.
    fn load(&mut self, lane: &mut dyn Lane) -> bool;
    /// Handles up to `count` events, and at least one. It ends early if the gate needs attention.
    fn run(&mut self, count: u32, shared: &Shared, cx: &mut EventContext) -> u32;
    /// Handles one event that is timed or traced.
    fn run_noted(&mut self, posted: Option<Time>, cause: Cause, cx: &mut EventContext);
    /// Gives the next event to the callback for unfinished work.
    fn hand_over(&mut self, callbacks: &mut Callbacks);
    /// Drops a handler, or all of them, and returns what their destructors panicked with.
    fn remove(&mut self, id: Option<u64>) -> Vec<anyhow::Error>;
    fn trim(&mut self);
}

/// One type's events in the current batch.
pub(crate) struct Queue<E> {
    pub(crate) events: VecDeque<E>,
    counters: Arc<RouteCounters>,
}

/// Lends the first event where it lies, and then drops it.
#[inline(always)]
pub(crate) fn lend<E>(
    events: &mut VecDeque<E>,
    cx: &mut EventContext,
    deliver: impl FnOnce(&E, &mut EventContext),
) {
    if let Some(event) = events.front() {
        deliver(event, cx);
    }
    dispose(events.pop_front(), cx);
}

#[inline(always)]
fn dispose<E>(event: Option<E>, cx: &EventContext) {
    if mem::needs_drop::<E>()
        && let Err(panic) = contain(|| drop(event))
    {
        let event = short_type_name(type_name::<E>());
        cx.service().fail(panic.context(format!("the destructor of `{event}`")));
    }
}

impl<E> Queue<E> {
    /// As [`Route::run`], with `deliver` for each event.
    #[inline(always)]
    pub(crate) fn run(
        &mut self,
        count: u32,
        shared: &Shared,
        cx: &mut EventContext,
        mut deliver: impl FnMut(&mut VecDeque<E>, &mut EventContext),
    ) -> u32 {
        // In locals, so that nothing is loaded again after each handler.
        let first = cx.done;
        let (gate, counters, events) = (&*shared.gate, &*self.counters, &mut self.events);
        let (mut done, mut finished) = (first, counters.finished.get());
        loop {
            deliver(events, cx);
            (done, finished) = (done + 1, finished + 1);
            counters.finished.set(finished);
            cx.done = done;
            shared.progress.done.store(done, Release);
            if done - first == u64::from(count) || gate.needs_attention() {
                return (done - first) as u32;
            }
        }
    }
}

pub(crate) struct TypedRoute<E> {
    pub(crate) queue: Queue<E>,
    pub(crate) listeners: MultiListenerHandler<E>,
    pub(crate) owner: Option<Guarded<Owner<E>>>,
}

/// Gives the queue's first event to all of its type's handlers.
#[inline(always)]
fn deliver<E: 'static>(
    events: &mut VecDeque<E>,
    listeners: &mut MultiListenerHandler<E>,
    owner: &mut Option<Guarded<Owner<E>>>,
    cx: &mut EventContext,
) {
    let Some(Guarded { guard, handler }) = owner else {
        if listeners.listeners.is_empty() {
            miss::<E>(cx);
        }
        return lend(events, cx, |event, cx| listeners.fan_out(event, cx));
    };
    let mut event = events.pop_front();
    event.iter().for_each(|event| listeners.fan_out(event, cx));
    guard.call::<E>(cx, |cx| event.take().map_or(Ok(()), |event| handler(event, cx)));
    dispose(event, cx);
}

/// Only a timer's event can outlast the last handler of its type.
#[cold]
fn miss<E: 'static>(cx: &EventContext) {
    cx.set_running(u64::MAX);
    cx.count::<E>(|counters| counters.missed.raise());
    log::warn!("`{}` has no handler left for `{}`", cx.service().path(), type_name::<E>());
}

impl<E: Send + 'static> TypedRoute<E> {
    pub(crate) fn new(counters: Arc<RouteCounters>) -> Self {
        let queue = Queue { events: VecDeque::new(), counters };
        Self { queue, listeners: MultiListenerHandler::new(), owner: None }
    }

    /// Delivers the first event, which is timed if it is known when it was `posted`.
    pub(crate) fn deliver_noted(
        &mut self,
        posted: Option<Time>,
        cause: Cause,
        cx: &mut EventContext,
    ) {
        let gate = cx.handle.shared.gate.clone();
        let span = self.queue.events.front().and_then(|event| gate.trace(event, cause));
        let times = posted.map(|posted| (posted, gate.now()));
        deliver(&mut self.queue.events, &mut self.listeners, &mut self.owner, cx);
        self.queue.counters.finished.raise();
        if let Some((posted, began)) = times {
            let ended = gate.now();
            let (waiting, handling) = &mut *self.queue.counters.timings.lock();
            waiting.record(began - posted);
            handling.record(ended - began);
        }
        drop(span);
    }

    #[inline(never)]
    fn run_all(&mut self, count: u32, shared: &Shared, cx: &mut EventContext) -> u32 {
        let Self { queue, listeners, owner } = self;
        queue.run(count, shared, cx, |events, cx| deliver(events, listeners, owner, cx))
    }

    /// Lends the emptied buffer as a vector. Neither conversion copies.
    #[inline(always)]
    fn with_buffer(&mut self, change: impl FnOnce(&mut Vec<E>)) {
        let mut buffer = Vec::from(mem::take(&mut self.queue.events));
        change(&mut buffer);
        self.queue.events = buffer.into();
    }
}

impl<E: Send + 'static> Route for TypedRoute<E> {
    fn load(&mut self, lane: &mut dyn Lane) -> bool {
        self.with_buffer(|buffer| mem::swap(buffer, typed(lane)));
        self.queue.events.len() * size_of::<E>() > KEEP_BYTES / 2
    }

    fn run(&mut self, count: u32, shared: &Shared, cx: &mut EventContext) -> u32 {
        let Self { queue, listeners, owner } = self;
        match (&mut listeners.listeners[..], &owner) {
            ([Guarded { guard, handler }], None) => {
                handler.run_alone(guard, queue, count, shared, cx)
            }
            _ => self.run_all(count, shared, cx),
        }
    }

    fn run_noted(&mut self, posted: Option<Time>, cause: Cause, cx: &mut EventContext) {
        self.deliver_noted(posted, cause, cx);
        cx.advance();
    }

    fn hand_over(&mut self, callbacks: &mut Callbacks) {
        if let Some(event) = self.queue.events.pop_front() {
            callbacks.give(event);
        }
    }

    fn remove(&mut self, id: Option<u64>) -> Vec<anyhow::Error> {
        let is_meant = |other: u64| id.is_none_or(|id| id == other);
        let listeners =
            self.listeners.listeners.extract_if(.., |listener| is_meant(listener.guard.id));
        let mut dropped: Vec<_> = listeners.map(|listener| contain(|| drop(listener))).collect();
        dropped.push(contain(|| drop(self.owner.take_if(|owner| is_meant(owner.guard.id)))));
        dropped.into_iter().filter_map(Result::err).collect()
    }

    fn trim(&mut self) {
        self.with_buffer(trim);
    }
}
