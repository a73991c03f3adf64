use std::any::{Any, TypeId, type_name};
use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;

use creel_core::{catch, dispose, short_type_name};
use derive_where::derive_where;

use crate::context::EventContext;
use crate::machine_search::OwnRouter;
use crate::tenant::Tenant;

/// Handles events of one type, on the dispatcher's thread. Closures are handlers too.
pub trait EventHandler<E>: Any + Send {
    /// Handles one event. An error or a panic fails the handler's service.
    fn handle(&mut self, event: &E, cx: &mut EventContext) -> anyhow::Result<()>;

    /// Called once on the dispatcher's thread, before the handler's first event. A handler that wraps
    /// another passes this call on.
    fn registered(&mut self, _cx: &mut EventContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// How the dispatcher reaches a router that is registered as it is. Only `Router` can name the answer.
    #[doc(hidden)]
    fn as_router(&mut self) -> Option<&mut dyn OwnRouter> {
        None
    }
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

/// Lends the first event where it lies, and then drops it. False if a handler has kept it instead.
#[inline(always)]
pub(crate) fn lend<E: Send + 'static>(
    events: &mut VecDeque<E>,
    cx: &mut EventContext,
    deliver: impl FnOnce(&E, &mut EventContext),
) -> bool {
    if let Some(event) = events.front() {
        deliver(event, cx);
    }
    if cx.keeper.is_some() {
        return give_to_keeper(events, cx);
    }
    dispose_event(events.pop_front(), cx);
    true
}

#[cold]
fn give_to_keeper<E: Send + 'static>(events: &mut VecDeque<E>, cx: &mut EventContext) -> bool {
    let (lent, mut event) = (events.front().map(address_of), events.pop_front());
    if let Some((wanted, keeper)) = cx.keeper.take() {
        keeper(event.take_if(|_| lent == Some(wanted)).map(|event| Box::new(event) as _), cx);
    }
    let is_finished = event.is_some();
    dispose_event(event, cx);
    is_finished
}

/// Tells a value from any other, and from its own first field.
pub(crate) fn address_of<E: 'static>(event: &E) -> (usize, TypeId) {
    (std::ptr::from_ref(event).addr(), TypeId::of::<E>())
}

#[inline(always)]
pub(crate) fn dispose_event<E>(event: Option<E>, cx: &EventContext) {
    if let Err(panic) = dispose(event) {
        let event = short_type_name(type_name::<E>());
        cx.service().fail(panic.context(format!("the destructor of `{event}`")));
    }
}

/// Has the listeners inside `handler` log their failures, if it is a [`MultiListenerHandler`].
pub(crate) fn log_inner_failures<E: 'static>(handler: &mut dyn EventHandler<E>) {
    if let Some(many) = (handler as &mut dyn Any).downcast_mut::<MultiListenerHandler<E>>() {
        for Guarded { guard, handler } in &mut many.listeners {
            guard.logs_failures = true;
            log_inner_failures(&mut **handler);
        }
    }
}

pub(crate) struct Guarded<H: ?Sized> {
    pub(crate) guard: Guard,
    /// Boxed by whoever adds it, so that a large one passes through no stack of creel's threads.
    pub(crate) handler: Box<H>,
}

impl<H: ?Sized> Guarded<H> {
    #[track_caller]
    pub(crate) fn new(handler: Box<H>, logs_failures: bool) -> Self {
        let (site, (id, failed, is_removed, tenant)) = (Location::caller(), Default::default());
        let guard = Guard { id, site, logs_failures, failed, is_removed, tenant };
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
    pub(crate) is_removed: bool,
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
        if !self.logs_failures && !error.is::<MachineFailed>() {
            self.failed = true;
            cx.failed_handlers.push(cx.cursor.shared.parts.meter.call_of(0));
        }
        cx.cursor.shared.parts.life.request_attention();
        cx.fail_handler(error, self.logs_failures);
    }
}

/// The context of a router's error, after which its other machines still get their events.
#[derive(Debug, thiserror::Error)]
#[error("machine {0}")]
pub(crate) struct MachineFailed(pub(crate) String);

/// Stands in for a listener that has been removed, until the list is compacted.
pub(crate) struct Removed;

impl<E> EventHandler<E> for Removed {
    fn handle(&mut self, _: &E, _: &mut EventContext) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Gives each event to several handlers, in the order they were added.
///
/// A dispatcher does the same with the handlers registered for one type. This is that fan-out as a
/// value, to be built up, passed around and registered or removed as one. A listener that fails
/// does not keep the event from the others: it fails its service, and is not called again.
/// Registered through [`logging_failures`](crate::DispatcherHandle::logging_failures), each listener
/// logs its failures and goes on.
#[derive_where(Debug, Default)]
#[derive_where(skip_inner(Debug))]
pub struct MultiListenerHandler<E> {
    pub(crate) listeners: Vec<Guarded<dyn EventHandler<E>>>,
}

impl<E: Send + 'static> MultiListenerHandler<E> {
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

    /// `first` is the guard of a handler that has had the event before these listeners.
    #[inline(always)]
    pub(crate) fn fan_out(&mut self, first: Option<&Guard>, event: &E, cx: &mut EventContext) {
        for index in 0..self.listeners.len() {
            if !self.passes_over(&self.listeners[index].guard, first, index) {
                let Guarded { guard, handler } = &mut self.listeners[index];
                guard.call::<E>(cx, |cx| handler.handle(event, cx));
            }
        }
    }

    /// Whether a handler whose service has just ended is not to get an event, because a handler that goes on has had
    /// the event: `first`, or one of the first `earlier` listeners. A stop does not wait for that handler's call.
    #[inline(always)]
    pub(crate) fn passes_over(&self, guard: &Guard, first: Option<&Guard>, earlier: usize) -> bool {
        let before = || self.listeners[..earlier].iter().map(|other| &other.guard).chain(first);
        guard.is_revoked() && before().any(|other| !other.is_revoked())
    }
}

impl<E: Send + 'static> EventHandler<E> for MultiListenerHandler<E> {
    fn handle(&mut self, event: &E, cx: &mut EventContext) -> anyhow::Result<()> {
        self.fan_out(None, event, cx);
        Ok(())
    }

    fn registered(&mut self, cx: &mut EventContext) -> anyhow::Result<()> {
        for Guarded { guard, handler } in &mut self.listeners {
            guard.call::<E>(cx, |cx| handler.registered(cx));
        }
        Ok(())
    }
}
