//! What the nodes of one tree share, and the requests that change its agenda.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use creel_core::sync::thread::JoinHandle;
use creel_core::sync::{DeferringMutex, Mutex};
use creel_core::{
    Awaited, Blocked, Duty, Needs, Party, Role, Runtime, Signal, WaitError, WaitKind,
};
use creel_core::{Facts, Waiter, block, log_error, prune_before_growing, storable, wait_for};

use crate::agenda::{Agenda, StopRequest};
use crate::error::{Failure, Phase, ServiceError};
use crate::node::{Life, Node, Origin, Requests};
use crate::step::Step;
use crate::tenancies;

pub(crate) struct Tree {
    pub(crate) runtime: Arc<Runtime>,
    /// The root's name, which the threads are named after.
    name: String,
    /// Guards the shape of the tree and every change of state. No user code runs under it, and of
    /// the engines' locks only a dispatcher's inbox is taken.
    pub(crate) agenda: DeferringMutex<Agenda>,
    /// Notified when an operation ends, and when a stop or a reload is requested.
    pub(crate) changed: Signal,
    /// The services that a probe, a reload or the admin page has to look at, so that none walks the
    /// whole tree: engines, supervisors, observers, reloaders and those with checks.
    notable: Mutex<Vec<Weak<Node>>>,
    /// Taken before `agenda`.
    pub(crate) threads: Mutex<TreeThreads>,
    /// Held while the threads are joined, so that a second waiter waits for that too.
    joining: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct TreeThreads {
    pub(crate) are_spawned: bool,
    pub(crate) watchdog: Option<JoinHandle<()>>,
    /// By number. A runner that is stuck is taken out.
    pub(crate) runners: BTreeMap<u64, JoinHandle<()>>,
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

    /// Those of `Tree::notable` that are this service or below it.
    pub(crate) fn notable(&self) -> Vec<Arc<Node>> {
        self.tree.notable_within(&self.node)
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} [{}]", self.node.path(), self.node.state())
    }
}

impl Tree {
    pub(crate) fn new(name: &str, runtime: Arc<Runtime>) -> Arc<Tree> {
        let (agenda, changed, notable, threads, joining) = Default::default();
        let name = name.to_owned();
        Arc::new(Tree { runtime, name, agenda, changed, notable, threads, joining })
    }

    /// Adds a service to `notable`, unless it is there.
    pub(crate) fn take_note_of(&self, node: &Arc<Node>) {
        if !std::mem::replace(&mut node.record.lock().extras().is_notable, true) {
            let mut notable = self.notable.lock();
            prune_before_growing(&mut notable, |other| other.strong_count() > 0);
            notable.push(Arc::downgrade(node));
        }
    }

    pub(crate) fn notable_within(&self, top: &Arc<Node>) -> Vec<Arc<Node>> {
        let all: Vec<_> = self.notable.lock().iter().filter_map(Weak::upgrade).collect();
        all.into_iter().filter(|node| node.is_within(top)).collect()
    }

    pub(crate) fn thread_name(&self, duty: &str) -> String {
        format!("{}:{duty}", self.name)
    }

    /// Whether the calling thread is one of this tree's threads.
    pub(crate) fn is_current(&self) -> bool {
        Role::is_in(&self.runtime)
    }

    /// The service whose code the calling thread is running, if that is in the tree of `node`.
    pub(crate) fn caller(node: &Node) -> Option<Arc<Node>> {
        tenancies::node_of(Role::service()?, node)
    }

    /// Whether the calling thread waits for what it asks of this subtree. Hooks and callbacks do not,
    /// and a thread that stops with the subtree cannot.
    pub(crate) fn caller_waits_for(&self, top: &Arc<Node>) -> bool {
        let Some(caller) = Tree::caller(top) else { return !self.is_current() };
        let stops_with_it =
            caller.is_within(top) || (top.is_stopping() && caller.stopped_by() == top.stopped_by());
        matches!(Role::duty(), Some(Duty::Spawned(_))) && !stops_with_it
    }

