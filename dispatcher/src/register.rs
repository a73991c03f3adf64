//! Adding and removing handlers, in order with the events.

use std::any::type_name;
use std::panic::Location;
use std::sync::Arc;

use creel_core::sync::{BriefGuard, Mutex};

use crate::consumer::{Consumer, call};
use crate::context::EventContext;
use crate::control::{BatchEnd, CONTROL, Control};
use crate::handle::DispatcherHandle;
use crate::handler::{EventHandler, Guarded, Removed, log_inner_failures};
use crate::inbox::{HandlerEntry, Inbox, Standing};
use crate::local::Local;
use crate::route::{ByValue, Route};
use crate::shared::Shared;
use crate::tenancy::current_tenant;

/// Removes a handler. Dropping it does not.
#[derive(Clone, Debug)]
pub struct Registration {
    shared: Arc<Shared>,
    id: u64,
}

/// A second handler wanted to take one type's events by value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{event_type}` already has a handler that takes it by value")]
#[non_exhaustive]
pub struct AlreadyOwned {
    /// The type's full name.
    pub event_type: &'static str,
}

impl DispatcherHandle {
    /// Adds a closure as the last handler of events of type `E`.
    ///
    /// It gets the events posted after this call; added before start, it gets all of them. Added
    /// after stop, it is dropped.
    ///
    /// A handler that a service adds, in a hook, a thread or another of its handlers, is that service's,
    /// and ends with it. Any other is the dispatcher's. An error or a panic in the handler fails its
    /// service, and the handler is not called again; see [`logging_failures`](Self::logging_failures).
    #[track_caller]
    pub fn on<E: Send + 'static>(
        &self,
        handler: impl FnMut(&E, &mut EventContext) -> anyhow::Result<()> + Send + 'static,
    ) -> Registration {
        self.register(handler)
    }

    /// As [`on`](Self::on), for a closure that also gets a [`Local`] value.
    #[track_caller]
    pub fn on_with<T: 'static, E: Send + 'static>(
        &self,
        state: Local<T>,
        mut handler: impl FnMut(&mut T, &E, &mut EventContext) -> anyhow::Result<()> + Send + 'static,
    ) -> Registration {
        self.on(move |event, cx| cx.with(state, |state, cx| handler(state, event, cx)))
    }

    /// As [`on`](Self::on), for an [`EventHandler`].
    #[track_caller]
    pub fn register<E: Send + 'static>(&self, handler: impl EventHandler<E>) -> Registration {
        self.add_listener(Box::new(handler))
    }

    #[track_caller]
    fn add_listener<E: Send + 'static, H: EventHandler<E>>(
        &self,
        mut handler: Box<H>,
    ) -> Registration {
        handler.as_router().into_iter().for_each(|router| router.note_reachable());
        if self.logs_failures {
            log_inner_failures(&mut *handler);
        }
        let mut handler = Guarded::new(handler, self.logs_failures);
        handler.guard.tenant = current_tenant(&self.shared);
        let inbox = self.shared.inbox.lock();
        self.add::<E, H, _>(inbox, false, handler, |route, mut handler, cx| {
            let Guarded { guard, handler: own } = &mut handler;
            guard.call::<E>(cx, |cx| own.registered(cx));
            route.obstacles().failed.append(&mut cx.failed_handlers);
            route.add_listener(handler);
        })
    }

    /// As [`on`](Self::on), for the one handler of a type that takes its events by value. It runs
    /// after all the others, and can move slow work to another engine without a copy.
    #[track_caller]
    pub fn on_owned<E: Send + 'static>(
        &self,
        handler: impl FnMut(E, &mut EventContext) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Registration, AlreadyOwned> {
        let mut handler = Guarded::<ByValue<E>>::new(Box::new(handler), self.logs_failures);
        handler.guard.tenant = current_tenant(&self.shared);
        let mut inbox = self.shared.inbox.lock();
        let route = inbox.route_of::<E>() as usize;
        if inbox.routes[route].has_owner
            && !self.shared.parts.life.is_closed()
            && !handler.guard.is_revoked()
        {
            return Err(AlreadyOwned { event_type: type_name::<E>() });
        }
        Ok(self.add::<E, Removed, _>(inbox, true, handler, |route, handler, _| {
            route.set_owner(handler)
        }))
    }

    /// Adds a hook that runs when a batch of events has been handled: when the dispatcher has come to the end
    /// of what was queued, and before a [`flush`](Self::flush) or a stop is over. Under load a batch grows
    /// with the time that the hook takes.
    ///
    /// So handlers can collect changes and [requests](crate::Request), and the hook can save the changes in one
    /// commit, and then reply. In all else the hook is a handler. An event that it posts begins another batch,
    /// so a hook that always posts never lets the dispatcher rest.
    #[track_caller]
    pub fn on_batch_end(
        &self,
        mut hook: impl FnMut(&mut EventContext) -> anyhow::Result<()> + Send + 'static,
    ) -> Registration {
        self.on(move |_: &BatchEnd, cx| hook(cx))
    }

    /// A handle whose registrations log a failure and go on, instead of failing their service.
    ///
    /// `events.logging_failures().on(..)` suits a handler whose failure harms one event only.
    #[must_use]
    pub fn logging_failures(&self) -> DispatcherHandle {
        DispatcherHandle { shared: self.shared.clone(), logs_failures: true }
    }

    /// `First` is the type of the route's first listener, if the route has no handler yet.
    #[track_caller]
    fn add<E: Send + 'static, First: EventHandler<E>, H: Send + ?Sized + 'static>(
        &self,
        mut inbox: BriefGuard<'_, Inbox>,
        owns: bool,
        mut handler: Guarded<H>,
        install: fn(&mut dyn Route, Guarded<H>, &mut EventContext),
    ) -> Registration {
        inbox.last_handler += 1;
        let (id, route) = (inbox.last_handler, inbox.route_of::<E>());
        handler.guard.id = id;
        if self.shared.parts.life.is_closed() || handler.guard.is_revoked() {
            drop(inbox);
        } else {
            let (site, standing) = (Location::caller(), Standing::Open);
            let logs_failures = self.logs_failures;
            inbox.handlers.insert(id, HandlerEntry { route, site, owns, logs_failures, standing });
            let (tenant, queued) =
                (handler.guard.tenant.clone(), Arc::new(Mutex::new(Some(handler))));
            if let Some(tenant) = &tenant {
                tenant.added.lock().handlers.insert(id);
                tenant.added.lock().queued.insert(id, Arc::downgrade(&queued) as _);
                self.shared.tenants.lock().insert(id, tenant.clone());
            }
            let entry = &mut inbox.routes[route as usize];
            entry.handlers += 1;
            entry.has_owner |= owns;
            let counters = entry.counters.clone();
            inbox.update_directory(route);
            edit(&self.shared, inbox, move |Consumer { routes, cx, .. }| {
                let route = routes.open::<E, First>(route, counters);
                tenant.iter().for_each(|tenant| _ = tenant.added.lock().queued.remove(&id));
                let handler = queued.lock().take();
                if let Some(handler) = handler.filter(|handler| !handler.guard.is_revoked()) {
                    install(route, handler, cx);
                }
            });
        }
        Registration { shared: self.shared.clone(), id }
    }
}

