//! The scheduler as the worker pool sees it.

use std::sync::Arc;
use std::{iter, mem};

use creel_core::sync::Ordering::SeqCst;
use creel_core::{Cause, Needs, Time, catch_panic, dispose_or_log};
use creel_engine::{
    Details, EngineStatus, JobRow, Meter, OTHER_CALL, Plan, Stage, Times, Worker, worker_parts,
};
use creel_state::State;

use crate::id::{JobId, JobInfo};
use crate::job_shared::{AttemptResult, JobShared};
use crate::job_table::{Context, JobTable, Setup};
use crate::notification::{Labels, Listeners, MAX_NOTIFICATIONS, Notification};
use crate::state::JobState;

/// The number of the call that tells listeners. A job's call has the job's number.
pub(crate) const NOTIFYING: u64 = OTHER_CALL - 1;
/// How many running jobs the admin page shows, and how many that have ended.
const JOBS_SHOWN: usize = 12;
/// How many detached jobs an overrun names.
const MAX_NAMED: usize = 10;
/// How many groups the status or a listing reads under one lock.
pub(crate) const GROUPS_AT_ONCE: usize = 256;
/// The oldest job of a group is looked for among so many at its front, and the first of so many priorities.
const JOBS_LOOKED_AT: usize = 16;

struct Attempt {
    job: Arc<JobShared>,
    cause: Cause,
    result: AttemptResult,
    times: Times,
}

#[derive(Default)]
pub(crate) struct JobTurn {
    attempt: Option<Attempt>,
    notifications: Vec<Notification>,
    listeners: Listeners,
    /// The last turn's job. This may be the last reference to it, and so to its result.
    old_job: Option<Arc<JobShared>>,
}

impl JobTable {
    fn may_start(&self) -> bool {
        let has_room = self.busy_workers < self.setup.workers + self.stuck_workers
            && self.notifications.len() < MAX_NOTIFICATIONS;
        has_room && self.groups.has_ready() && self.stage < Stage::Halted
    }

    fn may_notify(&self) -> bool {
        !self.has_notifier && !self.notifications.is_empty()
    }

    /// Whose progress the next start in a group needs. The answer is `Any` of nobody if only a
    /// completion can free a slot.
    pub(crate) fn start_needs(&self, group: u32, meter: &Meter) -> Needs {
        let group_of = |call| self.jobs.get(call).map(|entry| entry.group);
        if self.groups.table[group].running >= self.groups.table[group].limits.max_running {
            Needs::Any(meter.workers_in(|call| group_of(call) == Some(group)))
        } else {
            self.worker_needs(meter)
        }
    }

    fn worker_needs(&self, meter: &Meter) -> Needs {
        if self.busy_workers >= self.setup.workers + self.stuck_workers {
            Needs::Any(meter.workers_in(|call| self.jobs.get(call).is_some()))
        } else if self.notifications.len() >= MAX_NOTIFICATIONS {
            Needs::All(meter.workers_in(|call| call == NOTIFYING))
        } else {
            Needs::Nobody
        }
    }

    /// Whose progress the end of a job needs.
    pub(crate) fn end_needs(&self, number: u64, meter: &Meter) -> Needs {
        let Some(entry) = self.jobs.get(number).filter(|entry| !entry.state.is_final()) else {
            return Needs::Nobody;
        };
        if entry.state == JobState::Running {
            return Needs::All(meter.workers_in(|call| call == number));
        }
        match self.start_needs(entry.group, meter) {
            // Where a completion is cannot be seen, so it may well free its slot.
            Needs::Any(workers) if workers.len() < self.groups.table[entry.group].running => {
                self.worker_needs(meter)
            }
            needs => needs,
        }
    }
}

impl Plan for JobTable {
    type Turn = JobTurn;
    type Callbacks = ();
    type Item = (JobId, Labels);

    /// Timeouts and listeners go on while all the workers run jobs, and after a halt.
    const HAS_UPKEEP: bool = true;

