use anyhow::{Result, ensure};
use creel::{GroupLimits, Job, Scheduler, SchedulerHandle, ServiceHandle};

use super::{Case, Timing, started};

pub const CASES: &[(&str, u32, Case)] = &[
    ("Scheduler: submit and wait, in a group each", 10_000, submit),
    ("Scheduler: job, pause, resume and cancel, in one queue", 5_000, control),
    ("Scheduler: set_group_limits, pause_group, groups and destroy_group", 10_000, groups),
    ("Scheduler: status, beside another call", 10_000, status),
];

fn scheduler() -> Result<(SchedulerHandle, ServiceHandle)> {
    let scheduler = Scheduler::builder("sweep").build();
    Ok((scheduler.handle(), started(scheduler)?))
}

fn submit(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let ((jobs, tree), mut submitted) = (scheduler()?, Vec::with_capacity(size as usize));
    timing
        .each(0..size, |group| Ok(submitted.push(jobs.submit(&group.to_string(), |_| Ok(()))?)))?;
    timing.each(submitted, |job| Ok(job.wait()?))?;
    Ok(tree)
}

fn control(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let ((jobs, tree), mut queued) = (scheduler()?, Vec::with_capacity(size as usize));
    jobs.pause_group("held")?;
    timing.each(0..size, |_| {
        Ok(queued.push(jobs.submit_job(Job::new(|_| Ok(())).group("held"))?.control()))
    })?;
    timing.each(&queued, |job| Ok(ensure!(jobs.job(job.id()).is_some(), "a job has gone")))?;
    timing.each(queued.iter().rev(), |job| Ok(job.pause()))?;
    timing.each(queued.iter().rev(), |job| Ok(job.resume()))?;
    timing.each(queued.iter().rev(), |job| Ok(_ = job.cancel()))?;
    Ok(tree)
}

fn groups(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (jobs, tree) = scheduler()?;
    let names: Vec<_> = (0..size).map(|group| group.to_string()).collect();
    timing.each(&names, |name| {
        jobs.set_group_limits(name, GroupLimits::default().max_running(2))?;
        jobs.pause_group(name)?;
        Ok(drop(jobs.submit(name, |_| Ok(()))?))
    })?;
    let listed = timing.beside(|| _ = jobs.group("0"), || jobs.groups())?;
    ensure!(listed.len() == names.len(), "a group has gone");
    timing.each(&names, |name| Ok(ensure!(jobs.destroy_group(name), "a group has gone")))?;
    Ok(tree)
}

fn status(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (jobs, tree) = scheduler()?;
    let names: Vec<_> = (0..size).map(|group| group.to_string()).collect();
    for name in &names {
        jobs.pause_group(name)?;
        jobs.submit(name, |_| Ok(()))?;
    }
    let status = timing.beside(|| _ = jobs.group("0"), || jobs.status())?;
    ensure!(status.totals.pending == u64::from(size), "a job has gone");
    names.iter().for_each(|name| _ = jobs.destroy_group(name));
    Ok(tree)
}
