//! One service in a tree, and all that the framework knows of it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use creel_core::sync::Ordering::{Relaxed, SeqCst};
use creel_core::sync::thread::JoinHandle;
use creel_core::sync::{AtomicBool, BriefMutex, Mutex};
use creel_core::{Actor, Party, Runtime, Tenancy, Time};
use creel_engine::{EngineStatus, LifeCycle};
use foldhash::HashMap;

use crate::budget::Budget;
use crate::check::Check;
use crate::deadlines::{Deadlines, EffectiveDeadlines};
use crate::error::{Failure, InvalidChild, Overrun, Phase};
use crate::listener::Listener;
use crate::state::ServiceState;
use crate::supervision::Supervision;
use crate::token::StopToken;

#[derive(Clone, Copy)]
pub(crate) enum Hook {
    Init,
    Start,
    Drain,
    Stop,
}

/// The user's service.
pub(crate) trait Hooks: Send {
    fn call(&mut self, hook: Hook, node: &Arc<Node>) -> anyhow::Result<()>;
}

/// What a node asks of its tree.
pub(crate) trait Requests: Send + Sync {
    /// Logs a failure and acts on it. A service that has stopped can no longer fail its tree.
    fn fail(&self, node: &Arc<Node>, phase: Phase, cause: anyhow::Error);
    fn stop(&self, node: &Arc<Node>);
    fn notify_changed(&self);
    fn runners(&self, node: &Arc<Node>) -> Vec<Party>;
}

pub(crate) struct Node {
    pub(crate) name: Arc<str>,
    /// Few services set any.
    own_deadlines: Option<Box<Deadlines>>,
    pub(crate) family: Arc<Family>,
    /// Whether `Record::stop` is set, for threads that must not lock.
    is_stopping: AtomicBool,
    /// Once a stop is requested: the budget of the nearest service that has one.
    budget: OnceLock<Arc<Budget>>,
    /// Taken after the agenda's lock, and never together with another node's. No user code runs
    /// under it, so whatever holds a user's value is taken out before it is dropped.
    pub(crate) record: BriefMutex<Record>,
    /// Held while a thread is spawned, until it is in the record, and to decide that no thread is left. Taken before `record`.
    pub(crate) spawning: Mutex<()>,
    /// Its key in its parent's [`Children`].
    place: std::sync::atomic::AtomicU64,
}

/// What siblings have in common. It keeps their paths when their parent is gone.
pub(crate) struct Family {
    pub(crate) tree: Arc<dyn Requests>,
    pub(crate) runtime: Arc<Runtime>,
    parent: Weak<Node>,
    /// A context may outlive the services between it and the root.
    root: Weak<Node>,
    prefix: String,
    pub(crate) depth: u8,
    deadlines: EffectiveDeadlines,
}

/// How far a service's own hooks have come. This only moves forward. The public [`ServiceState`]
/// differs: it waits for the children.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Life {
    Built,
    /// `init` has been entered, so `stop` will run.
    Initing,
    /// `init` has returned, so a child that is added now is late.
    Inited,
    /// The service's own turn to stop has come, and its late token has fired.
    Stopping,
    /// Its threads have been joined, and no more may be spawned.
    Joined,
    /// Its stop has ended, or overrun.
    Ended,
}

/// How a service came into the tree. One that a supervisor built is replaced if it fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Added,
    /// If it does not come up, its failure is its supervisor's own.
    FirstBuilt,
    /// If it does not come up, the switch goes off, and the caller that switched it on gets the failure.
    SwitchedOn,
    Rebuilt,
}

/// Makes a supervisor's next child, and adds it.
pub(crate) type BuildChild = Box<dyn FnMut(Origin) -> anyhow::Result<()> + Send>;

pub(crate) type StartObserver = Box<dyn FnOnce(&Arc<Node>) -> anyhow::Result<Box<dyn Send>> + Send>;

/// Loads, checks and applies settings. The inner error is a refusal, and the outer one a failure.
pub(crate) type Reload = dyn Fn() -> anyhow::Result<anyhow::Result<()>> + Send + Sync;

