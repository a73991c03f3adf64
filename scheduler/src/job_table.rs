//! Every job that is under way, and each change of its state.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Relaxed, SeqCst};
use creel_core::{Cause, DeadlineKey, DeadlineQueue, RetryPolicy, Signal, Time};
use creel_engine::{PlanContext, Stage, Stats};

use crate::group::{Group, GroupLimits, Groups, Rank};
use crate::id::{JobId, JobInfo};
use crate::id_map::IdMap;
use crate::job_shared::{AttemptResult, JobShared};
use crate::notification::{Labels, Listeners, Notification};
use crate::state::{JobEvent, JobState};

pub(crate) type Context = PlanContext<(JobId, Labels)>;

const UNDER_WAY: &str = "queues, timers and workers name jobs that are under way";

/// What a cancel has achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation {
    /// The job is cancelled, and no attempt of it runs from now on.
    Prevented,
    /// The job was cancelled after its start. A closure that is running learns of the cancel through
    /// its context, and holds its slot until it returns. The value that it returns is dropped.
    Interrupted,
    /// The job had ended already, and stays as it is.
    TooLate,
}

#[derive(Debug, Default)]
pub(crate) struct JobOptions {
    pub(crate) priority: i32,
    pub(crate) retry: Option<RetryPolicy>,
    pub(crate) queue_timeout: Option<Duration>,
    pub(crate) run_timeout: Option<Duration>,
    pub(crate) labels: Labels,
}

/// A job from its acceptance until its state is final and its last attempt has returned.
pub(crate) struct Entry {
    pub(crate) shared: Arc<JobShared>,
    /// A copy of the state in `shared`, which spares a cache miss.
    pub(crate) state: JobState,
    pub(crate) group: u32,
    priority: i32,
    options: Option<Box<JobOptions>>,
    /// The queue timeout, run timeout or backoff, according to the state.
    timer: Option<DeadlineKey>,
    /// When the job was last queued. That is exact only if `is_sampled`.
    pub(crate) since: Time,
    is_sampled: bool,
    pub(crate) cause: Cause,
    /// Notified when the state becomes final. The first who waits for that makes it.
    pub(crate) ended: Option<Arc<Signal>>,
    /// A worker and a completion each keep the job's slot.
    pub(crate) has_worker: bool,
    pub(crate) has_completion: bool,
    pub(crate) has_callback: bool,
    result: AttemptResult,
    /// The attempt began during the stop.
    last_attempt: bool,
}

#[derive(Default)]
pub(crate) struct JobTable {
    pub(crate) jobs: IdMap<Entry>,
    pub(crate) groups: Groups,
    pub(crate) timers: DeadlineQueue<u64>,
    pub(crate) notifications: VecDeque<Notification>,
    /// A thread is calling listeners. Only one does, which keeps the notifications in order.
    pub(crate) has_notifier: bool,
    /// How many workers are in a job.
    pub(crate) busy_workers: usize,
    /// Those of the busy ones that are stuck past a timeout, and have been replaced.
    pub(crate) stuck_workers: usize,
    /// The engine's stage, as far as the table has acted on it.
    pub(crate) stage: Stage,
    /// Jobs that a stop has left undone, until they are handed over.
    pub(crate) unfinished: Vec<(JobId, Labels)>,
    /// `accepted` is also the last job's number.
    pub(crate) stats: Stats,
    /// In the order in which the jobs ended.
    pub(crate) history: VecDeque<JobInfo>,
    pub(crate) setup: Setup,
}

/// What the builder gives the table. The functions are cloned out of the lock to be called.
#[derive(Clone, Default)]
pub(crate) struct Setup {
    pub(crate) workers: usize,
    pub(crate) keep_history: usize,
    pub(crate) listeners: Listeners,
    pub(crate) group_by: Option<Arc<GroupBy>>,
    pub(crate) first_limits: Option<Arc<FirstLimits>>,
}

type GroupBy = dyn Fn(&Labels) -> String + Send + Sync;
type FirstLimits = dyn Fn(&str) -> GroupLimits + Send + Sync;

impl Entry {
    /// The wait after an attempt that has failed, or `None` if the job is not tried again.
    pub(crate) fn backoff(
        &self,
        advice: Option<creel_core::Retry>,
        cx: &Context,
    ) -> Option<Duration> {
        let policy = self.options.as_ref()?.retry?;
        policy.backoff_after(self.shared.info().attempts, advice, || cx.random())
    }

    fn rank(&self) -> Rank {
        (Reverse(self.priority), self.shared.id.number)
    }
}

impl JobTable {
    /// Changes the scheduler's counters and a group's alike.
    #[inline]
    pub(crate) fn count(&mut self, group: u32, change: impl Fn(&mut Stats)) {
        change(&mut self.stats);
        change(&mut self.groups.table[group].stats);
    }

    /// After a change to a group.
    #[inline]
    pub(crate) fn place(&mut self, group: u32) {
        self.groups.place(group);
        if let Some(changes) = &mut self.groups.changes {
            self.notifications
                .extend(changes.drain(..).map(|(name, change)| Notification::Group(name, change)));
        }
    }

