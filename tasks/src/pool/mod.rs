//! The keyed worker pool: the threads, the lock and the life cycle that all task engines share.
//! What to run next is each engine's [`Plan`]. This is for creel's own crates.

mod engine;
mod plan;
mod table;
mod worker;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use creel_core::sync::{AtomicBool, CachePadded, Condvar, Mutex, MutexGuard, lock_in_turn};
use creel_core::{Gate, Stage, WaitError, catch, contain};
use creel_service::{Owned, ServiceContext, WeakContext};

pub use plan::{Clock, Plan};
pub use table::{KeyHash, KeyTable};
use worker::Crew;

/// The most workers that an engine may have.
pub const MAX_WORKERS: usize = 4096;

/// Worker threads around a plan.
pub struct Pool<P: Plan> {
    /// The way in.
    pub gate: Arc<Gate>,
    /// No user code runs under it, but for a key's `Hash`, `Eq` and `Clone` and a merge function.
    state: CachePadded<Mutex<State<P>>>,
    /// Wakes a worker; it goes with `state`.
    wake: Condvar,
    /// There may be work for the workers that are searching without the lock.
    news: CachePadded<AtomicBool>,
    cx: OnceLock<WeakContext>,
}

/// What the pool's lock guards.
pub struct State<P: Plan> {
    /// The engine's logic.
    pub plan: P,
    /// The engine's time.
    pub clock: Clock,
    /// How many turns may run at once.
    pub workers: usize,
    /// Whether a stop leaves queued work undone.
    pub discard: bool,
    /// The builder has them to itself; workers take a clone. `None` once the engine has reported.
    callbacks: Option<Arc<P::Callbacks>>,
    crew: Crew,
}

impl<P: Plan> Pool<P> {
    /// A pool of four workers. The number does not follow the machine, so that a simulation's seed
    /// means the same everywhere.
    pub fn new(name: String, plan: P) -> Owned<Self> {
        let gate = Gate::new(&name);
        let state = State {
            plan,
            clock: Clock::new(gate.clone()),
            workers: 4,
            discard: false,
            callbacks: Some(Arc::default()),
            crew: Crew::default(),
        };
        Owned(Arc::new(Self {
            gate,
            state: Mutex::new(state).into(),
            wake: Condvar::new(),
            news: Default::default(),
            cx: OnceLock::new(),
        }))
    }

    /// Locks the plan. After a change that may make work due earlier, unlock it with
    /// [`announce`](Self::announce).
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State<P>> {
        lock_in_turn(&self.state)
    }

    /// The engine's place in the tree, from its `init` until that is gone.
    pub fn service(&self) -> Option<ServiceContext> {
        self.cx.get()?.upgrade()
    }

    /// Whether the engine has been asked to stop, or has stopped without ever starting.
    pub fn is_stopping(&self) -> bool {
        self.gate.stage() != Stage::Open || self.service().is_some_and(|cx| cx.is_stopping())
    }

    /// Changes the callbacks of an engine that is being built, outside the lock.
    pub fn configure(&self, change: impl FnOnce(&mut P::Callbacks)) {
        let mut callbacks = self.lock().callbacks.take();
        callbacks.as_mut().and_then(Arc::get_mut).map(change);
        self.lock().callbacks = callbacks;
    }

    /// Waits until nothing is pending or running.
    pub fn wait_idle(&self, timeout: Duration) -> Result<(), WaitError> {
        self.gate.may_wait_for_all()?;
        self.gate.wait(&self.gate.changed, timeout, || {
            let mut state = self.lock();
            let accepted = self.idle_in(&state)?;
            let left = self.status_in(&mut state).totals;
            let left = Some(left).filter(|now| now.accepted == accepted)?;
            Some(if left.pending + left.reported > 0 { Err(WaitError::Stopped) } else { Ok(()) })
        })?
    }
}

/// Runs user code on a worker. Its panic fails the service.
#[inline]
pub fn guard(cx: &ServiceContext, what: &'static str, code: impl FnOnce()) {
    try_guard(cx, what, || {
        code();
        Ok(())
    });
}

