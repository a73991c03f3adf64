//! Running one due task, and recording how it ended.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Cause, Erased, Time, contain, drop_apart, erase, log_warn};
use creel_engine::{Clock, EngineStatus, OTHER_CALL, Parts, Plan, Stage, Times, Worker};

use super::schedule::{Processor, Schedule};
use crate::key::{Key, KeyName, with_key_name};

type OnGiveUp<K, T> = Arc<dyn Fn(K, T, anyhow::Error) -> anyhow::Result<()> + Send + Sync>;
type OnUnfinished<K, T> = Arc<dyn Fn(K, T, Duration) -> anyhow::Result<()> + Send + Sync>;

pub(super) struct Callbacks<K, T> {
    pub(super) on_give_up: Option<OnGiveUp<K, T>>,
    pub(super) on_unfinished: Option<OnUnfinished<K, T>>,
    pub(super) key_name: Option<KeyName<K>>,
}

impl<K, T> Clone for Callbacks<K, T> {
    fn clone(&self) -> Self {
        let (on_give_up, on_unfinished) = (self.on_give_up.clone(), self.on_unfinished.clone());
        Self { on_give_up, on_unfinished, key_name: self.key_name.clone() }
    }
}

impl<K, T> Drop for Callbacks<K, T> {
    fn drop(&mut self) {
        let Self { on_give_up, on_unfinished, key_name } = self;
        drop_apart([erase(on_give_up.take()), erase(on_unfinished.take()), erase(key_name.take())]);
    }
}

struct Attempt<K, T> {
    key: K,
    task: T,
    processor: Processor<K, T>,
    cause: Cause,
    due: Time,
    /// The backoff if the attempt fails; `None` to give up then.
    backoff: Option<Duration>,
}

pub(super) struct DelayTurn<K, T> {
    slot: Option<u32>,
    attempt: Option<Attempt<K, T>>,
    failed: bool,
    /// A failed task to try again, and after how long.
    retry: Option<(K, T, Duration)>,
    times: Times,
    old_keys: Vec<K>,
    old_tasks: Vec<T>,
    /// Of user code that ran under the lock.
    panics: Vec<anyhow::Error>,
}

impl<K, T> Default for DelayTurn<K, T> {
    fn default() -> Self {
        let (slot, attempt, failed, retry, times, old_keys, old_tasks, panics) = Default::default();
        Self { slot, attempt, failed, retry, times, old_keys, old_tasks, panics }
    }
}

/// The number of the call that runs the task of this slot.
pub(super) fn call_number(slot: u32) -> u64 {
    u64::from(slot) + 1
}

impl<K: Key, T> Schedule<K, T> {
    /// The next key that is due, after up to `skip` that keep their places.
    fn choose(&mut self, clock: &mut Clock, skip: usize) -> Option<u32> {
        let mut slot = self.pop_due(clock)?;
        let mut passed = Vec::new();
        while let Some(next) = (passed.len() < skip).then(|| self.pop_due(clock)).flatten() {
            passed.push(mem::replace(&mut slot, next));
        }
        passed.into_iter().for_each(|slot| self.entries.enqueue(slot));
        Some(slot)
    }

    /// Deals with a failed task that has retries left. Its backoff would end at `until`.
    fn retry(&mut self, slot: u32, (key, task): (K, T), until: Time, turn: &mut DelayTurn<K, T>) {
        let entry = &mut self.entries[slot];
        if entry.cancelled {
            entry.failures = 0;
            self.stats.cancelled += 1;
            self.stats.pending -= 1;
            turn.old_tasks.push(task);
        } else if entry.last_run && entry.task.is_none() {
            return self.set_aside(key, task, until);
        } else {
            entry.failures = entry.failures.saturating_add(1);
            let until = until.min(self.horizon.unwrap_or(Time::NEVER));
            let put_back = || self.put_back(slot, task, until, &mut turn.old_tasks);
            turn.panics.extend(contain(put_back).err().map(|panic| panic.context("a merge")));
        }
        turn.old_keys.push(key);
    }

