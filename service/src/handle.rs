use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use creel_core::{Runtime, Time, WaitError};

use crate::agenda::Step;
use crate::node::{Node, Origin, Place};
use crate::tree::{StopRequest, Tree};
use crate::{
    Failure, Phase, Service, ServiceError, ServiceState, StateChange, Status, Subscription,
};

/// Drives and watches a service. It is cheap to clone.
///
/// The handle from [`new`](Self::new) and its clones own the tree: dropping the last of them stops
/// it, as [`stop`](Self::stop) does. Handles to children, and those from a context, own nothing.
///
/// No call blocks on one of the tree's own threads: there, `stop`, `add_child` and `remove` make
/// their request and return, and `init`, `start` and `wait` are errors.
///
/// ```
/// # use creel_service::{CompositeService, ServiceHandle, ServiceState};
/// let tree = ServiceHandle::new(CompositeService::new("app"));
/// tree.init()?;
/// tree.start()?;
/// let rpc = tree.add_child(CompositeService::new("rpc"))?;
/// assert_eq!((rpc.path().as_str(), rpc.state()), ("app/rpc", ServiceState::Started));
/// tree.stop()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct ServiceHandle {
    node: Arc<Node>,
    _owner: Option<Arc<Owner>>,
}

struct Owner(Arc<Node>);

impl Drop for Owner {
    fn drop(&mut self) {
        // Failures were logged as they happened.
        let _ = ServiceHandle::observing(self.0.clone()).stop();
    }
}

impl ServiceHandle {
    /// Makes `service` the root of a new tree.
    #[must_use = "dropping the handle stops the tree"]
    pub fn new(service: impl Service) -> Self {
        Self::with_runtime(service, Runtime::new(None))
    }

    #[doc(hidden)]
    pub fn with_runtime(service: impl Service, runtime: Arc<Runtime>) -> Self {
        let tree = Tree::new(service.name(), runtime);
        let mut defect = None;
        let node = Node::build(&tree, Place::root(), service.boxed(), &mut defect);
        tree.agenda.lock().defect = defect;
        Self { _owner: Some(Arc::new(Owner(node.clone()))), node }
    }

    pub(crate) fn observing(node: Arc<Node>) -> Self {
        Self { node, _owner: None }
    }

