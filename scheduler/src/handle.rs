use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::pause_for;
use creel_core::{InvalidSetting, Limits, Patience, Reason, Refused, Stage};
use creel_tasks::pool::{KeyHash, Pool, State};
use creel_tasks::pool_queries;

use crate::builder::FIFO_GROUP;
use crate::group::Group;
use crate::ledger::Ledger;
use crate::notice::MAX_NOTICES;
use crate::record::Record;
use crate::state::Cancel;
use crate::{GroupInfo, GroupLimits, Job, JobContext, JobControl, JobHandle, JobId, JobInfo, Mode};

/// A submitter that is this many jobs ahead of the workers gives way to them, once in this many.
const STRIDE: u64 = 512;

type Submitted<T> = Result<JobHandle<T>, Refused<Job<T>>>;

/// Submits jobs to a [`Scheduler`](crate::Scheduler) and manages its groups. It is cheap to clone,
/// and works before the scheduler has started.
///
/// In [`Mode::Fifo`], every group name stands for the one group.
#[derive(Clone)]
pub struct SchedulerHandle(Arc<Pool<Ledger>>);

impl Ledger {
    fn group_name<'a>(&self, name: &'a str) -> &'a str {
        if self.grouping.mode == Mode::Fifo { FIFO_GROUP } else { name }
    }

    fn find_group(&self, name: &str) -> Option<u32> {
        let name = self.group_name(name);
        self.groups.find(KeyHash::of(name), name)
    }

    fn open_group(&mut self, name: &str, limits: GroupLimits) -> u32 {
        let name = self.group_name(name);
        self.groups.open(KeyHash::of(name), name, limits)
    }
}

impl SchedulerHandle {
    pub(crate) fn new(pool: &Arc<Pool<Ledger>>) -> Self {
        Self(pool.clone())
    }