    pub(crate) fn accept(
        &mut self,
        shared: Arc<JobShared>,
        group: u32,
        options: Option<Box<JobOptions>>,
        cause: Cause,
        cx: &mut Context,
    ) {
        let number = shared.id.number;
        let is_sampled = cx.now_if_sampled().is_some();
        let timeout = options.as_ref().and_then(|options| options.queue_timeout);
        let entry = Entry {
            shared,
            state: JobState::Inited,
            group,
            priority: options.as_ref().map_or(0, |options| options.priority),
            options,
            timer: self.set_timer(number, timeout, cx),
            since: cx.recent(),
            is_sampled,
            cause,
            ended: None,
            has_worker: false,
            has_completion: false,
            has_callback: false,
            result: AttemptResult::None,
            last_attempt: false,
        };
        self.groups.table[group].queue.insert(entry.rank());
        self.jobs.push(entry);
        self.count(group, |stats| {
            (stats.accepted, stats.pending) = (stats.accepted + 1, stats.pending + 1)
        });
        self.place(group);
        self.fire(number, JobEvent::Queue);
    }

    fn set_timer(
        &mut self,
        number: u64,
        delay: Option<Duration>,
        cx: &mut Context,
    ) -> Option<DeadlineKey> {
        let delay = delay.filter(|&delay| delay != Duration::MAX)?;
        Some(self.timers.insert(cx.now() + delay, number))
    }

    pub(crate) fn entry(&mut self, number: u64) -> &mut Entry {
        self.jobs.get_mut(number).expect(UNDER_WAY)
    }

    /// Follows an arc of [`JobState::after`], if there is one, and records the change.
    fn fire(&mut self, number: u64, event: JobEvent) -> bool {
        let entry = self.jobs.get_mut(number).expect(UNDER_WAY);
        let from = entry.state;
        let Some(to) = from.after(event) else { return false };
        entry.state = to;
        if from == JobState::WaitForRetry || to == JobState::WaitForRetry {
            let backing_off = &mut self.groups.table[entry.group].backing_off;
            *backing_off =
                if to == JobState::WaitForRetry { *backing_off + 1 } else { *backing_off - 1 };
        }
        if from != JobState::Inited {
            entry.timer.take().map(|timer| self.timers.remove(timer));
        }
        entry.shared.set_state(to);
        entry.ended.iter().filter(|_| to.is_final()).for_each(|ended| ended.notify());
        if self.setup.listeners.on_job.is_some() {
            self.notifications.push_back(Notification::State(entry.shared.id.clone(), from, to));
        }
        if entry.state.is_final() {
            let (group, id) = (entry.group, &entry.shared.id);
            let is_unfinished = entry.shared.is_unfinished.load(Relaxed);
            if is_unfinished {
                let labels = entry.options.take().map(|options| options.labels);
                self.unfinished.push((id.clone(), labels.unwrap_or_default()));
            }
            let failure = match to {
                JobState::TimedOut => Some("it timed out"),
                JobState::Failed if entry.result == AttemptResult::None => {
                    Some("its completion was dropped")
                }
                _ => None,
            };
            if let Some(how) = failure {
                let failure = Notification::Failure(id.clone(), how, entry.cause.clone());
                self.notifications.push_back(failure);
            }
            self.history.push_back(entry.shared.info());
            if self.history.len() > self.setup.keep_history {
                self.history.pop_front();
            }
            self.count(group, |stats| {
                stats.pending -= 1;
                match to {
                    JobState::Cancelled if is_unfinished => stats.reported += 1,
                    JobState::Cancelled => stats.cancelled += 1,
                    _ => stats.finished += 1,
                }
                stats.failed += u64::from(matches!(to, JobState::Failed | JobState::TimedOut));
            });
        }
        true
    }

    /// Begins an attempt of a job that its group has given a slot.
    pub(crate) fn start(&mut self, number: u64, cx: &mut Context) -> &Entry {
        let draining = self.stage != Stage::Open;
        let entry = self.entry(number);
        (entry.has_worker, entry.result, entry.last_attempt) =
            (true, AttemptResult::None, draining);
        entry.shared.attempts.store(entry.shared.attempts.load(Relaxed) + 1, Relaxed);
        let timeout = entry.options.as_ref().and_then(|options| options.run_timeout);
        if entry.is_sampled {
            let (group, waited) = (entry.group, cx.now() - entry.since);
            self.count(group, |stats| stats.waiting.record(waited));
        }
        self.fire(number, JobEvent::Start);
        let timer = self.set_timer(number, timeout, cx);
        let entry = self.entry(number);
        entry.timer = timer;
        entry
    }

