//! Events that are posted later, once or periodically.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Cause, DeadlineKey, DeadlineQueue, Reason, Refused, Stage, Time};

use crate::DispatcherHandle;
use crate::batch::{CONTROL, Control};
use crate::consumer::Consumer;
use crate::inbox::{Inbox, Shared};

/// Cancels a timer. Dropping it does not.
#[derive(Clone)]
pub struct Timer {
    shared: Arc<Shared>,
    /// The key of its first deadline.
    id: DeadlineKey,
}

impl Timer {
    /// Cancels the timer and frees it. False if it has been delivered or cancelled before.
    ///
    /// After a cancel from a handler the event is never delivered, even if it was due and queued.
    /// From another thread, a periodic timer's delivery that has begun still ends.
    pub fn cancel(&self) -> bool {
        let mut inbox = self.shared.inbox.lock();
        let timers = &mut inbox.timers;
        let current = timers.periodic.remove(&self.id);
        let key = current.unwrap_or(self.id);
        let alarm = timers.waiting.remove(key).or_else(|| timers.due.remove(&key));
        // The thread would wake for nothing at the old time.
        if inbox.sleeping && key.time() < inbox.timers.next_time() {
            self.shared.announce(inbox);
        } else {
            drop(inbox);
        }
        current.is_some() || alarm.is_some()
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timer").field(&self.id).finish()
    }
}

#[derive(Default)]
pub(crate) struct Timers {
    waiting: DeadlineQueue<Box<dyn Alarm>>,
    /// Those that have a place in the queue, and can still be cancelled.
    due: BTreeMap<DeadlineKey, Box<dyn Alarm>>,
    /// The periodic ones that are not cancelled: each one's id, and its key now.
    periodic: BTreeMap<DeadlineKey, DeadlineKey>,
}

impl Timers {
    pub(crate) fn len(&self) -> usize {
        self.waiting.len() + self.due.len()
    }

    pub(crate) fn next_time(&self) -> Time {
        self.waiting.next_time()
    }

    /// The route of each timer that is not due.
    pub(crate) fn routes(&self) -> impl Iterator<Item = u32> {
        self.waiting.values().map(|alarm| alarm.route())
    }

    pub(crate) fn cancel_waiting(&mut self) -> Vec<Box<dyn Alarm>> {
        self.periodic.retain(|_, key| self.due.contains_key(key));
        std::iter::from_fn(|| self.waiting.pop_due(Time::NEVER)).map(|(_, alarm)| alarm).collect()
    }

    pub(crate) fn into_all(mut self) -> impl Iterator<Item = Box<dyn Alarm>> {
        self.cancel_waiting().into_iter().chain(self.due.into_values())
    }
}

impl Inbox {
    /// Gives up to `most` timers that are due their places in the queue.
    pub(crate) fn ring_timers(&mut self, now: Time, most: usize) {
        for (key, alarm) in std::iter::from_fn(|| self.timers.waiting.pop_due(now)).take(most) {
            self.timers.due.insert(key, alarm);
            self.batch.push(CONTROL, Control::Timer(key));
        }
    }
}

pub(crate) trait Alarm: Send {
    fn route(&self) -> u32;
    fn ring(self: Box<Self>, due: Time, consumer: &mut Consumer);
}

/// Where a timer's events go, and what they are traced to.
#[derive(Clone, Copy)]
struct Origin {
    route: u32,
    cause: Cause,
}

struct Once<E>(Origin, E);

impl<E: Send + 'static> Alarm for Once<E> {
    fn route(&self) -> u32 {
        self.0.route
    }

    fn ring(self: Box<Self>, due: Time, consumer: &mut Consumer) {
        consumer.deliver_now(self.0, self.1, due);
    }
}

struct Every<F> {
    origin: Origin,
    make: F,
    id: DeadlineKey,
    period: Duration,
}

impl<E: Send + 'static, F: FnMut() -> E + Send + 'static> Alarm for Every<F> {
    fn route(&self) -> u32 {
        self.origin.route
    }

