//! The one life cycle of all engines: start, drain, idle, close, hand over, count and release.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::SeqCst;
use creel_core::{
    Facts, InvalidSetting, Party, Time, catch_panic, dispose_or_log, log_error, log_warn,
};

use crate::executor::{Executor, Load};
use crate::life::Stage;
use crate::parts::Parts;
use crate::stats::{Activity, EngineStatus};

/// An engine, as a service gives it to its tree.
#[derive(Clone, Debug)]
pub struct EngineRef(LifeCycle);

/// An engine as its tree drives it. What needs no rule of the life cycle is asked of the [`Executor`] itself.
#[derive(Clone, Debug)]
pub struct LifeCycle(Arc<dyn Executor>);

impl LifeCycle {
    /// The life cycle of a service's engine.
    pub fn new(engine: EngineRef) -> Self {
        engine.0
    }

    pub(crate) fn of(engine: &Arc<impl Executor>) -> Self {
        Self(engine.clone())
    }

    /// Refuses settings that make no sense.
    pub fn check(&self) -> Result<(), InvalidSetting> {
        self.parts().settings().check().and_then(|()| self.0.check())
    }

    /// Starts the engine and, unless the tree is simulated, its threads.
    pub fn start(&self) -> anyhow::Result<()> {
        let parts = self.parts();
        parts.meter.start(self.0.threads());
        let started = self.hold().map_or(Ok(()), |_hold| {
            self.0.start()?;
            (0..parts.meter.slots().len() - self.0.spare_threads())
                .try_for_each(|worker| self.spawn(worker))
        });
        started.inspect_err(|_| parts.life.advance(Stage::Halted))
    }

    fn spawn(&self, worker: usize) -> anyhow::Result<()> {
        let Parts { identity, meter, simulated_workers, .. } = self.parts();
        if identity.is_simulated() {
            simulated_workers.fetch_add(1, SeqCst);
            return Ok(());
        }
        let (Some(owner), Some(hold)) = (identity.owner(), self.hold()) else { return Ok(()) };
        let body = move || {
            let Hold(engine) = &hold;
            if let Err(panic) = catch_panic(|| engine.0.work(worker)) {
                engine.fail(panic);
            }
        };
        let name = meter.slots()[worker].thread.clone();
        owner.spawn_worker(name, identity.worker(worker), Box::new(body))
    }

    /// Keeps the callbacks from being dropped; `None` if they have been.
    fn hold(&self) -> Option<Hold> {
        let add = |holders| (holders > 0).then_some(holders + 1);
        self.parts().holders.fetch_update(SeqCst, SeqCst, add).ok().map(|_| Hold(self.clone()))
    }

    /// Fails the service, and starts no more work.
    pub fn fail(&self, error: anyhow::Error) {
        self.parts().identity.fail(error);
        self.parts().life.advance(Stage::Halted);
    }

