//! What the nodes of one tree share, and the requests that change its agenda.

use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Mutex;
use creel_core::sync::thread::JoinHandle;
use creel_core::{
    Awaited, Blocked, Duty, Needs, Party, Role, Runtime, Signal, WaitError, log_error, storable,
    wait_until,
};

use crate::agenda::{Agenda, Step};
use crate::error::{Failure, Phase, ServiceError};
use crate::node::{Life, Node, Origin, Requests};

pub(crate) struct Tree {
    pub(crate) runtime: Arc<Runtime>,
    /// The root's name, which the threads are named after.
    name: String,
    /// Guards the shape of the tree and every change of state. No user code runs under it, and no
    /// engine's lock is taken.
    pub(crate) agenda: Mutex<Agenda>,
    /// Notified when an operation ends.
    pub(crate) changed: Signal,
    /// Never taken under `agenda`.
    pub(crate) threads: Mutex<TreeThreads>,
    /// Held while the threads are joined, so that a second waiter waits for that too.
    joining: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct TreeThreads {
    pub(crate) are_spawned: bool,
    pub(crate) watchdog: Option<JoinHandle<()>>,
    pub(crate) runner: Option<JoinHandle<()>>,
}

/// A service with its tree.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) tree: Arc<Tree>,
    pub(crate) node: Arc<Node>,
}

impl Member {
    pub(crate) fn relative(&self, node: Arc<Node>) -> Member {
        Member { tree: self.tree.clone(), node }
    }
}

/// How a stop is asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct StopRequest {
    /// The caller will wait, and take the subtree's failure.
    pub(crate) waits: bool,
    /// The engines start no more work, and running jobs are interrupted.
    pub(crate) now: bool,
    /// The service leaves its parent afterwards.
    pub(crate) leaves: bool,
}

impl Tree {
    pub(crate) fn new(name: &str, runtime: Arc<Runtime>) -> Arc<Tree> {
        let (agenda, changed, threads, joining) = Default::default();
        Arc::new(Tree { runtime, name: name.to_owned(), agenda, changed, threads, joining })
    }

    pub(crate) fn thread_name(&self, duty: &str) -> String {
        format!("{}:{duty}", self.name)
    }

    /// Whether the calling thread is one of this tree's threads.
    pub(crate) fn is_current(&self) -> bool {
        Role::is_in(&self.runtime)
    }

    /// Waits until `reached` holds for the agenda; then, if the tree has finished, for its threads.
    pub(crate) fn wait(
        &self,
        timeout: Duration,
        mut reached: impl FnMut(&Agenda) -> bool,
    ) -> Result<(), WaitError> {
        if self.is_current() {
            return Err(WaitError::Deadlock);
        }
        let finished = wait_until(Some(&self.runtime), &self.changed, timeout, || {
            let agenda = self.agenda.lock();
            reached(&agenda).then_some(agenda.finished)
        })?;
        if finished {
            let _joining = self.joining.lock();
            // The watchdog first, because it may be replacing the runner.
            let watchdog = self.threads.lock().watchdog.take();
            watchdog.map(JoinHandle::join);
            let runner = self.threads.lock().runner.take();
            runner.map(JoinHandle::join);
        }
        Ok(())
    }

    /// Waits for an operation to end. A thread of another tree may be what that operation waits for.
    pub(crate) fn wait_for_operation(self: &Arc<Self>, operation: u64) -> Result<(), WaitError> {
        let blocked = Party::current().filter(|_| !self.is_current()).map(|party| {
            let tree = self.clone();
            let needs = move || match tree.agenda.lock().done >= operation {
                true => Needs::Nobody,
                false => Needs::All(vec![Party::runner_of(&tree.runtime)]),
            };
            let what = format!("the hooks of `{}`", self.name);
            Blocked::for_result(party, Awaited { what, needs: Box::new(needs) })
        });
        if blocked.as_ref().is_some_and(Blocked::is_stuck) {
            return Err(WaitError::Deadlock);
        }
        self.wait(Duration::MAX, |agenda| agenda.done >= operation)
    }

    pub(crate) fn request_stop(&self, node: &Arc<Node>, request: StopRequest) {
        let mut agenda = self.agenda.lock();
        node.record.lock().caller_takes_failure |= request.waits && !node.is_stopping();
        if node.is_root() {
            let by_worker = matches!(Role::duty(), Some(Duty::Worker(_))) && self.is_current();
            let nobody_else_asked = agenda.start_goes_on || !node.is_stopping();
            agenda.start_goes_on = by_worker && !request.now && nobody_else_asked;
        }
        agenda.request_stop(node, request.leaves);
        if request.now {
            node.walk(&mut |_, record| record.engine().iter().for_each(|own| own.interrupt()));
        }
    }

    /// Adds a child. Returns the operation that brings it up, if it needs one.
    pub(crate) fn add_child(
        &self,
        parent: &Arc<Node>,
        child: &Arc<Node>,
        origin: Origin,
    ) -> Result<Option<u64>, ServiceError> {
        let mut agenda = self.agenda.lock();
        // A stop that lands in the middle of `init` or `start` must not make that hook fail.
        let by_own_hook = self.is_current()
            && agenda.running.as_ref().is_some_and(|step| {
                Arc::ptr_eq(&step.node, parent) && matches!(step.phase, Phase::Init | Phase::Start)
            });
        if parent.is_stopping() && !by_own_hook {
            return Err(ServiceError::Stopping { path: parent.path() });
        }
        parent.record.lock().extras().children.add(child)?;
        if let Some(operation) = parent.stopped_by() {
            child.mark_stopping(operation, parent.budget().as_ref(), self.runtime.deadline_now());
        }
        let is_late = parent.record.lock().life >= Life::Inited && !parent.is_stopping();
        let mut record = child.record.lock();
        (record.origin, record.caller_takes_failure) = (origin, is_late && !self.is_current());
        Ok(is_late.then(|| agenda.issue(child, Step::BringUpLateChild)))
    }
}

impl Requests for Tree {
    fn fail(&self, node: &Arc<Node>, phase: Phase, cause: anyhow::Error) {
        let failure = Failure::new(node.path(), phase, storable(cause));
        let mut agenda = self.agenda.lock();
        if node.record.lock().life != Life::Ended {
            agenda.fail(node, &failure);
        }
        drop(agenda);
        log_error!("{failure}");
    }

    fn stop(&self, node: &Arc<Node>) {
        self.request_stop(node, StopRequest::default());
    }
}
