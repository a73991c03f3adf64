//! The line for room.

use std::time::Duration;

use creel::{DelayEngine, GroupLimits, Job, LivelinessMonitor, Reason, Scheduler};

use crate::common::{Hold, background, started};
use crate::subject::{KINDS, Subject};
use crate::task::{Task, block_on};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn room_wakes_one_of_a_thousand_tasks_and_they_get_it_in_order() {
    for kind in KINDS {
        let (tree, engine) = Subject::full(kind);
        let tasks: Vec<_> = (1..=1000).map(|n| Task::pending((engine.submit_async)(n))).collect();
        engine.hold.release();
        tasks[0].wait_until_woken();
        block_on((engine.wait_async)()).unwrap();
        assert_eq!(tasks.iter().filter(|task| task.is_woken()).count(), 1);
        tasks.into_iter().for_each(|task| task.finish().unwrap());
        engine.assert_ran(&tree, 1..=1000);
    }
}

#[test]
fn a_thread_cannot_take_the_room_that_is_kept_for_a_task() {
    for kind in KINDS {
        let (tree, engine) = Subject::full(kind);
        let (task, submit) = (Task::pending((engine.submit_async)(1)), engine.submit.clone());
        let thread = background(move || submit(2));
        engine.hold.release();
        block_on((engine.wait_async)()).unwrap();
        assert_eq!((engine.try_submit)(3), Err(Reason::Full));
        assert_eq!([task.finish(), thread.join()], [Ok(()); 2]);
        engine.assert_ran(&tree, [1, 2]);
    }
}

#[test]
fn a_flood_of_tasks_does_not_starve_a_thread() {
    for kind in KINDS {
        let (tree, engine) = Subject::full(kind);
        let floods = [2_u32, 3].map(|source| {
            let engine = engine.clone();
            let submit = move |n: u32| block_on((engine.submit_async)(source * 100_000_000 + n));
            background(move || (0..).find_map(|n| submit(n).err()))
        });
        engine.hold.release();
        let submit = engine.submit.clone();
        background(move || (1..=50).try_for_each(&*submit)).join().unwrap();
        engine.assert_ran(&tree, 1..=50);
        assert_eq!(floods.map(|flood| flood.join()), [Some(Reason::Stopped); 2]);
    }
}

#[test]
fn a_cancelled_key_makes_room_for_a_task() {
    let builder = DelayEngine::builder("tasks").capacity(1);
    let engine = builder.processor(|_: &u32, (): &mut ()| Ok(())).build();
    let (tasks, _tree) = (engine.handle(), started(engine));
    tasks.add(1_u32, (), HOUR).unwrap();
    let task = Task::pending(tasks.add_async(2_u32, (), Duration::ZERO));
    tasks.cancel(&1).unwrap();
    task.finish().unwrap();
}

#[test]
fn an_unregistered_key_makes_room_for_a_task_and_a_stop_refuses_the_next() {
    let builder = LivelinessMonitor::builder("nodes", HOUR).capacity(1);
    let monitor = builder.on_expire(|_: &u32| Ok(())).build();
    let (nodes, tree) = (monitor.handle(), started(monitor));
    nodes.register(1).unwrap();
    let [dropped, next, last] = [2, 3, 4].map(|n| Task::pending(nodes.register_async(n)));
    assert!(nodes.unregister(&1));
    dropped.wait_until_woken();
    drop(dropped);
    next.finish().unwrap();
    assert_eq!(nodes.keys(), [3]);
    tree.stop().unwrap();
    assert_eq!(last.finish().unwrap_err().reason(), Reason::Stopped);
}

#[test]
fn a_cancelled_job_makes_room_for_a_task() {
    let serial = |_: &str| GroupLimits::default().max_running(1);
    let scheduler = Scheduler::builder("jobs").capacity(2).group_limits(serial).build();
    let (jobs, _tree, hold) = (scheduler.handle(), started(scheduler), Hold::new());
    let (held, job) = (hold.clone(), || Job::new(|_| Ok(())));
    let work = move |_: &_| {
        held.here();
        Ok(())
    };
    jobs.submit_job(Job::new(work)).unwrap();
    hold.reached();
    let queued: Vec<_> = (0..).map_while(|_| jobs.try_submit_job(job()).ok()).collect();
    let task = Task::pending(jobs.submit_job_async(job()));
    queued[0].cancel();
    task.finish().unwrap();
    hold.release();
}
