use std::time::Duration;

use creel::testkit::Simulation;
use creel::{
    Completion, GroupLimits, Job, JobContext, JobError, JobHandle, Scheduler, SchedulerBuilder,
    SchedulerHandle, ServiceHandle, Stats,
};

use crate::common::{Hold, Log, PATIENCE, started};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn scheduler() -> SchedulerBuilder {
    Scheduler::builder("jobs")
}

/// Each group runs one job at a time.
pub(crate) fn serial() -> SchedulerBuilder {
    scheduler().group_limits(|_| GroupLimits::default().max_running(1))
}

pub(crate) fn real(builder: SchedulerBuilder) -> (ServiceHandle, SchedulerHandle) {
    let jobs = builder.handle();
    (started(builder.build()), jobs)
}

pub(crate) fn simulated(builder: SchedulerBuilder) -> (Simulation, SchedulerHandle) {
    let jobs = builder.handle();
    (Simulation::new(builder.build()).started().unwrap(), jobs)
}

pub(crate) fn nothing(_: &JobContext) -> anyhow::Result<()> {
    Ok(())
}

/// A job that adds `entry` to `log`.
pub(crate) fn noting(log: &Log, entry: impl Into<String>) -> Job<()> {
    let (log, entry) = (log.clone(), entry.into());
    Job::new(move |_| {
        log.push(entry);
        Ok(())
    })
}

/// A job that stays in `hold`, whatever becomes of it.
pub(crate) fn holding(hold: &Hold) -> Job<()> {
    let hold = hold.clone();
    Job::new(move |_| {
        hold.here();
        Ok(())
    })
}

/// Submits a job and returns once it is running. It stays so until the hold is released.
#[track_caller]
pub(crate) fn running(jobs: &SchedulerHandle, group: &str) -> (JobHandle<()>, Hold) {
    let hold = Hold::new();
    let job = jobs.submit_job(holding(&hold).group(group)).unwrap();
    hold.reached();
    (job, hold)
}

/// An outside executor: the test completes its jobs.
pub(crate) struct Outside {
    sender: crossbeam_channel::Sender<Completion<u32>>,
    pub(crate) handed: crossbeam_channel::Receiver<Completion<u32>>,
}

impl Outside {
    pub(crate) fn new() -> Self {
        let (sender, handed) = crossbeam_channel::unbounded();
        Self { sender, handed }
    }

    pub(crate) fn job(&self, group: &str) -> Job<u32> {
        let sender = self.sender.clone();
        Job::detached(move |completion| Ok(sender.send(completion)?)).group(group)
    }

    #[track_caller]
    pub(crate) fn next(&self) -> Completion<u32> {
        self.handed.recv_timeout(PATIENCE).unwrap()
    }
}

#[track_caller]
pub(crate) fn outcome<T: 'static>(job: JobHandle<T>) -> Result<T, JobError> {
    job.wait_final(PATIENCE).unwrap();
    job.wait()
}

/// The scheduler's counters, which must add up.
#[track_caller]
pub(crate) fn totals(jobs: &SchedulerHandle) -> Stats {
    let status = jobs.status();
    for stats in status.groups.values().chain([&status.totals]) {
        let sum = stats.finished + stats.cancelled + stats.pending + stats.reported;
        assert_eq!(stats.accepted, sum, "{stats:?}");
    }
    status.totals
}
