//! Delayed tasks, of which each key has one that later ones merge into.

mod handle;
mod schedule;
mod turn;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::RetryPolicy;
use creel_service::{Owned, engine_service};

use crate::pool::Pool;
use crate::{Key, pool_settings};
pub use handle::DelayHandle;
pub(crate) use schedule::Schedule;

/// A service that keeps one delayed task for each key, merges later ones into it, and retries it.
///
/// A task never runs early, unless it is flushed or the engine stops. A key has one run at a time,
/// and tasks that arrive meanwhile keep merging. A stop runs each pending task once, now; one that
/// fails then with retries left, or that its own last run adds again, is reported as unfinished.
///
/// ```
/// # use std::time::Duration;
/// # use creel_service::ServiceHandle;
/// # use creel_tasks::DelayEngine;
/// let engine = DelayEngine::builder("saves")
///     .merge(|older: &mut u32, newer| *older += newer)
///     .processor(|page: &String, edits| Ok(println!("saving {edits} edits of {page}")))
///     .build();
/// let saves = engine.handle();
///
/// let tree = ServiceHandle::new(engine);
/// tree.init()?;
/// tree.start()?;
/// saves.add("home", 1, Duration::from_secs(60))?;
/// saves.add("home", 2, Duration::from_secs(60))?;
/// tree.stop()?; // Prints "saving 3 edits of home".
/// # anyhow::Ok(())
/// ```
#[doc(alias = "NacosDelayTaskExecuteEngine")]
pub struct DelayEngine<K: Key, T: Send + 'static>(Owned<Pool<Schedule<K, T>>>);

engine_service!(DelayEngine<K, T> where K: Key, T: Send + 'static);

impl<K: Key, T: Send + 'static> DelayEngine<K, T> {
    /// Begins an engine.
    pub fn builder(name: impl Into<String>) -> DelayBuilder<K, T> {
        DelayBuilder(Pool::new(name.into(), Schedule::new()))
    }

    /// A handle to add tasks with.
    pub fn handle(&self) -> DelayHandle<K, T> {
        DelayHandle(self.0.clone())
    }
}

/// The settings of a [`DelayEngine`]. One that makes no sense makes `init` fail.
#[must_use]
pub struct DelayBuilder<K: Key, T: Send + 'static>(Owned<Pool<Schedule<K, T>>>);

impl<K: Key, T: Send + 'static> DelayBuilder<K, T> {
    pool_settings!();

    /// Runs the tasks of keys that have no processor of their own.
    ///
    /// After an error the task is retried as the processor left it, so it can strike off the part
    /// that succeeded, and it merges as the older side. A panic fails the service.
    #[doc(alias = "setDefaultTaskProcessor")]
    pub fn processor(
        self,
        processor: impl Fn(&K, &mut T) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let _earlier = self.0.lock().plan.processor.replace(Arc::new(processor));
        self
    }

    /// Merges a newer task into the key's older one. Without it, the newer replaces the older.
    ///
    /// It runs under the engine's lock, so it must be quick and must not call the engine. Its panic
    /// goes to whoever added the task, and leaves the engine usable.
    pub fn merge(self, merge: impl FnMut(&mut T, T) + Send + 'static) -> Self {
        let _earlier = self.0.lock().plan.merge.replace(Box::new(merge));
        self
    }

    /// Makes each add restart the key's delay, until `max_wait` after the first. By default the
    /// earliest deadline wins, so a stream of changes cannot put a task off.
    pub fn debounce(self, max_wait: Duration) -> Self {
        self.0.lock().plan.debounce = Some(max_wait);
        self
    }

    /// How failed tasks are retried: by default for ever, with a backoff from 100 ms to 30 s.
    /// Merging never shortens a backoff. A limit needs [`on_give_up`](Self::on_give_up).
    pub fn retry(self, policy: RetryPolicy) -> Self {
        self.0.lock().plan.retry = policy;
        self
    }

    /// Gets a task that has used up its retries, with its last error. An error or a panic in it
    /// fails the service.
    pub fn on_give_up(
        self,
        callback: impl Fn(K, T, anyhow::Error) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.0.configure(|callbacks| callbacks.on_give_up = Some(Box::new(callback)));
        self
    }

    /// Gets the tasks that a stop leaves undone.
    pub fn on_unfinished(self, callback: impl Fn(K, T) + Send + Sync + 'static) -> Self {
        self.0.configure(|callbacks| callbacks.on_unfinished = Some(Box::new(callback)));
        self
    }

    /// How many keys may have a task before a new key waits. The default is 1,048,576.
    pub fn capacity(self, keys: usize) -> Self {
        self.0.lock().plan.limits.capacity = keys;
        self
    }

    /// How many keys above the capacity are taken from those who must not wait, such as
    /// processors. The default is 1,048,576.
    pub fn headroom(self, keys: usize) -> Self {
        self.0.lock().plan.limits.headroom = keys;
        self
    }

    /// The engine's handle, for its own callbacks to capture.
    pub fn handle(&self) -> DelayHandle<K, T> {
        DelayHandle(self.0.clone())
    }

    /// The engine.
    pub fn build(self) -> DelayEngine<K, T> {
        DelayEngine(self.0)
    }
}

impl<K: Key, T: Send + 'static> fmt::Debug for DelayBuilder<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DelayBuilder").field(&self.0.gate.name()).finish()
    }
}
