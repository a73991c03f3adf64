//! The handlers of each event type, and how one event gets to them.

use std::any::{Any, TypeId, type_name};
use std::collections::VecDeque;
use std::sync::Arc;

use creel_core::{Cause, log_warn};
use creel_engine::{Identity, OTHER_CALL};

use crate::context::EventContext;
use crate::counters::RouteCounters;
use crate::handler::{Guarded, MultiListenerHandler, RunInHand, dispose_event, lend};
use crate::queue::{Queue, Run};
use crate::shared::Shared;
use crate::unfinished;

pub(crate) type ByValue<E> = dyn FnMut(E, &mut EventContext) -> anyhow::Result<()> + Send;

/// Indexed by route.
#[derive(Default)]
pub(crate) struct Routes(Vec<Option<Box<dyn Route>>>);

impl Routes {
    pub(crate) fn typed<E: Send + 'static>(
        &mut self,
        route: u32,
        counters: &Arc<RouteCounters>,
    ) -> &mut TypedRoute<E> {
        self.0.resize_with(self.0.len().max(route as usize + 1), || None);
        let new = || -> Box<dyn Route> { Box::new(TypedRoute::<E>::new(counters.clone())) };
        let route: &mut dyn Any = &mut **self.0[route as usize].get_or_insert_with(new);
        route.downcast_mut().expect("a route has one type")
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, route: u32) -> &mut dyn Route {
        self.0[route as usize].as_deref_mut().expect("a handler comes before its type's events")
    }

    pub(crate) fn drop_handlers(&mut self, identity: &Identity) {
        self.0.iter_mut().flatten().for_each(|route| route.remove(None, identity));
    }
}

pub(crate) trait Route: Any + Send {
    /// Handles up to `run.count` events from the front of their lane in `hand`, and returns how
    /// many. That is none if a handler has failed.
    fn run(&mut self, run: Run, hand: &mut Queue, shared: &Shared, cx: &mut EventContext) -> u32;
    /// Deals with the first event of its lane, in a span of its own.
    fn run_one(&mut self, route: u32, cause: Cause, hand: &mut Queue, cx: &mut EventContext);
    /// One of the handlers has failed, so later events are unfinished.
    fn mark_failed(&mut self);
    /// Drops a handler, or all of them.
    fn remove(&mut self, id: Option<u64>, identity: &Identity);
}

pub(crate) struct TypedRoute<E> {
    pub(crate) listeners: MultiListenerHandler<E>,
    pub(crate) owner: Option<Guarded<ByValue<E>>>,
    counters: Arc<RouteCounters>,
    has_failed: bool,
}

/// Gives the first event to all of its type's handlers.
#[inline(always)]
fn deliver<E: 'static>(
    events: &mut VecDeque<E>,
    listeners: &mut MultiListenerHandler<E>,
    owner: &mut Option<Guarded<ByValue<E>>>,
    cx: &mut EventContext,
) {
    let Some(Guarded { guard, handler }) = owner else {
        return lend(events, cx, |event, cx| listeners.fan_out(event, cx));
    };
    let mut event = events.pop_front();
    event.iter().for_each(|event| listeners.fan_out(event, cx));
    guard.call::<E>(cx, |cx| event.take().map_or(Ok(()), |event| handler(event, cx)));
    dispose_event(event, cx);
}

impl<E: Send + 'static> TypedRoute<E> {
    fn new(counters: Arc<RouteCounters>) -> Self {
        Self { listeners: MultiListenerHandler::new(), owner: None, counters, has_failed: false }
    }

    #[inline(never)]
    fn run_all(
        in_hand: RunInHand<'_, E>,
        listeners: &mut MultiListenerHandler<E>,
        owner: &mut Option<Guarded<ByValue<E>>>,
        cx: &mut EventContext,
    ) -> u32 {
        in_hand.run(cx, |events, cx| deliver(events, listeners, owner, cx))
    }

    /// With a callback the event goes there whole, so that posting it again runs no handler twice.
    /// Without one the event would be dropped, so the handlers that have not failed still get it.
    #[cold]
    fn skip(&mut self, route: u32, events: &mut VecDeque<E>, cx: &mut EventContext) {
        let shared = cx.cursor.shared.clone();
        let callbacks = {
            let mut inbox = shared.inbox.lock();
            inbox.routes[route as usize].reported += 1;
            inbox.has_skipped = true;
            inbox.on_unfinished.clone()
        };
        if callbacks.events.get(TypeId::of::<E>()).is_none() {
            deliver(events, &mut self.listeners, &mut self.owner, cx);
        } else if let Some(event) = events.pop_front() {
            unfinished::give(&shared, Box::new(event), &callbacks);
        }
    }

    /// Only a timer's event can outlast the last handler of its type.
    #[cold]
    fn cancel(&self, events: &mut VecDeque<E>, cx: &EventContext) {
        cx.cursor.shared.count::<E>(|route| route.cancelled += 1);
        self.counters.missed.raise();
        log_warn!("`{}` has no handler left for `{}`", cx.service().path(), type_name::<E>());
        dispose_event(events.pop_front(), cx);
    }
}

impl<E: Send + 'static> Route for TypedRoute<E> {
    fn run(&mut self, run: Run, hand: &mut Queue, shared: &Shared, cx: &mut EventContext) -> u32 {
        let Self { listeners, owner, counters, has_failed } = self;
        let in_hand =
            RunInHand { events: hand.lane(run.route), count: run.count, counters, shared };
        match (&mut listeners.listeners[..], &owner) {
            _ if *has_failed => 0,
            ([Guarded { guard, handler }], None) => handler.run_alone(guard, in_hand, cx),
            _ => Self::run_all(in_hand, listeners, owner, cx),
        }
    }

    fn run_one(&mut self, route: u32, cause: Cause, hand: &mut Queue, cx: &mut EventContext) {
        let events = hand.lane::<E>(route);
        cx.cursor.stopwatch.set_call(OTHER_CALL);
        if self.has_failed {
            return self.skip(route, events, cx);
        } else if self.listeners.listeners.is_empty() && self.owner.is_none() {
            return self.cancel(events, cx);
        }
        let identity = cx.cursor.traced.then(|| cx.cursor.shared.parts.identity.clone());
        let _span = identity.as_ref().and_then(|identity| identity.trace(events.front()?, cause));
        deliver(events, &mut self.listeners, &mut self.owner, cx);
        self.counters.finished.raise();
    }

    fn mark_failed(&mut self) {
        self.has_failed = true;
    }

    fn remove(&mut self, id: Option<u64>, identity: &Identity) {
        let is_meant = |other: u64| id.is_none_or(|id| id == other);
        let listeners = &mut self.listeners.listeners;
        listeners
            .extract_if(.., |one| is_meant(one.guard.id))
            .for_each(|one| identity.dispose(one));
        identity.dispose(self.owner.take_if(|owner| is_meant(owner.guard.id)));
    }
}
