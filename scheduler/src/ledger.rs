//! Every job that is under way, and each change of its state.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Relaxed, SeqCst};
use creel_core::sync::thread::ThreadId;
use creel_core::{Cause, DeadlineKey, DeadlineQueue, Limits, Stats, Time};
use creel_tasks::pool::Clock;

use crate::builder::Grouping;
use crate::group::{Groups, Rank};
use crate::job::Terms;
use crate::notice::Notice;
use crate::numbered::Numbered;
use crate::record::{Record, Verdict};
use crate::state::{Cancel, Expire, Fail, Queue, Retry, Start, Step, Succeed};
use crate::{Cancellation, JobInfo, JobState};

/// A job from its acceptance until its state is final and its last attempt has returned.
pub(crate) struct Entry {
    pub(crate) record: Arc<Record>,
    state: JobState,
    pub(crate) group: u32,
    priority: i32,
    terms: Option<Box<Terms>>,
    /// Its queue timeout, run timeout or backoff, according to its state.
    timer: Option<DeadlineKey>,
    /// When it was last queued or started. That is exact only if it is `timed`.
    pub(crate) since: Time,
    timed: bool,
    pub(crate) cause: Cause,
    /// Who keeps its slot: its worker, and its completion.
    holds: u8,
    verdict: Verdict,
    /// The attempt began during the stop.
    last_attempt: bool,
}

pub(crate) struct Ledger {
    pub(crate) jobs: Numbered<Entry>,
    pub(crate) groups: Groups,
    pub(crate) timers: DeadlineQueue<u64>,
    pub(crate) notices: VecDeque<Notice>,
    /// The thread that is telling notices. Only one does, which keeps their order.
    pub(crate) teller: Option<ThreadId>,
    pub(crate) free_workers: usize,
    pub(crate) draining: bool,
    /// The stop has delivered every job, and nobody tells notices any more.
    pub(crate) reported: bool,
    /// `accepted` is also the last job's number.
    pub(crate) stats: Stats,
    /// In the order in which they ended.
    pub(crate) history: VecDeque<JobInfo>,
    pub(crate) keep_history: usize,
    pub(crate) limits: Limits,
    pub(crate) hears_jobs: bool,
    pub(crate) grouping: Grouping,
}

impl Entry {
    fn rank(&self) -> Rank {
        (Reverse(self.priority), self.record.id.number)
    }
}