/// A stop that has been requested.
#[derive(Default)]
pub(crate) struct Stop {
    /// The operation that will have stopped the service.
    pub(crate) operation: u64,
    /// The service leaves its parent afterwards.
    pub(crate) leaves: bool,
    /// Its supervisor has stopped it, and takes its failures.
    pub(crate) by_supervisor: bool,
    /// It is stopped for a failure, after which its supervisor may rebuild it.
    pub(crate) is_replaced: bool,
    /// What it adds to an engine that runs on ends at once.
    pub(crate) has_revoked: bool,
}

pub(crate) struct Record {
    pub(crate) life: Life,
    pub(crate) state: ServiceState,
    /// When the service became inited, started and stopped, or `Time::NEVER`.
    pub(crate) reached: [Time; 3],
    /// `None` while a hook runs, and after the service is dropped.
    pub(crate) hooks: Option<Box<dyn Hooks>>,
    pub(crate) origin: Origin,
    pub(crate) stop: Option<Stop>,
    /// A caller of `add_child` or `stop` gets this subtree's failure, which goes no further up.
    pub(crate) caller_takes_failure: bool,
    /// The last operation on this very subtree.
    pub(crate) last_operation: Option<u64>,
    pub(crate) extras: Option<Box<Extras>>,
}

/// What most services never need.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) children: Children,
    pub(crate) engine: Option<LifeCycle>,
    pub(crate) engine_timing: EngineTiming,
    /// Replaces `engine` at stop.
    pub(crate) last_status: Option<EngineStatus>,
    pub(crate) actor: Option<Arc<dyn Actor>>,
    pub(crate) failure: Option<Failure>,
    /// The work whose failure gets this child replaced, until the rebuild has been logged.
    pub(crate) failed_in: creel_core::Cause,
    /// In the order in which they were added.
    pub(crate) blockers: BTreeMap<u64, String>,
    pub(crate) listeners: Vec<Arc<Listener>>,
    pub(crate) token: Option<StopToken>,
    pub(crate) late_token: Option<StopToken>,
    pub(crate) threads: Vec<Thread>,
    pub(crate) supervision: Option<Supervision>,
    /// Taken out while it is called.
    pub(crate) build_child: Option<BuildChild>,
    /// By the engine's number.
    pub(crate) tenancies: BTreeMap<u64, Arc<dyn Tenancy>>,
    /// Dropped with the service, which withdraws the values that it has provided.
    pub(crate) provided: BTreeMap<usize, Box<dyn Send>>,
    /// The last operation that the service's code has asked for without waiting.
    pub(crate) last_request: Option<u64>,
    pub(crate) has_independent_children: bool,
    /// The service is in `Tree::notable`.
    pub(crate) is_notable: bool,
    pub(crate) checks: Vec<Arc<Check>>,
    /// Starts the service's observer, and is taken out for that.
    pub(crate) start_observer: Option<StartObserver>,
    /// Dropping this ends the observer.
    pub(crate) observer: Option<Box<dyn Send>>,
    pub(crate) reload: Option<Arc<Reload>>,
}

/// Whether an engine has kept to its stop's budget.
#[derive(Default, PartialEq)]
pub(crate) enum EngineTiming {
    #[default]
    InTime,
    /// It halted before a call could overrun. That is a failure only if unfinished work is lost.
    Halted(Overrun),
    /// It has failed for being busy at the end of its share, and is not waited for again. These
    /// threads were in a call then.
    Overran(Vec<String>),
}

pub(crate) struct Thread {
    pub(crate) name: String,
    pub(crate) party: Party,
    /// `None` while the thread is being joined.
    pub(crate) handle: Option<ThreadHandle>,
}

pub(crate) enum ThreadHandle {
    Real(JoinHandle<()>),
    /// The token fires when the thread ends. The simulator joins the thread itself.
    Simulated(StopToken),
}

impl Thread {
    pub(crate) fn is_running(&self) -> bool {
        self.handle.as_ref().is_none_or(|handle| match handle {
            ThreadHandle::Real(handle) => !handle.is_finished(),
            ThreadHandle::Simulated(ended) => !ended.is_fired(),
        })
    }
}

impl Record {
    pub(crate) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(crate) fn advance(&mut self, life: Life) {
        self.life = self.life.max(life);
    }

    pub(crate) fn engine(&self) -> Option<&LifeCycle> {
        self.extras.as_ref()?.engine.as_ref()
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.extras.as_ref()?.failure.as_ref()
    }

