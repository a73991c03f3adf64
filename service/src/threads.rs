//! The threads that services and engines spawn.

use std::io;
use std::sync::Arc;

use creel_core::sync::Mutex;
use creel_core::sync::thread::{Builder, JoinHandle};
use creel_core::{Duty, Reason, catch, contain};

use crate::node::Node;
use crate::{Phase, ServiceError};

pub(crate) struct Thread {
    pub(crate) name: String,
    /// `None` while it is being joined.
    handle: Option<JoinHandle<()>>,
}

impl Thread {
    pub(crate) fn is_running(&self) -> bool {
        self.handle.as_ref().is_none_or(|handle| !handle.is_finished())
    }
}

pub(crate) fn spawn(
    name: String,
    body: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, ServiceError> {
    // `Builder` panics on a NUL.
    let spawned = Builder::new().name(name.replace('\0', "\\0")).spawn(body);
    spawned.map_err(|cause| ServiceError::Spawn { thread: name, cause: Arc::new(cause) })
}

/// Spawns a tree thread that belongs to `node`, and fails it by an error or a panic.
pub(crate) fn spawn_for(
    node: &Arc<Node>,
    name: String,
    duty: Duty,
    body: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
) -> Result<(), ServiceError> {
    if node.tree.runtime.simulator().is_some() {
        let why = "a simulation has no threads; model slow work with timers";
        let cause = Arc::new(io::Error::new(io::ErrorKind::Unsupported, why));
        return Err(ServiceError::Spawn { thread: name, cause });
    }
    // Shared, so that a failed spawn does not drop the user's closure under the lock.
    let body = Arc::new(Mutex::new(Some(body)));
    let run = {
        let (node, name, body) = (node.clone(), name.clone(), body.clone());
        move || {
            let _role = node.role(duty).enter();
            let body = body.lock().take();
            let Some(Err(mut error)) = body.map(catch) else { return };
            if node.is_stopping() && is_refusal_by_stop(&error) {
                // It holds the value that was refused.
                let Err(panic) = contain(|| drop(error)) else { return };
                error = panic;
            }
            node.tree.fail(&node, Phase::Run, error.context(format!("thread `{name}`")));
        }
    };
    let mut life = node.life.lock();
    if life.joined {
        return Err(ServiceError::Stopping { path: node.path() });
    }
    let handle = Some(spawn(name.clone(), run)?);
    let threads = &mut life.extras().threads;
    threads.retain(Thread::is_running);
    threads.push(Thread { name, handle });
    Ok(())
}

fn is_refusal_by_stop(error: &anyhow::Error) -> bool {
    Reason::of(error) == Some(Reason::Stopped)
        || matches!(error.downcast_ref(), Some(ServiceError::Stopping { .. }))
}

/// Joins the node's threads, and those that they spawn meanwhile. Then it drops what the node's
/// threads could have needed.
pub(crate) fn join_all(node: &Node) {
    loop {
        let mut life = node.life.lock();
        let threads = life.extras.iter_mut().flat_map(|x| &mut x.threads);
        let Some(handle) = threads.into_iter().find_map(|thread| thread.handle.take()) else {
            life.joined = true;
            let supervision = life.extras.as_mut().and_then(|x| x.supervision.take());
            drop(life);
            return drop(supervision);
        };
        drop(life);
        // A thread catches its own panics.
        let _ = handle.join();
        let mut life = node.life.lock();
        let threads = &mut life.extras().threads;
        threads.iter().position(|thread| thread.handle.is_none()).map(|at| threads.remove(at));
    }
}

/// Gives up joining the threads that are stuck.
pub(crate) fn let_go(node: &Node, is_stuck: impl Fn(&str) -> bool) {
    node.life.lock().extras().threads.retain(|thread| !is_stuck(&thread.name));
}
