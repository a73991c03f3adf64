//! Tasks that run in order for each key, and in parallel between keys.

mod plan;

use std::any::type_name;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Acquire, Release};
use creel_core::sync::lock_in_turn;
use creel_core::{Cause, Patience, Refused, push_claiming};
use creel_service::{Owned, engine_service};

use crate::pool::{KeyHash, Pool};
use crate::{Key, pool_queries, pool_settings};
use plan::{ExecutePlan, Intake};

/// A service that runs each key's tasks in order and never two at once, on a pool of workers.
///
/// All keys share one line, so a slow key delays no other while a worker is free. A key's turn is at
/// most 64 tasks, and if they are slow, a worker gives way to the line about every 100 ms, once its
/// task has ended. An idle key costs nothing.
///
/// ```
/// # use creel_service::ServiceHandle;
/// # use creel_tasks::ExecuteEngine;
/// let engine = ExecuteEngine::builder("writes")
///     .processor(|file: &u32, line: String| Ok(println!("file {file}: {line}")))
///     .build();
/// let writes = engine.handle();
///
/// let tree = ServiceHandle::new(engine);
/// tree.init()?;
/// tree.start()?;
/// writes.submit(1, "first".into())?;
/// writes.submit(1, "second".into())?;
/// tree.stop()?;
/// # anyhow::Ok(())
/// ```
#[doc(alias = "NacosExecuteTaskExecuteEngine")]
pub struct ExecuteEngine<K: Key, T: Send + 'static>(Owned<Pool<ExecutePlan<K, T>>>);

engine_service!(ExecuteEngine<K, T> where K: Key, T: Send + 'static);

impl<K: Key, T: Send + 'static> ExecuteEngine<K, T> {
    /// Begins an engine. It needs a [`processor`](ExecuteBuilder::processor).
    pub fn builder(name: impl Into<String>) -> ExecuteBuilder<K, T> {
        ExecuteBuilder(Pool::new(name.into(), ExecutePlan::new()))
    }

    /// A handle to submit tasks with.
    pub fn handle(&self) -> ExecuteHandle<K, T> {
        ExecuteHandle::new(&self.0)
    }
}

/// The settings of an [`ExecuteEngine`]. One that makes no sense makes `init` fail.
#[must_use]
pub struct ExecuteBuilder<K: Key, T: Send + 'static>(Owned<Pool<ExecutePlan<K, T>>>);

impl<K: Key, T: Send + 'static> ExecuteBuilder<K, T> {
    pool_settings!();

    /// Runs one task. For tasks that are closures, it is `|_, task| task()`.
    pub fn processor(
        self,
        processor: impl Fn(&K, T) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.0.configure(|callbacks| callbacks.processor = Some(Box::new(processor)));
        self
    }

    /// Gets each task's error or panic. Without it these fail the service, as its own do.
    pub fn on_error(
        self,
        callback: impl Fn(&K, anyhow::Error) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.0.configure(|callbacks| callbacks.on_error = Some(Box::new(callback)));
        self
    }

    /// Gets the tasks that a stop leaves undone. Those that a stuck worker holds come if it ever
    /// returns.
    pub fn on_unfinished(self, callback: impl Fn(K, T) + Send + Sync + 'static) -> Self {
        self.0.configure(|callbacks| callbacks.on_unfinished = Some(Box::new(callback)));
        self
    }

    /// How many tasks may be unfinished before submitters wait. The default is 65,536.
    pub fn capacity(self, tasks: usize) -> Self {
        self.handle().intake.queue.lock().limits.capacity = tasks;
        self
    }

    /// How many tasks above the capacity are taken from those who must not wait, such as the
    /// processor. The default is 4,194,304.
    pub fn headroom(self, tasks: usize) -> Self {
        self.handle().intake.queue.lock().limits.headroom = tasks;
        self
    }

    /// The engine's handle, for its own callbacks to capture.
    pub fn handle(&self) -> ExecuteHandle<K, T> {
        ExecuteHandle::new(&self.0)
    }

    /// The engine.
    pub fn build(self) -> ExecuteEngine<K, T> {
        ExecuteEngine(self.0)
    }
}

impl<K: Key, T: Send + 'static> fmt::Debug for ExecuteBuilder<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExecuteBuilder").field(&self.0.gate.name()).finish()
    }
}

/// Submits tasks to an [`ExecuteEngine`]. It is cheap to clone, and works before the engine has
/// started.
pub struct ExecuteHandle<K: Key, T: Send + 'static> {
    pool: Arc<Pool<ExecutePlan<K, T>>>,
    intake: Arc<Intake<K, T>>,
}

impl<K: Key, T: Send + 'static> ExecuteHandle<K, T> {
    fn new(pool: &Arc<Pool<ExecutePlan<K, T>>>) -> Self {
        Self { pool: pool.clone(), intake: pool.lock().plan.intake.clone() }
    }

    /// Submits a task behind the others of its key, and waits while the engine is full.
    ///
    /// It does not wait in the engine's own callbacks, nor where two engines would wait for each
    /// other: there it goes over capacity. It is refused if the engine is full before start, and
    /// once the engine is stopping, except on the tree's own threads.
    #[doc(alias = "addTask")]
    #[inline]
    pub fn submit(&self, key: K, task: T) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, Patience::FOREVER)
    }

    /// As [`submit`](Self::submit), but a full engine refuses the task at once, on any thread.
    pub fn try_submit(&self, key: K, task: T) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, Patience::None)
    }

    /// As [`submit`](Self::submit), but waits at most `timeout` for room.
    pub fn submit_timeout(
        &self,
        key: K,
        task: T,
        timeout: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, Patience::For(timeout))
    }

    pool_queries!(pool);

    #[inline]
    fn admit(&self, key: K, task: T, patience: Patience) -> Result<(), Refused<(K, T)>> {
        let (gate, intake, hash) = (&self.pool.gate, &*self.intake, KeyHash::of(&key));
        let is_first =
            gate.admit(type_name::<T>(), (key, task), patience, |(key, task), over| {
                let mut queue = lock_in_turn(&intake.queue);
                if queue.accepted - queue.finished >= queue.limits.capacity as u64 {
                    queue.finished = intake.finished.load(Acquire);
                }
                let depth = (queue.accepted - queue.finished) as usize;
                if let Err(reason) = gate.judge(over, depth, 1, queue.limits) {
                    return Err(((key, task), reason));
                }
                let is_first = queue.tasks.is_empty();
                if is_first {
                    queue.since = gate.now();
                    intake.has_tasks.store(true, Release);
                }
                push_claiming(&mut queue.tasks, (hash, key, task, Cause::current()));
                queue.accepted += 1;
                Ok(is_first)
            })?;
        if is_first {
            self.pool.announce(self.pool.lock());
        }
        Ok(())
    }
}

impl<K: Key, T: Send + 'static> Clone for ExecuteHandle<K, T> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), intake: self.intake.clone() }
    }
}

impl<K: Key, T: Send + 'static> fmt::Debug for ExecuteHandle<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExecuteHandle").field(&self.pool.gate.path()).finish()
    }
}