/// As [`guard`], for code whose error fails the service too.
#[inline]
pub(crate) fn try_guard(
    cx: &ServiceContext,
    what: &'static str,
    code: impl FnOnce() -> anyhow::Result<()>,
) {
    if let Err(error) = catch(code) {
        cx.fail(error.context(what));
    }
}

/// Gives an unfinished task to the user, or drops it. The stop fails anyway, so a panic is only
/// logged.
pub(crate) fn give_up(gate: &Gate, code: impl FnOnce()) {
    if let Err(panic) = contain(code) {
        log::error!("`{}`: giving up an unfinished task {panic}", gate.path());
    }
}

/// Copies of the keys that stuck workers hold and that have more tasks, each with its slot. The tasks
/// of a key that panics come if its worker ever returns, and `panics` gets the panic.
pub(crate) fn stuck_keys<K: Clone, V>(
    table: &KeyTable<K, V>,
    has_tasks: impl Fn(&V) -> bool,
    panics: &mut Vec<anyhow::Error>,
) -> Vec<(u32, K)> {
    let stuck = table.iter().filter(|(_, _, value)| has_tasks(value));
    let copies = stuck.map(|(slot, key, _)| contain(|| (slot, key.clone())));
    copies.filter_map(|copy| copy.map_err(|panic| panics.push(panic)).ok()).collect()
}

/// Gives each leftover to the user's callback, or drops it.
pub(crate) fn hand_over<K, T>(
    leftovers: impl IntoIterator<Item = (K, T)>,
    key_panics: Vec<anyhow::Error>,
    callback: Option<&(dyn Fn(K, T) + Send + Sync)>,
    gate: &Gate,
) {
    key_panics.iter().for_each(|panic| log::error!("`{}`: a key {panic}", gate.path()));
    for (key, task) in leftovers {
        if let Some(callback) = callback {
            give_up(gate, || callback(key, task));
        } else {
            give_up(gate, || drop(key));
            give_up(gate, || drop(task));
        }
    }
}

impl<P: Plan> fmt::Debug for Pool<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gate.fmt(f)
    }
}

impl<P: Plan> fmt::Debug for State<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").field("workers", &self.workers).finish_non_exhaustive()
    }
}

/// The builder methods of every engine on a pool, for a builder that wraps an `Owned<Pool<_>>`.
#[doc(hidden)]
#[macro_export]
macro_rules! pool_settings {
    () => {
        /// How many worker threads there are, from 1 to 4,096. The default is 4.
        pub fn workers(self, workers: usize) -> Self {
            self.0.lock().workers = workers;
            self
        }

        /// Makes a stop leave the work that has not begun undone, instead of running it. It is
        /// counted in the stop's error, as [`Unfinished`](creel_service::Unfinished). A scheduler
        /// also interrupts the jobs that are running.
        pub fn discard_on_stop(self) -> Self {
            self.0.lock().discard = true;
            self
        }
    };
}

/// The handle methods of every engine on a pool, for a handle that derefs `$pool` to a `Pool`.
#[doc(hidden)]
#[macro_export]
macro_rules! pool_queries {
    ($pool:tt) => {
        /// Waits until nothing is pending or running.
        ///
        /// It is an error in one of the engine's own callbacks, before start, and if a stop leaves
        /// work undone. In another engine's callback it waits, unless that would close a cycle.
        pub fn wait_idle(&self) -> Result<(), creel_core::WaitError> {
            self.wait_idle_timeout(std::time::Duration::MAX)
        }

        /// As [`wait_idle`](Self::wait_idle), but waits at most `timeout`.
        pub fn wait_idle_timeout(
            &self,
            timeout: std::time::Duration,
        ) -> Result<(), creel_core::WaitError> {
            self.$pool.wait_idle(timeout)
        }

        /// Whether the engine has been asked to stop. It stays true afterwards.
        ///
        /// A stop waits for follow-ups, so work that submits itself again should check this first.
        pub fn is_stopping(&self) -> bool {
            self.$pool.is_stopping()
        }

        /// The engine's counters, and the callbacks that are running.
        pub fn status(&self) -> creel_core::EngineStatus {
            creel_service::Engine::status(&*self.$pool)
        }
    };
}
