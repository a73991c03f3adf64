//! What the tree and the engines know of each other.

use std::any::Any;
use std::sync::{Arc, Weak};

use crate::runtime::Runtime;

/// One of an engine's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerId {
    /// The engine's number, which is unique in the process.
    pub engine: u64,
    /// The thread's number in its engine, from 0.
    pub index: usize,
}

/// A thread that others can wait for, together with the threads that have its `Rights`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    /// The runner of one operation: the address of the tree's `Runtime`, and the operation's number.
    Runner(usize, u64),
    /// One of an engine's threads.
    Worker(WorkerId),
    /// A thread that a service has spawned, by a number that is unique in the process.
    Spawned(u64),
}

impl Party {
    /// The thread that runs the steps of one of a tree's operations.
    pub fn runner(runtime: &Arc<Runtime>, operation: u64) -> Party {
        Party::Runner(Arc::as_ptr(runtime).addr(), operation)
    }
}

/// The service that a thread or an engine belongs to.
pub trait Owner: Any + Send + Sync {
    /// The runtime of the service's tree.
    fn runtime(&self) -> &Arc<Runtime>;

    /// The service above this one.
    fn parent(&self) -> Option<Arc<dyn Owner>>;

    /// The runners that the service's next step needs: its own operation's, and those before that.
    fn runners(self: Arc<Self>) -> Vec<Party>;

    /// What the service has in the engine with this number. `new` makes it the first time.
    fn tenancy(
        self: Arc<Self>,
        engine: u64,
        new: &dyn Fn() -> Arc<dyn Tenancy>,
    ) -> Arc<dyn Tenancy>;

    /// Whether the service has been asked to stop.
    fn is_stopping(&self) -> bool;

    /// Fails the service.
    fn fail(self: Arc<Self>, error: anyhow::Error);

    /// Asks the whole tree to stop.
    fn request_stop(self: Arc<Self>);

    /// Spawns a thread that is joined when the service stops.
    fn spawn_worker(
        self: Arc<Self>,
        name: String,
        worker: WorkerId,
        body: Box<dyn FnOnce() + Send>,
    ) -> anyhow::Result<()>;
}

/// What one service has added to another's engine, such as handlers. It ends when the service stops
/// and the engine runs on. No method runs user code, and the tree may call each under its lock.
pub trait Tenancy: Any + Send + Sync {
    /// False once the engine has closed.
    fn is_open(&self) -> bool;

    /// The engine's service, while the engine is open and in a tree.
    fn engine(&self) -> Option<Arc<dyn Owner>>;

    /// Passes all of it to another service.
    fn set_owner(&self, owner: Weak<dyn Owner>);

    /// The service is stopping in order: work that only it handles is refused to outsiders.
    fn refuse_outsiders(&self);

    /// Ends all of it, now. With a `supervisor`, work that only it handled is held for a successor.
    fn revoke(&self, supervisor: Option<&Arc<dyn Owner>>);

    /// The work that the engine holds for this supervisor's child goes on, or else is unfinished.
    fn release_held(&self, supervisor: &Arc<dyn Owner>);

    /// Makes the work that is held for the child of `from` wait for the child of `to`, which is above it.
    fn pass_held(&self, from: &Arc<dyn Owner>, to: &Arc<dyn Owner>);

    /// If none of the service's code is running or has work in the engine: a number that changes
    /// whenever that code has run. Otherwise the tree's runners are woken when to ask again.
    fn idle(&self) -> Option<u64>;

    /// The threads that have to go on before it is idle.
    fn needs(&self) -> Vec<Party>;

    /// Names what keeps it from being idle.
    fn holdups(&self) -> Vec<String>;
}
