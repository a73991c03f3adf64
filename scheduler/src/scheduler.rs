use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_engine::{Config, Engine, EngineRef, EngineSettings, Settings};
use creel_service::Service;
use derive_where::derive_where;

use crate::group::{GroupChange, GroupLimits};
use crate::handle::SchedulerHandle;
use crate::id::JobId;
use crate::job_table::{JobTable, Setup};
use crate::mode::Mode;
use crate::notification::JobUpdate;

/// A service that runs jobs in groups, on one pool of workers.
///
/// A group appears on first use and has no thread. In it, jobs start in order; between groups,
/// starts are shared by weight, so none starves. A job's failure is its outcome, and never the
/// scheduler's. A stop runs all accepted jobs, and gives those in a backoff one last attempt; one
/// that fails it with retries left is [unfinished](SchedulerBuilder::on_unfinished).
///
/// ```
/// use creel::{Scheduler, ServiceHandle};
///
/// let scheduler = Scheduler::builder("jobs").workers(2).build();
/// let jobs = scheduler.handle();
///
/// let tree = ServiceHandle::new(scheduler);
/// tree.init()?;
/// tree.start()?;
/// let job = jobs.submit("tenant-a", |_cx| Ok(6 * 7))?;
/// assert_eq!(job.wait()?, 42);
/// tree.stop()?;
/// # anyhow::Ok(())
/// ```
#[doc(alias = "FIFOScheduler", alias = "ParallelScheduler")]
#[derive(Debug)]
#[must_use = "an engine that is dropped takes no work; give it to a tree"]
pub struct Scheduler(Engine<JobTable>);

impl Scheduler {
    /// Begins a scheduler.
    pub fn builder(name: impl Into<String>) -> SchedulerBuilder {
        let config = Config::new(Settings::new(1 << 20, 1 << 20), ());
        let scheduler = Self(Engine::new(name, JobTable::default(), config.clone()));
        let setup = Setup { keep_history: 1000, ..Setup::default() };
        SchedulerBuilder { scheduler, config, setup, mode: Mode::default(), idle_groups: 1024 }
    }

    /// A handle to submit jobs with.
    pub fn handle(&self) -> SchedulerHandle {
        SchedulerHandle(self.0.handle())
    }
}

impl Service for Scheduler {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn engine(&self) -> Option<EngineRef> {
        Some(self.0.engine_ref())
    }
}

/// The settings of a [`Scheduler`]. One that makes no sense makes `init` fail.
#[derive_where(Debug)]
#[must_use]
pub struct SchedulerBuilder {
    scheduler: Scheduler,
    config: Config<JobTable>,
    #[derive_where(skip)]
    setup: Setup,
    mode: Mode,
    idle_groups: usize,
}

impl SchedulerBuilder {
    /// How many worker threads there are, from 1 to 4,096. The default is 4.
    pub fn workers(mut self, workers: usize) -> Self {
        self.config.settings.workers = workers;
        self
    }

    /// One group, or one for each name, which is the default.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Gives each new group its limits. It runs on the submitter's thread, and may be asked more
    /// than once for a name. Limits that make no sense get the job refused.
    #[doc(alias = "GroupFactory")]
    pub fn group_limits(
        mut self,
        factory: impl Fn(&str) -> GroupLimits + Send + Sync + 'static,
    ) -> Self {
        self.setup.first_limits = Some(Arc::new(factory));
        self
    }

    /// Computes the group of a job that names none, from its [labels](crate::Job::label). Without
    /// it, such jobs are in the group `default`.
    pub fn group_by(
        mut self,
        name: impl Fn(&BTreeMap<String, String>) -> String + Send + Sync + 'static,
    ) -> Self {
        self.setup.group_by = Some(Arc::new(name));
        self
    }

