//! What the calling thread does for which tree.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use crate::runtime::Runtime;
use crate::sync::thread_local;
use crate::trace::Cause;

/// The service that a thread or an engine belongs to.
pub trait Owner: Send + Sync {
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

/// One of an engine's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerId {
    /// The engine's number, which is unique in the process.
    pub engine: u64,
    /// The thread's number in its engine, from 0.
    pub index: usize,
}

/// What a tree thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Runs hooks and listeners.
    Hooks,
    /// Runs a `drain` hook, which may exceed an engine's capacity. Paused engines resume only after
    /// the last `drain` hook, so waiting for room would deadlock.
    Drain,
    /// Watches deadlines, and runs no user code.
    Watchdog,
    /// Runs the body that a service spawned.
    Spawned,
    /// Runs an engine's callbacks.
    Worker(WorkerId),
}

/// A tree thread's place in its tree. A thread without a role is an outsider.
#[derive(Clone)]
pub struct Role {
    /// The tree.
    pub runtime: Arc<Runtime>,
    /// The service that the thread works for just now.
    pub owner: Option<Arc<dyn Owner>>,
    /// What the thread does.
    pub duty: Duty,
}

thread_local! {
    static CURRENT: RefCell<Option<Role>> = const { RefCell::new(None) };
}

impl Role {
    /// Gives the calling thread this role, until the guard is dropped.
    pub fn enter(self) -> RoleGuard {
        RoleGuard(replace(Some(self)))
    }

    /// Asks about the calling thread's role; `None` on a thread that has none.
    pub fn with<T>(ask: impl FnOnce(&Role) -> T) -> Option<T> {
        CURRENT.try_with(|current| current.borrow().as_ref().map(ask)).ok().flatten()
    }

    /// Whether the calling thread is one of this tree's threads.
    pub fn is_in(runtime: &Arc<Runtime>) -> bool {
        Role::with(|role| Arc::ptr_eq(&role.runtime, runtime)) == Some(true)
    }

    /// The calling thread's duty, in whichever tree.
    pub fn duty() -> Option<Duty> {
        Role::with(|role| role.duty)
    }
}

impl fmt::Debug for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.duty.fmt(f)
    }
}

fn replace(role: Option<Role>) -> Option<Role> {
    CURRENT.try_with(|current| current.replace(role)).ok().flatten()
}

/// Gives the thread back the role it had before [`Role::enter`].
#[derive(Debug)]
#[must_use]
pub struct RoleGuard(Option<Role>);

impl Drop for RoleGuard {
    fn drop(&mut self) {
        replace(self.0.take());
    }
}

/// What a callback or a hook may do, to be lent to the threads that work for it.
///
/// A scoped thread or a rayon worker is an outsider. At a full queue it would wait for the handler
/// that waits for it, and during a stop it would be refused. Inside [`apply`](Self::apply) it counts
/// as the callback. Lend rights only to threads that the callback waits for.
///
/// ```
/// use creel::{AsyncDispatcher, Rights, ServiceHandle};
///
/// struct Split;
/// struct Part;
///
/// let dispatcher = AsyncDispatcher::builder("events").capacity(1).build();
/// let events = dispatcher.handle();
/// events.on(|_: &Part, _| Ok(()));
/// events.on(|_: &Split, cx| {
///     let (events, rights) = (cx.handle(), Rights::current());
///     let helper = || rights.apply(|| (0..100).try_for_each(|_| events.post(Part)));
///     Ok(std::thread::scope(|scope| scope.spawn(helper).join().unwrap())?)
/// });
///
/// let tree = ServiceHandle::new(dispatcher);
/// tree.init()?;
/// tree.start()?;
/// events.post(Split)?;
/// tree.stop()?;
/// assert_eq!(events.status().totals.finished, 101);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rights {
    role: Option<Role>,
    cause: Cause,
}

impl Rights {
    /// The rights of the calling thread. Those of an outsider give nothing.
    pub fn current() -> Self {
        Self { role: Role::with(Role::clone), cause: Cause::current() }
    }

    /// Runs `work` on the calling thread, as if on the thread that these rights come from.
    pub fn apply<T>(&self, work: impl FnOnce() -> T) -> T {
        let _outer = RoleGuard(replace(self.role.clone()));
        self.cause.during(work)
    }
}
