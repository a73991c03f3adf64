use std::time::Duration;

use creel_core::RetryPolicy;
use derive_where::derive_where;

use crate::context::{Completion, JobContext};
use crate::job_table::JobOptions;
use crate::work::Work;

/// Work that yields a `T`, with its settings, for
/// [`submit_job`](crate::SchedulerHandle::submit_job).
#[derive_where(Debug)]
#[must_use]
pub struct Job<T> {
    #[derive_where(skip)]
    pub(crate) work: Work<T>,
    pub(crate) group: Option<String>,
    /// Few jobs have any.
    pub(crate) options: Option<Box<JobOptions>>,
}

impl<T> Job<T> {
    /// A job that runs once.
    pub fn new(work: impl FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static) -> Self {
        Self::of(Work::Once(Box::new(work)))
    }

    /// A job that is tried again after an error, as `policy` says. It gives up its slot during a
    /// backoff, and then goes ahead of the jobs submitted after it; in a group that runs one job at a time,
    /// those wait for it. A panic is not retried, and an error can [say more](creel_core::Retry).
    pub fn retrying(
        policy: RetryPolicy,
        work: impl FnMut(&JobContext) -> anyhow::Result<T> + Send + 'static,
    ) -> Self {
        let mut job = Self::of(Work::Many(Box::new(work)));
        job.options.get_or_insert_default().retry = Some(policy);
        job
    }

    /// A job whose work is done elsewhere. `hand_off` runs on a worker, and passes the
    /// [`Completion`] on. The job then holds its group's slot, but no worker, until that is
    /// completed or dropped.
    ///
    /// An error that `hand_off` returns while the completion is alive may hold it, as that of a
    /// failed send does. So that error is dropped, and the job keeps its messages and its
    /// [`Reason`](creel_core::Reason).
    pub fn detached(
        hand_off: impl FnOnce(Completion<T>) -> anyhow::Result<()> + Send + 'static,
    ) -> Self {
        Self::of(Work::Detached(Box::new(hand_off)))
    }

    pub(crate) fn of(work: Work<T>) -> Self {
        Self { work, group: None, options: None }
    }

    /// Names the job's group. Without it, [`group_by`](crate::SchedulerBuilder::group_by) does.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.group = Some(name.into());
        self
    }

    /// Adds a label, for [`group_by`](crate::SchedulerBuilder::group_by) to compute the group from,
    /// and for [`on_unfinished`](crate::SchedulerBuilder::on_unfinished) to submit the job again with.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.get_or_insert_default().labels.insert(key.into(), value.into());
        self
    }

    /// In its group, a job starts before those with a lower priority. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.get_or_insert_default().priority = priority;
        self
    }

    /// Times the job out if its first attempt has not begun this long after it was accepted.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.options.get_or_insert_default().queue_timeout = Some(timeout);
        self
    }

    /// Times the job out, without a retry, if an attempt takes this long. The attempt learns of it
    /// through its context, and holds its slot until it returns. If it does not, its worker is replaced.
    pub fn run_timeout(mut self, timeout: Duration) -> Self {
        self.options.get_or_insert_default().run_timeout = Some(timeout);
        self
    }
}
