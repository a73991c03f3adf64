//! Which engine waits for which, in the whole process, so that a cycle can be broken.

use std::sync::Arc;

use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, Mutex, global};
use crate::{Gate, Role, Signal};

/// One blocked worker. There are at most as many as there are threads.
struct Edge {
    from: Arc<Gate>,
    to: Arc<Gate>,
    /// It waits for room, so it can be let in over capacity. A wait for a result cannot.
    for_room: bool,
    /// It waits for a result, and has not been notified since it last looked. Without this, a worker
    /// that has its answer and is not awake yet would seem to be part of a deadlock.
    stuck: Arc<AtomicBool>,
}

global! {
    /// Nothing is called under it.
    static EDGES: Mutex<Vec<Arc<Edge>>> = Mutex::new(Vec::new());
}

/// The record that the calling worker is blocked, until it is dropped.
pub(crate) struct Blocked(Arc<Edge>);

impl Blocked {
    /// `None` on a thread that is no worker: no engine can be waiting for that.
    pub(crate) fn on(to: &Arc<Gate>, for_room: bool) -> Option<Blocked> {
        let from = Role::with(|_, role| match role {
            Role::Worker(gate) => Some(gate.clone()),
            _ => None,
        })??;
        let edge = Arc::new(Edge { from, to: to.clone(), for_room, stuck: Arc::default() });
        EDGES.lock().push(edge.clone());
        Some(Blocked(edge))
    }

    /// Whether the engine waited for is itself waiting for the caller's.
    pub(crate) fn closes_cycle(&self) -> bool {
        self.leads_back(|_| true)
    }

    /// If this wait closes a cycle, wakes those who could break it by going over capacity.
    pub(crate) fn wake_submitters(&self) {
        if self.closes_cycle() {
            let edges = EDGES.lock().clone();
            edges.iter().filter(|edge| edge.for_room).for_each(|edge| edge.to.changed.notify());
        }
    }

    /// Whether there is a cycle of waits for results. The caller has looked for its own in vain,
    /// after `signal` was at `epoch`.
    pub(crate) fn is_deadlock(&self, signal: &Signal, epoch: u64) -> bool {
        signal.flag_silence(epoch, &self.0.stuck);
        self.0.stuck.load(SeqCst) && self.leads_back(|edge| edge.stuck.load(SeqCst))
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
