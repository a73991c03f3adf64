//! The tree's side of an engine. Only creel's own crates implement it.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use creel_core::sync::Mutex;
use creel_core::{Actor, EngineStatus, Gate, Role, Time, contain};

use crate::node::Node;
use crate::{ServiceContext, Unfinished};

/// How many steps a simulated engine may take without the clock moving or the test taking a turn.
const MAX_STEPS: u64 = 10_000_000;

/// A service that accepts work and runs it. The tree calls none of this under a lock.
pub trait Engine: Send + Sync + 'static {
    /// Its way in.
    fn gate(&self) -> &Arc<Gate>;

    /// Learns its place in the tree, at `init` and again before it reports, for callbacks that fail
    /// although it has never started.
    fn attach(&self, _cx: WeakContext) {}

    /// Refuses settings that make no sense.
    fn check(&self) -> anyhow::Result<()>;

    /// Starts the gate's clock, and spawns threads with [`ServiceContext::spawn_worker`].
    fn start(self: Arc<Self>, cx: &ServiceContext) -> anyhow::Result<()>;

    /// Calls [`Gate::drain`], and makes all the work it holds due.
    fn drain(&self) -> anyhow::Result<()>;

    /// If no work is left to do, a number that grows with each item that is accepted.
    fn idle(&self) -> Option<u64>;

    /// Closes the gate and ends the threads, if the engine is idle or `force` is set.
    fn close(&self, force: bool) -> bool;

    /// On a closed engine: hands over what is left, drops the callbacks, and counts what has not
    /// been counted by an earlier call. It must not wait for a worker, which may be stuck. `panics`
    /// gets those of the callbacks' destructors.
    fn report(self: Arc<Self>, panics: &mut Vec<anyhow::Error>) -> u64;

    /// Its counters, and what it is running.
    fn status(&self) -> EngineStatus;

    /// Notes how long work has been running and waiting; true while there is work that is due.
    fn sample(&self) -> bool;

    /// As [`Actor::step`].
    fn step(&self, pick: u64) -> bool;

    /// As [`Actor::next_time`], on the engine's clock.
    fn next_time(&self) -> Time;
}

/// An engine's context, which does not keep its service. That keeps its failure, and a failure may
/// hold the engine's handle, as in a job that was refused.
#[derive(Debug)]
pub struct WeakContext(Weak<Node>);

impl WeakContext {
    pub(crate) fn of(cx: &ServiceContext) -> Self {
        Self(Arc::downgrade(&cx.0))
    }

    /// The context, unless the service has stopped and nobody can ask about it any more.
    pub fn upgrade(&self) -> Option<ServiceContext> {
        self.0.upgrade().map(ServiceContext)
    }
}

/// The owner of an engine. If it is dropped outside a tree, what the engine accepted is reported.
#[derive(Debug)]
pub struct Owned<E: Engine>(pub Arc<E>);

impl<E: Engine> Owned<E> {
    /// The engine's `init` hook.
    pub fn init(&self, cx: &ServiceContext) -> anyhow::Result<()> {
        let gate = self.gate();
        let in_tree = cx.0.engine().is_some_and(|engine| Arc::ptr_eq(engine.gate(), gate));
        anyhow::ensure!(in_tree, "add `{}` as a child; do not call its hooks", gate.name());
        self.attach(WeakContext::of(cx));
        self.check()
    }
}

/// Makes a service of a tuple struct that wraps an [`Owned`] engine.
#[doc(hidden)]
#[macro_export]
macro_rules! engine_service {
    ($name:ident $(<$($param:ident),+> where $($bounds:tt)+)?) => {
        impl $(<$($param),+>)? $crate::Service for $name $(<$($param),+> where $($bounds)+)? {
            fn name(&self) -> &str {
                $crate::Engine::gate(&*self.0.0).name()
            }

            fn init(&mut self, cx: &$crate::ServiceContext) -> anyhow::Result<()> {
                self.0.init(cx)
            }

            fn engine(&self) -> Option<std::sync::Arc<dyn $crate::Engine>> {
                Some(self.0.clone())
            }
        }

        impl $(<$($param),+>)? std::fmt::Debug for $name $(<$($param),+> where $($bounds)+)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&$crate::Service::name(self)).finish()
            }
        }
    };
}

impl<E: Engine> Deref for Owned<E> {
    type Target = Arc<E>;

    fn deref(&self) -> &Arc<E> {
        &self.0
    }
}

impl<E: Engine> Drop for Owned<E> {
    fn drop(&mut self) {
        self.close(true);
        for error in report(self.0.clone()) {
            log::error!("`{}` was dropped: {error:#}", self.gate().path());
        }
    }
}

/// Has a closed engine report, and returns all that went wrong.
pub(crate) fn report(engine: Arc<dyn Engine>) -> impl Iterator<Item = anyhow::Error> {
    let mut panics = Vec::new();
    let first = match contain(|| engine.report(&mut panics)) {
        Ok(count) => (count > 0).then(|| Unfinished { count }.into()),
        Err(panic) => Some(panic),
    };
    first.into_iter().chain(panics.into_iter().map(|panic| panic.context("a destructor")))
}

/// Stands in for an engine's threads in a simulation.
pub(crate) struct Simulated {
    engine: Arc<dyn Engine>,
    cx: ServiceContext,
    /// The simulator's stretch, and the steps taken in it.
    steps: Mutex<(u64, u64)>,
}

impl Simulated {
    pub(crate) fn new(engine: Arc<dyn Engine>, cx: ServiceContext) -> Self {
        Self { engine, cx, steps: Mutex::new((0, 0)) }
    }

    fn count_step(&self, stretch: u64) -> u64 {
        let mut steps = self.steps.lock();
        *steps = (stretch, if steps.0 == stretch { steps.1 + 1 } else { 1 });
        steps.1
    }
}

impl Actor for Simulated {
    fn step(&self, pick: u64) -> bool {
        let runtime = self.cx.runtime();
        let _role = Role::Worker(self.engine.gate().clone()).enter(runtime);
        let stepped = self.engine.step(pick);
        let stretch = runtime.simulator().map_or(0, |simulator| simulator.stretch());
        if stepped && self.count_step(stretch) == MAX_STEPS {
            self.engine.gate().halt();
            self.cx.fail(anyhow::anyhow!("an endless cascade: {MAX_STEPS} steps in no time"));
        }
        stepped
    }

    fn next_time(&self) -> Time {
        self.engine.gate().tree_time(self.engine.next_time())
    }
}