    /// Waits until the operation that `operation` names has ended; then, if the tree has finished, a thread
    /// waits for its threads.
    pub(crate) async fn wait(
        self: &Arc<Self>,
        waiter: Waiter,
        operation: impl Fn() -> Option<u64> + Clone + Send + Sync + 'static,
    ) -> Result<(), ServiceError> {
        let blocked = waiter.party().map(|party| {
            let (tree, woken, operation) = (self.clone(), self.clone(), operation.clone());
            let needs =
                Box::new(move || operation().map_or(Needs::Nobody, |number| tree.needs(number)));
            let awaited = Awaited { what: format!("the hooks of `{}`", self.name), needs };
            Blocked::new(party, WaitKind::Operation, awaited, move || woken.changed.notify())
        });
        // A tenancy may count as idle, now that its engine's thread is blocked.
        blocked.iter().for_each(|_| self.runtime.runner.notify());
        let waited = wait_for("hooks", Some(&self.runtime), &self.changed, waiter, || {
            let agenda = self.agenda.lock();
            let finished = operation()
                .filter(|&number| agenda.operations.is_done(number))
                .map(|_| agenda.finished);
            drop(agenda);
            finished
                .map(Ok)
                .or_else(|| blocked.as_ref()?.is_stuck().then_some(Err(WaitError::Deadlock)))
        });
        let waited = waited.await.flatten();
        match (waited, Role::service()) {
            (Ok(true), _) if !self.is_current() && waiter != Waiter::Task => self.join_threads(),
            (Ok(_), _) => {}
            (Err(WaitError::Deadlock), Some(caller))
                if self.is_current() && caller.is_stopping() =>
            {
                return Err(ServiceError::Stopping { path: self.name.clone() });
            }
            (Err(error), _) => return Err(error.into()),
        }
        Ok(())
    }

    pub(crate) fn wait_for_operation(self: &Arc<Self>, number: u64) -> Result<(), ServiceError> {
        block(self.wait(Waiter::THREAD, move || Some(number)))
    }

    /// The threads that have to go on before an operation can end.
    fn needs(&self, number: u64) -> Needs {
        let agenda = self.agenda.lock();
        let (mut parties, mut stops) = (Vec::new(), Vec::new());
        for number in agenda.operations.with_earlier(number) {
            parties.push(Party::runner(&self.runtime, number));
            let top = agenda.operations.find(number).map(|operation| operation.top.clone());
            stops.extend(top.filter(|top| top.stopped_by() == Some(number)));
        }
        drop(agenda);
        for top in stops {
            top.walk(&mut |_, record| {
                let Some(extras) = &record.extras else { return };
                parties.extend(extras.threads.iter().map(|thread| thread.party));
            });
            parties
                .extend(tenancies::outside(&top).iter().flat_map(|(.., tenancy)| tenancy.needs()));
        }
        Needs::All(parties)
    }

    fn join_threads(&self) {
        let _joining = self.joining.lock();
        // The watchdog first, because it may be spawning a runner.
        let watchdog = self.threads.lock().watchdog.take();
        watchdog.map(JoinHandle::join);
        let runners = std::mem::take(&mut self.threads.lock().runners);
        runners.into_values().for_each(|runner| _ = runner.join());
    }

    /// Issues the operation of a request that does not wait, behind the last such request of the same
    /// service. `issue` gets that request's operation, and returns its own if it has made one.
    fn in_order(
        agenda: &mut Agenda,
        node: &Node,
        issue: impl FnOnce(&mut Agenda, Option<u64>) -> Option<u64>,
    ) {
        let caller = Tree::caller(node);
        let last = match &caller {
            Some(caller) => caller.record.lock().extras().last_request,
            None => agenda.outsiders_request,
        };
        let own = issue(agenda, last).or(last);
        match &caller {
            Some(caller) => caller.record.lock().extras().last_request = own,
            None => agenda.outsiders_request = own,
        }
    }

    pub(crate) fn request_stop(&self, node: &Arc<Node>, request: StopRequest) {
        let mut agenda = self.agenda.lock();
        if node.is_root() {
            let by_worker = matches!(Role::duty(), Some(Duty::Worker(_))) && self.is_current();
            let nobody_else_asked = agenda.start_goes_on || !node.is_stopping();
            agenda.start_goes_on = by_worker && !request.now && nobody_else_asked;
        }
        // A supervised child that is removed is not rebuilt, even if it has failed and left already.
        if let Some(parent) =
            node.parent().filter(|_| request.leaves && node.record.lock().origin != Origin::Added)
        {
            let children = parent.record.lock().children();
            if children.iter().all(|child| Arc::ptr_eq(child, node)) {
                agenda.want_no_child(&parent);
            }
        }
        if request.waits || node.is_stopping() || node.is_root() {
            return agenda.request_stop(node, request);
        }
        Tree::in_order(&mut agenda, node, |agenda, after| {
            agenda.request_stop(node, StopRequest { after, ..request });
            node.stopped_by()
        });
    }

