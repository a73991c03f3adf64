//! What the calling thread does for which tree.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use derive_where::derive_where;

use crate::owner::{Owner, Party, WorkerId};
use crate::runtime::Runtime;
use crate::sync::thread_local;
use crate::trace::Cause;

/// What a tree thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Runs the hooks and listeners of the operation with this number.
    Hooks(u64),
    /// Runs a `drain` hook, which may exceed an engine's capacity. Paused engines resume only after
    /// the last `drain` hook, so waiting for room would deadlock.
    Drain(u64),
    /// Watches deadlines, and runs no user code.
    Watchdog,
    /// Runs the body that a service spawned. The number is that of its [`Party`].
    Spawned(u64),
    /// Runs an engine's callbacks.
    Worker(WorkerId),
}

/// Finds the service whose callback an engine's thread is in. It takes no lock that is held for long.
pub type FindTenant = dyn Fn() -> Option<Arc<dyn Owner>> + Send + Sync;

/// A tree thread's place in its tree. A thread without a role is an outsider.
#[derive(Clone)]
#[derive_where(Debug)]
#[derive_where(skip_inner)]
pub struct Role {
    /// The tree.
    pub runtime: Arc<Runtime>,
    /// The service that the thread belongs to just now.
    pub owner: Option<Arc<dyn Owner>>,
    /// On an engine that runs other services' code: says whose code the thread is in, if anybody's.
    pub tenant: Option<Arc<FindTenant>>,
    /// What the thread does.
    pub duty: Duty,
}

thread_local! {
    static CURRENT: RefCell<Option<Role>> = const { RefCell::new(None) };
}

impl Role {
    /// A role in the tree with this runtime.
    pub fn new(runtime: &Arc<Runtime>, owner: Option<Arc<dyn Owner>>, duty: Duty) -> Role {
        Role { runtime: runtime.clone(), owner, tenant: None, duty }
    }

    /// The service whose code the calling thread is running.
    pub fn service() -> Option<Arc<dyn Owner>> {
        Role::with(|role| {
            role.tenant.as_ref().and_then(|find| find()).or_else(|| role.owner.clone())
        })?
    }

    /// Whether the calling thread belongs to a service that is stopping, or runs the code of one.
    pub fn is_stopping() -> bool {
        let is_stopping = |role: &Role| {
            role.owner.as_ref().is_some_and(|owner| owner.is_stopping())
                || role.tenant.as_ref().and_then(|find| find()).is_some_and(|own| own.is_stopping())
        };
        Role::with(is_stopping) == Some(true)
    }

    /// The calling thread, if any wait can depend on it.
    pub fn party() -> Option<Party> {
        Role::with(|role| match role.duty {
            Duty::Hooks(operation) | Duty::Drain(operation) => {
                Some(Party::runner(&role.runtime, operation))
            }
            Duty::Worker(worker) => Some(Party::Worker(worker)),
            Duty::Spawned(number) => Some(Party::Spawned(number)),
            Duty::Watchdog => None,
        })?
    }

    /// Gives the calling thread this role, until the answer is dropped.
    #[must_use]
    pub fn enter(self) -> impl Sized {
        Role::enter_any(Some(self))
    }

    /// As [`enter`](Self::enter). With `None` the thread is an outsider meanwhile.
    #[must_use]
    pub fn enter_any(mut role: Option<Role>) -> impl Sized {
        Role::swap(&mut role);
        scopeguard::guard(role, |mut outer| Role::swap(&mut outer))
    }

    /// Changes the service and the duty in the calling thread's role, until the answer is dropped. That costs half as much as
    /// to [`enter`](Self::enter) another role.
    #[inline]
    pub fn work_for(owner: Arc<dyn Owner>, duty: Duty) -> impl Sized {
        let swap = |other: &mut (Option<Arc<dyn Owner>>, Duty)| {
            let _ = CURRENT.try_with(|current| {
                if let Some(role) = &mut *current.borrow_mut() {
                    mem::swap(&mut role.owner, &mut other.0);
                    mem::swap(&mut role.duty, &mut other.1);
                }
            });
        };
        let mut other = (Some(owner), duty);
        swap(&mut other);
        scopeguard::guard(other, move |mut other| swap(&mut other))
    }

    /// Exchanges the calling thread's role with `other`, which is cheaper than a clone to enter.
    #[inline]
    pub fn swap(other: &mut Option<Role>) {
        let _ = CURRENT.try_with(|current| mem::swap(&mut *current.borrow_mut(), other));
    }

    /// Asks about the calling thread's role; `None` on a thread that has none.
    #[inline]
    pub fn with<T>(ask: impl FnOnce(&Role) -> T) -> Option<T> {
        CURRENT.try_with(|current| current.borrow().as_ref().map(ask)).ok().flatten()
    }

    /// Whether the calling thread is one of this tree's threads.
    pub fn is_in(runtime: &Arc<Runtime>) -> bool {
        Role::with(|role| Arc::ptr_eq(&role.runtime, runtime)) == Some(true)
    }

    /// The calling thread's duty, in whichever tree.
    #[inline]
    pub fn duty() -> Option<Duty> {
        Role::with(|role| role.duty)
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
        let _outer = Role::enter_any(self.role.clone());
        self.cause.during(work)
    }
}
