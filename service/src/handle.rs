use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use creel_core::{
    Actor, Duty, Role, Runtime, Time, WaitError, Waiter, block, prune_before_growing,
};
use creel_engine::LifeCycle;

use crate::agenda::StopRequest;
use crate::error::{Failure, Phase, ServiceError};
use crate::health::Health;
use crate::listener::{Callback, Listener, StateChange, Subscription};
use crate::node::{Family, Life, Node};
use crate::reloading;
use crate::service::{Service, build_node};
use crate::state::ServiceState;
use crate::status::Status;
use crate::step::Step;
use crate::tree::{Member, Tree};
use crate::watchdog::ensure_threads;

/// Drives and watches a service. It is cheap to clone.
///
/// The handle from [`new`](Self::new) and its clones own the tree: dropping the last of them stops
/// it, as [`stop`](Self::stop) does. Handles to children, and those from a context, own nothing.
///
/// A thread that a service has spawned waits in `stop`, `add_child`, `remove` and `wait` as an outsider
/// does, unless it stops with the service that it asks about. There, and in hooks and callbacks, no call
/// blocks: the first three make their request and return, and `wait` is an error. `init` and `start`
/// are errors on every thread of the tree.
///
/// ```
/// use creel::{CompositeService, ServiceHandle, ServiceState};
///
/// let tree = ServiceHandle::new(CompositeService::new("app"));
/// tree.init()?;
/// tree.start()?;
/// let rpc = tree.add_child(CompositeService::new("rpc"))?;
/// assert_eq!((rpc.path().as_str(), rpc.state()), ("app/rpc", ServiceState::Started));
/// tree.stop()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct ServiceHandle {
    member: Member,
    _stop_on_drop: Option<Arc<StopOnDrop>>,
}

#[derive(Debug)]
struct StopOnDrop(Member);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        // Failures were logged as they happened.
        let _ = ServiceHandle::observing(self.0.clone()).stop();
    }
}

/// A tree's insides, for the test kit and the admin page. The `creel` crate does not export this.
pub trait TreeRuntime {
    /// Makes `service` the root of a new tree on this runtime.
    fn with_runtime(service: impl Service, runtime: Arc<Runtime>) -> Self;

    /// The tree's runtime.
    fn runtime(&self) -> &Arc<Runtime>;

    /// The engines of this service and those below it that have not stopped.
    fn engines(&self) -> Vec<LifeCycle>;
}

impl TreeRuntime for ServiceHandle {
    fn with_runtime(service: impl Service, runtime: Arc<Runtime>) -> Self {
        let (tree, mut defect) = (Tree::new(service.name(), runtime.clone()), None);
        if let Some(simulator) = runtime.simulator() {
            simulator.add(Arc::downgrade(&tree) as Weak<dyn Actor>);
        }
        let node = build_node(&tree, Family::of_root(tree.clone(), runtime), service, &mut defect);
        tree.agenda.lock().defect = defect;
        let member = Member { tree, node };
        Self { _stop_on_drop: Some(Arc::new(StopOnDrop(member.clone()))), member }
    }

    fn runtime(&self) -> &Arc<Runtime> {
        &self.member.tree.runtime
    }

    fn engines(&self) -> Vec<LifeCycle> {
        self.member.notable().iter().filter_map(|node| node.engine()).collect()
    }
}

impl ServiceHandle {
    /// Makes `service` the root of a new tree.
    #[must_use = "dropping the handle stops the tree"]
    pub fn new(service: impl Service) -> Self {
        Self::with_runtime(service, Runtime::new(None))
    }

    pub(crate) fn observing(member: Member) -> Self {
        Self { member, _stop_on_drop: None }
    }

    pub(crate) fn member(&self) -> &Member {
        &self.member
    }

    fn relative(&self, node: Arc<Node>) -> Self {
        Self::observing(self.member.relative(node))
    }

    /// Runs the `init` hooks in order. If one fails, the tree is stopped before this returns.
    ///
    /// On an inited service it does nothing, and a concurrent call gets the same outcome. Only the
    /// root is inited by a call; children follow their parent.
    pub fn init(&self) -> Result<(), ServiceError> {
        block(self.bring_up(Waiter::THREAD, Step::Init))
    }

    /// As [`init`](Self::init), for a task. If the future is dropped, the hooks still run.
    pub async fn init_async(&self) -> Result<(), ServiceError> {
        self.bring_up(Waiter::Task, Step::Init).await
    }

