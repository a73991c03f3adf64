//! Running one due task, and recording how it ended.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Cause, InvalidSetting, Time, catch_panic, chain_text, log_warn};
use creel_engine::{EngineStatus, Plan, Stage, Worker};
use derive_where::derive_where;

use super::schedule::{Context, Processor, Schedule};
use crate::key::{Key, KeyName};

type OnGiveUp<K, T> = Arc<dyn Fn(K, T, anyhow::Error) -> anyhow::Result<()> + Send + Sync>;

#[derive_where(Clone, Default)]
pub(super) struct Callbacks<K, T> {
    pub(super) on_give_up: Option<OnGiveUp<K, T>>,
    pub(super) key_name: Option<KeyName<K>>,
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

#[derive_where(Default)]
pub(super) struct DelayTurn<K, T> {
    slot: Option<u32>,
    attempt: Option<Attempt<K, T>>,
    /// A failed task to try again, and after how long.
    retry: Option<(K, T, Duration)>,
    old_key: Option<K>,
}

/// The number of the call that runs the task of this slot.
pub(super) fn call_number(slot: u32) -> u64 {
    u64::from(slot) + 1
}

impl<K: Key, T: Send + 'static> Schedule<K, T> {
    /// The next key that is due, after those that a simulation passes over.
    fn choose(&mut self, cx: &mut Context<K, T>) -> Option<u32> {
        let (mut slot, skip) = (self.pop_due(cx)?, cx.may_overtake().unwrap_or(0));
        let mut passed = Vec::new();
        while let Some(next) = (passed.len() < skip).then(|| self.pop_due(cx)).flatten() {
            passed.push(mem::replace(&mut slot, next));
        }
        passed.into_iter().for_each(|slot| self.entries.enqueue(slot));
        Some(slot)
    }

    /// Deals with a failed task that has retries left.
    fn retry(&mut self, slot: u32, (key, task, backoff): (K, T, Duration), cx: &mut Context<K, T>) {
        let entry = &mut self.entries[slot];
        if entry.cancelled {
            entry.failures = 0;
            cx.count_cancelled(1);
            cx.drop_later(task);
        } else if entry.last_run && entry.task.is_none() {
            return cx.leave_unfinished((key, task, backoff));
        } else {
            entry.failures = entry.failures.saturating_add(1);
            let until = (cx.now() + backoff).min(self.horizon.unwrap_or(Time::NEVER));
            match catch_panic(|| self.put_back(slot, task, until, cx)) {
                Ok(replaced) => cx.drop_later(replaced),
                Err(panic) => cx.later(|| Err(panic.context("a merge"))),
            }
        }
        cx.drop_later(key);
    }

    /// Leaves the pending tasks of the `wanted` slots unfinished, the earliest first.
    fn leave_unfinished(&mut self, wanted: impl Fn(&Self, u32) -> bool, cx: &mut Context<K, T>) {
        let now = cx.now();
        for slot in self.entries.slots_in_order(|slot| wanted(self, slot)) {
            let left = self.entries.due(slot) - now;
            self.causes.remove(&slot);
            let taken = match self.entries.is_queued(slot) {
                true => Ok(self.entries.remove(slot)).map(|(key, entry)| (key, entry.task)),
                false => {
                    catch_panic(|| (self.entries.key(slot).clone(), self.entries[slot].task.take()))
                }
            };
            match taken {
                Ok((key, task)) => cx.leave_unfinished((key, task.expect("it has a task"), left)),
                Err(panic) => cx.later(|| Err(panic.context("a key"))),
            }
        }
    }
}

