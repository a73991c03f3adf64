//! Which thread waits for which, in the whole process, so that a cycle can be broken.

use std::sync::Arc;

use crate::role::{Duty, Role, WorkerId};
use crate::runtime::Runtime;
use crate::signal::Signal;
use crate::sync::{Mutex, global};

/// A thread that others can wait for, together with the threads that have its `Rights`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    /// The thread that runs the hooks of the tree whose `Runtime` has this address.
    Runner(usize),
    /// One of an engine's threads.
    Worker(WorkerId),
}

impl Party {
    /// The thread that runs a tree's hooks.
    pub fn runner_of(runtime: &Arc<Runtime>) -> Party {
        Party::Runner(Arc::as_ptr(runtime).addr())
    }

    /// The calling thread, if any wait can depend on it.
    pub fn current() -> Option<Party> {
        Role::with(|role| match role.duty {
            Duty::Hooks | Duty::Drain => Some(Party::runner_of(&role.runtime)),
            Duty::Worker(worker) => Some(Party::Worker(worker)),
            Duty::Watchdog | Duty::Spawned => None,
        })?
    }
}

/// Whose progress a wait needs, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Needs {
    /// The wait is over, or a thread that is free or unknown to creel can end it.
    Nobody,
    /// The wait lasts while one of these is blocked.
    All(Vec<Party>),
    /// The wait lasts while all of these are blocked.
    Any(Vec<Party>),
}

impl Needs {
    fn parties(&self) -> &[Party] {
        match self {
            Needs::Nobody => &[],
            Needs::All(parties) | Needs::Any(parties) => parties,
        }
    }

    fn lasts(&self, is_blocked: impl FnMut(&Party) -> bool) -> bool {
        match self {
            Needs::Nobody => false,
            Needs::All(parties) => parties.iter().any(is_blocked),
            Needs::Any(parties) => parties.iter().all(is_blocked),
        }
    }
}

/// What a thread waits for.
pub struct Awaited {
    /// Words that follow "waiting for".
    pub what: String,
    /// Any blocked thread may call this, under no lock.
    pub needs: Box<dyn Fn() -> Needs + Send + Sync>,
}

impl std::fmt::Debug for Awaited {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.what)
    }
}

#[derive(Debug)]
struct Edge {
    from: Party,
    to: Awaited,
    /// Set for a wait for room, which breaks a cycle by exceeding the capacity when it is woken.
    room: Option<Arc<Signal>>,
}

global! {
    /// One edge for each blocked thread. Nothing is called under this lock.
    static EDGES: Mutex<Vec<Arc<Edge>>> = Mutex::new(Vec::new());
}

/// The record that the calling thread is blocked, until this is dropped.
#[derive(Debug)]
pub struct Blocked(Arc<Edge>);

impl Blocked {
    /// Records a wait for a result.
    pub fn for_result(party: Party, awaited: Awaited) -> Blocked {
        let blocked = Self::new(party, awaited, None);
        blocked.wake_waits_for_room();
        blocked
    }

    /// Wakes the waits for room that this wait depends on, since it may have closed their cycle.
    pub fn wake_waits_for_room(&self) {
        self.reach().iter().flat_map(|(edge, _)| &edge.room).for_each(|room| room.notify());
    }

    /// Records a wait for room, with the signal that `party` sleeps on.
    pub fn for_room(party: Party, awaited: Awaited, signal: Arc<Signal>) -> Blocked {
        Self::new(party, awaited, Some(signal))
    }

    fn new(from: Party, to: Awaited, room: Option<Arc<Signal>>) -> Blocked {
        let edge = Arc::new(Edge { from, to, room });
        EDGES.lock().push(edge.clone());
        Blocked(edge)
    }

    /// What `party` is blocked on, if anything.
    pub fn what(party: Party) -> Option<String> {
        EDGES.lock().iter().find(|edge| edge.from == party).map(|edge| edge.to.what.clone())
    }

    /// For a wait for a result: whether it is part of a cycle that no wait for room will break.
    /// For a wait for room: whether it is part of any cycle, or no worker is making room.
    pub fn is_stuck(&self) -> bool {
        let mut stuck = self.reach();
        let is_for_room = self.0.room.is_some();
        if is_for_room && stuck[0].1 == Needs::Any(Vec::new()) {
            return true;
        }
        // A thread whose edge is still there was blocked all the while that the needs were read.
        let edges = EDGES.lock().clone();
        stuck.retain(|(edge, _)| edges.iter().any(|other| Arc::ptr_eq(edge, other)));
        stuck.retain(|(edge, _)| is_for_room || edge.room.is_none());
        while let Some(free) = stuck.iter().position(|(_, needs)| {
            !needs.lasts(|party| stuck.iter().any(|(edge, _)| edge.from == *party))
        }) {
            stuck.swap_remove(free);
        }
        stuck.iter().any(|(edge, _)| Arc::ptr_eq(edge, &self.0))
            && stuck.iter().any(|(_, needs)| needs.parties().contains(&self.0.from))
    }

    /// This wait, and then those that it depends on, each with its needs.
    fn reach(&self) -> Vec<(Arc<Edge>, Needs)> {
        let mut others = EDGES.lock().clone();
        others.retain(|edge| !Arc::ptr_eq(edge, &self.0));
        let (mut reached, mut next) = (Vec::new(), vec![self.0.clone()]);
        while let Some(edge) = next.pop() {
            let needs = (edge.to.needs)();
            next.extend(others.extract_if(.., |other| needs.parties().contains(&other.from)));
            reached.push((edge, needs));
        }
        reached
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        EDGES.lock().retain(|edge| !Arc::ptr_eq(edge, &self.0));
    }
}
