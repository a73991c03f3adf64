//! The handlers of each event type, and how one event gets to them.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use creel_core::Cause;
use creel_core::sync::Ordering::Release;
use creel_engine::{FoundMachine, Identity, OTHER_CALL};

use crate::context::EventContext;
use crate::counters::RouteCounters;
use crate::handler::{EventHandler, Guarded, MultiListenerHandler, Removed, dispose_event, lend};
use crate::queue::{Lanes, Run};
use crate::shared::Shared;
use crate::unfinished;

pub(crate) type ByValue<E> = dyn FnMut(E, &mut EventContext) -> anyhow::Result<()> + Send;

/// Indexed by route.
#[derive(Default)]
pub(crate) struct Routes(Vec<Option<Box<dyn Route>>>);

impl Routes {
    /// Makes sure of a route for `E`. One without handlers is made anew, for a first handler of type `H`.
    pub(crate) fn open<E: Send + 'static, H: EventHandler<E>>(
        &mut self,
        route: u32,
        counters: Arc<RouteCounters>,
    ) -> &mut dyn Route {
        self.0.resize_with(self.0.len().max(route as usize + 1), || None);
        let slot = &mut self.0[route as usize];
        let unused = slot.take_if(|own| !own.has_handlers());
        let obstacles = unused.map(|mut own| mem::take(own.obstacles())).unwrap_or_default();
        let others = Others { listeners: MultiListenerHandler::new(), owner: None, removed: 0 };
        &mut **slot.get_or_insert_with(|| {
            Box::new(TypedRoute::<E, H> { first: None, others, counters, obstacles })
        })
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, route: u32) -> &mut dyn Route {
        self.0[route as usize].as_deref_mut().expect("a handler comes before its type's events")
    }

    pub(crate) fn find(&mut self, route: u32) -> Option<&mut dyn Route> {
        self.0.get_mut(route as usize)?.as_deref_mut()
    }

    /// Drops one handler, and forgets it.
    pub(crate) fn remove_handler(&mut self, route: u32, id: u64, shared: &Shared) {
        if let Some(route) = self.find(route) {
            route.remove(Some(id), &shared.parts.identity);
        }
        shared.inbox.lock().handlers.remove(&id);
        let tenant = shared.tenants.lock().remove(&id);
        tenant.iter().for_each(|tenant| _ = tenant.added.lock().handlers.remove(&id));
    }

    /// The machines with this id, in the routers that keep theirs to themselves.
    pub(crate) fn find_machines(&mut self, id: &str) -> Vec<FoundMachine> {
        self.0.iter_mut().flatten().flat_map(|route| route.find_machines(id)).collect()
    }

    pub(crate) fn drop_handlers(&mut self, identity: &Identity) {
        self.0.iter_mut().flatten().for_each(|route| route.remove(None, identity));
    }
}

/// What keeps a route's events from its handlers.
#[derive(Default)]
pub(crate) struct Obstacles {
    /// The ids of the handlers that have failed. While one is there, events are unfinished.
    pub(crate) failed: Vec<u64>,
    /// Events wait for a successor, even if that has added its handlers.
    pub(crate) is_holding: bool,
}

pub(crate) trait Route: Any + Send {
    /// Handles up to `run.count` events from the front of their lane in `hand`, and returns how
    /// many. That is none if the route has an obstacle, or no handler.
    fn run(&mut self, run: Run, hand: &mut Lanes, shared: &Shared, cx: &mut EventContext) -> u32;
    /// Deals with the first event of its lane, in a span of its own. Without a handler, it is unfinished.
    fn run_one(&mut self, route: u32, cause: &Cause, hand: &mut Lanes, cx: &mut EventContext);
    fn has_handlers(&self) -> bool;
    /// The route's [`Others`].
    fn others(&mut self) -> &mut dyn Any;

    fn find_machines(&mut self, id: &str) -> Vec<FoundMachine>;
    fn obstacles(&mut self) -> &mut Obstacles;
    /// Makes an event the first of its lane.
    fn push_event(&self, route: u32, hand: &mut Lanes, event: Box<dyn Any + Send>);
    /// Drops a handler, or all of them.
    fn remove(&mut self, id: Option<u64>, identity: &Identity);
}

