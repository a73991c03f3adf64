//! Which thread waits for which, in the whole process, so that a cycle can be broken.

use std::sync::Arc;

use derive_where::derive_where;

use crate::owner::Party;
use crate::role::Role;
use crate::runtime::Runtime;
use crate::sync::{Mutex, global};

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
#[derive_where(Debug)]
#[derive_where(skip_inner)]
pub struct Awaited {
    /// Words that follow "waiting for".
    pub what: String,
    /// Any blocked thread may call this, under no lock.
    pub needs: Box<dyn Fn() -> Needs + Send + Sync>,
}

/// The kinds of waits, in the order in which they give way. Of the waits in a cycle, one of the
/// earliest kind ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitKind {
    /// For room, which ends by going over capacity.
    Room,
    /// For an engine's result, which ends with an error.
    Result,
    /// For a tree's operation, which ends with an error.
    Operation,
    /// For a thread's end, which cannot be cut short.
    Join,
}

struct Edge {
    from: Party,
    /// See [`simulation_of`].
    simulation: Option<usize>,
    to: Awaited,
    kind: WaitKind,
    /// Makes the thread ask [`Blocked::is_stuck`] again.
    wake: Box<dyn Fn() + Send + Sync>,
}

/// Tells simulations apart. A wake-up from outside would change the run that a seed stands for.
fn simulation_of(runtime: &Arc<Runtime>) -> Option<usize> {
    runtime.simulator().map(|_| Arc::as_ptr(runtime).addr())
}

global! {
    /// One edge for each blocked thread. Nothing is called under this lock.
    static EDGES: Mutex<Vec<Arc<Edge>>> = Mutex::new(Vec::new());
}

/// The record that the calling thread is blocked, until this is dropped.
#[derive_where(Debug)]
#[derive_where(skip_inner)]
pub struct Blocked(Arc<Edge>);

impl Blocked {
    /// Records a wait. That may close a cycle, so the waits that would give way first are woken.
    pub fn new(
        from: Party,
        kind: WaitKind,
        to: Awaited,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Blocked {
        let simulation = Role::with(|role| simulation_of(&role.runtime)).flatten();
        let blocked = Blocked(Arc::new(Edge { from, simulation, to, kind, wake: Box::new(wake) }));
        EDGES.lock().push(blocked.0.clone());
        if kind > WaitKind::Room {
            let reached = blocked.reach();
            reached.iter().filter(|(edge, _)| edge.kind < kind).for_each(|(edge, _)| (edge.wake)());
        }
        blocked
    }

    /// Wakes every wait that a change in this tree may concern.
    pub fn wake_all(runtime: Option<&Arc<Runtime>>) {
        let (edges, simulation) = (EDGES.lock().clone(), runtime.and_then(simulation_of));
        edges.iter().filter(|edge| edge.simulation == simulation).for_each(|edge| (edge.wake)());
    }

    /// What `party` is blocked on, if anything.
    pub fn what(party: Party) -> Option<String> {
        EDGES.lock().iter().find(|edge| edge.from == party).map(|edge| edge.to.what.clone())
    }

    /// Whether the wait is for something that no thread is working on.
    pub fn is_in_vain(&self) -> bool {
        (self.0.to.needs)() == Needs::Any(Vec::new())
    }

    /// Whether the wait is part of a cycle that no wait of an earlier kind will break.
    pub fn is_stuck(&self) -> bool {
        let mut stuck = self.reach();
        // A thread whose edge is still there was blocked all the while that the needs were read.
        let edges = EDGES.lock().clone();
        stuck.retain(|(edge, _)| edges.iter().any(|other| Arc::ptr_eq(edge, other)));
        stuck.retain(|(edge, _)| edge.kind >= self.0.kind);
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
