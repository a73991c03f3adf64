//! Running one due task, and booking how it ended.

use std::cell::Cell;
use std::mem;
use std::time::Duration;

use creel_core::sync::thread_local;
use creel_core::{
    Cause, EngineStatus, Erased, Gate, InvalidSetting, Time, contain, drop_apart, drop_each, erase,
};
use creel_service::ServiceContext;

use super::schedule::{Processor, Schedule};
use crate::Key;
use crate::pool::{Clock, Plan, guard, hand_over, stuck_keys, try_guard};

thread_local! {
    /// The slot whose task this thread runs, if it is a worker of a delay engine.
    pub(super) static RUNNING: Cell<u32> = const { Cell::new(u32::MAX) };
}

type OnGiveUp<K, T> = Box<dyn Fn(K, T, anyhow::Error) -> anyhow::Result<()> + Send + Sync>;

pub(crate) struct Callbacks<K, T> {
    pub(super) on_give_up: Option<OnGiveUp<K, T>>,
    pub(super) on_unfinished: Option<Box<dyn Fn(K, T) + Send + Sync>>,
}

impl<K, T> Default for Callbacks<K, T> {
    fn default() -> Self {
        Self { on_give_up: None, on_unfinished: None }
    }
}

impl<K, T> Drop for Callbacks<K, T> {
    fn drop(&mut self) {
        drop_apart([erase(self.on_give_up.take()), erase(self.on_unfinished.take())]);
    }
}

struct Attempt<K, T> {
    key: K,
    task: T,
    processor: Processor<K, T>,
    cause: Cause,
    /// The backoff if it fails; `None` to give up then.
    backoff: Option<Duration>,
    /// It is a liveliness monitor's.
    expiry: bool,
}

pub(crate) struct Turn<K, T> {
    slot: u32,
    attempt: Option<Attempt<K, T>>,
    failed: bool,
    /// A failed task to try again, and after how long.
    retry: Option<(K, T, Duration)>,
    began: Option<Time>,
    spent_keys: Vec<K>,
    spent_tasks: Vec<T>,
    /// Of user code that ran under the lock.
    panics: Vec<anyhow::Error>,
}

impl<K, T> Default for Turn<K, T> {
    fn default() -> Self {
        Self {
            slot: 0,
            attempt: None,
            failed: false,
            retry: None,
            began: None,
            spent_keys: Vec::new(),
            spent_tasks: Vec::new(),
            panics: Vec::new(),
        }
    }
}

impl<K: Key, T> Schedule<K, T> {
    /// The next key that is due, after up to `skip` that keep their places.
    fn choose(&mut self, clock: &mut Clock, skip: usize) -> Option<u32> {
        let mut slot = self.pop_due(clock)?;
        let mut passed = Vec::new();
        while let Some(next) = (passed.len() < skip).then(|| self.pop_due(clock)).flatten() {
            passed.push(mem::replace(&mut slot, next));
        }
        passed.into_iter().for_each(|slot| self.enqueue(slot));
        Some(slot)
    }

    /// Deals with a failed task that has retries left.
    fn retry(&mut self, turn: &mut Turn<K, T>, (key, task, backoff): (K, T, Duration), now: Time) {
        let entry = &mut self.entries[turn.slot];
        if entry.cancelled {
            entry.failures = 0;
            self.stats.cancelled += 1;
            self.stats.pending -= 1;
            turn.spent_tasks.push(task);
        } else if entry.last_run && entry.task.is_none() {
            return self.leave(key, task);
        } else {
            entry.failures = entry.failures.saturating_add(1);
            let put_back = || self.put_back(turn.slot, task, now + backoff, &mut turn.spent_tasks);
            turn.panics.extend(contain(put_back).err().map(|panic| panic.context("a merge")));
        }
        turn.spent_keys.push(key);
    }

    /// Sets a pending task aside, to be reported.
    pub(super) fn leave(&mut self, key: K, task: T) {
        self.left.push((key, task));
        self.stats.pending -= 1;
        self.stats.reported += 1;
    }
}

