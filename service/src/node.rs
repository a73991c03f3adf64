//! One service in a tree, and all that the framework knows of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use creel_core::sync::Ordering::SeqCst;
use creel_core::sync::{AtomicBool, Mutex};
use creel_core::{Actor, Duty, Owner, Role, Time, WorkerId, contain, drop_apart};
use creel_engine::{EngineStatus, LifeCycle};
use foldhash::HashMap;

use crate::budget::Budget;
use crate::listener::Listener;
use crate::service::Allowed;
use crate::supervisor::Supervision;
use crate::threads::{self, Thread};
use crate::tree::{StopRequest, Tree};
use crate::{Failure, InvalidChild, Overrun, Phase, Service, ServiceState, StopToken};

/// Bounds the recursion of every walk, and the length of paths.
pub(crate) const MAX_DEPTH: u8 = 128;

pub(crate) struct Node {
    pub(crate) tree: Arc<Tree>,
    pub(crate) name: Arc<str>,
    pub(crate) deadlines: Allowed,
    /// Set under the agenda's lock, for a whole subtree at once.
    pub(crate) stopping: AtomicBool,
    place: Arc<Place>,
    /// Taken after the agenda's lock, and never together with another node's. No user code runs
    /// under it, so whatever holds a user's value is taken out before it is dropped.
    pub(crate) life: Mutex<Life>,
}

/// What siblings have in common. It keeps their paths when their parent is gone.
pub(crate) struct Place {
    parent: Weak<Node>,
    /// A context may outlive the services between it and the root.
    root: Weak<Node>,
    prefix: String,
    depth: u8,
    deadlines: Allowed,
}

pub(crate) struct Life {
    pub(crate) state: ServiceState,
    /// `None` while a hook runs, and after the service is dropped.
    pub(crate) service: Option<Box<dyn Service>>,
    /// When it became inited, started and stopped, or `Time::NEVER`.
    pub(crate) reached: [Time; 3],
    /// Once a stop is requested: the operation that will have stopped it.
    pub(crate) stopped_by: u64,
    /// Once a stop is requested: the budget of the nearest service that has one.
    pub(crate) budget: Option<Arc<Budget>>,
    pub(crate) init_entered: bool,
    /// Its children have been told to init, so one that is added now is late.
    pub(crate) init_returned: bool,
    /// A late child has been added since its children were last looked at.
    pub(crate) grew: bool,
    /// A caller is waiting to get this subtree's failure, so that goes no further up.
    pub(crate) watched: bool,
    pub(crate) origin: Origin,
    /// It leaves its parent once it has stopped.
    pub(crate) leaving: bool,
    /// Its engine did not become idle in time, and is not waited for again.
    pub(crate) overran: bool,
    /// Its threads have been joined, and no more may be spawned.
    pub(crate) joined: bool,
    /// Its stop has begun, and the late token has fired.
    pub(crate) stop_entered: bool,
    /// Its stop has ended, or overrun.
    pub(crate) retired: bool,
    pub(crate) extras: Option<Box<Extras>>,
}

/// How a service came into the tree. One that a supervisor built is replaced if it fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Added,
    Built,
    Rebuilt,
}

/// What most services never need.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) children: Children,
    pub(crate) engine: Option<LifeCycle>,
    /// Why the engine halted, if its stop ran out of time without a call that overran.
    pub(crate) lack_of_time: Option<Overrun>,
    /// The threads that the overrun of the wait for idle has named.
    pub(crate) overran_threads: Vec<String>,
    /// Replaces `engine` at stop, since an engine holds its node.
    pub(crate) last_status: Option<EngineStatus>,
    pub(crate) actor: Option<Arc<dyn Actor>>,
    pub(crate) failure: Option<Failure>,
    pub(crate) blockers: Vec<Arc<str>>,
    pub(crate) listeners: Vec<Arc<Listener>>,
    pub(crate) token: Option<StopToken>,
    pub(crate) late_token: Option<StopToken>,
    pub(crate) threads: Vec<Thread>,
    pub(crate) supervision: Option<Supervision>,
}

impl Life {
    pub(crate) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(crate) fn children(&self) -> Vec<Arc<Node>> {
        self.extras
            .as_ref()
            .map_or_else(Vec::new, |x| x.children.in_order.values().cloned().collect())
    }

    pub(crate) fn has_reached(&self, state: ServiceState) -> bool {
        state == ServiceState::NotInited || self.reached[state as usize - 1] != Time::NEVER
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
        self.in_order.insert(self.added, child.clone());
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Node>> {
        self.in_order.get(self.by_name.get(name)?)
    }

    /// Removes this very child, and not a successor with its name.
    pub(crate) fn remove(&mut self, child: &Arc<Node>) {
        if self.get(&child.name).is_some_and(|found| Arc::ptr_eq(found, child)) {
            self.by_name.remove(&child.name).map(|order| self.in_order.remove(&order));
        }
    }
}

impl Drop for Children {
    /// Those of a subtree that was refused still hold their services.
    fn drop(&mut self) {
        drop_apart(std::mem::take(&mut self.in_order));
    }
}

impl Place {
    pub(crate) fn root() -> Arc<Place> {
        let deadlines = Allowed::BY_DEFAULT;
        let (parent, root) = (Weak::new(), Weak::new());
        Arc::new(Place { parent, root, prefix: String::new(), depth: 1, deadlines })
    }