    /// Submits a job that runs once, in the named group, as [`submit_job`](Self::submit_job) does.
    pub fn submit<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static,
    ) -> Submitted<T> {
        self.admit_named(group, Job::new(work), Patience::FOREVER)
    }

    /// As [`submit`](Self::submit), but a full queue refuses the job at once, on any thread.
    pub fn try_submit<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static,
    ) -> Submitted<T> {
        self.admit_named(group, Job::new(work), Patience::None)
    }

    /// As [`submit`](Self::submit), but waits at most `timeout` for room.
    pub fn submit_timeout<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static,
        timeout: Duration,
    ) -> Submitted<T> {
        self.admit_named(group, Job::new(work), Patience::For(timeout))
    }

    /// Only a job that is handed back needs its own copy of the name.
    fn admit_named<T: Send + 'static>(
        &self,
        group: &str,
        job: Job<T>,
        patience: Patience,
    ) -> Submitted<T> {
        self.admit(group, job, patience).map_err(|refused| refused.map(|job| job.group(group)))
    }

    /// Submits a job, and waits while its group's queue or the scheduler is full.
    ///
    /// It does not wait in the scheduler's own jobs and callbacks, nor where two engines would wait
    /// for each other: there it goes over the limit. It is refused if there is no room before
    /// start, and once the scheduler is stopping, except on the tree's own threads.
    pub fn submit_job<T: Send + 'static>(&self, job: Job<T>) -> Submitted<T> {
        self.submit_job_timeout(job, Duration::MAX)
    }

    /// As [`submit_job`](Self::submit_job), but a full queue refuses the job at once, on any thread.
    pub fn try_submit_job<T: Send + 'static>(&self, job: Job<T>) -> Submitted<T> {
        self.admit(&self.group_of(&job), job, Patience::None)
    }

    /// As [`submit_job`](Self::submit_job), but waits at most `timeout` for room.
    pub fn submit_job_timeout<T: Send + 'static>(
        &self,
        job: Job<T>,
        timeout: Duration,
    ) -> Submitted<T> {
        self.admit(&self.group_of(&job), job, Patience::For(timeout))
    }

    fn group_of<T>(&self, job: &Job<T>) -> String {
        job.group.clone().unwrap_or_else(|| {
            let group_by = self.0.lock().plan.grouping.group_by.clone();
            group_by.map_or_else(|| "default".to_owned(), |group_by| group_by(&job.labels))
        })
    }

    /// Asks the factory, outside the lock.
    fn first_limits(&self, name: &str) -> Result<GroupLimits, InvalidSetting> {
        let (name, factory) = {
            let plan = &self.0.lock().plan;
            (plan.group_name(name), plan.grouping.limits.clone())
        };
        factory.map_or_else(GroupLimits::default, |factory| factory(name)).check()
    }

    fn admit<T: Send + 'static>(
        &self,
        name: &str,
        job: Job<T>,
        patience: Patience,
    ) -> Submitted<T> {
        let gate = &self.0.gate;
        let admitted = gate.admit("Job", job, patience, |job, over| {
            let mut state = self.0.lock();
            let mut slot = state.plan.find_group(name);
            let mut limits = GroupLimits::default();
            let is_new = slot.is_none_or(|slot| state.plan.groups.table[slot].doomed);
            if is_new && state.plan.grouping.limits.is_some() {
                drop(state);
                match self.first_limits(name) {
                    Ok(first) => limits = first,
                    Err(_) => return Err((job, Reason::InvalidLimits)),
                }
                state = self.0.lock();
                slot = state.plan.find_group(name);
            }
            let State { plan, clock, .. } = &mut *state;
            // A listener that is far behind holds submitters back.
            let depth = plan.jobs.len() + plan.notices.len().saturating_sub(MAX_NOTICES);
            let mut verdict = gate.judge(over, depth, 1, plan.limits);
            if let Some(group) = slot.map(|slot| &plan.groups.table[slot]) {
                let queue = Limits { capacity: group.limits.max_queued, headroom: usize::MAX };
                verdict = verdict.and_then(|()| gate.judge(over, group.queued(), 1, queue));
            }
            if let Err(reason) = verdict {
                return Err((job, reason));
            }
            let slot = slot.filter(|_| !is_new).unwrap_or_else(|| plan.open_group(name, limits));
            let group = plan.groups.table.key(slot).clone();
            let id = JobId { group, number: plan.stats.accepted + 1 };
            let record: Arc<Record> = Record::new(id, self.0.clone(), job.work);
            plan.accept(record.clone(), slot, job.priority, job.terms, clock);
            let is_ahead =
                record.id.number.is_multiple_of(STRIDE) && plan.jobs.len() >= STRIDE as usize;
            self.0.announce(state);
            if is_ahead {
                self.keep_pace();
            }
            Ok(JobHandle::new(record))
        });
        admitted.inspect_err(|_| {
            let plan = &mut self.0.lock().plan;
            plan.find_group(name).inspect(|&slot| plan.groups.table[slot].stats.refused += 1);
        })
    }

    /// Lets workers that get through jobs as fast as the lock allows catch up. A backlog of such jobs
    /// gains nothing, and once it outgrows the caches each costs several times as much.
    #[cold]
    fn keep_pace(&self) {
        let gate = &self.0.gate;
        let is_real = gate.runtime().is_some_and(|runtime| runtime.simulator().is_none());
        let mut finished = None;
        for _ in 0..if is_real && gate.is_started() { 16 } else { 0 } {
            let (now, backlog) = {
                let plan = &self.0.lock().plan;
                (plan.stats.finished, plan.jobs.len())
            };
            if backlog == 0 || finished.replace(now).is_some_and(|before| now - before < 8) {
                break;
            }
            pause_for(Duration::from_micros(32));
        }
    }

    /// A job that is under way or in the history. Looking creates nothing.
    pub fn job(&self, id: &JobId) -> Option<JobInfo> {
        let plan = &self.0.lock().plan;
        let live = plan.jobs.get(id.number).map(|entry| entry.record.info());
        let past = || plan.history.iter().rfind(|info| info.id.number == id.number).cloned();
        live.or_else(past).filter(|info| info.id == *id)
    }

    /// The control of a job that is under way.
    pub fn control(&self, id: &JobId) -> Option<JobControl> {
        let plan = &self.0.lock().plan;
        let entry = plan.jobs.get(id.number).filter(|entry| entry.record.id == *id)?;
        Some(JobControl(entry.record.clone()))
    }

    /// The groups, sorted by name.
    pub fn groups(&self) -> Vec<GroupInfo> {
        let mut all: Vec<_> = {
            let groups = &self.0.lock().plan.groups;
            groups.table.iter().map(|(slot, ..)| groups.info(slot)).collect()
        };
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// One group. Looking creates nothing.
    pub fn group(&self, name: &str) -> Option<GroupInfo> {
        let plan = &self.0.lock().plan;
        plan.find_group(name).map(|slot| plan.groups.info(slot))
    }

    /// Changes a group's limits, now. Jobs that are running or queued beyond them stay. The group is
    /// kept, however idle, until it is destroyed.
    pub fn set_group_limits(&self, name: &str, limits: GroupLimits) -> Result<(), InvalidSetting> {
        self.change_group(name, Some(limits.check()?), |group, _| {
            (group.limits, group.pinned) = (limits, true);
        });
        Ok(())
    }

    /// Starts no more of a group's jobs until it is resumed, or the scheduler stops. The error is
    /// for a new group to which the factory gives limits that make no sense.
    pub fn pause_group(&self, name: &str) -> Result<(), InvalidSetting> {
        let own_limits = |error| self.group(name).map(|group| group.limits).ok_or(error);
        let limits = self.first_limits(name).or_else(own_limits)?;
        self.change_group(name, Some(limits), |group, draining| group.paused = !draining);
        Ok(())
    }

    /// Undoes [`pause_group`](Self::pause_group).
    pub fn resume_group(&self, name: &str) {
        self.change_group(name, None, |group, _| group.paused = false);
    }

    /// With `first_limits`, it makes the group if there is none.
    fn change_group(
        &self,
        name: &str,
        first_limits: Option<GroupLimits>,
        change: impl FnOnce(&mut Group, bool),
    ) {
        let mut state = self.0.lock();
        let plan = &mut state.plan;
        let first_limits = first_limits.filter(|_| self.0.gate.stage() != Stage::Closed);
        let opened = first_limits.map(|limits| plan.open_group(name, limits));
        if let Some(slot) = opened.or_else(|| plan.find_group(name)) {
            change(&mut plan.groups.table[slot], plan.draining);
            plan.place(slot);
        }
        self.0.announce(state);
        self.0.gate.made_room();
    }

    /// Cancels all of a group's jobs, and forgets its limits and its pause. The group goes once its
    /// running attempts have returned. False if there is no such group.
    pub fn destroy_group(&self, name: &str) -> bool {
        let mut state = self.0.lock();
        let plan = &mut state.plan;
        let Some(slot) = plan.find_group(name) else { return false };
        let group = &mut plan.groups.table[slot];
        // Pinned until its jobs are cancelled, or the last of them would free the slot.
        (group.doomed, group.paused, group.pinned) = (true, false, true);
        let queued = group.queue.iter().map(|(_, number)| number);
        for number in queued.chain(group.others.iter()).collect::<Vec<_>>() {
            plan.interrupt(number, Cancel.into());
        }
        plan.groups.table[slot].pinned = false;
        plan.place(slot);
        self.0.announce(state);
        self.0.gate.made_room();
        true
    }

    pool_queries!(0);
}

impl fmt::Debug for SchedulerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SchedulerHandle").field(&self.0.gate.path()).finish()
    }
}
