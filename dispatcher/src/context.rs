//! What a handler can reach, and the follow-ups that it has posted.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Acquire, Relaxed, Release};
use creel_core::{Cause, Reason, Refused, Stage, Time};
use creel_service::ServiceContext;

use crate::batch::{Batch, Note};
use crate::counters::RouteCounters;
use crate::directory::Directory;
use crate::flush::Flushes;
use crate::inbox::Inbox;
use crate::post::{lane_is_full, sample_gap};
use crate::{DispatcherHandle, Timer};

/// A handler's view of its dispatcher: it posts follow-ups, sets timers, reaches
/// [`Local`](crate::Local) state, tells the time and requests a stop.
pub struct EventContext {
    pub(crate) handle: DispatcherHandle,
    pub(crate) service: Option<ServiceContext>,
    /// What comes after the batch that is being handled, and before the inbox.
    pub(crate) next: Batch,
    /// The consumer's own copies of its `Progress`.
    pub(crate) done: u64,
    pub(crate) tail: u64,
    /// While `tail` is below this, a follow-up needs no check.
    unchecked_until: u64,
    next_sample: u64,
    directory: Arc<Directory>,
    /// Indexed by route.
    pub(crate) counters: Vec<Arc<RouteCounters>>,
    /// In the order of their positions.
    pub(crate) notes: VecDeque<Note>,
    pub(crate) flushes: Flushes,
    pub(crate) next_timer: Time,
    pub(crate) locals: Vec<Option<Box<dyn Any + Send>>>,
    pub(crate) traced: bool,
}

impl EventContext {
    /// `service` is `None` only for a dispatcher that never starts, and so calls no handler.
    pub(crate) fn new(handle: DispatcherHandle, service: Option<ServiceContext>) -> Self {
        Self {
            traced: service.as_ref().is_some_and(|cx| cx.runtime().tracer().is_some()),
            handle,
            service,
            next: Batch::default(),
            done: 0,
            tail: 0,
            unchecked_until: 0,
            next_sample: 0,
            directory: Arc::default(),
            counters: Vec::new(),
            notes: VecDeque::new(),
            flushes: Flushes::default(),
            next_timer: Time::NEVER,
            locals: Vec::new(),
        }
    }

    /// Posts a follow-up, behind all that has been accepted so far.
    ///
    /// It never blocks, and is accepted during a stop. It is refused if its type has no handler, or
    /// if the [headroom](crate::DispatcherBuilder::headroom) above the capacity is used up.
    #[inline]
    pub fn post<E: Send + 'static>(&mut self, event: E) -> Result<(), Refused<E>> {
        if self.tail < self.unchecked_until
            && !self.handle.shared.dirty.load(Acquire)
            && let Some(route) = self.directory.route_of::<E>()
        {
            self.push(route, event);
            return Ok(());
        }
        self.post_checked(event)
    }

    #[inline(never)]
    fn post_checked<E: Send + 'static>(&mut self, event: E) -> Result<(), Refused<E>> {
        match self.check::<E>() {
            Ok(route) => self.push(route, event),
            Err(reason) => return Err(self.handle.shared.refuse::<E, _>(reason, event)),
        }
        Ok(())
    }

    #[inline(always)]
    fn push<E: Send + 'static>(&mut self, route: u32, event: E) {
        self.next.push_own(route, event);
        self.counters[route as usize].direct.raise();
        self.tail += 1;
        self.handle.shared.progress.tail.store(self.tail, Release);
    }

    fn check<E: 'static>(&mut self) -> Result<u32, Reason> {
        self.pull_if_dirty();
        let shared = &self.handle.shared;
        self.unchecked_until = 0;
        if shared.gate.stage() == Stage::Closed {
            return Err(Reason::Stopped);
        }
        let route = self.directory.route_of::<E>().ok_or(Reason::NoHandler)?;
        let limits = shared.settings.limits;
        let ceiling = self.done.saturating_add(limits.ceiling() as u64);
        let over = self.tail - self.done >= limits.capacity as u64;
        if self.tail >= ceiling || (over && lane_is_full::<E>(&self.next, route)) {
            return Err(Reason::Ceiling);
        }
        let posted = (self.tail >= self.next_sample).then(|| {
            self.next_sample = self.tail + sample_gap(self.tail) as u64;
            shared.gate.now()
        });
        if posted.is_some() || self.traced {
            let cause = Cause::current();
            self.notes.push_back(Note { position: self.tail, posted, cause, parent: None });
        }
        self.flushes.follow(self.done, self.tail);
        if !self.traced && !self.flushes.are_selective() {
            self.unchecked_until = ceiling.min(self.next_sample);
        }
        Ok(route)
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
        self.service.as_ref().expect("handlers run only on a started dispatcher")
    }

    /// Asks the whole tree to stop, and returns at once. Accepted events are still handled.
    pub fn request_stop(&self) {
        self.service().request_stop();
    }

    /// Whether the dispatcher has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.service().is_stopping()
    }

    /// The tree's monotonic time. Events carry none, because reading it costs as much as a post.
    pub fn now(&self) -> Duration {
        self.service().now()
    }

    #[inline]
    pub(crate) fn pull_if_dirty(&mut self) {
        if self.handle.shared.dirty.load(Acquire) {
            self.pull(|_| ());
        }
    }

    /// Takes over all that is in the inbox, after `prepare` has had it. Returns the number of events.
    #[inline(never)]
    pub(crate) fn pull(&mut self, prepare: impl FnOnce(&mut Inbox)) -> usize {
        let shared = &*self.handle.shared;
        let mut guard = shared.inbox.lock();
        let inbox = &mut *guard;
        prepare(inbox);
        let (first, count) = (self.tail, inbox.batch.len);
        inbox.take_batch(&mut self.next);
        self.tail += count as u64;
        shared.progress.tail.store(self.tail, Release);
        self.flushes.pulled(first, count, inbox.flushes.drain(..));
        for mut note in inbox.notes.drain(..) {
            note.position += first;
            if let Some(parent) = note.parent {
                self.flushes.follow(parent, note.position);
            }
            self.notes.push_back(note);
        }
        if !Arc::ptr_eq(&self.directory, &inbox.directory) {
            self.directory = inbox.directory.clone();
        }
        let new_routes = &inbox.routes[self.counters.len()..];
        self.counters.extend(new_routes.iter().map(|route| route.counters.clone()));
        let new_locals = inbox.locals.iter_mut().skip(self.locals.len());
        self.locals.extend(new_locals.map(Option::take));
        self.next_timer = inbox.timers.next_time();
        self.unchecked_until = 0;
        inbox.next_sample = inbox.next_sample.saturating_sub(count);
        inbox.unchecked_until = 0;
        shared.dirty.store(false, Relaxed);
        drop(guard);
        self.service().runtime().note_busy();
        count
    }

    /// One event or control has been dealt with.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.done += 1;
        self.handle.shared.progress.done.store(self.done, Release);
    }

    #[inline]
    pub(crate) fn set_running(&self, handler: u64) {
        self.handle.shared.progress.running.store(handler, Release);
    }
}

impl fmt::Debug for EventContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventContext").field(&self.handle).finish()
    }
}
