use std::any::{Any, TypeId};
use std::sync::Weak;
use std::time::Duration;

use creel_core::{Facts, Refused, Role, chain_text, dispose_or_log, log_error};
use creel_service::ServiceContext;
use derive_where::derive_where;

use crate::cursor::Cursor;
use crate::handle::DispatcherHandle;
use crate::machine_search::Search;
use crate::timer::Timer;

/// A handler's view of its dispatcher: it posts follow-ups, sets timers, reaches
/// [`Local`](crate::Local) state, tells the time and requests a stop.
#[derive_where(Debug)]
#[derive_where(skip_inner)]
pub struct EventContext {
    pub(crate) cursor: Cursor,
    handle: DispatcherHandle,
    service: ServiceContext,
    /// The ids of the handlers that the event at hand has failed.
    pub(crate) failed_handlers: Vec<u64>,
    pub(crate) shared_routers: Vec<Weak<dyn Search>>,
    /// The error of a machine's hook, until its router has dealt with it. The id's own code may panic before that.
    pub(crate) hook_error: Option<anyhow::Error>,
    /// A handler wants the event at hand, which is at this address, once the others have had it.
    pub(crate) keeper: Option<((usize, TypeId), Keeper)>,
}

/// Gets the event by value, or `None` if that is not the one it asked for or another takes it. It counts
/// an event that it gets as finished or unfinished.
pub(crate) type Keeper = Box<dyn FnOnce(Option<Box<dyn Any + Send>>, &mut EventContext) + Send>;

impl EventContext {
    pub(crate) fn new(handle: DispatcherHandle, service: ServiceContext) -> Self {
        let cursor = Cursor::new(handle.shared.clone());
        let (failed_handlers, shared_routers, hook_error, keeper) = Default::default();
        Self { cursor, handle, service, failed_handlers, shared_routers, hook_error, keeper }
    }

    /// Fails the service of the handler that is running, or only logs the error.
    pub(crate) fn fail_handler(&mut self, error: anyhow::Error, logs_only: bool) {
        if let Some(earlier) = self.hook_error.take() {
            self.fail_handler(earlier, logs_only);
        }
        match self.cursor.shared.running_tenant() {
            _ if logs_only => {
                log_error!(facts = Facts::of(self.service.path()); "`{}`: {}", self.service.path(), chain_text(&error));
                dispose_or_log(error);
            }
            Some(tenant) => tenant.fail(error),
            None => self.service.fail(error),
        }
    }

    /// Posts a follow-up, behind all that has been accepted so far.
    ///
    /// It never blocks, and is accepted during a stop. It is refused if its type has no handler, or
    /// if the [headroom](crate::DispatcherBuilder::headroom) above the capacity is used up.
    #[inline]
    pub fn post<E: Send + 'static>(&mut self, event: E) -> Result<(), Refused<E>> {
        self.cursor.post(event)
    }

    /// Posts `event` after `delay`, as [`DispatcherHandle::post_after`] does.
    pub fn post_after<E: Send + 'static>(
        &self,
        event: E,
        delay: Duration,
    ) -> Result<Timer, Refused<E>> {
        self.handle.post_after(event, delay)
    }

    /// Posts an event every `period`, as [`DispatcherHandle::post_every`] does.
    pub fn post_every<E: Send + 'static, F: FnMut() -> E + Send + 'static>(
        &self,
        period: Duration,
        make: F,
    ) -> Result<Timer, Refused<F>> {
        self.handle.post_every(period, make)
    }

    /// The dispatcher's handle, to add and remove handlers or to give to another thread.
    pub fn handle(&self) -> &DispatcherHandle {
        &self.handle
    }

    /// The dispatcher's place in the tree.
    pub fn service(&self) -> &ServiceContext {
        &self.service
    }

    /// Asks the whole tree to stop, and returns at once. Accepted events are still handled.
    pub fn request_stop(&self) {
        self.service().request_stop();
    }

    /// Whether the dispatcher, or the handler's own service, has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        Role::is_stopping()
    }

    /// The tree's monotonic time. Events carry none, because reading it costs as much as a post.
    pub fn now(&self) -> Duration {
        self.service().now()
    }
}