impl<K: Key, T: Send + 'static> Plan for Schedule<K, T> {
    type Turn = Turn<K, T>;
    type Callbacks = Callbacks<K, T>;
    type Leftovers = (Vec<(K, T)>, Vec<Box<dyn Erased>>, Vec<anyhow::Error>);

    fn check(&self, callbacks: &Callbacks<K, T>) -> anyhow::Result<()> {
        let unlimited = self.retry.delay(u32::MAX).is_some();
        let valid = self.watches() || unlimited || callbacks.on_give_up.is_some();
        InvalidSetting::unless(valid, "on_give_up", "given when retries have a limit")?;
        InvalidSetting::unless(!self.watches() || self.processor.is_some(), "on_expire", "given")?;
        InvalidSetting::unless(
            self.interval != Some(Duration::ZERO),
            "interval",
            "longer than zero",
        )?;
        Ok(self.limits.check()?)
    }

    fn begin(
        &mut self,
        turn: &mut Turn<K, T>,
        clock: &mut Clock,
        skip: Option<usize>,
    ) -> Option<u64> {
        let slot = self.choose(clock, skip.unwrap_or(0))?;
        let (hash, key) = (self.entries.hash(slot), self.entries.key(slot));
        let found = contain(|| (self.processor_of(hash, |k| k == key).cloned(), key.clone()));
        let entry = &mut self.entries[slot];
        let task = entry.task.take().expect("a queued key has a task");
        (entry.running, entry.cancelled, entry.last_run) = (true, false, self.draining);
        let expiry = self.interval.is_some();
        let backoff = self.retry.delay(entry.failures.saturating_add(1)).filter(|_| !expiry);
        let cause = if self.causes.is_empty() { None } else { self.causes.remove(&slot) };
        let cause = cause.unwrap_or_default();
        match found {
            Ok((processor, key)) => {
                let processor = processor.expect("a queued key has a processor");
                turn.attempt = Some(Attempt { key, task, processor, cause, backoff, expiry });
            }
            Err(panic) => {
                turn.failed = true;
                turn.panics.push(panic.context("a key"));
                turn.spent_tasks.push(task);
            }
        }
        turn.slot = slot;
        turn.began = clock.now_if_timed();
        if let Some(began) = turn.began {
            self.stats.waiting.record(began - entry.due.time());
        }
        Some(slot.into())
    }

    fn run(turn: &mut Turn<K, T>, callbacks: &Callbacks<K, T>, gate: &Gate, cx: &ServiceContext) {
        let Some(attempt) = turn.attempt.take() else { return };
        let Attempt { key, mut task, processor, cause, backoff, expiry } = attempt;
        if expiry && cx.is_stopping() {
            // Those who ping stop before the engines do, so this silence says nothing of the key.
            // No room is made any more, and a halted gate lets the tree's threads in without it.
            gate.halt();
            (turn.failed, turn.retry) = (false, Some((key, task, Duration::MAX)));
            return;
        }
        let span = gate.trace(&key, cause);
        RUNNING.with(|running| running.set(turn.slot));
        let outcome = contain(|| processor(&key, &mut task));
        turn.failed = !matches!(outcome, Ok(Ok(())));
        match (outcome, backoff, &callbacks.on_give_up) {
            (Ok(Err(error)), Some(backoff), _) => {
                turn.retry = Some((key, task, backoff));
                let warn = move || log::warn!("a task of `{}` failed: {error:#}", gate.path());
                guard(cx, "a task's error", warn);
            }
            (Ok(Err(error)), None, Some(on_give_up)) => {
                try_guard(cx, "the give-up callback", || on_give_up(key, task, error));
            }
            (outcome, ..) => {
                if let Err(error) = outcome.flatten() {
                    cx.fail(error.context("a task"));
                }
                guard(cx, "a task's destructor", || drop(task));
                guard(cx, "a key's destructor", || drop(key));
            }
        }
        guard(cx, "a processor's destructor", || drop(processor));
        RUNNING.with(|running| running.set(u32::MAX));
        drop(span);
    }

    fn end(&mut self, turn: &mut Turn<K, T>, clock: &mut Clock) {
        if let Some(began) = turn.began {
            self.stats.handling.record(clock.now() - began);
        }
        self.stats.failed += u64::from(turn.failed);
        if let Some(failed) = turn.retry.take() {
            self.retry(turn, failed, clock.now());
        } else {
            self.entries[turn.slot].failures = 0;
            self.stats.finished += 1;
            self.stats.pending -= 1;
        }
        let entry = &mut self.entries[turn.slot];
        entry.running = false;
        match entry.task {
            Some(_) => self.enqueue(turn.slot),
            None => turn.spent_keys.push(self.entries.remove(turn.slot).0),
        }
    }

    fn tidy(turn: &mut Turn<K, T>, cx: &ServiceContext) {
        turn.panics.drain(..).for_each(|panic| cx.fail(panic));
        let panics =
            drop_each(turn.spent_keys.drain(..)).chain(drop_each(turn.spent_tasks.drain(..)));
        panics.for_each(|panic| cx.fail(panic.context("a destructor")));
    }

    fn next_time(&self) -> Time {
        match self.queue.next_time() {
            _ if self.paused || self.queue.is_empty() => Time::NEVER,
            _ if self.draining => Time::ZERO,
            time => time,
        }
    }

    fn drain(&mut self, _: &mut Clock) {
        (self.draining, self.paused) = (true, false);
    }

    fn settle<R>(&self, decide: impl FnOnce(u64, bool) -> R) -> R {
        // A monitor's keys and pings are no work that a stop could wait for.
        if self.watches() {
            decide(0, false)
        } else {
            decide(self.stats.accepted, self.stats.pending > 0)
        }
    }

    fn take_leftovers(&mut self) -> Self::Leftovers {
        let queued = std::iter::from_fn(|| self.queue.pop_due(Time::NEVER)).map(|(_, slot)| slot);
        let mut tasks: Vec<_> = queued
            .map(|slot| self.entries.remove(slot))
            .filter_map(|(k, e)| Some((k, e.task?)))
            .collect();
        let mut panics = Vec::new();
        for (slot, key) in stuck_keys(&self.entries, |entry| entry.task.is_some(), &mut panics) {
            tasks.extend(self.entries[slot].task.take().map(|task| (key, task)));
        }
        self.stats.pending -= tasks.len() as u64;
        let mut rest = vec![erase(self.merge.take()), erase(self.processor.take())];
        rest.extend(mem::take(&mut self.processors).into_entries().map(erase));
        if self.watches() {
            self.stats.cancelled += tasks.len() as u64;
            rest.extend(tasks.drain(..).map(erase));
        }
        self.stats.reported += tasks.len() as u64;
        let mut all = mem::take(&mut self.left);
        all.append(&mut tasks);
        (all, rest, panics)
    }

    fn hand_over((tasks, rest, panics): Self::Leftovers, callbacks: &Callbacks<K, T>, gate: &Gate) {
        hand_over(tasks, panics, callbacks.on_unfinished.as_deref(), gate);
        drop_apart(rest);
    }

    fn status(&self, clock: &mut Clock) -> EngineStatus {
        let mut status = EngineStatus::default();
        status.totals = self.stats.clone();
        let now = clock.now();
        // The queue does not know of a deadline that has moved later, nor of a task behind a run.
        if self.queue.next_time() <= now || self.waiting() > self.queue.len() {
            let waiting = self.entries.iter().filter(|(_, _, entry)| entry.task.is_some());
            let first = waiting.map(|(_, _, entry)| entry.due.time()).min();
            status.totals.oldest = first.filter(|&first| first <= now).map(|first| now - first);
        }
        status
    }
}
