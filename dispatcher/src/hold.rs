//! Events that wait for the successor of a supervised service.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use creel_core::{Cause, DropGuard, Owner};

/// Names the hold of one supervisor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HoldKey(usize);

impl HoldKey {
    /// The hold keeps the supervisor's memory, so its address names nothing else meanwhile.
    pub(crate) fn of(supervisor: &Arc<dyn Owner>) -> Self {
        Self(Arc::as_ptr(supervisor).addr())
    }
}

pub(crate) struct HeldEvent {
    /// Its place among all events that have ever been held.
    number: u64,
    pub(crate) route: u32,
    pub(crate) event: Box<dyn Any + Send>,
    pub(crate) cause: Cause,
}

pub(crate) struct Hold {
    pub(crate) supervisor: Weak<dyn Owner>,
    /// Changes with each failure of a child, which voids a release that is still in the queue.
    pub(crate) epoch: u64,
    events: VecDeque<HeldEvent>,
}

#[derive(Default)]
pub(crate) struct Holds {
    pub(crate) all: BTreeMap<HoldKey, Hold>,
    epochs: u64,
    /// How many events have ever been held, and how many are now.
    pub(crate) ever_held: u64,
    pub(crate) len: usize,
    /// Each is kept until so many of the first events that were ever held have been let go.
    guards: Vec<(u64, DropGuard)>,
}

impl Holds {
    /// A child of this supervisor has failed.
    pub(crate) fn open(&mut self, supervisor: &Arc<dyn Owner>) -> HoldKey {
        let (key, supervisor) = (HoldKey::of(supervisor), Arc::downgrade(supervisor));
        self.epochs += 1;
        let new = Hold { supervisor, epoch: 0, events: VecDeque::new() };
        self.all.entry(key).or_insert(new).epoch = self.epochs;
        key
    }

    /// Merges the hold `from` into that of `supervisor`, whose key this returns. `None` if it is not open.
    pub(crate) fn pass(&mut self, from: HoldKey, supervisor: &Arc<dyn Owner>) -> Option<HoldKey> {
        let passed = self.all.remove(&from)?.events;
        let key = self.open(supervisor);
        let events = &mut self.all.get_mut(&key)?.events;
        events.extend(passed);
        events.make_contiguous().sort_by_key(|event| event.number);
        Some(key)
    }

    pub(crate) fn push(
        &mut self,
        key: HoldKey,
        route: u32,
        event: Box<dyn Any + Send>,
        cause: Cause,
    ) {
        let hold = self.all.get_mut(&key).expect("a route names a hold that is open");
        hold.events.push_back(HeldEvent { number: self.ever_held, route, event, cause });
        (self.ever_held, self.len) = (self.ever_held + 1, self.len + 1);
    }

    pub(crate) fn pop(&mut self, key: HoldKey) -> Option<HeldEvent> {
        self.all.get_mut(&key)?.events.pop_front().inspect(|_| self.len -= 1)
    }

    /// The holds that still have one of the first `count` events that were ever held.
    pub(crate) fn with_any_of_first(&self, count: u64) -> impl Iterator<Item = &Hold> {
        self.all
            .values()
            .filter(move |hold| hold.events.front().is_some_and(|first| first.number < count))
    }

    /// Keeps `guard` until the events that are held now have been let go.
    pub(crate) fn keep_for_events(&mut self, guard: DropGuard) {
        self.guards.push((self.ever_held, guard));
    }

    /// The guards whose events have been let go, to be dropped outside the inbox's lock.
    pub(crate) fn take_spent_guards(&mut self) -> Vec<(u64, DropGuard)> {
        let is_spent =
            |&(count, _): &(u64, DropGuard)| self.with_any_of_first(count).next().is_none();
        let spent = self.guards.partition_point(is_spent);
        self.guards.drain(..spent).collect()
    }

    /// Takes all events out, in order.
    pub(crate) fn take_events(&mut self) -> Vec<HeldEvent> {
        let mut events: Vec<_> =
            self.all.values_mut().flat_map(|hold| hold.events.drain(..)).collect();
        events.sort_unstable_by_key(|event| event.number);
        self.len = 0;
        events
    }
}
