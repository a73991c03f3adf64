//! A scheduler with each kind of job and all its callbacks.

use std::sync::Arc;

use creel::{Completion, GroupLimits, Job, JobError, RetryPolicy, Scheduler, Service};

use crate::case::Case;
use crate::ledger::{Id, Ledger};
use crate::plan::{Kind, Site};
use crate::tracked::Tracked;
use crate::work::{Call, Port};

fn attempt(case: &Arc<Case>, site: Site, hops: u8) -> anyhow::Result<Tracked> {
    case.visit(site)?;
    case.send_on(hops);
    case.fail_at_times().map(|()| case.track(Site::DropResult))
}

fn job(case: &Arc<Case>, ledger: &Ledger, id: Id, hops: u8) -> Job<Tracked> {
    let (own, kind, attempts) = (case.track(Site::DropJob), case.pick(3), ledger.clone());
    ledger.set_terms(id, |terms| terms.max_attempts = Some(if kind == 1 { 2 } else { 1 }));
    let begin = move || {
        attempts.attempt(id);
        attempts.set_terms(id, |terms| terms.may_end_unseen = true);
    };
    let job = match kind {
        0 => Job::new(move |_| {
            begin();
            attempt(&own.into_case(), Site::Job, hops)
        }),
        1 => {
            let retry = RetryPolicy::backoff(case.moment(), case.moment()).max_retries(1);
            Job::retrying(retry, move |_| {
                begin();
                attempt(own.case(), Site::Job, hops)
            })
        }
        _ => Job::detached(move |completion: Completion<Tracked>| {
            begin();
            let case = own.into_case();
            case.visit(Site::HandOff)?;
            let executor = case.clone();
            // It sends nothing on: the scheduler could not know that a slot waits for that.
            case.outside(move || completion.complete(attempt(&executor, Site::Completion, 0)));
            Ok(())
        }),
    };
    let job = job.group(["a", "b", "c"][case.pick(3)]).label("id", id.0.to_string());
    let timed = match case.pick(8) {
        0 => job.queue_timeout(case.moment()),
        1 => job.run_timeout(case.moment()),
        _ => return job,
    };
    // Either timeout can pass before the closure is called.
    ledger.set_terms(id, |terms| terms.may_end_unseen = true);
    timed
}

fn on_complete(
    case: &Arc<Case>,
    ledger: Ledger,
    id: Id,
) -> impl FnOnce(Result<Tracked, JobError>) -> anyhow::Result<()> + Send + use<> {
    let own = case.track(Site::DropJob);
    move |outcome| {
        match &outcome {
            Err(JobError::Cancelled) => ledger.cancelled(id),
            Err(JobError::Stopped) => {
                ledger.set_terms(id, |terms| terms.was_stopped = true);
                ledger.add(|counts| &mut counts.reported);
            }
            _ => ledger.finished(id),
        }
        outcome.iter().for_each(|_| own.case().send_on(own.case().one_in(4).into()));
        outcome.as_ref().err().inspect(|error| own.case().handle(error));
        drop(outcome);
        own.into_case().visit(Site::OnComplete)
    }
}

pub(crate) fn scheduler(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let (ledger, saves) = (Ledger::new(case), case.saves());
    let backlog = case.backlog(Kind::Scheduler);
    let [limits, jobs, groups] = [(); 3].map(|()| case.track(Site::DropCallback));
    let mut builder = Scheduler::builder(&name)
        .workers(1 + case.pick(2))
        .capacity(1 + case.pick(6) + backlog)
        .idle_groups(case.pick(2))
        .group_limits(move |_| {
            let case = limits.case();
            case.pass(Site::GroupFactory);
            GroupLimits::default()
                .max_running(1 + case.pick(2))
                .max_queued(1 + case.pick(3) + backlog)
        })
        .on_job(move |_, _| jobs.case().pass(Site::JobListener))
        .on_group(move |_, _| groups.case().pass(Site::JobListener));
    if saves {
        let (own, ledger) = (case.track(Site::DropCallback), ledger.clone());
        builder = builder.on_unfinished(move |_, labels| {
            ledger.hand_over(Id(labels["id"].parse()?), || own.case().visit(Site::OnUnfinished))
        });
    }
    let engine = if case.discards() { builder.discard_on_stop() } else { builder }.build();

    let (case, counts) = (case.clone(), ledger.clone());
    let (jobs, handle) = (engine.handle(), engine.handle());
    let send = move |call: Call| {
        let ((hops, patience), id) = (call.hops_and_patience(&case), Id::new());
        let job = job(&case, &counts, id, hops);
        let submitted = counts.submitted(
            id,
            match patience {
                None => jobs.try_submit_job(job),
                Some(timeout) => jobs.submit_job_timeout(job, timeout),
            },
        );
        let Some(job) = submitted else { return };
        let control = if case.one_in(4) {
            counts.add(|counts| &mut counts.unwatched);
            job.control()
        } else {
            job.on_complete(on_complete(&case, counts.clone(), id))
        };
        if case.one_in(6) {
            counts.set_terms(id, |terms| terms.may_end_unseen = true);
            control.cancel();
        }
    };
    let stats = move || vec![handle.status().totals];
    (Box::new(engine), Port::new((name, Kind::Scheduler), (ledger, saves), send, stats))
}