    #[doc(hidden)]
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.node.tree.runtime
    }

    /// Runs the `init` hooks in order. If one fails, the tree is stopped before this returns.
    ///
    /// On an inited service it does nothing, and a concurrent call gets the same outcome. Only the
    /// root is inited by a call; children follow their parent.
    pub fn init(&self) -> Result<(), ServiceError> {
        self.raise(ServiceState::NotInited, ServiceState::Inited, Step::Init)
    }

    /// Runs the `start` hooks in order. If one fails, the tree is stopped before this returns.
    ///
    /// On a started service it does nothing, and a concurrent call gets the same outcome. A stop
    /// request skips the hooks that have not begun, and the error is [`ServiceError::Stopping`].
    /// A request from a handler or a worker, for the whole tree, lets the start finish first.
    pub fn start(&self) -> Result<(), ServiceError> {
        self.raise(ServiceState::Inited, ServiceState::Started, Step::Start)
    }

    fn raise(&self, from: ServiceState, to: ServiceState, step: Step) -> Result<(), ServiceError> {
        let (node, tree) = (&self.node, &self.node.tree);
        let mut agenda = tree.agenda.lock();
        let state = node.state();
        let under_way = agenda.raising[from as usize].filter(|&number| agenda.done < number);
        let under_way = under_way.filter(|_| node.is_root());
        if state == to && (under_way.is_none() || tree.runtime.is_current()) {
            return Ok(());
        } else if under_way.is_none() && (state != from || !node.is_root()) {
            return Err(ServiceError::IllegalTransition { path: node.path(), from: state, to });
        } else if tree.runtime.is_current() {
            return Err(WaitError::Deadlock.into());
        }
        if let Some(defect) = agenda.defect.take().filter(|_| !node.is_stopping()) {
            agenda.fail(node, &Failure::new(node.path(), Phase::Init, defect.into()));
        }
        let operation =
            under_way.or_else(|| (!node.is_stopping()).then(|| agenda.issue(node, step)));
        agenda.raising[from as usize] = operation;
        drop(agenda);
        tree.staff_up(node);
        self.outcome(operation, || node.life.lock().has_reached(to))
    }

    /// Waits for an operation that brings this service up and, if it did not, for the rollback.
    fn outcome(
        &self,
        operation: Option<u64>,
        is_up: impl Fn() -> bool,
    ) -> Result<(), ServiceError> {
        self.node.tree.wait_for_operation(operation.unwrap_or(0))?;
        if is_up() {
            return Ok(());
        }
        self.wait()?;
        Err(ServiceError::Stopping { path: self.path() })
    }

    /// Stops this service and those below it, and returns their first failure, if there was one.
    ///
    /// Stop tokens fire; `drain` hooks run in reverse order; the engines finish accepted work, or
    /// hand it over; `stop` hooks run in reverse order. All of that has one
    /// [budget](crate::Deadlines::stop), so the root's stop always returns; a child's first waits
    /// its turn behind other hooks. On a tree thread this makes the request and returns `Ok` at once.
    pub fn stop(&self) -> Result<(), ServiceError> {
        self.stop_and_wait(false)
    }

    /// As [`stop`](Self::stop), but every engine starts no more work, and running jobs are
    /// interrupted. What is left goes to `on_unfinished`. This also cuts short a stop that has begun.
    pub fn stop_now(&self) -> Result<(), ServiceError> {
        self.stop_and_wait(true)
    }

    fn stop_and_wait(&self, now: bool) -> Result<(), ServiceError> {
        let tree = &self.node.tree;
        let waits = !tree.runtime.is_current();
        tree.request_stop(&self.node, StopRequest { waits, now });
        if waits { self.wait() } else { Ok(()) }
    }

    /// Asks this service to [`stop`](Self::stop), and returns at once.
    pub fn request_stop(&self) {
        self.node.tree.request_stop(&self.node, StopRequest::default());
    }

    /// Asks this service to [`stop_now`](Self::stop_now), and returns at once.
    pub fn request_stop_now(&self) {
        self.node.tree.request_stop(&self.node, StopRequest { waits: false, now: true });
    }

    /// Waits until this service has stopped, and returns its first failure, if there was one. On a
    /// tree thread it is an error.
    #[doc(alias = "waitForServiceToStop")]
    pub fn wait(&self) -> Result<(), ServiceError> {
        self.wait_timeout(Duration::MAX)
    }

    /// As [`wait`](Self::wait), but gives up with [`WaitError::TimedOut`].
    pub fn wait_timeout(&self, timeout: Duration) -> Result<(), ServiceError> {
        let node = &self.node;
        node.tree.wait(timeout, |a| node.is_stopping() && a.done >= node.life.lock().stopped_by)?;
        self.failure().map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Adds a child after the others, and brings it up to this service's state.
    ///
    /// If that fails, the child is stopped and removed, and the caller gets the error. On a tree
    /// thread the child comes up after the call has returned, and its failure is its parent's. A
    /// service that is stopping refuses the child, unless its own `init` or `start` hook adds it.
    pub fn add_child(&self, child: impl Service) -> Result<ServiceHandle, ServiceError> {
        let tree = &self.node.tree;
        let (child, operation) = tree.add_child(&self.node, child.boxed(), Origin::Added)?;
        let child = Self::observing(child);
        if operation.is_some() && !tree.runtime.is_current() {
            let outcome = child.outcome(operation, || !child.node.life.lock().watched);
            if outcome.is_err() {
                child.detach();
            }
            outcome?;
        }
        Ok(child)
    }

    /// Stops this service, as [`stop`](Self::stop) does, and takes it out of its parent's children.
    #[doc(alias = "removeService")]
    pub fn remove(&self) -> Result<(), ServiceError> {
        self.node.life.lock().leaving = true;
        let stopped = self.stop();
        self.detach();
        stopped
    }

    /// Takes this service out of its parent's children, if it has stopped.
    fn detach(&self) {
        let _agenda = self.node.tree.agenda.lock();
        if let Some(parent) = self.node.parent().filter(|_| self.node.life.lock().retired) {
            parent.life.lock().extras().children.remove(&self.node);
        }
    }

    /// The children, in order.
    #[doc(alias = "getServices")]
    pub fn children(&self) -> Vec<ServiceHandle> {
        self.node.life.lock().children().into_iter().map(Self::observing).collect()
    }

    /// The service at a full path, such as `master/rpc/listener`, if it is this one or below it.
    pub fn find(&self, path: &str) -> Option<ServiceHandle> {
        let mut names = path.strip_prefix(&self.path())?.split('/');
        names.next().filter(|rest| rest.is_empty())?;
        let child =
            |node: Arc<Node>, name| node.life.lock().extras.as_ref()?.children.get(name).cloned();
        names.try_fold(self.node.clone(), child).map(Self::observing)
    }

    /// The service's name.
    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// The names from the root down to this service, joined by `/`.
    pub fn path(&self) -> String {
        self.node.path()
    }

    /// The service's state.
    pub fn state(&self) -> ServiceState {
        self.node.state()
    }

    /// When the service became started.
    pub fn start_time(&self) -> Option<SystemTime> {
        let [_, started, _] = self.node.life.lock().reached;
        (started != Time::NEVER).then(|| self.runtime().wall_time(started))
    }

    /// Each state that the service has entered, with the tree's time when it did.
    #[doc(alias = "getLifecycleHistory")]
    pub fn history(&self) -> Vec<(ServiceState, Duration)> {
        let states = [ServiceState::Inited, ServiceState::Started, ServiceState::Stopped];
        let times = states.into_iter().zip(self.node.life.lock().reached);
        times
            .filter(|&(_, at)| at != Time::NEVER)
            .map(|(state, at)| (state, at.elapsed()))
            .collect()
    }

    /// The first failure of this service or one below it, with the later ones.
    pub fn failure(&self) -> Option<Failure> {
        self.node.failure()
    }

    /// What the service says it is waiting for; see [`blocker`](crate::ServiceContext::blocker).
    pub fn blockers(&self) -> Vec<String> {
        self.node.blockers(false)
    }

    /// What this service and those below it are doing. It answers even while one of them hangs.
    pub fn status(&self) -> Status {
        Status::of(&self.node)
    }

    /// Calls `listener` for each change of this service's state, in order, on the runner thread.
    /// A panic in it is logged.
    #[doc(alias = "registerServiceListener")]
    pub fn listen(&self, listener: impl FnMut(&StateChange<'_>) + Send + 'static) -> Subscription {
        Subscription::new(&self.node, false, Box::new(listener))
    }

    /// As [`listen`](Self::listen), for this service and all below it, also those added later.
    #[doc(alias = "registerGlobalListener")]
    pub fn listen_subtree(
        &self,
        listener: impl FnMut(&StateChange<'_>) + Send + 'static,
    ) -> Subscription {
        Subscription::new(&self.node, true, Box::new(listener))
    }
}

impl fmt::Debug for ServiceHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceHandle")
            .field("path", &self.path())
            .field("state", &self.state())
            .finish()
    }
}