    /// After a worker or a completion has let go of a job. Returns the job if it has left the table.
    pub(crate) fn release(
        &mut self,
        number: u64,
        result: AttemptResult,
        cx: &mut Context,
    ) -> Option<Arc<JobShared>> {
        let entry = self.entry(number);
        entry.result = entry.result.max(result);
        if entry.has_worker || entry.has_completion {
            return None;
        }
        let (group, result) = (entry.group, entry.result);
        let backoff = match result {
            AttemptResult::None => entry.backoff(None, cx),
            AttemptResult::Failed(advice) => entry.backoff(advice, cx),
            AttemptResult::Panicked | AttemptResult::Succeeded => None,
        };
        let is_late = entry.timer.is_some_and(|timer| cx.has_reached(timer.time()));
        let is_open = !entry.state.is_final();
        // The job would be tried again, but for the stop.
        let cut_short = is_open && !is_late && entry.last_attempt && backoff.is_some();
        let is_stopped = match result {
            AttemptResult::None => cx.stage() >= Stage::Halted,
            AttemptResult::Failed(_) => cx.stage() >= Stage::Interrupted,
            _ => false,
        };
        let is_unfinished = cut_short || (is_open && is_stopped);
        if is_unfinished {
            entry.shared.is_unfinished.store(true, SeqCst);
        }
        self.groups.table[group].running -= 1;
        let event = match result {
            _ if is_unfinished => JobEvent::Cancel,
            _ if is_late => JobEvent::Expire,
            AttemptResult::Succeeded => JobEvent::Succeed,
            _ if backoff.is_some() => JobEvent::Retry,
            _ => JobEvent::Fail,
        };
        self.fire(number, event);
        let has_ended = self.entry(number).state.is_final();
        if cut_short || !has_ended {
            self.count(group, |stats| stats.failed += 1);
        }
        if has_ended {
            // Once the job has been submitted again, it would otherwise run after those behind it.
            let Group { limits, queue, .. } = &self.groups.table[group];
            let keeps_order = is_unfinished && limits.max_running == 1;
            let behind: Vec<_> = queue.iter().take_while(|_| keeps_order).collect();
            behind.into_iter().for_each(|(_, later)| self.leave_unfinished(later));
            return Some(self.remove(number));
        }
        let entry = self.entry(number);
        entry.cause = entry.cause.passed_on();
        if self.stage != Stage::Open {
            self.requeue(number, cx);
        } else {
            let time = cx.now() + backoff.unwrap_or_default();
            self.entry(number).timer = Some(self.timers.insert(time, number));
            self.place(group);
        }
        None
    }

    fn remove(&mut self, number: u64) -> Arc<JobShared> {
        let Entry { shared, group: slot, priority, .. } =
            self.jobs.remove(number).expect(UNDER_WAY);
        let group = &mut self.groups.table[slot];
        if !group.others.remove(number) {
            group.queue.remove((Reverse(priority), number));
        }
        self.place(slot);
        shared
    }

    /// Cancels a job, or times it out.
    pub(crate) fn interrupt(&mut self, number: u64, event: JobEvent) -> Cancellation {
        if self.jobs.get(number).is_none() || !self.fire(number, event) {
            return Cancellation::TooLate;
        }
        let entry = self.entry(number);
        let (shared, cancellation) = match entry.has_worker || entry.has_completion {
            false => (self.remove(number), Cancellation::Prevented),
            true => (entry.shared.clone(), Cancellation::Interrupted),
        };
        self.notifications.push_back(Notification::Deliver(shared));
        cancellation
    }

    /// Cancels a job as one that a stop leaves undone.
    pub(crate) fn leave_unfinished(&mut self, number: u64) {
        let shared = &self.jobs[number].shared;
        shared.is_unfinished.fetch_or(!shared.state().is_final(), SeqCst);
        self.interrupt(number, JobEvent::Cancel);
    }

    /// Ends the backoffs and enforces the timeouts that are due.
    #[inline]
    pub(crate) fn fire_timers(&mut self, cx: &mut Context) {
        while cx.has_reached(self.timers.next_time()) {
            let Some((_, number)) = self.timers.pop_due(Time::NEVER) else { break };
            match self.entry(number).state {
                JobState::WaitForRetry => self.requeue(number, cx),
                _ => _ = self.interrupt(number, JobEvent::Expire),
            }
        }
    }

    pub(crate) fn requeue(&mut self, number: u64, cx: &mut Context) {
        self.entry(number).since = cx.now();
        self.fire(number, JobEvent::Queue);
        self.file(number);
    }

    pub(crate) fn pause_job(&mut self, number: u64, paused: bool) {
        let Some(entry) = self.jobs.get(number) else { return };
        entry.shared.paused.store(paused && self.stage == Stage::Open, SeqCst);
        if entry.state == JobState::Scheduled {
            self.file(number);
        }
    }

    /// Puts a scheduled job in its group's queue or, if it is paused, aside.
    fn file(&mut self, number: u64) {
        let entry = &self.jobs[number];
        let group = &mut self.groups.table[entry.group];
        if entry.shared.paused.load(Relaxed) {
            group.queue.remove(entry.rank());
            group.others.insert(number);
        } else {
            group.others.remove(number);
            group.queue.insert(entry.rank());
        }
        self.place(entry.group);
    }
}
