//! Running one due task, and recording how it ended.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{
    Cause, Facts, InvalidSetting, Retry, RetryPolicy, Time, catch_panic, chain_text, log_warn,
};
use creel_engine::{EngineStatus, OTHER_CALL, Plan, Stage, Worker};
use derive_where::derive_where;

use super::schedule::{Context, Processor, Schedule};
use crate::context::DelayContext;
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
    /// From 1.
    number: u32,
    policy: RetryPolicy,
}

#[derive_where(Default)]
pub(super) struct DelayTurn<K, T> {
    slot: Option<u32>,
    attempt: Option<Attempt<K, T>>,
    /// A failed task to try again, with its backoff.
    retry: Option<(K, T, Duration, Cause)>,
    /// A task that has asked to run again, and after how long.
    repeat: Option<(T, Duration)>,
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
    fn retry(
        &mut self,
        slot: u32,
        (key, task, backoff, cause): (K, T, Duration, Cause),
        cx: &mut Context<K, T>,
    ) {
        let entry = &mut self.entries[slot];
        if entry.cancelled {
            entry.failures = 0;
            cx.count_cancelled(1);
            cx.drop_later(task);
        } else if entry.last_run && entry.task.is_none() {
            return cx.leave_unfinished((key, task, backoff));
        } else {
            entry.failures = entry.failures.saturating_add(1);
            let newer = self.take_cause(slot);
            [cause, newer].into_iter().for_each(|cause| self.note_cause(slot, cause));
            let until = (cx.now() + backoff).min(self.horizon.unwrap_or(Time::NEVER));
            self.back_off(slot, task, until, cx);
        }
        cx.drop_later(key);
    }

    /// A task that is pending only to run again is no accepted work that a stop owes anybody.
    fn cancel_repeats(&mut self, cx: &mut Context<K, T>) {
        for slot in
            self.entries.slots().filter(|&slot| self.entries[slot].is_repeat).collect::<Vec<_>>()
        {
            let cancelled = self.cancel(slot, cx);
            cx.drop_later(cancelled);
        }
    }

    /// Leaves the pending tasks of the `wanted` slots unfinished, the earliest first.
    fn leave_unfinished(&mut self, wanted: impl Fn(&Self, u32) -> bool, cx: &mut Context<K, T>) {
        let now = cx.now();
        for slot in self.entries.slots_in_order(|slot| wanted(self, slot)) {
            let left = self.entries.due(slot) - now;
            self.take_cause(slot);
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
        let Some(slot) = self.choose(cx) else {
            // An empty turn lets others have the lock while many deadlines are moved.
            cx.set_call(OTHER_CALL);
            return self.entries.queued() > 0
                && Self::is_due(self.paused, self.horizon, self.entries.next_time(), cx);
        };
        let (hash, key, due) =
            (self.entries.hash(slot), self.entries.key(slot), self.entries.due(slot));
        let found = catch_panic(|| (self.processor_of(hash, |k| k == key).cloned(), key.clone()));
        let entry = &mut self.entries[slot];
        let task = entry.task.take().expect("a queued key has a task");
        (entry.cancelled, entry.last_run, entry.is_repeat) = (false, self.horizon.is_some(), false);
        let (number, policy) = (entry.failures.saturating_add(1), self.rules.retry);
        let cause = self.take_cause(slot);
        cx.set_call(call_number(slot));
        match found {
            Ok((processor, key)) => {
                let processor = processor.expect("a queued key has one");
                turn.slot = Some(slot);
                self.running.push(slot);
                turn.attempt = Some(Attempt { key, task, processor, cause, due, number, policy });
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
        let Attempt { key, mut task, processor, cause, due, number, policy } = attempt;
        let _span = worker.trace(&key, &cause);
        callbacks.key_name.iter().for_each(|name| worker.set_key_name(|| name(&key)));
        // A panic is not retried.
        let mut returned_error = false;
        let cx =
            DelayContext { call: worker.call_context(), attempt: number, again_after: None.into() };
        let outcome = worker.call(Some(due), || {
            processor(&key, &mut task, &cx).inspect_err(|_| returned_error = true)
        });
        let advice = outcome.as_ref().err().and_then(Retry::of);
        let backoff =
            returned_error.then(|| policy.backoff_after(number, advice, || worker.random()));
        match (outcome, cx.again_after.get(), &callbacks.on_give_up) {
            (Err(error), ..) if let Some(backoff) = backoff.flatten() => {
                turn.retry = Some((key, task, backoff, cause.passed_on()));
                let facts =
                    || Facts { attempt: Some(number), next_delay: Some(backoff), ..worker.facts() };
                log_warn!(facts = facts(); "a task of `{}` failed: {}", worker.path(), chain_text(&error));
                worker.dispose(error);
            }
            (Ok(()), Some(delay), _) => {
                turn.repeat = Some((task, delay));
                worker.dispose(key);
            }
            (Err(error), _, Some(on_give_up)) if returned_error => {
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
        self.running.retain(|&other| other != slot);
        if let Some(retry) = turn.retry.take() {
            self.retry(slot, retry, cx);
        } else {
            self.entries[slot].failures = 0;
            cx.count_finished(1);
        }
        match turn.repeat.take() {
            Some((task, _)) if self.entries[slot].cancelled || self.horizon.is_some() => {
                cx.drop_later(task)
            }
            Some((task, delay)) => self.repeat(slot, task, cx.now() + delay, cx),
            None => {}
        }
        match self.entries[slot].task {
            Some(_) => self.entries.enqueue(slot),
            None => turn.old_key = Some(self.entries.remove(slot).0),
        }
    }

    fn tidy(turn: &mut DelayTurn<K, T>, worker: &Worker<'_>) {
        worker.dispose(turn.old_key.take());
    }

    #[inline]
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
            None => !self.entries.is_empty(),
        }
    }

    fn drain(&mut self, horizon: Time, cx: &mut Context<K, T>) {
        self.horizon = Some(horizon);
        self.cancel_repeats(cx);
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
        self.cancel_repeats(cx);
        self.leave_unfinished(|own, slot| own.entries[slot].task.is_some(), cx);
        if cx.stage() >= Stage::Closed {
            cx.drop_later(self.rules.merge.take());
            cx.drop_later(self.rules.processor.take());
            mem::take(&mut self.processors).into_entries().for_each(|own| cx.drop_later(own));
        }
    }

    fn complete_status(&self, EngineStatus { totals, .. }: &mut EngineStatus, now: Time) {
        // The queue does not know of a task that waits behind its key's run.
        let behind_run = self.running.iter().filter(|&&slot| self.entries[slot].task.is_some());
        let first =
            behind_run.map(|&slot| self.entries.due(slot)).fold(self.entries.earliest(), Time::min);
        totals.oldest = (first <= now).then(|| now - first);
    }
}
