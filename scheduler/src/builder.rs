use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use creel_service::{Owned, engine_service};
use creel_tasks::pool::Pool;
use creel_tasks::pool_settings;

use crate::ledger::Ledger;
use crate::{GroupChange, GroupLimits, JobId, JobUpdate, SchedulerHandle};

pub(crate) const FIFO_GROUP: &str = "FIFO";

/// How a scheduler groups its jobs. It parses from `FIFO` and `PARA`, in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// All jobs are in one group, named `FIFO`.
    Fifo,
    /// There is a group for each name.
    #[default]
    Para,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Mode::Fifo { "FIFO" } else { "PARA" })
    }
}

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Self, UnknownMode> {
        let is_named = |mode: &Mode| mode.to_string().eq_ignore_ascii_case(text.trim());
        [Mode::Fifo, Mode::Para]
            .into_iter()
            .find(is_named)
            .ok_or_else(|| UnknownMode(text.to_owned()))
    }
}

/// This text is not a [`Mode`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown mode {0:?}: the modes are FIFO and PARA")]
pub struct UnknownMode(String);

type GroupBy = dyn Fn(&BTreeMap<String, String>) -> String + Send + Sync;
type FirstLimits = dyn Fn(&str) -> GroupLimits + Send + Sync;

/// The functions are cloned out of the lock and called on the submitter's thread.
#[derive(Default)]
pub(crate) struct Grouping {
    pub(crate) mode: Mode,
    pub(crate) group_by: Option<Arc<GroupBy>>,
    pub(crate) limits: Option<Arc<FirstLimits>>,
}

impl Grouping {
    pub(crate) fn take_functions(&mut self) -> Grouping {
        std::mem::replace(self, Grouping { mode: self.mode, ..Grouping::default() })
    }
}

/// A service that runs jobs in groups, on one pool of workers.
///
/// A group appears on first use and has no thread. In it, jobs start in order; between groups,
/// starts are shared by weight, so none starves. A job's failure is its outcome, and never the
/// scheduler's. A stop runs all accepted jobs, and gives those in a backoff one last attempt; one
/// that fails it with retries left is [`Unfinished`](creel_service::Unfinished).
///
/// ```
/// # use creel_scheduler::Scheduler;
/// # use creel_service::ServiceHandle;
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
pub struct Scheduler(Owned<Pool<Ledger>>);

engine_service!(Scheduler);

impl Scheduler {
    /// Begins a scheduler.
    pub fn builder(name: impl Into<String>) -> SchedulerBuilder {
        SchedulerBuilder(Pool::new(name.into(), Ledger::new()))
    }

    /// A handle to submit jobs with.
    pub fn handle(&self) -> SchedulerHandle {
        SchedulerHandle::new(&self.0)
    }
}

/// The settings of a [`Scheduler`]. One that makes no sense makes `init` fail.
#[must_use]
pub struct SchedulerBuilder(Owned<Pool<Ledger>>);

impl SchedulerBuilder {
    pool_settings!();

    /// One group, or one for each name, which is the default.
    pub fn mode(self, mode: Mode) -> Self {
        self.0.lock().plan.grouping.mode = mode;
        self
    }

    /// Gives each new group its limits. It runs on the submitter's thread, and may be asked more
    /// than once for a name. Limits that make no sense get the job refused.
    #[doc(alias = "GroupFactory")]
    pub fn group_limits(
        self,
        factory: impl Fn(&str) -> GroupLimits + Send + Sync + 'static,
    ) -> Self {
        let _earlier = self.0.lock().plan.grouping.limits.replace(Arc::new(factory));
        self
    }

    /// Computes the group of a job that names none, from its [labels](crate::Job::label). Without
    /// it, such jobs are in the group `default`.
    pub fn group_by(
        self,
        name: impl Fn(&BTreeMap<String, String>) -> String + Send + Sync + 'static,
    ) -> Self {
        let _earlier = self.0.lock().plan.grouping.group_by.replace(Arc::new(name));
        self
    }

    /// Hears each job's states, progress and log lines: in order, one call at a time, on one of the
    /// scheduler's threads. A panic in it is logged.
    #[doc(alias = "JobListener", alias = "ProgressListener", alias = "LogListener")]
    pub fn on_job(self, listener: impl Fn(&JobId, JobUpdate<'_>) + Send + Sync + 'static) -> Self {
        self.0.configure(|callbacks| callbacks.on_job = Some(Box::new(listener)));
        self.0.lock().plan.hears_jobs = true;
        self
    }

    /// Hears of groups that appear and go, in order with [`on_job`](Self::on_job).
    #[doc(alias = "ConsumerListener")]
    pub fn on_group(self, listener: impl Fn(&str, GroupChange) + Send + Sync + 'static) -> Self {
        self.0.configure(|callbacks| callbacks.on_group = Some(Box::new(listener)));
        self.0.lock().plan.groups.changes = Some(Vec::new());
        self
    }

    /// Gets the id of each job that a stop leaves undone. Its outcome is
    /// [`JobError::Stopped`](crate::JobError::Stopped).
    pub fn on_unfinished(self, callback: impl Fn(JobId) + Send + Sync + 'static) -> Self {
        self.0.configure(|callbacks| callbacks.on_unfinished = Some(Box::new(callback)));
        self
    }

    /// How many jobs may be under way, in all groups, before submitters wait. The default is
    /// 1,048,576.
    pub fn capacity(self, jobs: usize) -> Self {
        self.0.lock().plan.limits.capacity = jobs;
        self
    }

    /// How many jobs above the capacity are taken from those who must not wait, such as jobs. The
    /// default is 1,048,576.
    pub fn headroom(self, jobs: usize) -> Self {
        self.0.lock().plan.limits.headroom = jobs;
        self
    }

    /// How many finished jobs can still be looked up by id, which searches through them. The
    /// default is 1,000.
    pub fn history(self, jobs: usize) -> Self {
        self.0.lock().plan.keep_history = jobs;
        self
    }

    /// How many idle groups are kept with their counters, before the longest idle is forgotten. The
    /// default is 1,024. A group that is paused, or has had its limits set, is never forgotten.
    pub fn idle_groups(self, groups: usize) -> Self {
        self.0.lock().plan.groups.keep_idle = groups;
        self
    }

    /// The scheduler's handle, for its own callbacks to capture.
    pub fn handle(&self) -> SchedulerHandle {
        SchedulerHandle::new(&self.0)
    }

    /// The scheduler.
    pub fn build(self) -> Scheduler {
        Scheduler(self.0)
    }
}

impl fmt::Debug for SchedulerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SchedulerBuilder").field(&self.0.gate.name()).finish()
    }
}