impl<K: Key, T: Send + 'static> Plan for Schedule<K, T> {
    type Item = (K, T, Duration);
    type Turn = DelayTurn<K, T>;
    type Callbacks = Callbacks<K, T>;

    fn check(&self, callbacks: &Callbacks<K, T>) -> Result<(), InvalidSetting> {
        let can_end = self.rules.retry.delay(u32::MAX).is_some() || callbacks.on_give_up.is_some();
        InvalidSetting::unless(can_end, "on_give_up", "given when retries have a limit")
    }

    fn begin(&mut self, turn: &mut DelayTurn<K, T>, cx: &mut Context<K, T>) -> bool {
        let Some(slot) = self.choose(cx) else { return false };
        let (hash, key, due) =
            (self.entries.hash(slot), self.entries.key(slot), self.entries.due(slot));
        let found = catch_panic(|| (self.processor_of(hash, |k| k == key).cloned(), key.clone()));
        let entry = &mut self.entries[slot];
        let task = entry.task.take().expect("a queued key has a task");
        (entry.cancelled, entry.last_run) = (false, self.horizon.is_some());
        let backoff = self.rules.retry.delay(entry.failures.saturating_add(1));
        let cause = if self.causes.is_empty() { None } else { self.causes.remove(&slot) };
        cx.set_call(call_number(slot));
        match found {
            Ok((processor, key)) => {
                let (processor, cause) =
                    (processor.expect("a queued key has one"), cause.unwrap_or_default());
                turn.slot = Some(slot);
                turn.attempt = Some(Attempt { key, task, processor, cause, due, backoff });
            }
            Err(panic) => {
                cx.later(|| Err(panic.context("a key")));
                cx.leave_unfinished((self.entries.remove(slot).0, task, Duration::ZERO));
            }
        }
        true
    }

    fn run(turn: &mut DelayTurn<K, T>, callbacks: &Callbacks<K, T>, worker: &mut Worker<'_>) {
        let Some(attempt) = turn.attempt.take() else { return };
        let Attempt { key, mut task, processor, cause, due, backoff } = attempt;
        let _span = worker.trace(&key, cause);
        callbacks.key_name.iter().for_each(|name| worker.set_key_name(|| name(&key)));
        // A panic is not retried.
        let mut returned_error = false;
        let outcome = worker
            .call(Some(due), || processor(&key, &mut task).inspect_err(|_| returned_error = true));
        match (outcome, backoff, &callbacks.on_give_up) {
            (Err(error), Some(backoff), _) if returned_error => {
                turn.retry = Some((key, task, backoff));
                log_warn!("a task of `{}` failed: {}", worker.path(), chain_text(&error));
                worker.dispose(error);
            }
            (Err(error), None, Some(on_give_up)) if returned_error => {
                worker.guard("the give-up callback", || on_give_up(key, task, error));
            }
            (outcome, ..) => {
                worker.guard("a task", || outcome);
                worker.dispose(task);
                worker.dispose(key);
            }
        }
        worker.dispose(processor);
    }

    fn end(&mut self, turn: &mut DelayTurn<K, T>, cx: &mut Context<K, T>) {
        let Some(slot) = turn.slot.take() else { return };
        if let Some(retry) = turn.retry.take() {
            self.retry(slot, retry, cx);
        } else {
            self.entries[slot].failures = 0;
            cx.count_finished(1);
        }
        match self.entries[slot].task {
            Some(_) => self.entries.enqueue(slot),
            None => turn.old_key = Some(self.entries.remove(slot).0),
        }
    }

    fn tidy(turn: &mut DelayTurn<K, T>, worker: &Worker<'_>) {
        worker.dispose(turn.old_key.take());
    }

    fn next_time(&self) -> Time {
        match (self.entries.next_time(), self.horizon) {
            (time, Some(horizon)) if time <= horizon && self.entries.queued() > 0 => Time::ZERO,
            (time, None) if !self.paused => time,
            _ => Time::NEVER,
        }
    }

    fn has_work(&self, _: &Context<K, T>) -> bool {
        match self.horizon {
            Some(_) => self.entries.len() > self.entries.queued() || self.next_time() == Time::ZERO,
            None => self.entries.len() > 0,
        }
    }

    fn drain(&mut self, horizon: Time, _: &mut Context<K, T>) {
        self.horizon = Some(horizon);
        let is_retry = |slot| self.entries[slot].failures > 0 && self.entries.is_queued(slot);
        for slot in self.entries.slots_in_order(is_retry) {
            self.bring_forward(slot, horizon);
        }
    }

    fn take_late(&mut self, cx: &mut Context<K, T>) {
        let horizon = self.horizon.unwrap_or(Time::NEVER);
        self.leave_unfinished(
            |own, slot| own.entries.is_queued(slot) && own.entries.due(slot) > horizon,
            cx,
        );
    }

    fn take_unfinished(&mut self, cx: &mut Context<K, T>) {
        self.leave_unfinished(|own, slot| own.entries[slot].task.is_some(), cx);
        if cx.stage() >= Stage::Closed {
            cx.drop_later(self.rules.merge.take());
            cx.drop_later(self.rules.processor.take());
            mem::take(&mut self.processors).into_entries().for_each(|own| cx.drop_later(own));
        }
    }

    fn complete_status(&self, EngineStatus { totals, .. }: &mut EngineStatus, now: Time) {
        // The queue does not know of a task that waits behind its key's run.
        let waits_behind_run = totals.pending > self.entries.len() as u64;
        if self.entries.next_time() <= now || waits_behind_run {
            totals.oldest = self.entries.oldest(now, |entry| entry.task.is_some());
        }
    }
}
