//! Who holds the consumer, and what becomes of events that a stop leaves undone.

use std::any::{Any, TypeId, type_name};
use std::mem;
use std::sync::Arc;

use creel_core::{contain, drop_apart, drop_each, erase};

use crate::batch::{CONTROL, Run};
use crate::consumer::Consumer;
use crate::directory::ByType;
use crate::inbox::Shared;
use crate::{DispatcherHandle, EventContext};

type Callback<E> = Box<dyn FnMut(E) + Send>;

/// The callbacks for unfinished events, by type.
#[derive(Default)]
pub(crate) struct Callbacks(ByType<Box<dyn Any + Send>>);

impl Callbacks {
    pub(crate) fn set<E: 'static>(&mut self, callback: Callback<E>) {
        self.0.insert(TypeId::of::<E>(), Box::new(callback));
    }

    pub(crate) fn give<E: 'static>(&mut self, event: E) {
        let callback = self.0.get_mut(&TypeId::of::<E>());
        let callback = callback.and_then(|callback| callback.downcast_mut::<Callback<E>>());
        if let Err(panic) = contain(|| callback.map(|callback| callback(event))) {
            log::error!("giving up an unfinished `{}` {panic}", type_name::<E>());
        }
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        drop_apart(self.0.drain());
    }
}

/// Where the consumer is while no thread runs it.
pub(crate) struct Seat {
    consumer: Option<Box<Consumer>>,
    /// Taken out while they are called.
    callbacks: Option<Callbacks>,
    /// The stop has gone on without a consumer that was stuck, which hands over by itself.
    left_behind: bool,
}

impl Seat {
    pub(crate) fn new(callbacks: Callbacks) -> Self {
        Self { consumer: None, callbacks: Some(callbacks), left_behind: false }
    }
}

impl Shared {
    /// Runs the consumer, unless somebody else has it.
    pub(crate) fn with_consumer<T>(&self, run: impl FnOnce(&mut Consumer) -> T) -> Option<T> {
        let mut consumer = self.seat.lock().consumer.take()?;
        let result = run(&mut consumer);
        self.leave_seat(consumer);
        Some(result)
    }

    pub(crate) fn leave_seat(&self, consumer: Box<Consumer>) {
        let mut seat = self.seat.lock();
        if seat.left_behind {
            let mut callbacks = seat.callbacks.take().unwrap_or_default();
            drop(seat);
            consumer.hand_over(&mut callbacks);
        } else {
            seat.consumer = Some(consumer);
        }
    }

    /// Hands over the events of a closed dispatcher, and drops every value of its users. It
    /// returns the first panic of those that no consumer had.
    pub(crate) fn hand_over_all(self: &Arc<Self>) -> Option<anyhow::Error> {
        let (consumer, callbacks) = {
            let mut seat = self.seat.lock();
            (seat.consumer.take(), seat.callbacks.take())
        };
        let mut callbacks = callbacks.unwrap_or_default();
        if let Some(consumer) = consumer {
            consumer.hand_over(&mut callbacks);
        } else {
            // It never started, or is stuck. The inbox at least is within reach.
            let handle = DispatcherHandle::new(self.clone());
            let mut stand_in = Consumer::new(EventContext::new(handle, None));
            let mut inbox = self.inbox.lock();
            stand_in.cx.counters = inbox.routes.iter().map(|r| r.counters.clone()).collect();
            inbox.abandoned = inbox.batch.len > 0;
            inbox.take_batch(&mut stand_in.cx.next);
            inbox.notes.clear();
            drop(inbox);
            stand_in.hand_over_held(&mut callbacks);
            let mut seat = self.seat.lock();
            match seat.consumer.take() {
                Some(returned) => {
                    drop(seat);
                    returned.hand_over(&mut callbacks);
                }
                None if self.gate.is_started() => {
                    (seat.left_behind, seat.callbacks) = (true, Some(mem::take(&mut callbacks)));
                }
                // A `start` that has overrun may yet make a consumer, which nobody else would free.
                None => seat.left_behind = true,
            }
        }
        let mut inbox = self.inbox.lock();
        let rest = (mem::take(&mut inbox.setup), mem::take(&mut inbox.locals));
        let timers = mem::take(&mut inbox.timers);
        drop(inbox);
        let rest = rest.0.into_iter().map(erase).chain(rest.1.into_iter().map(erase));
        let rest = rest.chain(timers.into_all().map(erase)).chain([erase(callbacks)]);
        contain(|| drop_apart(rest)).err()
    }
}

impl Consumer {
    /// Hands over all that is left and drops the handlers. Their destructors' panics fail the service.
    fn hand_over(mut self: Box<Self>, callbacks: &mut Callbacks) {
        self.cx.pull(|_| ());
        self.hand_over_held(callbacks);
        let routes = self.routes.all.iter_mut().flatten();
        let locals = drop_each(mem::take(&mut self.cx.locals));
        for panic in routes.flat_map(|route| route.remove(None)).chain(locals) {
            self.cx.service().fail(panic.context("a destructor"));
        }
    }

    fn hand_over_held(&mut self, callbacks: &mut Callbacks) {
        while self.has_batch() || self.cx.next.len > 0 {
            if !self.has_batch() {
                self.load();
            }
            let Run { route, count } = self.log[self.at];
            self.at += 1;
            (0..count).for_each(|_| match route {
                CONTROL => callbacks.give(self.next_control()),
                _ => self.routes.loaded(route).hand_over(callbacks),
            });
        }
    }
}
