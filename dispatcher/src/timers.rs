//! The timers that are set.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::time::Duration;

use creel_core::{Cause, DeadlineKey, DeadlineQueue, Time};

use crate::queue::Queue;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Once,
    Periodic,
}

/// One timer, with the event or the function that it holds.
pub(crate) struct Alarm<S: ?Sized = dyn Source> {
    pub(crate) route: u32,
    pub(crate) kind: Kind,
    pub(crate) cause: Cause,
    pub(crate) source: S,
}

pub(crate) trait Source: Send {
    /// Puts the event at the front of its lane. This may run user code.
    fn push_event(&mut self, queue: &mut Queue, route: u32);

    /// The type of the one event, for a timer that holds one.
    fn event_type(&self) -> Option<TypeId> {
        None
    }

    fn take_event(&mut self) -> Option<Box<dyn Any + Send>> {
        None
    }

    fn period(&self) -> Option<Duration> {
        None
    }
}

pub(crate) struct Once<E>(Option<E>);

impl<E> Once<E> {
    pub(crate) fn new(event: E) -> Self {
        Self(Some(event))
    }
}

impl<E: Send + 'static> Source for Once<E> {
    fn push_event(&mut self, queue: &mut Queue, route: u32) {
        queue.lane(route).push_front(self.0.take().expect("a timer of one event fires once"));
    }

    fn event_type(&self) -> Option<TypeId> {
        Some(TypeId::of::<E>())
    }

    fn take_event(&mut self) -> Option<Box<dyn Any + Send>> {
        Some(Box::new(self.0.take()?))
    }
}

pub(crate) struct Every<F> {
    pub(crate) make: F,
    pub(crate) period: Duration,
}

impl<E: Send + 'static, F: FnMut() -> E + Send> Source for Every<F> {
    fn push_event(&mut self, queue: &mut Queue, route: u32) {
        let event = (self.make)();
        queue.lane(route).push_front(event);
    }

    fn period(&self) -> Option<Duration> {
        Some(self.period)
    }
}

/// A timer's id is the key of its first deadline.
#[derive(Default)]
pub(crate) struct Timers {
    pub(crate) waiting: DeadlineQueue<Box<Alarm>>,
    /// Timers that have a place in the queue of events, and can still be cancelled.
    pub(crate) due: BTreeMap<DeadlineKey, Box<Alarm>>,
    /// Timers that a stop keeps from firing. They can be cancelled until they are handed over.
    pub(crate) stopped: BTreeMap<DeadlineKey, Box<Alarm>>,
    /// For each periodic timer that is not cancelled: its key now by its id, and the reverse.
    keys: BTreeMap<DeadlineKey, DeadlineKey>,
    ids: BTreeMap<DeadlineKey, DeadlineKey>,
}

impl Timers {
    pub(crate) fn len(&self) -> usize {
        self.waiting.len() + self.due.len() + self.stopped.len()
    }

    pub(crate) fn is_set(&self, id: DeadlineKey) -> bool {
        self.keys.contains_key(&id)
            || self.waiting.contains(id)
            || self.due.contains_key(&id)
            || self.stopped.contains_key(&id)
    }

    pub(crate) fn insert(&mut self, id: DeadlineKey, key: DeadlineKey, alarm: Box<Alarm>) {
        if alarm.kind == Kind::Periodic {
            self.keys.insert(id, key);
            self.ids.insert(key, id);
        }
        self.waiting.insert_reserved(key, alarm);
    }

    /// Returns the timer's key now, whether the timer was set, and what to drop outside the lock.
    pub(crate) fn cancel(&mut self, id: DeadlineKey) -> (DeadlineKey, bool, Option<Box<Alarm>>) {
        let periodic = self.keys.remove(&id).inspect(|key| _ = self.ids.remove(key));
        let key = periodic.unwrap_or(id);
        let alarm = self.waiting.remove(key).or_else(|| self.due.remove(&key));
        let alarm = alarm.or_else(|| self.stopped.remove(&key));
        (key, periodic.is_some() || alarm.is_some(), alarm)
    }

    /// Ends the beat that had this key. Returns the periodic timer's id, unless it was cancelled.
    pub(crate) fn end_beat(&mut self, key: DeadlineKey) -> Option<DeadlineKey> {
        self.ids.remove(&key).inspect(|id| _ = self.keys.remove(id))
    }

    /// Takes out the timers that are not due.
    pub(crate) fn take_waiting(&mut self) -> Vec<(DeadlineKey, Box<Alarm>)> {
        let taken: Vec<_> = std::iter::from_fn(|| self.waiting.pop_due(Time::NEVER)).collect();
        taken.iter().for_each(|(key, _)| _ = self.end_beat(*key));
        taken
    }
}
