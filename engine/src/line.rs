//! The submitters that wait for room in one engine.

use std::collections::BTreeMap;

use creel_core::DropGuard;
use creel_core::sync::Ordering::SeqCst;
use creel_core::sync::{AtomicUsize, Mutex};

/// Room is kept for the first in the line, so that a batch gets in among a flood of single items.
#[derive(Default)]
pub(crate) struct Line {
    /// By the order of their coming. Guards are dropped outside this lock.
    waiters: Mutex<BTreeMap<u64, Waiter>>,
    pub(crate) len: AtomicUsize,
    /// The room that the first waiter needs.
    pub(crate) reserved: AtomicUsize,
}

struct Waiter {
    needs: usize,
    guards: Vec<DropGuard>,
}

/// A place in the line, until this is dropped.
pub(crate) struct Place<'a>(&'a Line, u64);

impl Line {
    /// Joins the line, to wait for room for so many items.
    pub(crate) fn join(&self, needs: usize) -> Place<'_> {
        let mut waiters = self.waiters.lock();
        let number = waiters.last_key_value().map_or(0, |(last, _)| last + 1);
        waiters.insert(number, Waiter { needs, guards: Vec::new() });
        self.publish(&waiters);
        Place(self, number)
    }

    fn publish(&self, waiters: &BTreeMap<u64, Waiter>) {
        self.len.store(waiters.len(), SeqCst);
        self.reserved.store(waiters.values().next().map_or(0, |first| first.needs), SeqCst);
    }

    /// Keeps `guard` until all who are in the line now have left it.
    pub(crate) fn keep_for_waiters(&self, guard: &DropGuard) {
        self.waiters.lock().values_mut().for_each(|waiter| waiter.guards.push(guard.clone()));
    }
}

impl Place<'_> {
    pub(crate) fn is_first(&self) -> bool {
        self.0.waiters.lock().keys().next() == Some(&self.1)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut waiters = self.0.waiters.lock();
        let own = waiters.remove(&self.1);
        self.0.publish(&waiters);
        drop((waiters, own));
    }
}
