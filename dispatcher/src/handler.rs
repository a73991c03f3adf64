use std::any::{Any, type_name};
use std::collections::VecDeque;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use creel_core::sync::Ordering::Release;
use creel_core::{catch, chain_text, dispose, dispose_or_log, log_error, short_type_name};

use crate::context::EventContext;
use crate::counters::RouteCounters;
use crate::shared::Shared;
use crate::tenant::Tenant;

/// Handles events of one type, on the dispatcher's thread. Closures are handlers too.
pub trait EventHandler<E>: Send + 'static {
    /// Handles one event. An error or a panic fails the handler's service.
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

/// Up to `count` consecutive events of one type, and where to count them.
pub(crate) struct RunInHand<'a, E> {
    pub(crate) events: &'a mut VecDeque<E>,
    pub(crate) count: u32,
    pub(crate) counters: &'a RouteCounters,
    pub(crate) shared: &'a Shared,
}

impl<E> RunInHand<'_, E> {
    /// Calls `deliver` for each event, and at least once. This ends early if the engine needs
    /// attention, and returns the number of calls.
    #[inline(always)]
    pub(crate) fn run(
        self,
        cx: &mut EventContext,
        mut deliver: impl FnMut(&mut VecDeque<E>, &mut EventContext),
    ) -> u32 {
        // In locals, so that nothing is loaded again after each handler.
        let Self { events, count, counters, shared } = self;
        let (first, life) = (cx.cursor.done, &*shared.parts.life);
        let (mut done, mut finished) = (first, counters.finished.get());
        loop {
            deliver(events, cx);
            (done, finished) = (done + 1, finished + 1);
            counters.finished.set(finished);
            cx.cursor.done = done;
            shared.progress.done.store(done, Release);
            if done - first == u64::from(count) || life.needs_attention() {
                return (done - first) as u32;
            }
        }
    }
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
    dispose_event(events.pop_front(), cx);
}

#[inline(always)]
pub(crate) fn dispose_event<E>(event: Option<E>, cx: &EventContext) {
    if let Err(panic) = dispose(event) {
        let event = short_type_name(type_name::<E>());
        cx.service().fail(panic.context(format!("the destructor of `{event}`")));
    }
}

/// A handler with the loop that runs it. For a type with one handler, that loop has the handler's
/// code inlined.
pub(crate) trait HandlerLoop<E>: EventHandler<E> {
    fn run_alone(
        &mut self,
        guard: &mut Guard,
        in_hand: RunInHand<'_, E>,
        cx: &mut EventContext,
    ) -> u32;

    /// Has the listeners inside it log their failures, if it is a [`MultiListenerHandler`].
    fn log_inner_failures(&mut self);
}

impl<E: 'static, H: EventHandler<E>> HandlerLoop<E> for H {
    fn run_alone(
        &mut self,
        guard: &mut Guard,
        in_hand: RunInHand<'_, E>,
        cx: &mut EventContext,
    ) -> u32 {
        in_hand.run(cx, |events, cx| {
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
        let guard =
            Guard { id: 0, site: Location::caller(), logs_failures, failed: false, tenant: None };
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
    pub(crate) tenant: Option<Arc<Tenant>>,
}

impl Guard {
    #[inline(always)]
    pub(crate) fn is_revoked(&self) -> bool {
        self.tenant.as_ref().is_some_and(|tenant| tenant.is_revoked())
    }

    #[inline(always)]
    pub(crate) fn call<E: 'static>(
        &mut self,
        cx: &mut EventContext,
        call: impl FnOnce(&mut EventContext) -> anyhow::Result<()>,
    ) {
        if self.failed {
            return cx.cursor.shared.count::<E>(|route| route.counters.missed.raise());
        }
        if self.id != 0 {
            cx.cursor.stopwatch.set_call(self.id);
        }
        if let Err(error) = catch(|| call(cx)) {
            self.fail::<E>(error, cx);
        }
    }

    #[cold]
    fn fail<E: 'static>(&mut self, error: anyhow::Error, cx: &mut EventContext) {
        cx.cursor.shared.count::<E>(|route| route.counters.failed.raise());
        let event = short_type_name(type_name::<E>());
        let error = error.context(format!("the handler of `{event}` registered at {}", self.site));
        if self.logs_failures {
            log_error!("`{}`: {}", cx.service().path(), chain_text(&error));
            dispose_or_log(error);
        } else {
            let shared = &cx.cursor.shared;
            self.failed = true;
            cx.failed_handlers.push(shared.parts.meter.call_of(0));
            shared.parts.life.request_attention();
            match shared.running_tenant() {
                Some(tenant) => tenant.fail(error),
                None => cx.service().fail(error),
            }
        }
    }
}

/// Gives each event to several handlers, in the order they were added.
///
/// A dispatcher does the same with the handlers registered for one type. This is that fan-out as a
/// value, to be built up, passed around and registered or removed as one. A listener that fails
/// does not keep the event from the others: it fails its service, and is not called again.
/// Registered through [`logging_failures`](crate::DispatcherHandle::logging_failures), each listener
/// logs its failures and goes on.
pub struct MultiListenerHandler<E> {
    pub(crate) listeners: Vec<Guarded<dyn HandlerLoop<E>>>,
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
        for index in 0..self.listeners.len() {
            if !self.passes_over(&self.listeners[index].guard, index) {
                let Guarded { guard, handler } = &mut self.listeners[index];
                guard.call::<E>(cx, |cx| handler.handle(event, cx));
            }
        }
    }

    /// Whether a handler whose service has just ended is not to get an event, because one of the first
    /// `earlier` listeners that goes on has had it. A stop does not wait for that listener's call.
    #[inline(always)]
    pub(crate) fn passes_over(&self, guard: &Guard, earlier: usize) -> bool {
        guard.is_revoked()
            && self.listeners[..earlier].iter().any(|other| !other.guard.is_revoked())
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

impl<E> fmt::Debug for MultiListenerHandler<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MultiListenerHandler").field("listeners", &self.listeners.len()).finish()
    }
}