    /// Runs the `start` hooks in order. If one fails, the tree is stopped before this returns.
    ///
    /// On a started service it does nothing, and a concurrent call gets the same outcome. A stop
    /// request skips the hooks that have not begun, and the error is [`ServiceError::Stopping`].
    /// A request from a handler or a worker, for the whole tree, lets the start finish first.
    pub fn start(&self) -> Result<(), ServiceError> {
        block(self.bring_up(Waiter::THREAD, Step::Start))
    }

    /// As [`start`](Self::start), for a task. If the future is dropped, the hooks still run.
    pub async fn start_async(&self) -> Result<(), ServiceError> {
        self.bring_up(Waiter::Task, Step::Start).await
    }

    async fn bring_up(&self, waiter: Waiter, step: Step) -> Result<(), ServiceError> {
        let (from, to) = match step {
            Step::Init => (ServiceState::NotInited, ServiceState::Inited),
            _ => (ServiceState::Inited, ServiceState::Started),
        };
        let Member { tree, node } = &self.member;
        let operation = {
            let mut agenda = tree.agenda.lock();
            let state = node.state();
            let under_way = agenda.root_operations[from as usize]
                .filter(|&number| !agenda.operations.is_done(number));
            let under_way = under_way.filter(|_| node.is_root());
            if state == to && (under_way.is_none() || tree.is_current()) {
                return Ok(());
            } else if under_way.is_none() && (state != from || !node.is_root()) {
                return Err(ServiceError::IllegalTransition { path: node.path(), from: state, to });
            } else if tree.is_current() {
                return Err(WaitError::Deadlock.into());
            }
            if let Some(defect) = agenda.defect.take().filter(|_| !node.is_stopping()) {
                agenda.fail(node, &Failure::new(node.path(), Phase::Init, defect.into()));
            }
            let operation =
                under_way.or_else(|| (!node.is_stopping()).then(|| agenda.issue(node, [step], [])));
            agenda.root_operations[from as usize] = operation;
            operation
        };
        ensure_threads(&self.member);
        self.outcome(waiter, operation, || node.record.lock().has_reached(to)).await
    }

    /// Waits for an operation that brings this service up and, if it did not, for the rollback.
    async fn outcome(
        &self,
        waiter: Waiter,
        operation: Option<u64>,
        is_up: impl Fn() -> bool,
    ) -> Result<(), ServiceError> {
        self.member.tree.wait(waiter, move || Some(operation.unwrap_or(0))).await?;
        if is_up() {
            return Ok(());
        }
        self.wait_for_stop(waiter).await?;
        Err(ServiceError::Stopping { path: self.path() })
    }

    /// Stops this service and those below it, and returns their first failure, if there was one.
    ///
    /// Stop tokens fire; `drain` hooks run in reverse order; the engines finish accepted work, or
    /// hand it over; `stop` hooks run in reverse order. All of that has one
    /// [budget](crate::Deadlines::stop), so the root's stop always returns; a child's first waits
    /// for an init or a start above it. A caller that [does not wait](Self) gets `Ok` at once.
    pub fn stop(&self) -> Result<(), ServiceError> {
        block(self.stop_and_wait(Waiter::THREAD, StopRequest::default()))
    }

    /// As [`stop`](Self::stop), for a task. If the future is dropped, the stop goes on.
    pub async fn stop_async(&self) -> Result<(), ServiceError> {
        self.stop_and_wait(Waiter::Task, StopRequest::default()).await
    }

    /// As [`stop`](Self::stop), but every engine starts no more work, and running jobs are
    /// interrupted. What is left goes to `on_unfinished`. This also cuts short a stop that has begun.
    pub fn stop_now(&self) -> Result<(), ServiceError> {
        block(self.stop_and_wait(Waiter::THREAD, StopRequest::NOW))
    }

    async fn stop_and_wait(
        &self,
        waiter: Waiter,
        request: StopRequest,
    ) -> Result<(), ServiceError> {
        let waits = self.member.tree.caller_waits_for(&self.member.node);
        self.request(StopRequest { waits, ..request });
        if waits { self.wait_for_stop(waiter).await } else { Ok(()) }
    }

    fn request(&self, request: StopRequest) {
        self.member.tree.request_stop(&self.member.node, request);
        ensure_threads(&self.member);
    }