    /// Adds a child. Returns the operation that brings it up, if it needs one. With `waits`, the caller
    /// takes the child's failure until then.
    pub(crate) fn add_child(
        &self,
        parent: &Arc<Node>,
        child: &Arc<Node>,
        waits: bool,
    ) -> Result<Option<u64>, ServiceError> {
        let mut agenda = self.agenda.lock();
        let predecessor = self.attach(&mut agenda, parent, child)?;
        if parent.record.lock().life < Life::Inited || parent.is_stopping() {
            return Ok(None);
        }
        child.record.lock().caller_takes_failure = waits;
        let mut operation = None;
        let mut issue = |agenda: &mut Agenda, after: Option<u64>| {
            let after = predecessor.into_iter().chain(after);
            operation = Some(agenda.issue(child, [Step::BringUpLateChild, Step::IsUp], after));
            operation
        };
        if waits {
            issue(&mut agenda, None);
        } else {
            Tree::in_order(&mut agenda, parent, issue);
        }
        Ok(operation)
    }

    /// Makes `child` the last of `parent`'s children. If it takes the name of one that is being removed,
    /// returns the operation that removes that one.
    pub(crate) fn attach(
        &self,
        agenda: &mut Agenda,
        parent: &Arc<Node>,
        child: &Arc<Node>,
    ) -> Result<Option<u64>, ServiceError> {
        // A stop that lands in the middle of `init` or `start` must not make that hook fail.
        let own_operation = match Role::duty() {
            Some(Duty::Hooks(number)) if self.is_current() => agenda.operations.find(number),
            _ => None,
        };
        let by_own_hook = own_operation.and_then(|own| own.running.as_ref()).is_some_and(|step| {
            Arc::ptr_eq(&step.node, parent) && matches!(step.phase, Phase::Init | Phase::Start)
        });
        if parent.is_stopping() && !by_own_hook {
            return Err(ServiceError::Stopping { path: parent.path() });
        }
        let namesake = parent.record.lock().extras().children.get(&child.name).cloned();
        let predecessor = namesake.filter(|namesake| namesake.record.lock().leaves());
        let mut record = parent.record.lock();
        let children = &mut record.extras().children;
        predecessor.iter().for_each(|predecessor| children.free_name(predecessor));
        children.add(child)?;
        drop(record);
        if let Some(operation) = parent.stopped_by() {
            child.mark_stopping(operation, parent.budget(), self.runtime.deadline_now());
        }
        Ok(predecessor.and_then(|predecessor| predecessor.stopped_by()))
    }
}

impl Requests for Tree {
    fn fail(&self, node: &Arc<Node>, phase: Phase, cause: anyhow::Error) {
        let failure = Failure::new(node.path(), phase, storable(cause));
        let work = creel_core::Cause::current_if_in_span();
        let mut agenda = self.agenda.lock();
        if node.record.lock().life != Life::Ended {
            agenda.fail(node, &failure);
            let is_replaced = |node: &Arc<Node>| {
                node.record.lock().stop.as_ref().is_some_and(|stop| stop.is_replaced)
            };
            if let Some(work) = work
                && let Some(child) = node.ancestry().find(is_replaced)
            {
                let mut record = child.record.lock();
                if !record.extras().failed_in.is_known() {
                    record.extras().failed_in = work;
                }
            }
        }
        drop(agenda);
        log_error!(facts = Facts::of(failure.path()); "{failure}");
    }

    fn stop(&self, node: &Arc<Node>) {
        self.request_stop(node, StopRequest::default());
    }

    fn notify_changed(&self) {
        self.changed.notify();
    }

    fn runners(&self, node: &Arc<Node>) -> Vec<Party> {
        self.agenda.lock().runners(node)
    }
}