    pub(crate) fn children(&self) -> Vec<Arc<Node>> {
        let children = self.extras.as_ref().map(|extras| extras.children.in_order.values());
        children.map_or_else(Vec::new, |children| children.cloned().collect())
    }

    /// The children, and whether they take their steps side by side.
    pub(crate) fn children_and_forks(&self) -> (Vec<Arc<Node>>, bool) {
        let children = self.children();
        let forks = children.len() > 1
            && self.extras.as_ref().is_some_and(|own| own.has_independent_children);
        (children, forks)
    }

    pub(crate) fn children_ever_added(&self) -> u64 {
        self.extras.as_ref().map_or(0, |extras| extras.children.added)
    }

    pub(crate) fn has_reached(&self, state: ServiceState) -> bool {
        state == ServiceState::NotInited || self.reached[state as usize - 1] != Time::NEVER
    }

    pub(crate) fn leaves(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.leaves)
    }
}

#[derive(Default)]
pub(crate) struct Children {
    in_order: BTreeMap<u64, Arc<Node>>,
    by_name: HashMap<Arc<str>, u64>,
    added: u64,
}

impl Children {
    pub(crate) fn add(&mut self, child: &Arc<Node>) -> Result<(), InvalidChild> {
        self.added += 1;
        if *self.by_name.entry(child.name.clone()).or_insert(self.added) != self.added {
            return Err(InvalidChild::Duplicate(child.path()));
        }
        child.place.store(self.added, Relaxed);
        self.in_order.insert(self.added, child.clone());
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Node>> {
        self.in_order.get(self.by_name.get(name)?)
    }

    /// Frees the name of a child that is on its way out.
    pub(crate) fn free_name(&mut self, child: &Node) {
        if self.by_name.get(&child.name) == Some(&child.place.load(Relaxed)) {
            self.by_name.remove(&child.name);
        }
    }

    /// Removes this very child, and not a successor with its name.
    pub(crate) fn remove(&mut self, child: &Node) {
        self.free_name(child);
        self.in_order.remove(&child.place.load(Relaxed));
    }
}

impl Family {
    pub(crate) fn of_root(tree: Arc<dyn Requests>, runtime: Arc<Runtime>) -> Arc<Family> {
        let (parent, root, prefix) = Default::default();
        let deadlines = EffectiveDeadlines::BY_DEFAULT;
        Arc::new(Family { tree, runtime, parent, root, prefix, depth: 1, deadlines })
    }

    pub(crate) fn below(parent: &Arc<Node>) -> Arc<Family> {
        Arc::new(Family {
            tree: parent.family.tree.clone(),
            runtime: parent.runtime().clone(),
            parent: Arc::downgrade(parent),
            root: Arc::downgrade(&parent.root()),
            prefix: parent.path() + "/",
            depth: parent.family.depth + 1,
            deadlines: parent.deadlines(),
        })
    }
}

impl Node {
    pub(crate) fn new(
        family: Arc<Family>,
        name: Arc<str>,
        own_deadlines: Deadlines,
        hooks: Box<dyn Hooks>,
    ) -> Arc<Node> {
        let record = BriefMutex::new(Record {
            life: Life::Built,
            state: ServiceState::NotInited,
            reached: [Time::NEVER; 3],
            hooks: Some(hooks),
            origin: Origin::Added,
            stop: None,
            caller_takes_failure: false,
            last_operation: None,
            extras: None,
        });
        let own_deadlines =
            (own_deadlines != Deadlines::default()).then(|| Box::new(own_deadlines));
        let (is_stopping, budget, spawning, place) = Default::default();
        Arc::new(Node { name, own_deadlines, family, is_stopping, budget, record, spawning, place })
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.family.runtime
    }

    pub(crate) fn deadlines(&self) -> EffectiveDeadlines {
        self.family.deadlines.changed_by(self.own_deadlines.as_deref().copied().unwrap_or_default())
    }

    pub(crate) fn path(&self) -> String {
        [&*self.family.prefix, &self.name].concat()
    }

    pub(crate) fn is_root(&self) -> bool {
        self.family.depth == 1
    }

    pub(crate) fn parent(&self) -> Option<Arc<Node>> {
        self.family.parent.upgrade()
    }