    /// Hears each job's states, progress and log lines: in order, one call at a time, on one of the
    /// scheduler's threads. A panic in it is logged.
    #[doc(alias = "JobListener", alias = "ProgressListener", alias = "LogListener")]
    pub fn on_job(
        mut self,
        listener: impl Fn(&JobId, JobUpdate<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.setup.listeners.on_job = Some(Arc::new(listener));
        self
    }

    /// Hears of groups that appear and go, in order with [`on_job`](Self::on_job).
    #[doc(alias = "ConsumerListener")]
    pub fn on_group(
        mut self,
        listener: impl Fn(&str, GroupChange) + Send + Sync + 'static,
    ) -> Self {
        self.setup.listeners.on_group = Some(Arc::new(listener));
        self
    }

    /// Gets the id and the [labels](crate::Job::label) of each accepted job that a stop leaves undone
    /// or interrupts, before `stop` returns. The job's outcome is
    /// [`JobError::Stopped`](crate::JobError::Stopped).
    ///
    /// `Ok` says that the job is safe. Without a callback, or on its error, the stop fails with
    /// [`Unfinished`](creel_engine::Unfinished).
    pub fn on_unfinished(
        mut self,
        callback: impl Fn(JobId, BTreeMap<String, String>) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.config.set_on_unfinished(move |(id, labels)| callback(id, labels));
        self
    }

    /// Makes a stop start no more jobs. Those that are running on a worker end. The rest, detached
    /// ones too, are [unfinished](Self::on_unfinished).
    pub fn discard_on_stop(mut self) -> Self {
        self.config.settings.discard_on_stop = true;
        self
    }

    /// How long a job or a listener may run before a warning is logged. The default is 5 s.
    pub fn warn_after(mut self, duration: Duration) -> Self {
        self.config.settings.warn_after = duration;
        self
    }

    /// How many workers may be stuck in jobs that have timed out. Each is replaced, and one more fails the
    /// service. The default is the number of workers, and at least 16.
    pub fn max_stuck_workers(mut self, workers: usize) -> Self {
        self.config.settings.max_stuck_workers = Some(workers);
        self
    }

    /// How many jobs may be under way, in all groups, before submitters wait. The default is
    /// 1,048,576.
    pub fn capacity(mut self, jobs: usize) -> Self {
        self.config.settings.capacity = jobs;
        self
    }

    /// How many jobs above the capacity are taken from those who must not wait, such as jobs. The
    /// default is 1,048,576.
    pub fn headroom(mut self, jobs: usize) -> Self {
        self.config.settings.headroom = jobs;
        self
    }

    /// How many finished jobs can still be looked up by id, which searches through them. The
    /// default is 1,000.
    pub fn history(mut self, jobs: usize) -> Self {
        self.setup.keep_history = jobs;
        self
    }

    /// How many idle groups are kept with their counters, before the longest idle is forgotten. The
    /// default is 1,024. A group that is paused, or has had its limits set, is never forgotten.
    pub fn idle_groups(mut self, groups: usize) -> Self {
        self.idle_groups = groups;
        self
    }

    /// Takes settings that were read from a file. One that has no method here makes `init` fail.
    pub fn settings(mut self, settings: EngineSettings) -> Self {
        settings.apply_to(&mut self.config.settings, &["rate", "run_timeout"]);
        self
    }

    /// The scheduler's handle, for its own callbacks to capture.
    pub fn handle(&self) -> SchedulerHandle {
        self.configure();
        self.scheduler.handle()
    }

    /// The scheduler.
    pub fn build(self) -> Scheduler {
        self.configure();
        self.scheduler
    }

    fn configure(&self) {
        self.scheduler.0.configure(self.config.clone());
        let _earlier = self.scheduler.0.handle().update(|table, _| {
            (table.groups.mode, table.groups.keep_idle) = (self.mode, self.idle_groups);
            table.groups.changes = self.setup.listeners.on_group.as_ref().map(|_| Vec::new());
            let workers = self.config.settings.workers;
            mem::replace(&mut table.setup, Setup { workers, ..self.setup.clone() })
        });
    }
}