    pub(crate) fn below(parent: &Arc<Node>) -> Arc<Place> {
        Arc::new(Place {
            parent: Arc::downgrade(parent),
            root: Arc::downgrade(&parent.root()),
            prefix: parent.path() + "/",
            depth: parent.place.depth + 1,
            deadlines: parent.deadlines,
        })
    }
}

impl Node {
    /// Makes nodes of a service and the children it already has. It runs user code. The first thing
    /// wrong with them goes to `defect`.
    pub(crate) fn build(
        tree: &Arc<Tree>,
        place: Arc<Place>,
        mut service: Box<dyn Service>,
        defect: &mut Option<InvalidChild>,
    ) -> Arc<Node> {
        let name: Arc<str> = service.name().into();
        let too_deep = place.depth > MAX_DEPTH;
        if too_deep {
            defect.get_or_insert_with(|| InvalidChild::TooDeep(name.to_string()));
        } else if name.is_empty() || name.contains(|c: char| c == '/' || c.is_control()) {
            defect.get_or_insert_with(|| InvalidChild::Name(name.to_string()));
        }
        let children = if too_deep { Vec::new() } else { service.take_children() };
        let engine = service.engine();
        let node = Arc::new(Node {
            tree: tree.clone(),
            name,
            deadlines: place.deadlines.changed_by(service.deadlines()),
            stopping: AtomicBool::new(false),
            place,
            life: Mutex::new(Life {
                state: ServiceState::NotInited,
                service: Some(service),
                reached: [Time::NEVER; 3],
                stopped_by: 0,
                budget: None,
                init_entered: false,
                init_returned: false,
                grew: false,
                watched: false,
                origin: Origin::Added,
                leaving: false,
                overran: false,
                joined: false,
                stop_entered: false,
                retired: false,
                extras: None,
            }),
        });
        if let Some(engine) = engine {
            let owner: Weak<Node> = Arc::downgrade(&node);
            engine.parts().identity.attach(&tree.runtime, node.path(), owner);
            node.life.lock().extras().engine = Some(engine);
        }
        if !children.is_empty() {
            let place = Place::below(&node);
            let mut built = Children::default();
            built.by_name.reserve(children.len());
            for child in children {
                if let Err(error) = built.add(&Node::build(tree, place.clone(), child, defect)) {
                    defect.get_or_insert(error);
                }
            }
            node.life.lock().extras().children = built;
        }
        node
    }

    pub(crate) fn path(&self) -> String {
        [&*self.place.prefix, &self.name].concat()
    }

    pub(crate) fn is_root(&self) -> bool {
        self.place.depth == 1
    }

    pub(crate) fn parent(&self) -> Option<Arc<Node>> {
        self.place.parent.upgrade()
    }

    /// This node, then its parent, and so on.
    pub(crate) fn ancestry(self: &Arc<Self>) -> impl Iterator<Item = Arc<Node>> + use<> {
        std::iter::successors(Some(self.clone()), |node| node.parent())
    }

    pub(crate) fn root(self: &Arc<Self>) -> Arc<Node> {
        self.place.root.upgrade().unwrap_or_else(|| self.clone())
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    pub(crate) fn state(&self) -> ServiceState {
        self.life.lock().state
    }

    pub(crate) fn budget(&self) -> Option<Arc<Budget>> {
        self.life.lock().budget.clone()
    }

    /// Charges the time of a step to the service's budget, if it is stopping.
    pub(crate) fn charge(&self, from: Time, to: Time) {
        if let Some(budget) = self.is_stopping().then(|| self.budget()).flatten() {
            budget.charge(from, to);
        }
    }

    /// The role of a thread that works for this service.
    pub(crate) fn role(self: &Arc<Self>, duty: Duty) -> Role {
        Role { runtime: self.tree.runtime.clone(), owner: Some(self.clone()), duty }
    }

    pub(crate) fn engine(&self) -> Option<LifeCycle> {
        self.life.lock().extras.as_ref()?.engine.clone()
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.life.lock().extras.as_ref()?.failure.clone()
    }

    /// Fires the subtree's stop tokens, notes the operation that will stop it, and gives each service
    /// its budget. `above` is the parent's budget, if the parent is stopping.
    pub(crate) fn mark_stopping(&self, operation: u64, above: Option<&Arc<Budget>>, now: Time) {
        let mut life = self.life.lock();
        if self.stopping.swap(true, SeqCst) {
            return life.budget.iter().zip(above).for_each(|(own, above)| own.set_parent(above));
        }
        life.stopped_by = operation;
        life.extras.iter().flat_map(|x| &x.token).for_each(|token| token.fire());
        let budget = above.filter(|_| !self.deadlines.sets_stop).cloned().unwrap_or_else(|| {
            let own = Budget::new(self.deadlines.stop, !self.deadlines.sets_stop, now);
            above.into_iter().for_each(|above| own.set_parent(above));
            own
        });
        life.budget = Some(budget.clone());
        let children = life.children();
        drop(life);
        children.iter().for_each(|child| child.mark_stopping(operation, Some(&budget), now));
    }

    /// Visits the subtree in the order of starting. `visit` says whether to go below a node.
    pub(crate) fn walk(self: Arc<Self>, visit: &mut impl FnMut(&Arc<Node>, &mut Life) -> bool) {
        let children = {
            let mut life = self.life.lock();
            if visit(&self, &mut life) { life.children() } else { Vec::new() }
        };
        children.into_iter().for_each(|child| child.walk(visit));
    }
}

impl Owner for Node {
    fn is_stopping(&self) -> bool {
        Node::is_stopping(self)
    }

    fn fail(self: Arc<Self>, error: anyhow::Error) {
        self.tree.fail(&self, Phase::Run, error);
    }

    fn request_stop(self: Arc<Self>) {
        self.tree.request_stop(&self.root(), StopRequest::default());
    }

    fn spawn_worker(
        self: Arc<Self>,
        name: String,
        worker: WorkerId,
        body: Box<dyn FnOnce() + Send>,
    ) -> anyhow::Result<()> {
        Ok(threads::spawn_for(&self, name, Duty::Worker(worker), || contain(body))?)
    }
}
