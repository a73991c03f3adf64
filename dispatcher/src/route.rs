//! The consumer's side of one event type: its handlers, and its events in the current batch.

use std::any::{Any, type_name};
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use creel_core::{Cause, Time, contain, short_type_name};

use crate::batch::{KEEP_BYTES, Lane, trim, typed};
use crate::counters::RouteCounters;
use crate::handler::Guarded;
use crate::leftovers::Callbacks;
use crate::{EventContext, MultiListenerHandler};

pub(crate) type Owner<E> = dyn FnMut(E, &mut EventContext) -> anyhow::Result<()> + Send;

pub(crate) trait Route: Any + Send {
    /// Swaps its emptied buffer for a lane's events. True if they are many.
    fn load(&mut self, lane: &mut dyn Lane) -> bool;
    /// Handles up to `count` events, and at least one. It ends early if the gate needs attention.
    fn run(&mut self, count: u32, cx: &mut EventContext) -> u32;
    /// Handles one event that is timed or traced.
    fn run_noted(&mut self, posted: Option<Time>, cause: Cause, cx: &mut EventContext);
    /// Gives the next event to the callback for unfinished work.
    fn hand_over(&mut self, callbacks: &mut Callbacks);
    /// Drops a handler, or all of them, and returns what their destructors panicked with.
    fn remove(&mut self, id: Option<u64>) -> Vec<anyhow::Error>;
    fn trim(&mut self);
}

pub(crate) struct TypedRoute<E> {
    pub(crate) events: VecDeque<E>,
    pub(crate) listeners: MultiListenerHandler<E>,
    pub(crate) owner: Option<Guarded<Owner<E>>>,
    pub(crate) counters: Arc<RouteCounters>,
}

impl<E: Send + 'static> TypedRoute<E> {
    pub(crate) fn new(counters: Arc<RouteCounters>) -> Self {
        let listeners = MultiListenerHandler::new();
        Self { events: VecDeque::new(), listeners, owner: None, counters }
    }

    #[inline(always)]
    fn deliver(&mut self, event: E, cx: &mut EventContext) {
        self.listeners.fan_out(&event, cx);
        let mut event = Some(event);
        match &mut self.owner {
            Some(owner) => owner
                .call::<E>(cx, |owner, cx| event.take().map_or(Ok(()), |event| owner(event, cx))),
            None if self.listeners.listeners.is_empty() => self.miss(cx),
            None => {}
        }
        if mem::needs_drop::<E>()
            && let Err(panic) = contain(|| drop(event))
        {
            let event = short_type_name(type_name::<E>());
            cx.service().fail(panic.context(format!("the destructor of `{event}`")));
        }
        self.counters.finished.raise();
    }

    /// Only a timer's event can outlast the last handler of its type.
    #[cold]
    fn miss(&self, cx: &EventContext) {
        cx.set_running(u64::MAX);
        self.counters.missed.raise();
        log::warn!("`{}` has no handler left for `{}`", cx.service().path(), self.counters.name);
    }

    pub(crate) fn deliver_noted(
        &mut self,
        event: E,
        posted: Option<Time>,
        cause: Cause,
        cx: &mut EventContext,
    ) {
        let gate = cx.handle.shared.gate.clone();
        let span = gate.trace(&event, cause);
        let times = posted.map(|posted| (posted, gate.now()));
        self.deliver(event, cx);
        if let Some((posted, began)) = times {
            let ended = gate.now();
            let (waiting, handling) = &mut *self.counters.timings.lock();
            waiting.record(began - posted);
            handling.record(ended - began);
        }
        drop(span);
    }

    /// Lends the buffer as a vector. Neither conversion copies: it is empty, or a fresh vector.
    fn with_buffer(&mut self, change: impl FnOnce(&mut Vec<E>)) {
        let mut buffer = Vec::from(mem::take(&mut self.events));
        change(&mut buffer);
        self.events = buffer.into();
    }
}

impl<E: Send + 'static> Route for TypedRoute<E> {
    fn load(&mut self, lane: &mut dyn Lane) -> bool {
        self.with_buffer(|buffer| mem::swap(buffer, typed(lane)));
        self.events.len() * size_of::<E>() > KEEP_BYTES / 2
    }

    fn run(&mut self, count: u32, cx: &mut EventContext) -> u32 {
        let mut handled = 0;
        while let Some(event) = self.events.pop_front() {
            self.deliver(event, cx);
            cx.advance();
            handled += 1;
            if handled == count || cx.handle.shared.gate.needs_attention() {
                break;
            }
        }
        handled
    }

    fn run_noted(&mut self, posted: Option<Time>, cause: Cause, cx: &mut EventContext) {
        if let Some(event) = self.events.pop_front() {
            self.deliver_noted(event, posted, cause, cx);
            cx.advance();
        }
    }

    fn hand_over(&mut self, callbacks: &mut Callbacks) {
        if let Some(event) = self.events.pop_front() {
            callbacks.give(event);
        }
    }

    fn remove(&mut self, id: Option<u64>) -> Vec<anyhow::Error> {
        let is_meant = |other: Option<u64>| id.is_none() || id == other;
        let listeners = self.listeners.listeners.extract_if(.., |listener| is_meant(listener.id));
        let mut dropped: Vec<_> = listeners.map(|listener| contain(|| drop(listener))).collect();
        dropped.push(contain(|| drop(self.owner.take_if(|owner| is_meant(owner.id)))));
        dropped.into_iter().filter_map(Result::err).collect()
    }

    fn trim(&mut self) {
        self.with_buffer(trim);
    }
}
