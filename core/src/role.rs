use std::cell::RefCell;
use std::sync::Arc;

use crate::sync::thread_local;
use crate::{Gate, Runtime};

/// What a tree thread is doing for its tree. A thread without a role is an outsider.
#[derive(Clone, Debug)]
pub enum Role {
    /// It runs hooks and listeners.
    Hooks,
    /// It runs a `drain` hook. That must not wait for room, which paused or delayed work gives up
    /// only after all those hooks.
    Drain,
    /// A service spawned it.
    Spawned,
    /// It runs the callbacks of this engine.
    Worker(Arc<Gate>),
}

type Current = Option<(Arc<Runtime>, Role)>;

thread_local! {
    static CURRENT: RefCell<Current> = const { RefCell::new(None) };
}

/// Gives the thread back the role it had before [`Role::enter`].
#[derive(Debug)]
#[must_use]
pub struct RoleGuard(Current);

impl Role {
    /// Makes the calling thread one of this tree's threads.
    pub fn enter(self, runtime: &Arc<Runtime>) -> RoleGuard {
        RoleGuard(replace(Some((runtime.clone(), self))))
    }

    /// Asks about the calling thread's tree and role; `None` on a thread that has none.
    pub fn with<T>(ask: impl FnOnce(&Arc<Runtime>, &Role) -> T) -> Option<T> {
        let ask = |current: &RefCell<Current>| current.borrow().as_ref().map(|(a, b)| ask(a, b));
        CURRENT.try_with(ask).ok().flatten()
    }

    /// Whether the calling thread runs an engine's callbacks.
    pub fn is_worker() -> bool {
        Role::with(|_, role| matches!(role, Role::Worker(_))) == Some(true)
    }
}

fn replace(new: Current) -> Current {
    CURRENT.try_with(|current| current.replace(new)).ok().flatten()
}

impl Drop for RoleGuard {
    fn drop(&mut self) {
        replace(self.0.take());
    }
}
