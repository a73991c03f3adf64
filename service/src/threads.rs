//! The threads that services and engines spawn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use creel_core::sync::Mutex;
use creel_core::sync::thread::{Builder, JoinHandle};
use creel_core::{Awaited, Blocked, Duty, Needs, Owner, Party, Reason, Role, Runtime, Tenancy};
use creel_core::{
    WaitError, WaitKind, WorkerId, catch, catch_panic, dispose, prune_before_growing,
};

use crate::error::{Phase, ServiceError};
use crate::node::{Life, Node, Thread, ThreadHandle};
use crate::tenancies;
use crate::token::StopToken;

pub(crate) fn spawn(
    name: String,
    body: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, ServiceError> {
    // `Builder` panics on a NUL.
    let spawned = Builder::new().name(name.replace('\0', "\\0")).spawn(|| {
        shorten_os_name();
        body();
    });
    spawned.map_err(|cause| ServiceError::Spawn { thread: name, cause: Arc::new(cause) })
}

/// Linux keeps the first 15 bytes of a thread's name, and the end is what tells threads apart.
pub(crate) fn shorten_os_name() {
    #[cfg(target_os = "linux")]
    if let Some(name) = std::thread::current().name().filter(|name| name.len() > 15) {
        let (head, tail) = (name.floor_char_boundary(5), name.ceil_char_boundary(name.len() - 9));
        let short = std::ffi::CString::new(format!("{}~{}", &name[..head], &name[tail..]));
        let _ = short.map(|short| rustix::thread::set_name(&short));
    }
}

/// The role of a thread that works for this service.
pub(crate) fn role_for(node: &Arc<Node>, duty: Duty) -> Role {
    Role::new(node.runtime(), Some(node.clone()), duty)
}

/// Spawns a tree thread that belongs to `node`, and fails it by an error or a panic.
pub(crate) fn spawn_for(
    node: &Arc<Node>,
    name: String,
    worker: Option<WorkerId>,
    body: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
) -> Result<(), ServiceError> {
    static SPAWNED: AtomicU64 = AtomicU64::new(0);
    let number = SPAWNED.fetch_add(1, Relaxed);
    let (duty, party) = match worker {
        Some(worker) => (Duty::Worker(worker), Party::Worker(worker)),
        None => (Duty::Spawned(number), Party::Spawned(number)),
    };
    // Shared, so that a failed spawn does not drop the user's closure under the lock.
    let body = Arc::new(Mutex::new(Some(body)));
    let run = {
        let (node, name, body) = (node.clone(), name.clone(), body.clone());
        move || {
            // A wait of this thread can be found in a cycle only once the thread is in the record.
            drop(node.spawning.lock());
            let _role = role_for(&node, duty).enter();
            let body = body.lock().take();
            let Some(Err(mut error)) = body.map(catch) else { return };
            if node.is_stopping() && is_refusal_by_stop(&error) {
                // It holds the value that was refused.
                let Err(panic) = dispose(error) else { return };
                error = panic;
            }
            Node::fail(&node, Phase::Run, error.context(format!("thread `{name}`")));
        }
    };
    let _spawning = node.spawning.lock();
    if node.record.lock().life >= Life::Joined {
        return Err(ServiceError::Stopping { path: node.path() });
    }
    let handle = Some(match node.runtime().simulator() {
        None => ThreadHandle::Real(spawn(name.clone(), run)?),
        Some(simulator) => {
            let ended = StopToken::new(node.runtime());
            let handle = ThreadHandle::Simulated(ended.clone());
            let spawned = simulator.spawn(
                name.clone(),
                Box::new(move || {
                    run();
                    ended.fire();
                }),
            );
            spawned.map_err(|cause| ServiceError::Spawn {
                thread: name.clone(),
                cause: Arc::new(cause),
            })?;
            handle
        }
    });
    let mut record = node.record.lock();
    let threads = &mut record.extras().threads;
    prune_before_growing(threads, Thread::is_running);
    threads.push(Thread { name, party, handle });
    Ok(())
}

/// A spawned thread is part of a cycle of waits only if its stop waits for it.
fn is_refusal_by_stop(error: &anyhow::Error) -> bool {
    Reason::of(error) == Some(Reason::Stopped)
        || error.chain().any(|link| link.downcast_ref() == Some(&WaitError::Deadlock))
        || matches!(error.downcast_ref(), Some(ServiceError::Stopping { .. }))
}

/// Joins the node's threads, and those that they spawn meanwhile.
pub(crate) fn join_all(node: &Node) {
    loop {
        let (spawning, mut record) = (node.spawning.lock(), node.record.lock());
        let mut threads =
            record.extras.iter_mut().flat_map(|extras| extras.threads.iter_mut().rev());
        let Some((handle, thread)) = threads.find_map(|own| Some((own.handle.take()?, own.party)))
        else {
            return record.advance(Life::Joined);
        };
        drop((record, spawning));
        let needs = Box::new(move || Needs::All(vec![thread]));
        let awaited = Awaited { what: format!("a thread of `{}`", node.path()), needs };
        let _blocked = Role::party().map(|own| Blocked::new(own, WaitKind::Join, awaited, || ()));
        match handle {
            // A thread catches its own panics.
            ThreadHandle::Real(handle) => _ = handle.join(),
            ThreadHandle::Simulated(ended) => ended.wait(),
        }
        let mut record = node.record.lock();
        let threads = &mut record.extras().threads;
        threads.iter().rposition(|thread| thread.handle.is_none()).map(|at| threads.remove(at));
    }
}

impl Owner for Node {
    fn runtime(&self) -> &Arc<Runtime> {
        Node::runtime(self)
    }

    fn parent(&self) -> Option<Arc<dyn Owner>> {
        Some(Node::parent(self)?)
    }

    fn runners(self: Arc<Self>) -> Vec<Party> {
        self.family.tree.runners(&self)
    }

    fn tenancy(
        self: Arc<Self>,
        engine: u64,
        new: &dyn Fn() -> Arc<dyn Tenancy>,
    ) -> Arc<dyn Tenancy> {
        let mut record = self.record.lock();
        let has_revoked = record.stop.as_ref().is_some_and(|stop| stop.has_revoked);
        let all = &mut record.extras().tenancies;
        if let Some(known) = all.get(&engine) {
            return known.clone();
        }
        if all.len().is_power_of_two() {
            all.retain(|_, tenancy| tenancy.is_open());
        }
        let tenancy = all.entry(engine).or_insert_with(new).clone();
        drop(record);
        if has_revoked && tenancies::outlives(&*tenancy, &self) {
            tenancy.revoke(None);
        }
        tenancy
    }

    fn is_stopping(&self) -> bool {
        Node::is_stopping(self)
    }

    fn fail(self: Arc<Self>, error: anyhow::Error) {
        Node::fail(&self, Phase::Run, error);
    }

    fn request_stop(self: Arc<Self>) {
        self.family.tree.stop(&self.root());
    }

    fn spawn_worker(
        self: Arc<Self>,
        name: String,
        worker: WorkerId,
        body: Box<dyn FnOnce() + Send>,
    ) -> anyhow::Result<()> {
        Ok(spawn_for(&self, name, Some(worker), || catch_panic(body))?)
    }
}
