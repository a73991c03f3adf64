//! Waits for single jobs: a cycle can run through a job, a group's slots or the workers.

use creel::{
    AsyncDispatcher, Completion, GroupLimits, Job, JobControl, JobHandle, JobState, Request,
    RequestError, Scheduler, SchedulerHandle, ServiceHandle, WaitError,
};
use crossbeam_channel::{Receiver, unbounded};

use crate::support::*;

type Waited = Result<JobState, WaitError>;

const DONE: Waited = Ok(JobState::Succeeded);
const DEADLOCK: Waited = Err(WaitError::Deadlock);

/// The group `serial` runs one job at a time and queues one more.
fn scheduler(workers: usize) -> (ServiceHandle, SchedulerHandle) {
    let builder = Scheduler::builder("jobs").workers(workers).group_limits(|group| match group {
        "serial" => GroupLimits::default().max_running(1).max_queued(1),
        _ => GroupLimits::default(),
    });
    let jobs = builder.handle();
    (started(builder.build()), jobs)
}

/// A job in `group` that submits one to `child_group`, and waits for that.
fn parent(jobs: &SchedulerHandle, group: &str, child_group: &'static str) -> JobHandle<Waited> {
    let job = jobs.submit(group, move |cx| {
        Ok(cx.scheduler().submit(child_group, |_| Ok(()))?.wait_final(PATIENCE))
    });
    job.unwrap()
}

/// A job that is running, and does `then` once it is released.
fn held<T: Send + 'static>(
    jobs: &SchedulerHandle,
    group: &str,
    then: impl FnOnce() -> T + Send + 'static,
) -> (JobHandle<T>, Hold) {
    let hold = Hold::new();
    let inside = hold.clone();
    let job = jobs.submit(group, move |_| {
        inside.here();
        Ok(then())
    });
    hold.reached();
    (job.unwrap(), hold)
}

/// Takes the slot of `serial`, and no worker.
fn detached(jobs: &SchedulerHandle) -> Completion<()> {
    let (kept, completions) = unbounded();
    jobs.submit_job(Job::detached(move |done| Ok(kept.send(done)?)).group("serial")).unwrap();
    let completion = completions.recv_timeout(PATIENCE).unwrap();
    eventually(|| jobs.status().running.is_empty().then_some(()));
    completion
}

#[track_caller]
fn blocked(status: impl Fn() -> creel::EngineStatus) -> String {
    eventually(|| status().running.into_iter().find_map(|call| call.waits_for))
}

#[track_caller]
fn result<T: 'static>(job: JobHandle<T>) -> T {
    job.wait_timeout(2 * PATIENCE).unwrap()
}

#[test]
fn a_job_that_waits_for_one_behind_it_in_its_serial_group_gets_deadlock() {
    let (_tree, jobs) = scheduler(4);
    assert_eq!(result(parent(&jobs, "serial", "serial")), DEADLOCK);
    assert_eq!(result(parent(&jobs, "serial", "other")), DONE);
}

#[test]
fn a_job_that_waits_for_another_gets_deadlock_only_if_it_has_the_only_worker() {
    for (workers, expected) in [(1, DEADLOCK), (2, DONE)] {
        let (_tree, jobs) = scheduler(workers);
        assert_eq!(result(parent(&jobs, "a", "b")), expected);
    }
}

#[test]
fn a_wait_for_a_job_lasts_while_a_busy_worker_or_slot_will_come_free() {
    for (workers, group) in [(2, "other"), (3, "serial")] {
        let (_tree, jobs) = scheduler(workers);
        let (_, hold) = held(&jobs, group, || ());
        let waiter = parent(&jobs, "a", group);
        assert_eq!(blocked(|| jobs.status()), format!("job `{group}_3`"));
        hold.release();
        assert_eq!(result(waiter), DONE);
    }
}

#[test]
fn the_last_worker_that_waits_for_a_queued_job_gets_deadlock() {
    let (_tree, jobs) = scheduler(2);
    let own = jobs.clone();
    let (last, hold) =
        held(&jobs, "a", move || own.submit("c", |_| Ok(())).unwrap().wait_final(PATIENCE));
    let first = parent(&jobs, "b", "c");
    blocked(|| jobs.status());
    hold.release();
    let waits = [result(first), result(last)];
    assert!(waits.contains(&DEADLOCK) && !waits.contains(&Err(WaitError::TimedOut)), "{waits:?}");
}