    /// This node, then its parent, and so on.
    pub(crate) fn ancestry(self: &Arc<Self>) -> impl Iterator<Item = Arc<Node>> + use<> {
        std::iter::successors(Some(self.clone()), |node| node.parent())
    }

    pub(crate) fn root(self: &Arc<Self>) -> Arc<Node> {
        self.family.root.upgrade().unwrap_or_else(|| self.clone())
    }

    /// Whether this node is `top` or below it.
    pub(crate) fn is_within(self: &Arc<Self>, top: &Arc<Node>) -> bool {
        self.ancestry().any(|node| Arc::ptr_eq(&node, top))
    }

    /// Works on the supervision under the node's lock, if the service is a supervisor.
    pub(crate) fn with_supervision<R>(
        &self,
        work: impl FnOnce(&mut Supervision) -> R,
    ) -> Option<R> {
        self.record.lock().extras.as_mut()?.supervision.as_mut().map(work)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub(crate) fn state(&self) -> ServiceState {
        self.record.lock().state
    }

    /// The operation that will have stopped the service, once a stop is requested.
    pub(crate) fn stopped_by(&self) -> Option<u64> {
        self.record.lock().stop.as_ref().map(|stop| stop.operation)
    }

    pub(crate) fn budget(&self) -> Option<&Arc<Budget>> {
        self.budget.get()
    }

    pub(crate) fn engine(&self) -> Option<LifeCycle> {
        self.record.lock().engine().cloned()
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.record.lock().failure().cloned()
    }

    pub(crate) fn fail(self: &Arc<Self>, phase: Phase, cause: anyhow::Error) {
        self.family.tree.fail(self, phase, cause);
    }

    /// What the service waits for: its blockers and, in its stop, its threads if they are wanted.
    pub(crate) fn blockers(&self, with_threads: bool) -> Vec<String> {
        let record = self.record.lock();
        let Some(extras) = &record.extras else { return Vec::new() };
        let with_threads = with_threads && record.life >= Life::Stopping;
        let threads = extras.threads.iter().filter(|thread| with_threads && thread.is_running());
        let named = extras.blockers.values().cloned();
        named.chain(threads.map(|thread| format!("thread `{}`", thread.name))).collect()
    }

    /// Those who listen to this service: its own listeners first, then its ancestors'.
    pub(crate) fn listeners(self: &Arc<Self>) -> Vec<Arc<Listener>> {
        let mut found = Vec::new();
        for (distance, ancestor) in self.ancestry().enumerate() {
            let record = ancestor.record.lock();
            let all = record.extras.iter().flat_map(|extras| &extras.listeners);
            found.extend(all.filter(|listener| distance == 0 || listener.hears_subtree).cloned());
        }
        found
    }

    /// Fires the subtree's stop tokens, notes the operation that will stop it, and gives each service
    /// its budget. `above` is the parent's budget, if the parent is stopping.
    pub(crate) fn mark_stopping(&self, operation: u64, above: Option<&Arc<Budget>>, now: Time) {
        let mut record = self.record.lock();
        if let Some(earlier) = self.budget() {
            return above.into_iter().for_each(|above| earlier.set_parent(above));
        }
        let EffectiveDeadlines { stop: total, sets_stop, .. } = self.deadlines();
        let budget = above.filter(|_| !sets_stop).cloned().unwrap_or_else(|| {
            let own = Budget::new(total, !sets_stop, now);
            above.into_iter().for_each(|above| own.set_parent(above));
            own
        });
        let budget = self.budget.get_or_init(|| budget);
        record.stop = Some(Stop { operation, ..Stop::default() });
        self.is_stopping.store(true, SeqCst);
        record.extras.iter().flat_map(|extras| &extras.token).for_each(StopToken::fire);
        let children = record.children();
        drop(record);
        children.iter().for_each(|child| child.mark_stopping(operation, Some(budget), now));
    }

    /// Visits the subtree in the order of starting, each node under its lock.
    pub(crate) fn walk(self: &Arc<Self>, visit: &mut impl FnMut(&Arc<Node>, &mut Record)) {
        let mut record = self.record.lock();
        visit(self, &mut record);
        let children = record.children();
        drop(record);
        children.iter().for_each(|child| child.walk(visit));
    }
}