impl Ledger {
    pub(crate) fn new() -> Self {
        Self {
            jobs: Numbered::new(),
            groups: Groups::new(),
            timers: DeadlineQueue::default(),
            notices: VecDeque::new(),
            teller: None,
            free_workers: 0,
            draining: false,
            reported: false,
            stats: Stats::default(),
            history: VecDeque::new(),
            keep_history: 1000,
            limits: Limits { capacity: 1 << 20, headroom: 1 << 20 },
            hears_jobs: false,
            grouping: Grouping::default(),
        }
    }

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
            self.notices
                .extend(changes.drain(..).map(|(name, change)| Notice::Group(name, change)));
        }
    }

    pub(crate) fn accept(
        &mut self,
        record: Arc<Record>,
        group: u32,
        priority: i32,
        terms: Option<Box<Terms>>,
        clock: &mut Clock,
    ) {
        let number = record.id.number;
        let timed = clock.now_if_timed().is_some();
        let timeout = terms.as_ref().map(|terms| terms.queue_timeout);
        let entry = Entry {
            record,
            state: JobState::Inited,
            group,
            priority,
            terms,
            timer: self.set_timer(number, timeout, clock),
            since: clock.recent(),
            timed,
            cause: Cause::current(),
            holds: 0,
            verdict: Verdict::Failed,
            last_attempt: false,
        };
        self.groups.table[group].queue.insert(entry.rank());
        self.jobs.push(entry);
        self.count(group, |stats| {
            (stats.accepted, stats.pending) = (stats.accepted + 1, stats.pending + 1)
        });
        self.place(group);
        self.step(number, Queue.into());
    }

    fn set_timer(
        &mut self,
        number: u64,
        delay: Option<Duration>,
        clock: &mut Clock,
    ) -> Option<DeadlineKey> {
        let delay = delay.filter(|&delay| delay != Duration::MAX)?;
        Some(self.timers.insert(clock.now() + delay, number))
    }

    fn entry(&mut self, number: u64) -> &mut Entry {
        self.jobs.get_mut(number).expect("queues, timers and holds name jobs that are under way")
    }

    /// Follows an arc of the table of states, if there is one, and books it.
    fn step(&mut self, number: u64, step: Step) -> bool {
        let entry = self.jobs.get_mut(number).expect("only jobs that are under way take steps");
        let from = entry.state;
        let Some(to) = from.after(&step) else { return false };
        entry.state = to;
        if from != JobState::Inited {
            entry.timer.take().map(|timer| self.timers.remove(timer));
        }
        entry.record.set_state(to);
        if self.hears_jobs {
            self.notices.push_back(Notice::State(entry.record.id.clone(), from, to));
        }
        if entry.state.is_final() {
            let (group, info) = (entry.group, entry.record.info());
            let abandoned = entry.record.abandoned.load(Relaxed);
            self.count(group, |stats| {
                stats.pending -= 1;
                match to {
                    JobState::Cancelled if abandoned => stats.reported += 1,
                    JobState::Cancelled => stats.cancelled += 1,
                    _ => stats.finished += 1,
                }
                stats.failed += u64::from(matches!(to, JobState::Failed | JobState::TimedOut));
            });
            self.notices.extend(abandoned.then(|| Notice::Unfinished(info.id.clone())));
            self.remember(info);
        }
        true
    }

    fn remember(&mut self, info: JobInfo) {
        self.history.push_back(info);
        if self.history.len() > self.keep_history {
            self.history.pop_front();
        }
    }

    /// Begins an attempt of a job that its group has given a slot.
    pub(crate) fn start(&mut self, number: u64, clock: &mut Clock) -> &Entry {
        let draining = self.draining;
        let entry = self.entry(number);
        (entry.holds, entry.verdict, entry.last_attempt) = (1, Verdict::Failed, draining);
        entry.record.attempts.store(entry.record.attempts.load(Relaxed) + 1, Relaxed);
        let timeout = entry.terms.as_ref().map(|terms| terms.run_timeout);
        if entry.timed {
            let (group, queued) = (entry.group, std::mem::replace(&mut entry.since, clock.now()));
            self.count(group, |stats| stats.waiting.record(clock.latest() - queued));
        }
        self.step(number, Start.into());
        let timer = self.set_timer(number, timeout, clock);
        let entry = self.entry(number);
        entry.timer = timer;
        entry
    }

    pub(crate) fn hold(&mut self, number: u64) {
        self.entry(number).holds += 1;
    }

    /// Whether both its worker and its completion hold the job.
    pub(crate) fn is_held_twice(&self, number: u64) -> bool {
        self.jobs[number].holds > 1
    }

    /// A worker or a completion lets go of a job. Returns it if it has left the ledger, to be
    /// delivered and dropped outside the lock.
    pub(crate) fn release(
        &mut self,
        number: u64,
        verdict: Verdict,
        halted: bool,
        clock: &mut Clock,
    ) -> Option<Arc<Record>> {
        let entry = self.entry(number);
        (entry.holds, entry.verdict) = (entry.holds - 1, entry.verdict.max(verdict));
        if entry.holds > 0 {
            return None;
        }
        let (group, verdict, since) = (entry.group, entry.verdict, entry.since);
        let terms = entry.terms.as_ref().filter(|_| verdict == Verdict::Failed);
        let backoff = terms.and_then(|terms| terms.retry.delay(entry.record.info().attempts));
        let is_late = entry.timer.is_some_and(|timer| clock.has_reached(timer.time()));
        let is_open = !entry.state.is_final();
        // It would be tried again, but for the stop.
        let cut_short = is_open && !is_late && entry.last_attempt && backoff.is_some();
        let abandoned = cut_short || (is_open && halted && verdict == Verdict::Failed);
        if abandoned {
            entry.record.abandoned.store(true, SeqCst);
        }
        if entry.timed {
            let now = clock.now();
            self.count(group, |stats| stats.handling.record(now - since));
        }
        self.groups.table[group].running -= 1;
        let step = match verdict {
            _ if abandoned => Cancel.into(),
            _ if is_late => Expire.into(),
            Verdict::Succeeded => Succeed.into(),
            _ if backoff.is_some() => Retry.into(),
            _ => Fail.into(),
        };
        self.step(number, step);
        let has_ended = self.entry(number).state.is_final();
        if cut_short || !has_ended {
            self.count(group, |stats| stats.failed += 1);
        }
        if has_ended {
            return self.remove(number);
        }
        if self.draining {
            self.requeue(number, clock);
        } else {
            let time = clock.now() + backoff.unwrap_or_default();
            self.entry(number).timer = Some(self.timers.insert(time, number));
            self.place(group);
        }
        None
    }

    fn remove(&mut self, number: u64) -> Option<Arc<Record>> {
        let entry = self.jobs.remove(number)?;
        let group = &mut self.groups.table[entry.group];
        if !group.others.remove(number) {
            group.queue.remove(entry.rank());
        }
        self.place(entry.group);
        Some(entry.record)
    }

    /// Cancels a job, or times it out.
    pub(crate) fn interrupt(&mut self, number: u64, step: Step) -> Cancellation {
        if self.jobs.get(number).is_none() || !self.step(number, step) {
            return Cancellation::TooLate;
        }
        let entry = self.entry(number);
        let (record, cancellation) = match entry.holds {
            0 => (self.remove(number), Cancellation::Prevented),
            _ => (Some(entry.record.clone()), Cancellation::Interrupted),
        };
        self.notices.extend(record.map(Notice::Deliver));
        cancellation
    }

    /// Cancels a job as one that a stop leaves undone.
    pub(crate) fn abandon(&mut self, number: u64) {
        let record = &self.jobs[number].record;
        record.abandoned.fetch_or(!record.state().is_final(), SeqCst);
        self.interrupt(number, Cancel.into());
    }

    /// Whether the job is under way without an attempt, which a halted scheduler never begins.
    pub(crate) fn awaits_attempt(&self, number: u64) -> bool {
        self.jobs.get(number).is_some_and(|entry| entry.holds == 0)
    }

    /// Ends the backoffs and enforces the timeouts that are due.
    #[inline]
    pub(crate) fn ring_timers(&mut self, clock: &mut Clock) {
        while clock.has_reached(self.timers.next_time()) {
            let Some((_, number)) = self.timers.pop_due(Time::NEVER) else { break };
            match self.entry(number).state {
                JobState::WaitForRetry => self.requeue(number, clock),
                _ => _ = self.interrupt(number, Expire.into()),
            }
        }
    }

    pub(crate) fn requeue(&mut self, number: u64, clock: &mut Clock) {
        self.entry(number).since = clock.now();
        self.step(number, Queue.into());
        self.file(number);
    }

    pub(crate) fn pause_job(&mut self, number: u64, paused: bool) {
        let Some(entry) = self.jobs.get(number) else { return };
        entry.record.paused.store(paused && !self.draining, SeqCst);
        entry.record.wake_waiters();
        if entry.state == JobState::Scheduled {
            self.file(number);
        }
    }

    /// Puts a scheduled job in its group's queue or, if it is paused, aside.
    fn file(&mut self, number: u64) {
        let entry = &self.jobs[number];
        let group = &mut self.groups.table[entry.group];
        if entry.record.paused.load(Relaxed) {
            group.queue.remove(entry.rank());
            group.others.insert(number);
        } else {
            group.others.remove(number);
            group.queue.insert(entry.rank());
        }
        self.place(entry.group);
    }

    /// The numbers of all jobs, in the order of their acceptance.
    pub(crate) fn numbers(&self) -> Vec<u64> {
        self.jobs.values().map(|entry| entry.record.id.number).collect()
    }
}
