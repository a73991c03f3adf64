//! The work that flows between a tree's engines, and the test's own counts of it.

use std::hash::{Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use creel::Stats;

use crate::case::{Case, Tracked};
use crate::plan::{Kind, Site};

/// An event or a task. Handling it sends others on, until its hops are used up.
#[derive(Debug)]
pub(crate) struct Item {
    pub(crate) hops: u8,
    _tracked: Tracked,
}

#[derive(Debug)]
pub(crate) struct Key(usize, Tracked);

impl Key {
    /// There are few, so that they meet.
    pub(crate) fn any(case: &Arc<Case>) -> Self {
        Self(case.pick(3), case.track(Site::DropKey))
    }

    /// Lends the key, and drops it after a panic and not during one.
    pub(crate) fn lend<T>(self, borrow: impl FnOnce(&Self) -> T) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| drop(borrow(&self))));
        let case = self.1.case().clone();
        case.catch(|| drop(self));
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.1.case().pass(Site::KeyHash);
        self.0.hash(hasher);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.1.case().pass(Site::KeyEq);
        self.0 == other.0
    }
}

impl Eq for Key {}

impl Clone for Key {
    fn clone(&self) -> Self {
        self.1.case().pass(Site::KeyClone);
        Self(self.0, self.1.case().track(Site::DropKey))
    }
}

/// What the test has seen of one engine's work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) accepted: u64,
    pub(crate) finished: u64,
    /// `None` without a merge function.
    pub(crate) merged: Option<u64>,
    pub(crate) cancelled: u64,
    pub(crate) reported: u64,
    /// Calls that panicked, before or after they took effect.
    pub(crate) unsure: u64,
    /// Jobs without a callback, whose end the test does not see.
    pub(crate) unwatched: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<Mutex<Counts>>);

impl Tally {
    pub(crate) fn add(&self, count: impl FnOnce(&mut Counts) -> &mut u64) {
        *count(&mut self.0.lock().unwrap()) += 1;
    }

    pub(crate) fn get(&self) -> Counts {
        *self.0.lock().unwrap()
    }

    /// Counts a submission, and then drops what was refused.
    pub(crate) fn submitted<T, E>(&self, outcome: Result<T, E>) -> Option<T> {
        outcome.inspect(|_| self.add(|counts| &mut counts.accepted)).ok()
    }
}

/// The way into one engine.
pub(crate) struct Port {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) tally: Tally,
    /// Makes one random call, with work that has this many hops left.
    pub(crate) send: Box<dyn Fn(u8) + Send + Sync>,
    pub(crate) stats: Box<dyn Fn() -> Vec<Stats> + Send + Sync>,
}

impl Case {
    /// Sends work to a random engine.
    pub(crate) fn send(&self, hops: u8) {
        let ports = self.record().ports.clone();
        let Some(port) = ports.get(self.pick(ports.len().max(1))) else { return };
        if self.catch(|| (port.send)(hops)).is_none() {
            port.tally.add(|counts| &mut counts.unsure);
        }
    }

    pub(crate) fn send_on(&self, hops: u8) {
        hops.checked_sub(1).into_iter().for_each(|left| self.send(left));
    }

    pub(crate) fn item(self: &Arc<Self>, site: Site, hops: u8) -> Item {
        Item { hops, _tracked: self.track(site) }
    }

    /// A delay or a timeout that a run outlasts as often as not.
    pub(crate) fn moment(&self) -> Duration {
        Duration::from_micros([0, 100, 2000][self.pick(3)])
    }

    /// How long a submission waits for room; `None` for the `try_` form.
    pub(crate) fn patience(&self) -> Option<Duration> {
        [None, Some(self.moment()), Some(Duration::MAX), Some(Duration::MAX)][self.pick(4)]
    }

    /// The errors that are part of the work, and no fault: they lead to retries and to callbacks.
    pub(crate) fn fail_at_times(self: &Arc<Self>) -> anyhow::Result<()> {
        if self.one_in(3) { Err(self.error("a routine failure".to_owned())) } else { Ok(()) }
    }
}
