use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::{as_task, nap, pause_for};
use creel_core::{Cause, InvalidSetting, Needs, Reason, Refused, WaitError};
use creel_engine::{
    Admission, EngineHandle, EngineStatus, NeedsFn, Pool, Stage, State, Wait, pool_behind,
};

use crate::context::{JobContext, engine_of};
use crate::control::{JobControl, JobHandle, interrupt};
use crate::group::{Group, GroupInfo, GroupLimits};
use crate::id::{JobId, JobInfo};
use crate::job::Job;
use crate::job_shared::JobShared;
use crate::job_table::{JobOptions, JobTable};
use crate::notification::{Labels, MAX_NOTIFICATIONS};
use crate::plan::GROUPS_AT_ONCE;
use crate::state::JobEvent;
use crate::work::{Once, TypedJob, Work};

/// Once in this many jobs, a submitter that is this many ahead of the workers lets them catch up.
const STRIDE: u64 = 2048;

/// A larger closure is boxed, or each call would copy it, and the job's handle would keep its memory.
const MAX_UNBOXED: usize = 128;

type Submitted<T> = Result<JobHandle<T>, Refused<Job<T>>>;
/// What the table keeps of a job.
type Submission<T, F> = (Work<T, F>, Option<Box<JobOptions>>);

/// Submits jobs to a [`Scheduler`](crate::Scheduler) and manages its groups. It is cheap to clone,
/// and works before the scheduler has started.
///
/// In [`Mode::Fifo`](crate::Mode::Fifo), every group name stands for the one group.
#[derive(Clone, Debug)]
pub struct SchedulerHandle(pub(crate) EngineHandle<JobTable>);

impl JobContext {
    /// The scheduler's handle, to submit more jobs with.
    pub fn scheduler(&self) -> SchedulerHandle {
        SchedulerHandle(engine_of(&self.0).clone())
    }
}

impl SchedulerHandle {
    fn pool(&self) -> &Arc<Pool<JobTable>> {
        pool_behind(&self.0)
    }