    /// Asks this service to [`stop`](Self::stop), and returns at once.
    pub fn request_stop(&self) {
        self.request(StopRequest::default());
    }

    /// Asks this service to [`stop_now`](Self::stop_now), and returns at once.
    pub fn request_stop_now(&self) {
        self.request(StopRequest::NOW);
    }

    /// Waits until this service has stopped, and returns its first failure, if there was one. For a
    /// caller that [does not wait](Self) it is an error.
    #[doc(alias = "waitForServiceToStop")]
    pub fn wait(&self) -> Result<(), ServiceError> {
        self.wait_timeout(Duration::MAX)
    }

    /// As [`wait`](Self::wait), but gives up with [`WaitError::TimedOut`].
    pub fn wait_timeout(&self, timeout: Duration) -> Result<(), ServiceError> {
        block(self.wait_as(Waiter::Thread(timeout)))
    }

    /// As [`wait`](Self::wait), for a task.
    pub async fn wait_async(&self) -> Result<(), ServiceError> {
        self.wait_as(Waiter::Task).await
    }

    async fn wait_as(&self, waiter: Waiter) -> Result<(), ServiceError> {
        if !self.member.tree.caller_waits_for(&self.member.node) {
            return Err(WaitError::Deadlock.into());
        }
        self.wait_for_stop(waiter).await
    }

