//! A stop ends every pending future.

use creel::{AsyncDispatcher, Reason, Request, RequestError, Scheduler};

use crate::common::{Hold, eventually, started};
use crate::subject::{KINDS, Subject};
use crate::task::Task;

#[test]
fn a_stop_refuses_each_task_in_the_line_though_those_ahead_are_not_polled() {
    for kind in KINDS {
        let (tree, engine) = Subject::full(kind);
        let tasks = [1, 2, 3].map(|n| Task::pending((engine.submit_async)(n)));
        let (idle, stop) = (Task::pending((engine.wait_async)()), Task::pending(tree.stop_async()));
        engine.hold.release();
        stop.finish().unwrap();
        tasks.into_iter().rev().for_each(|task| assert_eq!(task.finish(), Err(Reason::Stopped)));
        idle.finish().unwrap();
        engine.assert_ran(&tree, []);
    }
}

#[test]
fn a_request_that_a_handler_has_kept_ends_with_the_stop() {
    let dispatcher = AsyncDispatcher::new("events");
    let (events, mut kept) = (dispatcher.handle(), Vec::new());
    let keep = move |request: Request<(), u8>, _: &mut _| {
        kept.push(request);
        Ok(())
    };
    events.on_owned(keep).unwrap();
    let tree = started(dispatcher);
    let reply = Task::pending(events.request_async::<_, u8>(()));
    tree.stop().unwrap();
    assert!(matches!(reply.finish(), Err(RequestError::Unanswered)));
}

#[test]
fn a_wait_for_a_discarded_job_ends_with_the_stop() {
    let builder = Scheduler::builder("jobs").workers(1).discard_on_stop();
    let scheduler = builder.on_unfinished(|_, _| Ok(())).build();
    let (jobs, tree, hold) = (scheduler.handle(), started(scheduler), Hold::new());
    let held = hold.clone();
    let work = move |_: &_| {
        held.here();
        Ok(())
    };
    jobs.submit("group", work).unwrap();
    hold.reached();
    let job = jobs.submit("group", |_| Ok(())).unwrap();
    let result = Task::pending(job.wait_async());
    tree.request_stop();
    // The scheduler has halted once it refuses work.
    eventually(|| {
        jobs.try_submit("group", |_| Ok(())).err().filter(|no| no.reason() == Reason::Stopped)
    });
    hold.release();
    result.finish().unwrap_err();
    tree.wait().unwrap();
}