    /// Submits a job that runs once, in the named group, as [`submit_job`](Self::submit_job) does.
    pub fn submit<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static,
    ) -> Submitted<T> {
        self.admit_closure(group, work, Wait::FOREVER)
    }

    /// As [`submit`](Self::submit), but a full queue refuses the job at once, on any thread.
    pub fn try_submit<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static,
    ) -> Submitted<T> {
        self.admit_closure(group, work, Wait::None)
    }

    /// As [`submit`](Self::submit), but waits at most `timeout` for room.
    pub fn submit_timeout<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static,
        timeout: Duration,
    ) -> Submitted<T> {
        self.admit_closure(group, work, Wait::For(timeout))
    }

    /// As [`submit`](Self::submit), for a task. If the future is dropped, the job was not accepted.
    pub async fn submit_async<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static,
    ) -> Submitted<T> {
        self.submit_job_async(Job::new(work).group(group)).await
    }

    #[inline]
    fn admit_closure<T: Send + 'static>(
        &self,
        group: &str,
        work: impl Once<T>,
        wait: Wait,
    ) -> Submitted<T> {
        match size_of_val(&work) <= MAX_UNBOXED {
            true => self.admit_once(group, work, wait),
            false => self.admit_once(group, Box::new(work), wait),
        }
    }

    #[inline]
    fn admit_once<T: Send + 'static>(
        &self,
        group: &str,
        work: impl Once<T>,
        wait: Wait,
    ) -> Submitted<T> {
        let admitted = self.admit(group, (Work::Once(work), None), wait);
        admitted.map_err(|refused| refused.map(|(work, _)| Job::of(work.boxed()).group(group)))
    }

    fn admit_job<T: Send + 'static>(&self, job: Job<T>, wait: Wait) -> Submitted<T> {
        let (name, Job { work, group, options }) = (self.group_of(&job), job);
        let admitted = self.admit(&name, (work, options), wait);
        admitted.map_err(|refused| refused.map(|(work, options)| Job { work, group, options }))
    }

    /// Submits a job, and waits while its group's queue or the scheduler is full.
    ///
    /// A callback waits only while a worker is making room, and never in the scheduler's own. Otherwise, as when the
    /// slots are held by [detached](Job::detached) jobs, it goes over the limit. The job is refused
    /// if there is no room before start, and once the scheduler is stopping, except on the threads of
    /// the services that stop with it.
    pub fn submit_job<T: Send + 'static>(&self, job: Job<T>) -> Submitted<T> {
        self.submit_job_timeout(job, Duration::MAX)
    }

    /// As [`submit_job`](Self::submit_job), but a full queue refuses the job at once, on any thread.
    pub fn try_submit_job<T: Send + 'static>(&self, job: Job<T>) -> Submitted<T> {
        self.admit_job(job, Wait::None)
    }

    /// As [`submit_job`](Self::submit_job), but waits at most `timeout` for room.
    pub fn submit_job_timeout<T: Send + 'static>(
        &self,
        job: Job<T>,
        timeout: Duration,
    ) -> Submitted<T> {
        self.admit_job(job, Wait::For(timeout))
    }

    /// As [`submit_job`](Self::submit_job), for a task. If the future is dropped, the job was not accepted.
    pub async fn submit_job_async<T: Send + 'static>(&self, job: Job<T>) -> Submitted<T> {
        let (name, Job { work, group, options }) = (&as_task(|| self.group_of(&job)), job);
        let (cause, mut invalid) = (Cause::current(), None);
        let attempt = |job, admission: Admission<'_>| {
            self.attempt((name, &cause), job, admission, &mut invalid)
        };
        let admitted = self.pool().parts.gate.admit_async(
            ("Job", name),
            (work, options),
            || self.room_needs(name),
            attempt,
        );
        let admitted = admitted.await.map_err(|refused| self.note_refusal(name, refused, invalid));
        admitted.map_err(|refused| refused.map(|(work, options)| Job { work, group, options }))
    }

    fn group_of<T>(&self, job: &Job<T>) -> String {
        job.group.clone().unwrap_or_else(|| {
            let group_by = self.pool().lock().plan.setup.group_by.clone();
            let no_labels = Labels::new();
            let labels = job.options.as_ref().map_or(&no_labels, |options| &options.labels);
            group_by.map_or_else(|| "default".to_owned(), |group_by| group_by(labels))
        })
    }

    /// Asks the factory, outside the lock.
    fn first_limits(&self, name: &str) -> Result<GroupLimits, InvalidSetting> {
        let (name, factory) = {
            let plan = &self.pool().lock().plan;
            (plan.groups.name_for(name), plan.setup.first_limits.clone())
        };
        factory.map_or_else(GroupLimits::default, |factory| factory(name)).check()
    }

    fn admit<T: Send + 'static, F: Once<T>>(
        &self,
        name: &str,
        job: Submission<T, F>,
        wait: Wait,
    ) -> Result<JobHandle<T>, Refused<Submission<T, F>>> {
        let (cause, mut invalid) = (Cause::current(), None);
        let (gate, room_needs) = (&self.pool().parts.gate, || self.room_needs(name));
        let admitted = gate.admit("Job", job, wait, room_needs, |job, admission| {
            self.attempt((name, &cause), job, admission, &mut invalid)
        });
        let ends_stride = admitted.as_ref().is_ok_and(|job| job.id().number.is_multiple_of(STRIDE));
        if ends_stride && matches!(wait, Wait::For(timeout) if timeout == Duration::MAX) {
            self.keep_pace();
        }
        admitted.map_err(|refused| self.note_refusal(name, refused, invalid))
    }

    /// One attempt at a submission. `invalid` gets what is wrong with a new group's limits.
    #[inline]
    fn attempt<T: Send + 'static, F: Once<T>>(
        &self,
        (name, cause): (&str, &Cause),
        job: Submission<T, F>,
        admission: Admission<'_>,
        invalid: &mut Option<InvalidSetting>,
    ) -> Result<JobHandle<T>, (Submission<T, F>, Reason)> {
        let pool = self.pool();
        let mut state = pool.lock();
        let mut slot = state.plan.groups.find(name);
        let mut limits = GroupLimits::default();
        let is_new = slot.is_none_or(|slot| state.plan.groups.table[slot].destroyed);
        if is_new && state.plan.setup.first_limits.is_some() {
            drop(state);
            match self.first_limits(name).map_err(|error| *invalid = Some(error)) {
                Ok(first) => limits = first,
                Err(()) => return Err((job, Reason::InvalidLimits)),
            }
            state = pool.lock();
            slot = state.plan.groups.find(name);
        }
        let State { plan, cx, .. } = &mut *state;
        // A listener that is far behind holds submitters back.
        let depth = plan.jobs.len() + plan.notifications.len().saturating_sub(MAX_NOTIFICATIONS);
        let is_group_full = slot.is_some_and(|slot| plan.groups.table[slot].is_full());
        match admission.check(depth, 1) {
            Err(reason) => return Err((job, reason)),
            Ok(()) if is_group_full && !admission.may_exceed() => {
                return Err((job, Reason::Full));
            }
            Ok(()) => {}
        }
        let slot = slot.filter(|_| !is_new).unwrap_or_else(|| plan.groups.open(name, slot, limits));
        let group = plan.groups.table.key(slot).clone();
        let id = JobId { group, number: plan.stats.accepted + 1 };
        let shared = JobShared::new(id, TypedJob::new(self.0.clone(), job.0, cause.clone()));
        plan.accept(shared.clone(), slot, job.1, cause.clone(), cx);
        pool.unlock_and_wake(state);
        Ok(JobHandle::new(shared))
    }

    fn note_refusal<T>(
        &self,
        name: &str,
        refused: Refused<T>,
        invalid: Option<InvalidSetting>,
    ) -> Refused<T> {
        let plan = &mut self.pool().lock().plan;
        plan.groups.find(name).inspect(|&slot| plan.groups.table[slot].stats.refused += 1);
        invalid
            .into_iter()
            .fold(refused, |refused, error| refused.with_detail(format!("the group's {error}")))
    }

    /// A full group gets room when one of its jobs starts, and a full scheduler when any job ends.
    fn room_needs(&self, name: &str) -> NeedsFn {
        let (pool, name, pool_needs) =
            (self.pool().clone(), name.to_owned(), self.pool().room_needs());
        Box::new(move || {
            let group_needs = |plan: &JobTable| {
                let slot = plan.groups.find(&name)?;
                let group = Some(&plan.groups.table[slot]).filter(|group| group.is_full())?;
                Some(match group.paused || group.queue.is_empty() {
                    true => Needs::Any(Vec::new()),
                    false => plan.start_needs(slot, &pool.parts.meter),
                })
            };
            let needs = group_needs(&pool.lock().plan);
            needs.unwrap_or_else(&pool_needs)
        })
    }

    /// Lets workers that get through jobs as fast as the lock allows catch up. A backlog of such jobs
    /// gains nothing, and once it outgrows the caches each costs several times as much.
    #[cold]
    fn keep_pace(&self) {
        let has_threads =
            self.pool().parts.life.is_started() && !self.pool().parts.identity.is_simulated();
        let mut finished = None;
        for _ in 0..if has_threads { 16 } else { 0 } {
            let (now, backlog) = {
                let plan = &self.pool().lock().plan;
                (plan.stats.finished, plan.jobs.len() as u64)
            };
            let is_ahead = backlog >= if finished.is_none() { STRIDE } else { STRIDE / 8 };
            if !is_ahead || finished.replace(now).is_some_and(|before| now - before < 32) {
                break;
            }
            // A spin would keep the workers from a core that they share with the caller.
            nap(Duration::from_micros(60));
        }
    }

    /// A job that is under way or in the history. Looking creates nothing.
    pub fn job(&self, id: &JobId) -> Option<JobInfo> {
        let plan = &self.pool().lock().plan;
        let live = plan.jobs.get(id.number).map(|entry| entry.shared.info());
        let past = || plan.history.iter().rfind(|info| info.id.number == id.number).cloned();
        live.or_else(past).filter(|info| info.id == *id)
    }

    /// The control of a job that is under way.
    pub fn control(&self, id: &JobId) -> Option<JobControl> {
        let plan = &self.pool().lock().plan;
        let entry = plan.jobs.get(id.number).filter(|entry| entry.shared.id == *id)?;
        Some(JobControl(entry.shared.clone()))
    }

    /// The groups, sorted by name.
    pub fn groups(&self) -> Vec<GroupInfo> {
        let (mut all, mut next) = (Vec::new(), Some(0));
        while let Some(first) = next {
            next = self.0.read(|JobTable { groups, .. }| {
                groups
                    .table
                    .visit_some(first, GROUPS_AT_ONCE, |slot, _, _| all.push(groups.info(slot)))
            });
            // Submitters that found the lock taken are staying away for some microseconds.
            next.inspect(|_| pause_for(Duration::from_micros(50)));
        }
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// One group. Looking creates nothing.
    pub fn group(&self, name: &str) -> Option<GroupInfo> {
        let plan = &self.pool().lock().plan;
        plan.groups.find(name).map(|slot| plan.groups.info(slot))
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
        interrupt(&self.0, |table| {
            let first_limits = first_limits.filter(|_| !self.pool().parts.life.is_closed());
            let found = table.groups.find(name);
            let opened = first_limits.map(|limits| table.groups.open(name, found, limits));
            if let Some(slot) = opened.or(found) {
                change(&mut table.groups.table[slot], table.stage != Stage::Open);
                table.place(slot);
            }
        });
    }

    /// Cancels all of a group's jobs, and forgets its limits and its pause. The group goes once its
    /// running attempts have returned. False if there is no such group.
    pub fn destroy_group(&self, name: &str) -> bool {
        interrupt(&self.0, |plan| {
            let Some(slot) = plan.groups.find(name) else { return false };
            let group = &mut plan.groups.table[slot];
            // Pinned until its jobs are cancelled, or the last of them would free the slot.
            (group.destroyed, group.paused, group.pinned) = (true, false, true);
            let queued = group.queue.iter().map(|(_, number)| number);
            for number in queued.chain(group.others.iter()).collect::<Vec<_>>() {
                plan.interrupt(number, JobEvent::Cancel);
            }
            plan.groups.table[slot].pinned = false;
            plan.place(slot);
            true
        })
    }

    /// Waits until nothing is pending or running.
    ///
    /// It is an error in one of the engine's own callbacks, before start, and if work is unfinished.
    /// In another engine's callback it waits, unless that would close a cycle.
    pub fn wait_idle(&self) -> Result<(), WaitError> {
        self.0.wait_idle(Duration::MAX)
    }

    /// As [`wait_idle`](Self::wait_idle), but waits at most `timeout`.
    pub fn wait_idle_timeout(&self, timeout: Duration) -> Result<(), WaitError> {
        self.0.wait_idle(timeout)
    }

    /// As [`wait_idle`](Self::wait_idle), for a task.
    pub async fn wait_idle_async(&self) -> Result<(), WaitError> {
        self.0.wait_idle_async().await
    }

    /// Whether the scheduler has been asked to stop. That stays true afterwards.
    ///
    /// A stop waits for follow-ups, so work that submits itself again should check this first.
    pub fn is_stopping(&self) -> bool {
        self.0.is_stopping()
    }

    /// The engine's counters, and the callbacks that are running.
    pub fn status(&self) -> EngineStatus {
        self.0.status()
    }
}