impl dyn Route {
    pub(crate) fn add_listener<E: Send + 'static, H: EventHandler<E>>(
        &mut self,
        listener: Guarded<H>,
    ) {
        let is_first = !self.has_handlers();
        if is_first && let Some(own) = (self as &mut dyn Any).downcast_mut::<TypedRoute<E, H>>() {
            own.first = Some(listener);
        } else {
            let Guarded { guard, handler } = listener;
            self.others_of().listeners.listeners.push(Guarded { guard, handler });
        }
    }

    pub(crate) fn set_owner<E: 'static>(&mut self, owner: Guarded<ByValue<E>>) {
        self.others_of().owner = Some(owner);
    }

    fn others_of<E: 'static>(&mut self) -> &mut Others<E> {
        self.others().downcast_mut().expect("a route has one type")
    }
}

/// Most types have one handler. The route knows that handler's type, so its loop has the handler's code inlined.
struct TypedRoute<E, H> {
    first: Option<Guarded<H>>,
    others: Others<E>,
    counters: Arc<RouteCounters>,
    obstacles: Obstacles,
}

/// The handlers that come after a route's first.
struct Others<E> {
    listeners: MultiListenerHandler<E>,
    owner: Option<Guarded<ByValue<E>>>,
    /// How many of the listeners are only stand-ins. Taking each out at once would move all the others.
    removed: usize,
}

impl<E> Others<E> {
    fn compact(&mut self) {
        if mem::take(&mut self.removed) > 0 {
            let listeners = &mut self.listeners.listeners;
            listeners.retain(|one| !one.guard.is_removed);
            listeners.shrink_to(2 * listeners.len());
        }
    }
}

/// Calls `deliver`, which says whether the event has finished, `count` times and at least once. This ends early if
/// the engine needs attention, and returns the number of calls.
#[inline(always)]
fn repeat(
    count: u32,
    counters: &RouteCounters,
    shared: &Shared,
    cx: &mut EventContext,
    mut deliver: impl FnMut(&mut EventContext) -> bool,
) -> u32 {
    // In locals, so that nothing is loaded again after each handler.
    let (first, life) = (cx.cursor.done, &*shared.parts.life);
    let (mut done, mut finished) = (first, counters.finished.get());
    loop {
        finished += u64::from(deliver(cx));
        done += 1;
        counters.finished.set(finished);
        cx.cursor.done = done;
        shared.progress.done.store(done, Release);
        if done - first == u64::from(count) || life.needs_attention() {
            return (done - first) as u32;
        }
    }
}

/// Gives the first event to all of its type's handlers. False if one of them has kept it.
#[inline(always)]
fn deliver<E: Send + 'static>(
    events: &mut VecDeque<E>,
    first: &mut Option<Guarded<impl EventHandler<E>>>,
    Others { listeners, owner, .. }: &mut Others<E>,
    cx: &mut EventContext,
) -> bool {
    let mut show = |event: &E, cx: &mut EventContext| {
        if let Some(Guarded { guard, handler }) = first {
            guard.call::<E>(cx, |cx| handler.handle(event, cx));
        }
        listeners.fan_out(first.as_ref().map(|own| &own.guard), event, cx);
    };
    let Some(Guarded { guard, handler }) = owner else { return lend(events, cx, show) };
    let mut event = events.pop_front();
    event.iter().for_each(|event| show(event, cx));
    cx.keeper.take().into_iter().for_each(|(_, keeper)| keeper(None, cx));
    if !listeners.passes_over(
        guard,
        first.as_ref().map(|own| &own.guard),
        listeners.listeners.len(),
    ) {
        guard.call::<E>(cx, |cx| event.take().map_or(Ok(()), |event| handler(event, cx)));
    }
    cx.keeper.take().into_iter().for_each(|(_, keeper)| keeper(None, cx));
    dispose_event(event, cx);
    true
}