/// Queues a change of handlers behind the events so far or, before start, ahead of all events.
fn edit(
    shared: &Shared,
    mut inbox: BriefGuard<'_, Inbox>,
    edit: impl FnOnce(&mut Consumer) + Send + 'static,
) {
    match shared.parts.life.is_started() {
        true => inbox.batch.push(CONTROL, Control::Call(call(edit))),
        false => inbox.setup.push(Control::Call(call(edit))),
    }
    shared.unlock_and_wake(inbox);
}

impl Registration {
    /// Removes the handler. It still gets the events posted before this call, and is then dropped
    /// on the dispatcher's thread. False if it has been removed before, or has ended with its service.
    ///
    /// Removed before start, it gets no events. Once a type has no handler, posts of it are refused.
    pub fn remove(&self) -> bool {
        let mut inbox = self.shared.inbox.lock();
        let is_open = !self.shared.parts.life.is_closed();
        let Some(route) = is_open.then(|| inbox.set_standing(self.id, Standing::Removed)).flatten()
        else {
            return false;
        };
        let Self { shared, id } = self.clone();
        edit(&self.shared, inbox, move |consumer| {
            // The handler may be the hook that closes the batch so far.
            consumer.end_batch();
            consumer.routes.remove_handler(route, id, &shared);
        });
        true
    }
}
