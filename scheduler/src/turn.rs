//! The scheduler as the worker pool sees it.

use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::SeqCst;
use creel_core::sync::thread;
use creel_core::{Cause, EngineStatus, Gate, Time, contain, drop_apart, erase};
use creel_service::ServiceContext;
use creel_tasks::pool::{Clock, Plan};

use crate::builder::Grouping;
use crate::ledger::Ledger;
use crate::notice::{Callbacks, MAX_NOTICES, Notice};
use crate::record::{Record, Verdict};
use crate::{JobContext, JobState};

/// What `begin` returns for a turn of notices. Jobs are numbered from 1.
const TELLING: u64 = 0;

#[derive(Default)]
pub(crate) struct Turn {
    job: Option<(JobContext, Cause, Verdict)>,
    notices: Vec<Notice>,
    /// The last turn's job, which may be its last holder, and whether it has ended.
    spent: Option<(Arc<Record>, bool)>,
}

impl Ledger {
    fn may_start(&self) -> bool {
        self.free_workers > 0 && self.groups.has_ready() && self.notices.len() < MAX_NOTICES
    }

    fn may_tell(&self) -> bool {
        self.teller.is_none() && !self.notices.is_empty()
    }

    fn wake_waiters(&self) {
        self.jobs.values().for_each(|entry| entry.record.wake_waiters());
    }
}

impl Plan for Ledger {
    type Turn = Turn;
    type Callbacks = Callbacks;
    type Leftovers = (Vec<Notice>, Grouping);

    /// For timeouts and listeners, while all the workers run jobs.
    const SPARE_THREADS: usize = 1;

    fn check(&self, _: &Callbacks) -> anyhow::Result<()> {
        Ok(self.limits.check()?)
    }

    fn set_workers(&mut self, workers: usize) {
        self.free_workers = workers;
    }

    fn begin(&mut self, turn: &mut Turn, clock: &mut Clock, skip: Option<usize>) -> Option<u64> {
        self.ring_timers(clock);
        if self.may_tell() {
            self.teller = Some(thread::current().id());
            turn.notices.extend(self.notices.drain(..self.notices.len().min(256)));
            return Some(TELLING);
        }
        let number = self.may_start().then(|| self.groups.start_next(skip.unwrap_or(0)))??;
        self.free_workers -= 1;
        let entry = self.start(number, clock);
        turn.job = Some((JobContext(entry.record.clone()), entry.cause, Verdict::Failed));
        Some(number)
    }

    fn run(turn: &mut Turn, callbacks: &Callbacks, gate: &Gate, _: &ServiceContext) {
        if let Some((cx, cause, verdict)) = &mut turn.job {
            // The start has made room in the group's queue, and the attempt may be long.
            if gate.needs_attention() {
                gate.made_room();
            }
            let _span = gate.trace(cx.id(), *cause);
            *verdict = cx.0.body.attempt(cx);
        } else {
            turn.notices.drain(..).for_each(|notice| callbacks.tell(notice, gate));
            gate.made_room();
        }
    }

    fn end(&mut self, turn: &mut Turn, clock: &mut Clock) {
        let Some((JobContext(record), _, verdict)) = turn.job.take() else {
            self.teller = None;
            return;
        };
        self.free_workers += 1;
        let halted = record.pool.gate.is_halted();
        let mut ended = self.release(record.id.number, verdict, halted, clock);
        // In `tidy`, a callback would use up the slot and the run timeout of this worker's next job.
        if !halted && record.has_callback.load(SeqCst) {
            self.notices.extend(ended.take().map(Notice::Deliver));
        }
        turn.spent = Some((record, ended.is_some()));
    }

    fn tidy(turn: &mut Turn, cx: &ServiceContext) {
        let Some((record, ended)) = turn.spent.take() else { return };
        if ended {
            record.body.deliver(&record);
        }
        if let Err(panic) = contain(|| drop(record)) {
            log::error!("the result of a job of `{}` {panic}", cx.path());
        }
    }

    fn give_back(&mut self) {
        self.jobs.shrink();
        self.notices.shrink_to(256);
    }

    fn next_time(&self) -> Time {
        if self.may_start() || self.may_tell() { Time::ZERO } else { self.timers.next_time() }
    }

    fn drain(&mut self, clock: &mut Clock) {
        self.draining = true;
        let groups = self.groups.table.iter().filter(|(_, _, group)| group.paused);
        for slot in groups.map(|(slot, ..)| slot).collect::<Vec<_>>() {
            // Pinned, so that no slot in this list is freed meanwhile.
            (self.groups.table[slot].paused, self.groups.table[slot].pinned) = (false, true);
            self.place(slot);
        }
        let is_held = |record: &Record| {
            record.paused.load(SeqCst) || !matches!(record.state(), JobState::Scheduled)
        };
        let records = self.jobs.values().map(|entry| &*entry.record);
        let held: Vec<_> = records.filter(|r| is_held(r)).map(|record| record.id.number).collect();
        for number in held {
            self.pause_job(number, false);
            if self.jobs[number].record.state() == JobState::WaitForRetry {
                self.requeue(number, clock);
            }
        }
        // Those who wait for a job move to the gate's signal now.
        self.wake_waiters();
    }

    fn halt(&mut self) {
        self.wake_waiters();
    }

    fn settle<R>(&self, decide: impl FnOnce(u64, bool) -> R) -> R {
        decide(self.stats.accepted, self.jobs.len() > 0 || !self.notices.is_empty())
    }

    fn take_leftovers(&mut self) -> Self::Leftovers {
        self.numbers().into_iter().for_each(|number| self.abandon(number));
        (self.reported, self.hears_jobs, self.groups.changes) = (true, false, None);
        (mem::take(&mut self.notices).into(), self.grouping.take_functions())
    }

    fn hand_over((notices, grouping): Self::Leftovers, callbacks: &Callbacks, gate: &Gate) {
        notices.into_iter().for_each(|notice| callbacks.tell(notice, gate));
        drop_apart([erase(grouping.group_by), erase(grouping.limits)]);
    }

    fn status(&self, clock: &mut Clock) -> EngineStatus {
        let mut status = EngineStatus::default();
        status.totals = self.stats.clone();
        let now = clock.now();
        for (_, name, group) in self.groups.table.iter() {
            let mut stats = group.stats.clone();
            // Priorities and retries put newer jobs ahead of older ones.
            let first = group.queue.iter().map(|(_, number)| self.jobs[number].since).min();
            stats.oldest = first.map(|first| now - first);
            status.totals.oldest = status.totals.oldest.max(stats.oldest);
            status.groups.insert(name.to_string(), stats);
        }
        status
    }

    fn describe(&self, work: u64) -> String {
        let job = self.jobs.get(work).map(|entry| format!("job `{}`", entry.record.id));
        job.unwrap_or_else(|| "a listener or a callback".to_owned())
    }
}
