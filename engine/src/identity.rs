use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use creel_core::{Cause, Duty, Facts, Owner, Party, Role, Runtime, Simulator, WorkerId};
use creel_core::{catch, dispose, dispose_or_log, log_error};

/// An engine's name and its place in a tree.
pub struct Identity {
    number: u64,
    pub(crate) name: Arc<str>,
    attachment: OnceLock<Attachment>,
}

struct Attachment {
    runtime: Arc<Runtime>,
    path: String,
    generation: u64,
    /// Weak, because the service keeps its failure, and a failure may hold the engine's handle.
    owner: Weak<dyn Owner>,
}

impl Identity {
    pub(crate) fn new(name: &str) -> Self {
        static ENGINES: AtomicU64 = AtomicU64::new(0);
        let number = ENGINES.fetch_add(1, Relaxed);
        Self { number, name: name.into(), attachment: OnceLock::new() }
    }

    /// Records the service that owns the engine.
    pub fn attach(&self, runtime: &Arc<Runtime>, path: String, owner: Weak<dyn Owner>) {
        let (generation, runtime) = (runtime.next_generation(), runtime.clone());
        self.attachment.get_or_init(|| Attachment { runtime, path, generation, owner });
    }

    pub(crate) fn generation(&self) -> u64 {
        self.attachment.get().map_or(0, |attachment| attachment.generation)
    }

    /// A number that no other engine in the process has.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The engine's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The engine's path, or its name while it is in no tree.
    pub fn path(&self) -> &str {
        self.attachment.get().map_or(&self.name, |attachment| &attachment.path)
    }

    /// The runtime of the engine's tree.
    #[inline]
    pub fn runtime(&self) -> Option<&Arc<Runtime>> {
        self.attachment.get().map(|attachment| &attachment.runtime)
    }

    /// The simulator of the engine's tree, if that is simulated.
    #[inline]
    pub fn simulator(&self) -> Option<&dyn Simulator> {
        self.runtime()?.simulator()
    }

    /// Whether the engine's tree has a recorder.
    pub fn is_traced(&self) -> bool {
        self.runtime().is_some_and(|runtime| runtime.tracer().is_some())
    }

    /// Makes the tree's runners look at what they wait for.
    pub fn wake_runners(&self) {
        self.runtime().inspect(|runtime| runtime.runner.notify());
    }

    /// Whether the engine is in a simulated tree.
    #[inline]
    pub fn is_simulated(&self) -> bool {
        self.simulator().is_some()
    }

    /// The engine's service, unless that has stopped and nobody can ask about it any more.
    pub fn owner(&self) -> Option<Arc<dyn Owner>> {
        self.attachment.get()?.owner.upgrade()
    }

    /// One of the engine's threads.
    pub fn worker(&self, index: usize) -> WorkerId {
        WorkerId { engine: self.number, index }
    }

    /// The threads that the engine's start or hand-over needs.
    pub(crate) fn runners(&self) -> Vec<Party> {
        self.owner().map(Owner::runners).unwrap_or_default()
    }

    /// The calling thread's number, if that thread runs this engine's callbacks.
    pub fn own_worker(&self) -> Option<usize> {
        match Role::duty()? {
            Duty::Worker(worker) if worker.engine == self.number => Some(worker.index),
            _ => None,
        }
    }

    /// Whether the calling thread belongs to the engine's tree; to any tree, while it has none.
    pub fn is_tree_thread(&self) -> bool {
        self.runtime().map_or_else(|| Role::duty().is_some(), Role::is_in)
    }

    /// Whether the calling thread works for a service of this tree that is stopping.
    pub fn is_stopping_thread(&self) -> bool {
        self.is_tree_thread() && Role::is_stopping()
    }

    /// Fails the engine's service. Without a service, the error is logged.
    pub fn fail(&self, error: anyhow::Error) {
        match self.owner() {
            Some(owner) => owner.fail(error),
            None => {
                log_error!(facts = Facts::of(self.path()); "`{}`: {error:#}", self.path());
                dispose_or_log(error);
            }
        }
    }

    /// Runs user code, whose error or panic fails the service. `what` names the code.
    #[inline]
    pub fn guard(&self, what: &'static str, code: impl FnOnce() -> anyhow::Result<()>) {
        if let Err(error) = catch(code) {
            self.fail(error.context(what));
        }
    }

    /// Drops a user's value. A panic in its destructor fails the service.
    #[inline]
    pub fn dispose<T>(&self, value: T) {
        self.guard("a destructor", || dispose(value));
    }

    /// Begins a recorder's entry, if the tree has a tracer; see [`Runtime::trace`].
    #[inline]
    pub fn trace<T: Any>(&self, value: &T, cause: &Cause) -> Option<impl Sized + use<'_, T>> {
        let attachment = self.attachment.get()?;
        attachment.runtime.trace(&attachment.path, value, cause)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().fmt(f)
    }
}