    /// Runs a call that may reach a user's `Plan`. A panic there fails the service, and must not end
    /// the calling thread, which may be the one that keeps the tree's deadlines.
    fn ask<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        catch_panic(call).map_err(|panic| self.fail(panic)).ok()
    }

    fn with_load(&self, decide: &mut dyn FnMut(Load)) {
        if self.ask(|| self.0.with_load(decide)).is_none() {
            // The engine has halted, so it is idle once its calls have returned.
            decide(Load::Work);
        }
    }

    fn counters(&self) -> EngineStatus {
        let lacking = || EngineStatus { lacks_counters: true, ..EngineStatus::default() };
        self.ask(|| self.0.status()).unwrap_or_else(lacking)
    }

    fn describe(&self, call: u64) -> String {
        self.ask(|| self.0.describe(call)).unwrap_or_else(|| "a call".to_owned())
    }

    /// Begins to refuse outsiders. Delayed work that would fall due within `budget` is due now.
    /// An engine that discards or has not started halts.
    pub fn refuse_outsiders(&self, budget: Duration) {
        let parts = self.parts();
        let runs = parts.life.is_started() && !parts.settings().discard_on_stop;
        parts.life.advance(if runs { Stage::Draining } else { Stage::Halted });
        self.0.drain(parts.life.now() + budget);
    }

    /// Halts the engine, and tells the running work to give up. This takes none of the engine's locks.
    pub fn interrupt(&self) {
        self.parts().life.advance(Stage::Interrupted);
    }

    fn is_idle(&self, load: Load) -> bool {
        let Parts { life, meter, .. } = self.parts();
        // In this order: a worker that was not busy after the halt has seen the halt.
        let is_done = load == Load::None || (load == Load::Work && life.is_halted());
        !life.is_started() || (is_done && !meter.is_busy())
    }

    /// If the engine will run nothing more unless it is given work: a number that changes whenever
    /// it has run something.
    pub fn idle(&self) -> Option<u64> {
        let mut idle = None;
        self.with_load(&mut |load| {
            idle = self.is_idle(load).then(|| self.parts().meter.spells.load(SeqCst));
        });
        idle
    }

    /// Closes the engine if it is idle.
    pub fn try_close(&self) -> bool {
        let life = &self.parts().life;
        self.with_load(&mut |load| {
            if self.is_idle(load) {
                life.advance(Stage::Closed);
            }
        });
        life.is_closed()
    }

    /// Says that the engine's calls should have returned within `left`, and halts the engine if one
    /// that began now might not. Otherwise returns when to ask again.
    pub fn finish_within(&self, left: Duration) -> Option<Duration> {
        let Parts { life, meter, .. } = self.parts();
        let now = life.now();
        life.set_return_by(now + left);
        life.check_time(now, meter.slowest_recent(now))
    }

    /// Whether a thread is blocked on this stopping engine, and a hand-over might free it.
    pub fn wants_hand_over(&self) -> bool {
        self.parts().gate.has_waiters() && self.parts().life.take_hand_over_wanted()
    }

    /// Hands over the work that will not be run; see [`Executor::hand_over`].
    pub fn hand_over(&self, force: bool) {
        self.parts().identity.guard("a destructor", || catch_panic(|| self.0.hand_over(force)));
    }

    /// Closes the engine, idle or not, and hands over all that is within reach.
    pub fn close(&self) {
        self.parts().life.advance(Stage::Closed);
        self.0.wake();
        self.hand_over(true);
    }

    /// After [`close`](Self::close), once: the error for the work that was neither run nor saved.
    /// What a stuck worker holds is counted too, and is handed over if that worker returns.
    pub fn count_unfinished(&self) -> Option<anyhow::Error> {
        if self.parts().life.stage() == Stage::Counted {
            return None;
        }
        let totals = self.counters().totals;
        self.parts().handover.count(totals.pending + totals.reported)
    }

    /// After [`count_unfinished`](Self::count_unfinished): drops the callbacks, or leaves that
    /// to the last stuck worker.
    pub fn release(&self) {
        if self.parts().owner_holds.swap(false, SeqCst) {
            drop(Hold(self.clone()));
        }
    }

    /// The counters, and the callbacks that are running.
    pub fn status(&self) -> EngineStatus {
        self.parts().complete(self.counters(), |call| self.describe(call))
    }

    /// The callbacks that are running.
    pub fn running(&self) -> Vec<Activity> {
        self.parts().meter.running(|call| self.describe(call))
    }

    /// The callbacks that have run for `limit`. Without any, this takes none of the engine's locks.
    pub fn running_for(&self, limit: Duration) -> Vec<Activity> {
        let meter = &self.parts().meter;
        let is_slow = meter.calls().any(|(worker, _)| meter.elapsed_in_call(worker) >= limit);
        let running = is_slow.then(|| self.running()).into_iter().flatten();
        running.filter(|call| call.elapsed >= limit).collect()
    }

    /// The workers that are in a call.
    pub fn busy_workers(&self) -> Vec<Party> {
        self.parts().meter.workers_in(|_| true)
    }

    /// Names all that keeps the engine from being idle.
    pub fn holdups(&self) -> Vec<String> {
        let mut holdups: Vec<_> = self.running().iter().map(ToString::to_string).collect();
        let (named, pending) = self.ask(|| self.0.holdups()).unwrap_or_default();
        holdups.extend(named);
        if pending > holdups.len() as u64 {
            holdups.push(format!("a backlog or an endless cascade (items pending: {pending})"));
        }
        holdups
    }

    /// Warns of calls that have become slow. True while the engine wants to be sampled again.
    /// The sample stands for so long a `period`.
    pub fn sample(&self, period: Duration) -> bool {
        let parts = self.parts();
        let workers = if self.runs_handlers() { 1 } else { parts.settings().workers };
        parts.meter.count_busy(period, workers);
        let limit = parts.settings().warn_after;
        for (worker, call) in parts.meter.newly_slow(limit, |call| self.describe(call)) {
            let behind = match parts.gate.waiting_for_room() {
                0 => String::new(),
                blocked => format!("; submitters that wait for room: {blocked}"),
            };
            log_warn!(facts = parts.meter.facts_of(worker); "`{}` is held up by {call}{behind}", parts.identity.path());
        }
        // Workers look for a request for room without a fence. One that missed it just as it ended
        // an item would not look again before the end of its next, which may be long.
        if parts.gate.waiting_for_room() > 0 {
            parts.life.changed.notify();
        }
        let mut spares = self.ask(|| self.0.replace_stuck()).unwrap_or_default();
        if let Err(error) = spares.try_for_each(|worker| self.spawn(worker)) {
            parts.identity.fail(error.context("cannot replace a worker that is stuck"));
        }
        self.ask(|| self.0.sample()).unwrap_or(false) | parts.meter.is_busy()
    }

    /// In a simulation, how many threads the engine would have.
    pub fn simulated_workers(&self) -> usize {
        self.parts().simulated_workers.load(SeqCst)
    }

    /// See [`Executor::is_ready`]. The answer is `None` if the plan has panicked, which has failed the service.
    pub fn is_ready(&self) -> Option<bool> {
        self.ask(|| !self.parts().life.is_closed() && self.0.is_ready())
    }

    /// In a simulation, does one piece of work as this worker.
    pub fn step(&self, worker: usize, pick: u64) -> bool {
        // The step may be left behind, as a thread may.
        let Some(_hold) = self.hold().filter(|_| !self.parts().life.is_closed()) else {
            return false;
        };
        self.ask(|| self.0.step(worker, pick)).unwrap_or(true)
    }

    /// In a simulation, the tree's time at which the engine next has work, or a call is to be sampled.
    pub fn next_time(&self) -> Time {
        let (parts, work) = (self.parts(), self.ask(|| self.0.next_time()).unwrap_or(Time::NEVER));
        if !parts.meter.is_busy() {
            return parts.life.tree_time(work);
        }
        let (now, settings) = (parts.life.now(), parts.settings());
        let samples = parts.meter.calls().flat_map(|(worker, _)| {
            let elapsed = parts.meter.elapsed_in_call(worker);
            let limits = [settings.warn_after, settings.run_timeout, self.0.stuck_after(worker)];
            limits.map(|limit| {
                if limit == Duration::MAX {
                    Time::NEVER
                } else {
                    now + limit.saturating_sub(elapsed)
                }
            })
        });
        parts.life.tree_time(
            samples.chain([work]).filter(|&time| time > now).min().unwrap_or(Time::NEVER),
        )
    }
}