    fn is_running_any(&self) -> bool {
        self.entries.len() > self.entries.queued()
    }
}

impl<K: Key, T: Send + 'static> Plan for Schedule<K, T> {
    type Turn = DelayTurn<K, T>;
    type Callbacks = Callbacks<K, T>;
    /// The tasks, the user's functions, and the panics of keys.
    type Unfinished = (Vec<(K, T, Time)>, Vec<Box<dyn Erased>>, Vec<anyhow::Error>);

    fn begin(
        &mut self,
        turn: &mut DelayTurn<K, T>,
        clock: &mut Clock,
        skip: Option<usize>,
    ) -> Option<u64> {
        let slot = self.choose(clock, skip.unwrap_or(0))?;
        let (hash, key, due) =
            (self.entries.hash(slot), self.entries.key(slot), self.entries.due(slot));
        let found = contain(|| (self.processor_of(hash, |k| k == key).cloned(), key.clone()));
        let entry = &mut self.entries[slot];
        let task = entry.task.take().expect("a queued key has a task");
        (entry.cancelled, entry.last_run) = (false, self.horizon.is_some());
        let backoff = self.rules.retry.delay(entry.failures.saturating_add(1));
        let cause = if self.causes.is_empty() { None } else { self.causes.remove(&slot) };
        let (processor, key) = match found {
            Ok((processor, key)) => (processor.expect("a queued key has a processor"), key),
            Err(panic) => {
                turn.panics.push(panic.context("a key"));
                let (key, _) = self.entries.remove(slot);
                self.set_aside(key, task, due);
                return Some(OTHER_CALL);
            }
        };
        turn.slot = Some(slot);
        turn.attempt =
            Some(Attempt { key, task, processor, cause: cause.unwrap_or_default(), due, backoff });
        Some(call_number(slot))
    }

    fn run(turn: &mut DelayTurn<K, T>, callbacks: &Callbacks<K, T>, worker: &mut Worker<'_>) {
        let Some(attempt) = turn.attempt.take() else { return };
        let Attempt { key, mut task, processor, cause, due, backoff } = attempt;
        let identity = worker.identity();
        let _span = identity.trace(&key, cause);
        let outcome = with_key_name(worker, &callbacks.key_name, &key, |worker| {
            worker.time(Some(due), &mut turn.times, || contain(|| processor(&key, &mut task)))
        });
        turn.failed = !matches!(outcome, Ok(Ok(())));
        match (outcome, backoff, &callbacks.on_give_up) {
            (Ok(Err(error)), Some(backoff), _) => {
                turn.retry = Some((key, task, backoff));
                log_warn!("a task of `{}` failed: {error:#}", identity.path());
                identity.dispose(error);
            }
            (Ok(Err(error)), None, Some(on_give_up)) => {
                identity.guard("the give-up callback", || on_give_up(key, task, error));
            }
            (outcome, ..) => {
                identity.guard("a task", || outcome.flatten());
                identity.dispose(task);
                identity.dispose(key);
            }
        }
        identity.dispose(processor);
    }

    fn end(&mut self, turn: &mut DelayTurn<K, T>, clock: &mut Clock) {
        let Some(slot) = turn.slot.take() else { return };
        mem::take(&mut turn.times).add_to(&mut self.stats);
        self.stats.failed += u64::from(turn.failed);
        if let Some((key, task, backoff)) = turn.retry.take() {
            self.retry(slot, (key, task), clock.now() + backoff, turn);
        } else {
            self.entries[slot].failures = 0;
            self.stats.finished += 1;
            self.stats.pending -= 1;
        }
        match self.entries[slot].task {
            Some(_) => self.entries.enqueue(slot),
            None => turn.old_keys.push(self.entries.remove(slot).0),
        }
    }

    fn tidy(turn: &mut DelayTurn<K, T>, Parts { identity, .. }: &Parts) {
        turn.panics.drain(..).for_each(|panic| identity.fail(panic));
        turn.old_keys.drain(..).for_each(|key| identity.dispose(key));
        turn.old_tasks.drain(..).for_each(|task| identity.dispose(task));
    }

    fn next_time(&self) -> Time {
        match (self.entries.next_time(), self.horizon) {
            (time, Some(horizon)) if time <= horizon && self.entries.queued() > 0 => Time::ZERO,
            (time, None) if !self.paused => time,
            _ => Time::NEVER,
        }
    }

    fn has_work(&self) -> bool {
        match self.horizon {
            Some(_) => self.is_running_any() || self.next_time() == Time::ZERO,
            None => self.entries.len() > 0,
        }
    }

    fn holds_unfinished(&self) -> bool {
        self.entries.len() + self.unfinished.len() > 0
    }

    fn drain(&mut self, horizon: Time, _: &mut Clock) {
        self.horizon = Some(horizon);
        let is_retry = |slot| self.entries[slot].failures > 0 && self.entries.is_queued(slot);
        for slot in self.entries.slots_in_order(is_retry) {
            self.bring_forward(slot, horizon);
        }
    }

    fn take_unfinished(&mut self, force: bool, clock: &mut Clock) -> Self::Unfinished {
        let is_halted = clock.stage() >= Stage::Halted;
        let will_not_run = |slot| {
            let is_late = self.horizon.is_some_and(|horizon| self.entries.due(slot) > horizon);
            let is_free = force || self.entries.is_queued(slot);
            self.entries[slot].task.is_some() && (is_halted || is_late) && is_free
        };
        let (mut functions, mut panics) = (Vec::new(), Vec::new());
        for slot in self.entries.slots_in_order(will_not_run) {
            let due = self.entries.due(slot);
            self.causes.remove(&slot);
            let taken = match self.entries.is_queued(slot) {
                true => Ok(self.entries.remove(slot)).map(|(key, entry)| (key, entry.task)),
                false => contain(|| self.entries.key(slot).clone())
                    .map(|key| (key, self.entries[slot].task.take())),
            };
            match taken {
                Ok((key, task)) => self.set_aside(key, task.expect("it has a task"), due),
                Err(panic) => panics.push(panic.context("a key")),
            }
        }
        if clock.stage() >= Stage::Closed {
            functions.extend([erase(self.merge.take()), erase(self.rules.processor.take())]);
            for (key, processor) in mem::take(&mut self.processors).into_entries() {
                functions.extend([erase(key), erase(processor)]);
            }
        }
        (mem::take(&mut self.unfinished), functions, panics)
    }

    fn hand_over(
        (tasks, functions, panics): Self::Unfinished,
        callbacks: Option<&Callbacks<K, T>>,
        Parts { identity, life, handover, .. }: &Parts,
    ) {
        let callback = callbacks.and_then(|callbacks| callbacks.on_unfinished.as_ref());
        for (key, task, due) in tasks {
            let mut key = Some(key);
            let callback = callback.and_then(|callback| Some((callback, key.take()?)));
            handover
                .give(task, callback.map(|(give, key)| |task| give(key, task, due - life.now())));
            identity.dispose(key);
        }
        panics.into_iter().for_each(|panic| identity.fail(panic));
        functions.into_iter().for_each(|function| identity.dispose(function));
    }

    fn status(&self, now: Time) -> EngineStatus {
        let mut status = EngineStatus::default();
        status.totals = self.stats.clone();
        // The queue does not know of a task that waits behind its key's run.
        let waits_behind_run = self.stats.pending > self.entries.len() as u64;
        if self.entries.next_time() <= now || waits_behind_run {
            status.totals.oldest = self.entries.oldest(now, |entry| entry.task.is_some());
        }
        status
    }
}
