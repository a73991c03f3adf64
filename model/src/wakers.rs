//! Tasks. Each is polled only after a wake-up, so a lost one is a deadlock.

use std::pin::pin;
use std::task::{Context, Waker};

use creel::{AsyncDispatcher, DispatcherHandle, ExecuteEngine, Reason, Request, Scheduler};
use creel::{ExecuteHandle, ServiceHandle};
use shuttle::future::block_on;

use crate::harness::{assert_finished, check, spawn, start, until_stopped};

fn dispatcher() -> anyhow::Result<(ServiceHandle, DispatcherHandle)> {
    let dispatcher = AsyncDispatcher::builder("events").capacity(1).build();
    let events = dispatcher.handle();
    events.on(|_: &u32, _| Ok(()));
    events.on(|request: &Request<u32, u32>, _| {
        request.reply(request.query + 1);
        Ok(())
    });
    Ok((start(dispatcher)?, events))
}

fn pool() -> anyhow::Result<(ServiceHandle, ExecuteHandle<u32, ()>)> {
    let builder = ExecuteEngine::builder("tasks").workers(2).capacity(1);
    let engine = builder.processor(|_: &u32, ()| Ok(())).build();
    let tasks = engine.handle();
    Ok((start(engine)?, tasks))
}

/// Polls a submission once and drops it. Gives the number of items that were accepted.
fn poll_and_drop<E>(submission: impl Future<Output = Result<(), E>>) -> usize {
    let polled = pin!(submission).poll(&mut Context::from_waker(Waker::noop()));
    usize::from(polled.map(|outcome| assert!(outcome.is_ok())).is_ready())
}

#[test]
fn room_in_a_dispatcher_reaches_tasks_and_threads_past_a_dropped_waiter() {
    check(|| {
        let (tree, events) = dispatcher()?;
        let posters = [true, true, false].map(|is_task| {
            let events = events.clone();
            let post =
                move |n| if is_task { block_on(events.post_async(n)) } else { events.post(n) };
            spawn(move || until_stopped(2, post))
        });
        let own: usize = (0..2_u32).map(|n| poll_and_drop(events.post_async(n))).sum();
        posters.into_iter().for_each(|join| assert_eq!(join(), [0, 1]));
        block_on(events.flush_async())?;
        assert_finished(events.status(), 6 + own);
        Ok(tree.stop()?)
    });
}

#[test]
fn room_in_a_pool_reaches_tasks_and_threads_past_a_dropped_waiter() {
    check(|| {
        let (tree, tasks) = pool()?;
        let submitters = [true, true, false].map(|is_task| {
            let tasks = tasks.clone();
            let submit = move |n| match is_task {
                true => block_on(tasks.submit_async(n, ())),
                false => tasks.submit(n, ()),
            };
            spawn(move || until_stopped(2, submit))
        });
        let own: usize = (0..2).map(|n| poll_and_drop(tasks.submit_async(n, ()))).sum();
        submitters.into_iter().for_each(|join| assert_eq!(join(), [0, 1]));
        block_on(tasks.wait_idle_async())?;
        assert_finished(tasks.status(), 6 + own);
        Ok(tree.stop()?)
    });
}

#[test]
fn a_reply_and_a_flush_wake_their_tasks() {
    check(|| {
        let (tree, events) = dispatcher()?;
        let asker = events.clone();
        let reply = spawn(move || block_on(asker.request_async::<u32, u32>(1)));
        let _ = pin!(events.flush_async()).poll(&mut Context::from_waker(Waker::noop()));
        block_on(events.post_async(0_u32))?;
        block_on(events.flush_async())?;
        assert_eq!(reply()?, 2);
        Ok(block_on(tree.stop_async())?)
    });
}

#[test]
fn a_jobs_result_wakes_its_task() {
    check(|| {
        let scheduler = Scheduler::builder("jobs").workers(1).capacity(1).build();
        let (jobs, tree) = (scheduler.handle(), start(scheduler)?);
        let submit = |n: u32| block_on(jobs.submit_async("group", move |_| Ok(n))).unwrap();
        assert_eq!([1, 2].map(submit).map(|job| block_on(job.wait_async()).unwrap()), [1, 2]);
        block_on(jobs.wait_idle_async())?;
        Ok(tree.stop()?)
    });
}

#[test]
fn a_stop_ends_the_tasks_that_wait_for_a_dispatcher() {
    check(|| {
        let (tree, events) = dispatcher()?;
        let posters = [events.clone(), events.clone()].map(|events| {
            spawn(move || until_stopped(2, |n| block_on(events.post_async(n))).len())
        });
        let watcher = tree.clone();
        let end = spawn(move || block_on(watcher.wait_async()));
        block_on(tree.stop_async())?;
        end()?;
        let accepted = posters.into_iter().map(|join| join()).sum();
        assert_finished(events.status(), accepted);
        assert_eq!(block_on(events.post_async(0_u32)).unwrap_err().reason(), Reason::Stopped);
        Ok(())
    });
}

#[test]
fn a_stop_ends_the_tasks_that_wait_for_a_pool() {
    check(|| {
        let (tree, tasks) = pool()?;
        let submitters = [tasks.clone(), tasks.clone()].map(|tasks| {
            spawn(move || {
                let accepted = until_stopped(2, |n| block_on(tasks.submit_async(n, ())));
                let _ = block_on(tasks.wait_idle_async());
                accepted.len()
            })
        });
        block_on(tree.stop_async())?;
        let accepted = submitters.into_iter().map(|join| join()).sum();
        assert_finished(tasks.status(), accepted);
        Ok(())
    });
}
