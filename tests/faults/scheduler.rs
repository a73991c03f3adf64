//! A scheduler with each kind of job and all its callbacks.

use std::sync::Arc;

use creel::{Completion, GroupLimits, Job, JobError, RetryPolicy, Scheduler, Service};

use crate::case::{Case, Tracked};
use crate::plan::{Kind, Site};
use crate::work::{Port, Tally};

fn attempt(case: &Arc<Case>, site: Site, hops: u8) -> anyhow::Result<Tracked> {
    case.visit(site)?;
    case.send_on(hops);
    case.fail_at_times().map(|()| case.track(Site::DropResult))
}

fn job(case: &Arc<Case>, hops: u8) -> Job<Tracked> {
    let own = case.track(Site::DropJob);
    let job = match case.pick(3) {
        0 => Job::new(move |_| attempt(&own.into_case(), Site::Job, hops)),
        1 => {
            let retry = RetryPolicy::backoff(case.moment(), case.moment()).max_retries(1);
            Job::retrying(retry, move |_| attempt(own.case(), Site::Job, hops))
        }
        _ => Job::detached(move |completion: Completion<Tracked>| {
            let case = own.into_case();
            case.visit(Site::HandOff)?;
            let executor = case.clone();
            // It sends nothing on: the scheduler could not know that a slot waits for that.
            case.outside(move || completion.complete(attempt(&executor, Site::Completion, 0)));
            Ok(())
        }),
    };
    let job = job.group(["a", "b", "c"][case.pick(3)]);
    match case.pick(8) {
        0 => job.queue_timeout(case.moment()),
        1 => job.run_timeout(case.moment()),
        _ => job,
    }
}

fn on_complete(
    case: &Arc<Case>,
    counts: Tally,
) -> impl FnOnce(Result<Tracked, JobError>) -> anyhow::Result<()> + Send + use<> {
    let own = case.track(Site::DropJob);
    move |outcome| {
        counts.add(|counts| match &outcome {
            Err(JobError::Cancelled) => &mut counts.cancelled,
            Err(JobError::Stopped) => &mut counts.reported,
            _ => &mut counts.finished,
        });
        outcome.iter().for_each(|_| own.case().send_on(own.case().one_in(4).into()));
        outcome.as_ref().err().inspect(|error| own.case().handle(error));
        drop(outcome);
        own.into_case().visit(Site::OnComplete)
    }
}

pub(crate) fn scheduler(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let tally = Tally::default();
    let [limits, jobs, groups, left] = [(); 4].map(|()| case.track(Site::DropCallback));
    let builder = Scheduler::builder(&name)
        .workers(1 + case.pick(2))
        .capacity(1 + case.pick(6))
        .idle_groups(case.pick(2))
        .group_limits(move |_| {
            let case = limits.case();
            case.pass(Site::GroupFactory);
            GroupLimits::default().max_running(1 + case.pick(2)).max_queued(1 + case.pick(3))
        })
        .on_job(move |_, _| jobs.case().pass(Site::JobListener))
        .on_group(move |_, _| groups.case().pass(Site::JobListener))
        .on_unfinished(move |_, _| left.case().visit(Site::OnUnfinished));
    let engine = if case.discards() { builder.discard_on_stop() } else { builder }.build();

    let (case, counts) = (case.clone(), tally.clone());
    let (jobs, handle) = (engine.handle(), engine.handle());
    let send = move |hops| {
        let submitted = counts.submitted(match case.patience() {
            None => jobs.try_submit_job(job(&case, hops)),
            Some(timeout) => jobs.submit_job_timeout(job(&case, hops), timeout),
        });
        let Some(job) = submitted else { return };
        let control = if case.one_in(4) {
            counts.add(|counts| &mut counts.unwatched);
            job.control()
        } else {
            job.on_complete(on_complete(&case, counts.clone()))
        };
        if case.one_in(6) {
            control.cancel();
        }
    };
    let (send, stats) = (Box::new(send), Box::new(move || vec![handle.status().totals]));
    (Box::new(engine), Port { name, kind: Kind::Scheduler, tally, send, stats })
}