impl<E: Send + 'static, H: EventHandler<E>> TypedRoute<E, H> {
    #[inline(never)]
    fn run_all(
        &mut self,
        run: Run,
        hand: &mut Lanes,
        shared: &Shared,
        cx: &mut EventContext,
    ) -> u32 {
        if self.others.removed > 0 || !self.has_handlers() {
            return 0;
        }
        let (Self { first, others, counters, .. }, events) = (self, hand.of(run.route));
        repeat(run.count, counters, shared, cx, |cx| deliver(events, first, others, cx))
    }

    #[inline(never)]
    fn deliver_one(&mut self, events: &mut VecDeque<E>, cx: &mut EventContext) -> bool {
        deliver(events, &mut self.first, &mut self.others, cx)
    }

    /// With a callback the event goes there whole, so that posting it again runs no handler twice.
    /// Without one the event would be dropped, so the handlers that have not failed still get it.
    #[cold]
    fn skip(&mut self, route: u32, events: &mut VecDeque<E>, cx: &mut EventContext) {
        let shared = cx.cursor.shared.clone();
        let callbacks = {
            let mut inbox = shared.inbox.lock();
            inbox.routes[route as usize].reported += 1;
            shared.skipped.raise();
            inbox.on_unfinished.clone()
        };
        if callbacks.events.get(TypeId::of::<E>()).is_none() {
            if !self.deliver_one(events, cx) {
                // The handler that has kept the event counts it.
                self.counters.direct.raise();
            }
        } else if let Some(event) = events.pop_front() {
            unfinished::give(&shared, Box::new(event), &callbacks);
        }
    }
}

impl<E: Send + 'static, H: EventHandler<E>> Route for TypedRoute<E, H> {
    fn run(&mut self, run: Run, hand: &mut Lanes, shared: &Shared, cx: &mut EventContext) -> u32 {
        let Self { first, others, counters, obstacles } = self;
        match (first, &others.listeners.listeners[..], &others.owner) {
            _ if obstacles.is_holding || !obstacles.failed.is_empty() => 0,
            (Some(Guarded { guard, handler }), [], None) => {
                let events = hand.of(run.route);
                repeat(run.count, counters, shared, cx, |cx| {
                    lend(events, cx, |event, cx| {
                        guard.call::<E>(cx, |cx| handler.handle(event, cx))
                    })
                })
            }
            _ => self.run_all(run, hand, shared, cx),
        }
    }

    fn run_one(&mut self, route: u32, cause: &Cause, hand: &mut Lanes, cx: &mut EventContext) {
        self.others.compact();
        let events = hand.of::<E>(route);
        cx.cursor.stopwatch.set_call(OTHER_CALL);
        if !self.obstacles.failed.is_empty() || !self.has_handlers() {
            return self.skip(route, events, cx);
        }
        let identity = cx.cursor.traced.then(|| cx.cursor.shared.parts.identity.clone());
        let _span = cx.cursor.stopwatch.enter_span(cause);
        let _entry = identity.as_ref().and_then(|identity| identity.trace(events.front()?, cause));
        if self.deliver_one(events, cx) {
            self.counters.finished.raise();
        }
    }

    fn has_handlers(&self) -> bool {
        let Others { listeners, owner, removed } = &self.others;
        self.first.is_some() || listeners.listeners.len() > *removed || owner.is_some()
    }

    fn others(&mut self) -> &mut dyn Any {
        &mut self.others
    }

    fn find_machines(&mut self, id: &str) -> Vec<FoundMachine> {
        let first = self.first.as_mut().and_then(|own| own.handler.as_router());
        let others =
            self.others.listeners.listeners.iter_mut().filter_map(|one| one.handler.as_router());
        first.into_iter().chain(others).flat_map(|router| router.find(id)).collect()
    }

    fn obstacles(&mut self) -> &mut Obstacles {
        &mut self.obstacles
    }

    fn push_event(&self, route: u32, hand: &mut Lanes, event: Box<dyn Any + Send>) {
        hand.of::<E>(route).push_front(*event.downcast().expect("a route has one type"));
    }

    fn remove(&mut self, id: Option<u64>, identity: &Identity) {
        let is_meant = |other: u64| id.is_none_or(|id| id == other);
        self.obstacles.failed.retain(|&failed| !is_meant(failed));
        identity.dispose(self.first.take_if(|first| is_meant(first.guard.id)));
        let others = &mut self.others;
        let listeners = &mut others.listeners.listeners;
        // Ids grow from one listener to the next.
        let found = id.map(|id| listeners.binary_search_by_key(&id, |one| one.guard.id));
        let meant = found.map_or(0..listeners.len(), |found| found.map_or(0..0, |at| at..at + 1));
        for one in listeners[meant].iter_mut().filter(|one| !one.guard.is_removed) {
            (one.guard.is_removed, others.removed) = (true, others.removed + 1);
            identity.dispose(mem::replace(&mut one.handler, Box::new(Removed)));
        }
        if 2 * others.removed > listeners.len() {
            others.compact();
        }
        identity.dispose(others.owner.take_if(|owner| is_meant(owner.guard.id)));
    }
}