    fn begin(&mut self, turn: &mut JobTurn, cx: &mut Context) -> bool {
        if cx.stage() >= Stage::Halted {
            self.stage = Stage::Halted;
        }
        self.fire_timers(cx);
        self.groups.end_throttles(|time| cx.has_reached(time));
        if self.may_notify() {
            self.has_notifier = true;
            turn.notifications
                .extend(self.notifications.drain(..self.notifications.len().min(256)));
            turn.listeners = self.setup.listeners.clone();
            cx.set_call(NOTIFYING);
            return true;
        }
        let skip = cx.may_overtake().unwrap_or(0);
        let Some(number) =
            self.may_start().then(|| self.groups.start_next(skip, || cx.now())).flatten()
        else {
            return false;
        };
        self.busy_workers += 1;
        let entry = self.start(number, cx);
        let (job, cause) = (entry.shared.clone(), entry.cause.clone());
        turn.attempt =
            Some(Attempt { job, cause, result: AttemptResult::None, times: Times::default() });
        cx.set_call(number);
        true
    }

    fn run(turn: &mut JobTurn, (): &(), worker: &mut Worker<'_>) {
        let life = &worker_parts(worker).0.life;
        if let Some(Attempt { job, cause, result, times }) = &mut turn.attempt {
            // The start has made room in the group's queue, and the attempt may be long.
            if life.needs_attention() {
                life.notify_room();
            }
            let _span = worker.trace(&job.id, cause);
            let attempted = worker.call(None, || Ok(job.body.attempt(job.clone())));
            worker.guard("a job", || attempted.map(|attempted| *result = attempted));
            *times = worker_parts(worker).1;
        } else {
            // A timeout may be among the news, and its job may be asleep.
            life.interrupts.notify();
            let listeners = mem::take(&mut turn.listeners);
            turn.notifications.drain(..).for_each(|one| listeners.notify(one, worker.path()));
            life.notify_room();
        }
    }

    fn end(&mut self, turn: &mut JobTurn, cx: &mut Context) {
        let Some(Attempt { job, result, times, .. }) = turn.attempt.take() else {
            self.has_notifier = false;
            return;
        };
        (self.busy_workers, self.stuck_workers) = (self.busy_workers - 1, cx.stuck_workers());
        let entry = self.entry(job.id.number);
        entry.has_worker = false;
        let (group, has_callback) = (entry.group, entry.has_callback);
        self.count(group, |stats| times.add_to(stats));
        let ended = self.release(job.id.number, result, cx);
        if ended.is_some() && has_callback && self.stage < Stage::Closed {
            self.notifications.push_back(Notification::Deliver(job.clone()));
        }
        turn.old_job = Some(job);
    }

    fn tidy(turn: &mut JobTurn, _: &Worker<'_>) {
        let Some(job) = turn.old_job.take() else { return };
        if job.state().is_final() {
            job.body.drop_work();
        }
        dispose_or_log(job);
    }

    fn next_time(&self) -> Time {
        if self.may_start() || self.may_notify() {
            Time::ZERO
        } else {
            self.timers.next_time().min(self.groups.throttled.next_time())
        }
    }

    fn has_work(&self, _: &Context) -> bool {
        self.jobs.len() > 0 || !self.notifications.is_empty()
    }

    fn drain(&mut self, _: Time, cx: &mut Context) {
        self.stage = self.stage.max(cx.stage().min(Stage::Halted));
        let groups = self.groups.table.iter().filter(|(_, _, group)| group.paused);
        for slot in groups.map(|(slot, ..)| slot).collect::<Vec<_>>() {
            // Pinned, so that no slot in this list is freed meanwhile.
            (self.groups.table[slot].paused, self.groups.table[slot].pinned) = (false, true);
            self.place(slot);
        }
        let held = self.jobs.values().filter(|entry| {
            entry.shared.paused.load(SeqCst) || entry.state == JobState::WaitForRetry
        });
        for number in held.map(|entry| entry.shared.id.number).collect::<Vec<_>>() {
            self.pause_job(number, false);
            if self.jobs[number].state == JobState::WaitForRetry {
                self.requeue(number, cx);
            }
        }
    }