    async fn wait_for_stop(&self, waiter: Waiter) -> Result<(), ServiceError> {
        let node = self.member.node.clone();
        self.member.tree.wait(waiter, move || node.stopped_by()).await?;
        self.failure().map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Adds a child after the others, and brings it up to this service's state.
    ///
    /// If that fails, the child is stopped and removed, and the caller gets the error. In a hook
    /// or a callback the child comes up after the call has returned, and its failure is its parent's. A
    /// service that is stopping refuses the child, unless its own `init` or `start` hook adds it.
    pub fn add_child(&self, child: impl Service) -> Result<ServiceHandle, ServiceError> {
        let (Member { tree, node }, child) = (&self.member, self.build_child(child)?);
        let waits = tree.caller_waits_for(&child);
        let operation = tree.add_child(node, &child, waits)?;
        let child = self.relative(child);
        if operation.is_some() && waits {
            // Once the child is up, its failure is its parent's.
            let is_up = || !child.member.node.record.lock().caller_takes_failure;
            block(child.outcome(Waiter::THREAD, operation, is_up))
                .inspect_err(|_| child.detach())?;
        }
        Ok(child)
    }

    pub(crate) fn build_child(&self, child: impl Service) -> Result<Arc<Node>, ServiceError> {
        let mut defect = None;
        let child =
            build_node(&self.member.tree, Family::below(&self.member.node), child, &mut defect);
        defect.map_or(Ok(child), |defect| Err(defect.into()))
    }

    /// Stops this service, as [`stop`](Self::stop) does, and takes it out of its parent's children. Its
    /// name is free at once, and a supervisor does not rebuild it.
    #[doc(alias = "removeService")]
    pub fn remove(&self) -> Result<(), ServiceError> {
        let request = StopRequest { leaves: true, ..StopRequest::default() };
        let stopped = block(self.stop_and_wait(Waiter::THREAD, request));
        self.detach();
        stopped
    }

    /// Takes this service out of its parent's children, if it has stopped.
    fn detach(&self) {
        let Member { tree, node } = &self.member;
        let _agenda = tree.agenda.lock();
        if let Some(parent) = node.parent().filter(|_| node.record.lock().life == Life::Ended) {
            parent.record.lock().extras().children.remove(node);
        }
    }

    /// The children, in order.
    #[doc(alias = "getServices")]
    pub fn children(&self) -> Vec<ServiceHandle> {
        let children = self.member.node.record.lock().children();
        children.into_iter().map(|child| self.relative(child)).collect()
    }

    /// The service at a full path, such as `master/rpc/listener`, if it is this one or below it.
    pub fn find(&self, path: &str) -> Option<ServiceHandle> {
        let mut names = path.strip_prefix(&self.path())?.split('/');
        names.next().filter(|rest| rest.is_empty())?;
        let child =
            |node: Arc<Node>, name| node.record.lock().extras.as_ref()?.children.get(name).cloned();
        names.try_fold(self.member.node.clone(), child).map(|node| self.relative(node))
    }

    /// The service's name.
    pub fn name(&self) -> &str {
        &self.member.node.name
    }

    /// The names from the root down to this service, joined by `/`.
    pub fn path(&self) -> String {
        self.member.node.path()
    }

    /// The service's state.
    pub fn state(&self) -> ServiceState {
        self.member.node.state()
    }

    /// When the service became started.
    pub fn start_time(&self) -> Option<SystemTime> {
        let [_, started, _] = self.member.node.record.lock().reached;
        (started != Time::NEVER).then(|| self.runtime().wall_time(started))
    }

    /// Each state that the service has entered, with the tree's time when it did.
    #[doc(alias = "getLifecycleHistory")]
    pub fn history(&self) -> Vec<(ServiceState, Duration)> {
        let states = [ServiceState::Inited, ServiceState::Started, ServiceState::Stopped];
        let times = states.into_iter().zip(self.member.node.record.lock().reached);
        times
            .filter(|&(_, at)| at != Time::NEVER)
            .map(|(state, at)| (state, at.elapsed()))
            .collect()
    }

    /// The first failure of this service or one below it, with the later ones.
    pub fn failure(&self) -> Option<Failure> {
        self.member.node.failure()
    }

    /// What the service says it is waiting for; see [`blocker`](crate::ServiceContext::blocker).
    pub fn blockers(&self) -> Vec<String> {
        self.member.node.blockers(false)
    }

    /// What this service and those below it are doing. It answers even while one of them hangs.
    pub fn status(&self) -> Status {
        Status::of(&self.member)
    }

    /// Whether this service should get traffic: it has started and is not stopping, no supervised child below
    /// it is down, and the [checks](crate::ServiceContext::add_check) pass. A standby that is switched off is
    /// not down. This waits at most 5 ms, whatever hangs.
    pub fn readiness(&self) -> Health {
        Health::readiness(&self.member)
    }

    /// Whether the process should be left running: no handler has been in one call for longer than
    /// [`stuck_after`](crate::Deadlines::stuck_after). A long job or task, or a backlog, is not death. This never waits.
    pub fn liveness(&self) -> Health {
        Health::liveness(&self.member)
    }

    /// Has each [`Reloader`](crate::Reloader) of this subtree that has been inited load its settings again, and waits
    /// for that. A refusal is [`ServiceError::ReloadRefused`], and is logged too.
    ///
    /// In a hook or a callback this makes its request and returns.
    pub fn reload(&self) -> Result<(), ServiceError> {
        let waits =
            !self.member.tree.is_current() || matches!(Role::duty(), Some(Duty::Spawned(_)));
        reloading::request(&self.member, waits)
    }

    /// Finds what would make `init` fail without running a hook: a bad name, or an engine's setting that makes no
    /// sense. It does not see the children that hooks and supervisors have yet to add.
    pub fn check(&self) -> Result<(), ServiceError> {
        self.member.tree.agenda.lock().defect.clone().map_or(Ok(()), Err)?;
        self.member.notable().iter().try_for_each(|node| {
            let checked = node.engine().map_or(Ok(()), |engine| engine.check());
            checked.map_err(|invalid| Failure::new(node.path(), Phase::Init, invalid.into()).into())
        })
    }

    /// Calls `listener` for each change of this service's state, in order, on a runner thread.
    /// A panic in it is logged.
    #[doc(alias = "registerServiceListener")]
    pub fn listen(&self, listener: impl FnMut(&StateChange<'_>) + Send + 'static) -> Subscription {
        self.subscribe(false, Box::new(listener))
    }

    /// As [`listen`](Self::listen), for this service and all below it, also those added later.
    #[doc(alias = "registerGlobalListener")]
    pub fn listen_subtree(
        &self,
        listener: impl FnMut(&StateChange<'_>) + Send + 'static,
    ) -> Subscription {
        self.subscribe(true, Box::new(listener))
    }

    fn subscribe(&self, hears_subtree: bool, callback: Callback) -> Subscription {
        let listener = Listener::new(hears_subtree, callback);
        let mut agenda = self.member.tree.agenda.lock();
        let mut record = self.member.node.record.lock();
        if record.life != Life::Ended {
            agenda.has_listeners = true;
            let listeners = &mut record.extras().listeners;
            prune_before_growing(listeners, |other| !other.is_removed());
            listeners.push(listener.clone());
        }
        Subscription(Arc::downgrade(&listener))
    }
}
