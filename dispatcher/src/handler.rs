use std::any::{Any, type_name};
use std::fmt;
use std::panic::Location;

use creel_core::{catch, contain, drop_apart, short_type_name};

use crate::EventContext;
use crate::counters::RouteCounters;
use crate::inbox::Shared;
use crate::route::{Queue, lend};

/// Handles events of one type, on the dispatcher's thread. Closures are handlers too.
pub trait EventHandler<E>: Send + 'static {
    /// Handles one event. An error or a panic fails the dispatcher, and so stops the tree.
    fn handle(&mut self, event: &E, cx: &mut EventContext) -> anyhow::Result<()>;
}

impl<E, F> EventHandler<E> for F
where
    F: FnMut(&E, &mut EventContext) -> anyhow::Result<()> + Send + 'static,
{
    #[inline]
    fn handle(&mut self, event: &E, cx: &mut EventContext) -> anyhow::Result<()> {
        self(event, cx)
    }
}

/// A handler with the loop that runs it. For a type with one handler, that loop has the handler's
/// code inlined.
pub(crate) trait Listener<E>: EventHandler<E> {
    fn run_alone(
        &mut self,
        guard: &mut Guard,
        queue: &mut Queue<E>,
        count: u32,
        shared: &Shared,
        cx: &mut EventContext,
    ) -> u32;

    /// Has the listeners inside it log their failures, if it is a [`MultiListenerHandler`].
    fn log_inner_failures(&mut self);
}

impl<E: 'static, H: EventHandler<E>> Listener<E> for H {
    fn run_alone(
        &mut self,
        guard: &mut Guard,
        queue: &mut Queue<E>,
        count: u32,
        shared: &Shared,
        cx: &mut EventContext,
    ) -> u32 {
        queue.run(count, shared, cx, |events, cx| {
            lend(events, cx, |event, cx| guard.call::<E>(cx, |cx| self.handle(event, cx)));
        })
    }

    fn log_inner_failures(&mut self) {
        if let Some(many) = (self as &mut dyn Any).downcast_mut::<MultiListenerHandler<E>>() {
            for Guarded { guard, handler } in &mut many.listeners {
                guard.logs_failures = true;
                handler.log_inner_failures();
            }
        }
    }
}

pub(crate) struct Guarded<H: ?Sized> {
    pub(crate) guard: Guard,
    pub(crate) handler: Box<H>,
}

impl<H: ?Sized> Guarded<H> {
    #[track_caller]
    pub(crate) fn new(handler: Box<H>, logs_failures: bool) -> Self {
        let guard = Guard { id: 0, site: Location::caller(), logs_failures, failed: false };
        Self { guard, handler }
    }
}

/// What happens around the calls of one handler.
pub(crate) struct Guard {
    /// The dispatcher's id for it; 0 inside a user's `MultiListenerHandler`.
    pub(crate) id: u64,
    site: &'static Location<'static>,
    logs_failures: bool,
    failed: bool,
}

impl Guard {
    #[inline(always)]
    pub(crate) fn call<E: 'static>(
        &mut self,
        cx: &mut EventContext,
        call: impl FnOnce(&mut EventContext) -> anyhow::Result<()>,
    ) {
        if self.failed {
            return cx.count::<E>(|counters| counters.missed.raise());
        }
        if self.id != 0 {
            cx.set_running(self.id);
        }
        if let Err(error) = catch(|| call(cx)) {
            self.fail::<E>(error, cx);
        }
    }

    #[cold]
    fn fail<E: 'static>(&mut self, error: anyhow::Error, cx: &mut EventContext) {
        cx.count::<E>(|counters| counters.failed.raise());
        let event = short_type_name(type_name::<E>());
        let error = error.context(format!("the handler of `{event}` registered at {}", self.site));
        if self.logs_failures {
            let path = &cx.service().path();
            if let Err(panic) = contain(move || log::error!("`{path}`: {error:#}")) {
                log::error!("`{path}`: printing or dropping an error {panic}");
            }
        } else {
            self.failed = true;
            cx.service().fail(error);
        }
    }
}

impl EventContext {
    /// Raises one of the rarer counts of a type.
    #[cold]
    pub(crate) fn count<E: 'static>(&self, raise: impl FnOnce(&RouteCounters)) {
        let mut inbox = self.handle.shared.inbox.lock();
        let route = inbox.route_of::<E>();
        raise(&inbox.routes[route as usize].counters);
    }
}

/// Gives each event to several handlers, in the order they were added.
///
/// A dispatcher does the same with the handlers registered for one type. This is that fan-out as a
/// value, to be built up, passed around and registered or removed as one. A listener that fails
/// does not keep the event from the others: it fails the dispatcher, and is not called again.
/// Registered through [`logging_failures`](crate::DispatcherHandle::logging_failures), each listener
/// logs its failures and goes on.
pub struct MultiListenerHandler<E> {
    pub(crate) listeners: Vec<Guarded<dyn Listener<E>>>,
}

impl<E: 'static> MultiListenerHandler<E> {
    /// A handler without listeners.
    pub fn new() -> Self {
        Self { listeners: Vec::new() }
    }

    /// Adds a closure as the last listener.
    #[track_caller]
    #[must_use]
    pub fn on(
        self,
        listener: impl FnMut(&E, &mut EventContext) -> anyhow::Result<()> + Send + 'static,
    ) -> Self {
        self.with(listener)
    }

    /// Adds a handler as the last listener.
    #[doc(alias = "addHandler")]
    #[track_caller]
    #[must_use]
    pub fn with(mut self, listener: impl EventHandler<E>) -> Self {
        self.listeners.push(Guarded::new(Box::new(listener), false));
        self
    }

    #[inline(always)]
    pub(crate) fn fan_out(&mut self, event: &E, cx: &mut EventContext) {
        for Guarded { guard, handler } in &mut self.listeners {
            guard.call::<E>(cx, |cx| handler.handle(event, cx));
        }
    }
}

impl<E: 'static> EventHandler<E> for MultiListenerHandler<E> {
    fn handle(&mut self, event: &E, cx: &mut EventContext) -> anyhow::Result<()> {
        self.fan_out(event, cx);
        Ok(())
    }
}

impl<E: 'static> Default for MultiListenerHandler<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> Drop for MultiListenerHandler<E> {
    fn drop(&mut self) {
        drop_apart(self.listeners.drain(..));
    }
}

impl<E> fmt::Debug for MultiListenerHandler<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MultiListenerHandler").field("listeners", &self.listeners.len()).finish()
    }
}