    fn take_unfinished(&mut self, cx: &mut Context) {
        let takes_running = cx.stage() >= Stage::Interrupted;
        let left = self.jobs.values().filter(|entry| takes_running || !entry.has_worker);
        for number in left.map(|entry| entry.shared.id.number).collect::<Vec<_>>() {
            self.leave_unfinished(number);
        }
        if cx.stage() >= Stage::Closed {
            // The workers have gone, so the caller tells the listeners what is left.
            (self.stage, self.groups.changes) = (Stage::Closed, None);
            let Setup { listeners, group_by, first_limits, .. } = &mut self.setup;
            let (told, path) = (listeners.clone(), cx.path().to_owned());
            let notifications = mem::take(&mut self.notifications).into_iter();
            cx.later(move || catch_panic(|| notifications.for_each(|one| told.notify(one, &path))));
            cx.drop_later(listeners.on_job.take());
            cx.drop_later(listeners.on_group.take());
            cx.drop_later(group_by.take());
            cx.drop_later(first_limits.take());
        }
    }

    fn take_late(&mut self, cx: &mut Context) {
        self.unfinished.drain(..).for_each(|job| cx.leave_unfinished(job));
    }

    fn complete_status(&self, status: &mut EngineStatus, _: Time) {
        status.totals = self.stats.clone();
    }

    fn scan_for_status(&self, status: &mut EngineStatus, now: Time, first: u32) -> Option<u32> {
        self.groups.table.visit_some(first, GROUPS_AT_ONCE, |_, name, group| {
            let mut stats = group.stats.clone();
            // Priorities and retries put newer jobs ahead of older ones.
            let heads = iter::successors(group.queue.iter().next(), |&(priority, _)| {
                group.queue.first_after((priority, u64::MAX))
            });
            let candidates =
                group.queue.iter().take(JOBS_LOOKED_AT).chain(heads.take(JOBS_LOOKED_AT));
            stats.oldest = candidates.map(|(_, number)| now - self.jobs[number].since).max();
            status.totals.oldest = status.totals.oldest.max(stats.oldest);
            status.groups.insert(name.to_string(), stats);
        })
    }

    fn details(&self, calls: &[u64]) -> Details {
        let running = calls
            .iter()
            .filter_map(|&call| self.jobs.get(call))
            .filter(|entry| !entry.state.is_final());
        let running = running.map(|entry| entry.shared.info()).take(JOBS_SHOWN);
        let jobs = running.chain(self.history.iter().rev().take(JOBS_SHOWN).cloned());
        let row = |JobInfo { id, state, attempts, progress }| JobRow {
            id: id.to_string(),
            state: state.name(),
            attempts,
            progress,
        };
        Details { jobs: jobs.map(row).collect(), ..Details::default() }
    }

    fn has_timed_out(&self, call: u64) -> bool {
        self.jobs.get(call).is_some_and(|entry| entry.state == JobState::TimedOut)
    }

    fn workers_replaced(&mut self, cx: &mut Context) {
        self.stuck_workers = cx.stuck_workers();
    }

    fn describe(&self, call: u64) -> String {
        let job = self.jobs.get(call).map(|entry| format!("job `{}`", entry.shared.id));
        job.unwrap_or_else(|| "a listener or a callback".to_owned())
    }

    fn holdups(&self) -> Vec<String> {
        let detached = self.jobs.values().filter(|entry| entry.has_completion).take(MAX_NAMED);
        detached
            .map(|entry| format!("the completion of detached job `{}`", entry.shared.id))
            .collect()
    }

    fn shrink(&mut self) {
        self.jobs.shrink();
        self.notifications.shrink_to(256);
    }
}