impl Deref for LifeCycle {
    type Target = dyn Executor;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// One count in `Parts::holders`.
struct Hold(LifeCycle);

impl Drop for Hold {
    fn drop(&mut self) {
        let (engine, parts) = (&self.0, self.0.parts());
        // A worker that the stop has left behind hands over what it held.
        let is_counted = parts.life.stage() == Stage::Counted;
        if is_counted {
            engine.hand_over(true);
        }
        let is_last = parts.holders.fetch_sub(1, SeqCst) == 1;
        if is_last {
            engine.hand_over(true);
            parts.identity.guard("a destructor", || catch_panic(|| engine.0.release()));
        }
        if let Some(error) = is_counted.then(|| parts.handover.count_late(is_last)).flatten() {
            parts.identity.fail(error);
        }
    }
}

/// The owner of an engine. If this is dropped outside a tree, the engine's work is handed over.
#[derive(Debug)]
pub struct Owned<E: Executor>(Arc<E>);

impl<E: Executor> Owned<E> {
    /// Owns `engine`.
    pub fn new(engine: E) -> Self {
        Self(Arc::new(engine))
    }

    /// What the engine's service returns from `Service::engine`.
    pub fn engine_ref(&self) -> EngineRef {
        EngineRef(LifeCycle::of(&self.0))
    }
}

impl<E: Executor> Deref for Owned<E> {
    type Target = Arc<E>;

    fn deref(&self) -> &Arc<E> {
        &self.0
    }
}

impl<E: Executor> Drop for Owned<E> {
    fn drop(&mut self) {
        let (engine, parts) = (LifeCycle::of(&self.0), self.0.parts());
        if parts.life.stage() == Stage::Counted {
            return;
        }
        engine.close();
        if let Some(error) = engine.count_unfinished() {
            log_error!(facts = Facts::of(parts.identity.path()); "`{}` was dropped: {error:#}", parts.identity.path());
            dispose_or_log(error);
        }
        engine.release();
    }
}
