//! The scheduler as the worker pool sees it.

use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::SeqCst;
use creel_core::{Cause, Needs, Time, contain, log_error};
use creel_engine::{Clock, EngineStatus, Meter, OTHER_CALL, Parts, Plan, Stage, Times, Worker};

use crate::id::JobId;
use crate::job_shared::{AttemptResult, JobShared};
use crate::job_table::JobTable;
use crate::mode::Grouping;
use crate::notification::{Callbacks, Labels, MAX_NOTIFICATIONS, Notification};
use crate::state::JobState;

/// The number of the call that tells listeners. A job's call has the job's number.
pub(crate) const NOTIFYING: u64 = OTHER_CALL - 1;
/// How many detached jobs an overrun names.
const MAX_NAMED: usize = 10;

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
    /// The last turn's job. This may be the last reference to it, and so to its result.
    old_job: Option<Arc<JobShared>>,
}

impl JobTable {
    fn may_start(&self) -> bool {
        let has_room = self.free_workers > 0 && self.notifications.len() < MAX_NOTIFICATIONS;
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
        if self.free_workers == 0 {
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
    type Callbacks = Callbacks;
    type Unfinished = (Vec<(JobId, Labels)>, Vec<Notification>, Grouping);

    /// Timeouts and listeners go on while all the workers run jobs, and after a halt.
    const HAS_UPKEEP: bool = true;

    fn begin(&mut self, turn: &mut JobTurn, clock: &mut Clock, skip: Option<usize>) -> Option<u64> {
        if clock.stage() >= Stage::Halted {
            self.stage = Stage::Halted;
        }
        self.fire_timers(clock);
        if self.may_notify() {
            self.has_notifier = true;
            turn.notifications
                .extend(self.notifications.drain(..self.notifications.len().min(256)));
            return Some(NOTIFYING);
        }
        let number = self.may_start().then(|| self.groups.start_next(skip.unwrap_or(0)))??;
        self.free_workers -= 1;
        let entry = self.start(number, clock);
        let (job, cause) = (entry.shared.clone(), entry.cause);
        turn.attempt =
            Some(Attempt { job, cause, result: AttemptResult::None, times: Times::default() });
        Some(number)
    }

    fn run(turn: &mut JobTurn, callbacks: &Callbacks, worker: &mut Worker<'_>) {
        let Parts { identity, life, .. } = worker.parts();
        if let Some(Attempt { job, cause, result, times }) = &mut turn.attempt {
            // The start has made room in the group's queue, and the attempt may be long.
            if life.needs_attention() {
                life.notify_room();
            }
            let _span = identity.trace(&job.id, *cause);
            *result = worker.time(None, times, || job.body.attempt(job));
        } else {
            // A timeout may be among the news, and its job may be asleep.
            life.interrupts.notify();
            turn.notifications.drain(..).for_each(|one| callbacks.notify(one, identity));
            life.notify_room();
        }
    }

    fn end(&mut self, turn: &mut JobTurn, clock: &mut Clock) {
        let Some(Attempt { job, result, times, .. }) = turn.attempt.take() else {
            self.has_notifier = false;
            return;
        };
        self.free_workers += 1;
        let entry = self.entry(job.id.number);
        entry.has_worker = false;
        let group = entry.group;
        self.count(group, |stats| times.add_to(stats));
        let ended = self.release(job.id.number, result, clock);
        if ended.is_some_and(|entry| entry.has_callback) && self.stage < Stage::Closed {
            self.notifications.push_back(Notification::Deliver(job.clone()));
        }
        turn.old_job = Some(job);
    }

    fn tidy(turn: &mut JobTurn, parts: &Parts) {
        let Some(job) = turn.old_job.take() else { return };
        if job.state().is_final() {
            job.body.drop_work(&job);
        }
        if let Err(panic) = contain(|| drop(job)) {
            log_error!("the result of a job of `{}` {panic}", parts.identity.path());
        }
    }

    fn next_time(&self) -> Time {
        if self.may_start() || self.may_notify() { Time::ZERO } else { self.timers.next_time() }
    }

    fn has_work(&self) -> bool {
        self.jobs.len() > 0 || !self.notifications.is_empty()
    }

    fn drain(&mut self, _: Time, clock: &mut Clock) {
        self.stage = self.stage.max(clock.stage().min(Stage::Halted));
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
                self.requeue(number, clock);
            }
        }
    }

    fn take_unfinished(&mut self, force: bool, clock: &mut Clock) -> Self::Unfinished {
        let stage = clock.stage();
        let takes_running = force && stage >= Stage::Interrupted;
        let left = self.jobs.values().filter(|entry| takes_running || !entry.has_worker);
        let left = left.filter(|_| stage >= Stage::Halted).map(|entry| entry.shared.id.number);
        left.collect::<Vec<_>>().into_iter().for_each(|number| self.leave_unfinished(number));
        let unfinished = mem::take(&mut self.unfinished);
        if stage < Stage::Closed {
            return (unfinished, Vec::new(), Grouping::default());
        }
        // The workers have gone, so the caller tells the listeners what is left.
        (self.stage, self.has_job_listener, self.groups.changes) = (Stage::Closed, false, None);
        (unfinished, mem::take(&mut self.notifications).into(), self.grouping.take_functions())
    }

    fn hand_over(
        (jobs, notifications, grouping): Self::Unfinished,
        callbacks: Option<&Callbacks>,
        Parts { identity, handover, .. }: &Parts,
    ) {
        let no_callbacks = Callbacks::default();
        let callbacks = callbacks.unwrap_or(&no_callbacks);
        for job in jobs {
            let callback = callbacks.on_unfinished.as_ref();
            handover.give(job, callback.map(|callback| |(id, labels)| callback(id, labels)));
        }
        notifications.into_iter().for_each(|one| callbacks.notify(one, identity));
        identity.dispose(grouping.group_by);
        identity.dispose(grouping.limits);
    }

    fn status(&self, now: Time) -> EngineStatus {
        let mut status = EngineStatus::default();
        status.totals = self.stats.clone();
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