    fn ring(mut self: Box<Self>, due: Time, consumer: &mut Consumer) {
        consumer.deliver_now(self.origin, (self.make)(), due);
        let shared = &consumer.cx.handle.shared;
        // Beats that were missed are skipped, and the next keeps to the first one's rhythm.
        let now = shared.gate.now();
        let into_period = (now - due).as_nanos() % self.period.as_nanos();
        let next = now + (self.period - Duration::from_nanos_u128(into_period));
        let mut inbox = shared.inbox.lock();
        let (timers, id) = (&mut inbox.timers, self.id);
        if timers.periodic.remove(&id).is_some() && shared.gate.stage() == Stage::Open {
            let key = timers.waiting.insert(next, self);
            timers.periodic.insert(id, key);
            consumer.cx.next_timer = timers.next_time();
        }
    }
}

impl Consumer {
    pub(crate) fn deliver_timer(&mut self, key: DeadlineKey) {
        let alarm = self.cx.handle.shared.inbox.lock().timers.due.remove(&key);
        if let Some(alarm) = alarm {
            alarm.ring(key.time(), self);
        }
    }

    fn deliver_now<E: Send + 'static>(&mut self, origin: Origin, event: E, due: Time) {
        let counters = &self.cx.counters[origin.route as usize];
        counters.direct.raise();
        let route = self.routes.typed(origin.route, counters);
        route.queue.events.push_front(event);
        route.deliver_noted(Some(due), origin.cause, &mut self.cx);
    }
}

impl DispatcherHandle {
    /// Posts `event` once `delay` has passed, and never earlier. Before start, the delay counts
    /// from start. Timers that are due at the same time keep the order in which they were set.
    ///
    /// It never blocks. A stop cancels the timers that are not due, and those that tree threads set
    /// during it. It is refused as [`post`](Self::post) is, or with as many timers set as the
    /// capacity and the headroom together.
    pub fn post_after<E: Send + 'static>(
        &self,
        event: E,
        delay: Duration,
    ) -> Result<Timer, Refused<E>> {
        self.set_timer::<E, _>(event, delay, false, |event, origin, _| {
            Box::new(Once(origin, event))
        })
    }

    /// Posts what `make` returns, every `period`, until it is cancelled. `make` runs on the
    /// dispatcher's thread. A dispatcher that falls behind skips beats instead of piling them up.
    ///
    /// It is refused as [`post_after`](Self::post_after) is, and for a period of zero.
    pub fn post_every<E: Send + 'static, F: FnMut() -> E + Send + 'static>(
        &self,
        period: Duration,
        make: F,
    ) -> Result<Timer, Refused<F>> {
        if period.is_zero() {
            return Err(self.shared.refuse::<E, _>(Reason::ZeroPeriod, make));
        }
        self.set_timer::<E, _>(make, period, true, |make, origin, id| {
            Box::new(Every { origin, make, id, period })
        })
    }

    fn set_timer<E: 'static, T>(
        &self,
        value: T,
        delay: Duration,
        periodic: bool,
        alarm: impl FnOnce(T, Origin, DeadlineKey) -> Box<dyn Alarm>,
    ) -> Result<Timer, Refused<T>> {
        let shared = &self.shared;
        let time = shared.gate.now() + delay;
        let mut inbox = shared.inbox.lock();
        let has_room = inbox.timers.len() < shared.settings.limits.ceiling();
        let route = shared.route_for::<E>(&mut inbox);
        let route = match route.and_then(|route| has_room.then_some(route).ok_or(Reason::Ceiling)) {
            Ok(route) => route,
            Err(reason) => {
                drop(inbox);
                return Err(shared.refuse::<E, _>(reason, value));
            }
        };
        let timers = &mut inbox.timers;
        let id = timers.waiting.reserve(time);
        let is_first = time < timers.next_time();
        if shared.gate.stage() == Stage::Open {
            let alarm = alarm(value, Origin { route, cause: Cause::current() }, id);
            timers.waiting.insert_reserved(id, alarm);
            timers.periodic.extend(periodic.then_some((id, id)));
            if is_first {
                shared.announce(inbox);
            }
        } else {
            drop(inbox);
        }
        Ok(Timer { shared: shared.clone(), id })
    }
}