#[test]
fn two_running_jobs_that_wait_for_each_other_get_deadlock_though_workers_are_free() {
    let (_tree, jobs) = scheduler(4);
    let (tell, told): (_, Receiver<JobControl>) = unbounded();
    let (first, hold) = held(&jobs, "a", move || told.recv().unwrap().wait_final(PATIENCE));
    let control = first.control();
    let second = jobs.submit("b", move |_| Ok(control.wait_final(PATIENCE))).unwrap();
    blocked(|| jobs.status());
    tell.send(second.control()).unwrap();
    hold.release();
    let waits = [result(first), result(second)];
    assert!(waits.contains(&DEADLOCK) && !waits.contains(&Err(WaitError::TimedOut)), "{waits:?}");
}

#[test]
fn a_wait_for_a_job_behind_a_completion_is_no_deadlock_and_says_what_it_waits_for() {
    let (_tree, jobs) = scheduler(2);
    let completion = detached(&jobs);
    let waiter = parent(&jobs, "a", "serial");
    assert_eq!(blocked(|| jobs.status()), "job `serial_3`");
    completion.complete(Ok(()));
    assert_eq!(result(waiter), DONE);
}

#[test]
fn a_job_may_ask_a_dispatcher_unless_its_handler_waits_for_that_very_job() {
    for is_awaited in [false, true] {
        let ((_tree, jobs), dispatcher) = (scheduler(2), AsyncDispatcher::new("events"));
        let (events, waits) = (dispatcher.handle(), Log::<Waited>::new());
        let (asks, log) = (events.clone(), waits.clone());
        events.on(move |job: &JobControl, _| log.save(job.wait_final(PATIENCE)));
        events.on(|request: &Request<(), ()>, _| Ok(_ = request.reply(())));
        let _events_tree = started(dispatcher);
        let (other, other_hold) = held(&jobs, "a", || ());
        let (asker, hold) = held(&jobs, "a", move || asks.request::<(), ()>((), PATIENCE));
        events.post(if is_awaited { asker.control() } else { other.control() }).unwrap();
        blocked(|| events.status());
        hold.release();
        if !is_awaited {
            blocked(|| jobs.status());
        }
        other_hold.release();
        let (asked, waited) = (result(asker), waits.wait_until(|waits| !waits.is_empty())[0]);
        let asker_saw_it = matches!(asked, Err(RequestError::Wait(WaitError::Deadlock)));
        assert!(asked.is_ok() || asker_saw_it, "{asked:?}");
        assert_eq!(asker_saw_it || waited == DEADLOCK, is_awaited, "{asked:?}, {waited:?}");
    }
}

/// An engine whose call submits three jobs to `serial`, which has room for one.
fn overfilling(kind: Kind, jobs: &SchedulerHandle) -> (ServiceHandle, Engine) {
    let ((service, engine), jobs) = (kind.named("e").build(), jobs.clone());
    engine.on(move |_| (0..3).try_for_each(|_| Ok(jobs.submit("serial", |_| Ok(())).map(drop)?)));
    engine.submit(0).unwrap();
    (started(service), engine)
}

#[test]
fn a_callback_waits_for_room_that_a_worker_is_making() {
    for kind in kinds() {
        let (_tree, jobs) = scheduler(2);
        let (_, hold) = held(&jobs, "serial", || ());
        let (_other_tree, engine) = overfilling(kind, &jobs);
        assert_eq!(engine.blocked(), "room in `jobs`");
        assert_eq!(jobs.status().totals.accepted, 2);
        hold.release();
        engine.wait_idle().unwrap();
    }
}

#[test]
fn a_callback_does_not_wait_for_room_that_only_a_completion_can_make() {
    for kind in kinds() {
        let (_tree, jobs) = scheduler(2);
        let _completion = detached(&jobs);
        let (_other_tree, engine) = overfilling(kind, &jobs);
        engine.wait_idle().unwrap();
        assert_eq!(jobs.status().totals.pending, 4);
    }
}

#[test]
fn a_callback_stops_waiting_for_room_once_the_worker_has_left_the_slot_to_a_completion() {
    for kind in kinds() {
        let ((_tree, jobs), hold, (kept, _completions)) = (scheduler(2), Hold::new(), unbounded());
        let inside = hold.clone();
        let job = Job::<()>::detached(move |done| {
            inside.here();
            Ok(kept.send(done)?)
        });
        jobs.submit_job(job.group("serial")).unwrap();
        hold.reached();
        let (_other_tree, engine) = overfilling(kind, &jobs);
        engine.blocked();
        // Long enough for the submitter to have gone from naps to sleep.
        assert_eq!(jobs.wait_idle_timeout(BRIEF), Err(WaitError::TimedOut));
        hold.release();
        engine.wait_idle().unwrap();
        assert_eq!(jobs.status().totals.pending, 4);
    }
}
