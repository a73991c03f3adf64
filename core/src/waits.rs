//! Which engine waits for which, in the whole process, so that a cycle can be broken.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Gate, Role};

/// One blocked worker. There are at most as many as there are threads.
struct Edge {
    from: Arc<Gate>,
    to: Arc<Gate>,
    /// It waits for room, so it can be let in over capacity. A wait for a result cannot.
    for_room: bool,
}

/// Nothing is called under it.
static EDGES: Mutex<Vec<Arc<Edge>>> = Mutex::new(Vec::new());

/// The record that the calling worker is blocked, until it is dropped.
pub(crate) struct Blocked(Arc<Edge>);

impl Blocked {
    /// `None` on a thread that is no worker: no engine can be waiting for that.
    pub(crate) fn on(to: &Arc<Gate>, for_room: bool) -> Option<Blocked> {
        let from = Role::with(|_, role| match role {
            Role::Worker(gate) => Some(gate.clone()),
            _ => None,
        })??;
        let edge = Arc::new(Edge { from, to: to.clone(), for_room });
        EDGES.lock().push(edge.clone());
        Some(Blocked(edge))
    }

    /// Whether the engine waited for is itself waiting for the caller's.
    pub(crate) fn closes_cycle(&self) -> bool {
        self.leads_back(|_| true)
    }

    /// Whether there is a cycle that letting somebody in over capacity cannot break. Those whom it
    /// would help are woken, to find that out.
    pub(crate) fn is_deadlock(&self) -> bool {
        if self.closes_cycle() {
            let edges = EDGES.lock().clone();
            edges.iter().filter(|edge| edge.for_room).for_each(|edge| edge.to.changed.notify());
        }
        self.leads_back(|edge| !edge.for_room)
    }

    fn leads_back(&self, follow: impl Fn(&Edge) -> bool) -> bool {
        let edges = EDGES.lock();
        let mut unseen: Vec<_> = edges.iter().filter(|edge| follow(edge)).collect();
        let mut reached = vec![&self.0.to];
        while let Some(gate) = reached.pop() {
            if Arc::ptr_eq(gate, &self.0.from) {
                return true;
            }
            let onward = unseen.extract_if(.., |edge| Arc::ptr_eq(&edge.from, gate));
            reached.extend(onward.map(|edge| &edge.to));
        }
        false
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        EDGES.lock().retain(|edge| !Arc::ptr_eq(edge, &self.0));
    }
}
