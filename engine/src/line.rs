//! The submitters that wait for room in one engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use creel_core::sync::Ordering::SeqCst;
use creel_core::sync::{AtomicUsize, Mutex};
use creel_core::{DropGuard, Signal};

/// Room is kept for the first in the line, so that a batch gets in among a flood of single items.
#[derive(Default)]
pub(crate) struct Line {
    /// Guards are dropped, and tasks are woken, outside this lock.
    members: Mutex<Members>,
    pub(crate) len: AtomicUsize,
    /// The room that the first member needs.
    pub(crate) reserved: AtomicUsize,
}

#[derive(Default)]
struct Members {
    /// By a number that gives the order of their coming.
    all: BTreeMap<u64, Member>,
    /// The lane and the number of each task. Tasks in one lane wait for the same room.
    tasks: BTreeSet<(u64, u64)>,
}

struct Member {
    needs: usize,
    guards: Vec<DropGuard>,
    turn: Arc<Signal>,
}

impl Members {
    fn leader_of(&self, lane: u64) -> Option<u64> {
        self.tasks.range((lane, 0)..=(lane, u64::MAX)).next().map(|&(_, number)| number)
    }
}

/// A place in the line, until this is dropped.
pub(crate) struct Place<'a> {
    line: &'a Line,
    number: u64,
    lane: Option<u64>,
    /// Notified when the place may have come to lead its lane.
    pub(crate) turn: Arc<Signal>,
    /// What the members that look for room watch.
    changed: &'a Signal,
}

impl Line {
    /// Joins the line, to wait for room for so many items.
    pub(crate) fn join<'a>(
        &'a self,
        needs: usize,
        lane: Option<u64>,
        changed: &'a Signal,
    ) -> Place<'a> {
        let (turn, mut members) = (Arc::<Signal>::default(), self.members.lock());
        let number = members.all.last_key_value().map_or(0, |(last, _)| last + 1);
        members.all.insert(number, Member { needs, guards: Vec::new(), turn: turn.clone() });
        members.tasks.extend(lane.map(|lane| (lane, number)));
        self.publish(&members);
        Place { line: self, number, lane, turn, changed }
    }

    fn publish(&self, Members { all, .. }: &Members) {
        self.len.store(all.len(), SeqCst);
        self.reserved.store(all.values().next().map_or(0, |first| first.needs), SeqCst);
    }

    /// Keeps `guard` until all who are in the line now have left it.
    pub(crate) fn keep_for_waiters(&self, guard: &DropGuard) {
        self.members.lock().all.values_mut().for_each(|member| member.guards.push(guard.clone()));
    }
}

impl Place<'_> {
    pub(crate) fn is_first(&self) -> bool {
        self.line.members.lock().all.keys().next() == Some(&self.number)
    }

    pub(crate) fn leads_lane(&self) -> bool {
        self.lane.is_none_or(|lane| self.line.members.lock().leader_of(lane) == Some(self.number))
    }
}

impl Drop for Place<'_> {
    /// Passes on the turn, and the room that was kept for this place.
    fn drop(&mut self) {
        let mut members = self.line.members.lock();
        let was_first = members.all.keys().next() == Some(&self.number);
        let led = self.lane.filter(|&lane| members.leader_of(lane) == Some(self.number));
        let _own = members.all.remove(&self.number);
        self.lane.map(|lane| members.tasks.remove(&(lane, self.number)));
        let next = led
            .and_then(|lane| members.leader_of(lane))
            .map(|next| members.all[&next].turn.clone());
        self.line.publish(&members);
        drop(members);
        next.inspect(|turn| turn.notify());
        if was_first {
            self.changed.notify();
        }
    }
}
