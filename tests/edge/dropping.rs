//! Futures that are dropped before they are ready.

use creel::{AsyncDispatcher, Request, Scheduler, ServiceHandle, ServiceState};

use crate::common::{Hold, Log, background, started};
use crate::subject::{KINDS, Subject};
use crate::task::{Task, block_on};

#[derive(Clone, Copy, PartialEq)]
enum Point {
    Unpolled,
    Pending,
    Woken,
}

const POINTS: [Point; 3] = [Point::Unpolled, Point::Pending, Point::Woken];

impl Point {
    fn begin<'a, T>(self, future: impl Future<Output = T> + Send + 'a) -> Task<'a, T> {
        if self == Self::Unpolled { Task::new(future) } else { Task::pending(future) }
    }

    /// Drops the task at this point, and releases what it waits for.
    fn drop<T>(self, task: Task<'_, T>, hold: &Hold) {
        if self == Self::Woken {
            hold.release();
            task.wait_until_woken();
        }
        drop(task);
        hold.release();
    }
}

#[test]
fn a_dropped_submission_is_not_accepted_and_strands_no_task() {
    for (kind, point) in KINDS.into_iter().flat_map(|kind| POINTS.map(|point| (kind, point))) {
        let (tree, engine) = Subject::full(kind);
        let dropped = point.begin((engine.submit_async)(1));
        let [second, middle, last] = [2, 3, 4].map(|n| Task::pending((engine.submit_async)(n)));
        drop(middle);
        point.drop(dropped, &engine.hold);
        assert_eq!([second.finish(), last.finish()], [Ok(()); 2]);
        engine.assert_ran(&tree, [2, 4]);
    }
}

#[test]
fn a_dropped_submission_gives_its_room_to_a_thread() {
    for (kind, point) in KINDS.into_iter().flat_map(|kind| POINTS.map(|point| (kind, point))) {
        let (tree, engine) = Subject::full(kind);
        let (dropped, submit) = (point.begin((engine.submit_async)(1)), engine.submit.clone());
        let thread = background(move || submit(2));
        point.drop(dropped, &engine.hold);
        thread.join().unwrap();
        engine.assert_ran(&tree, [2]);
    }
}

#[test]
fn a_dropped_wait_for_a_flush_or_idleness_strands_no_other() {
    for (kind, point) in KINDS.into_iter().flat_map(|kind| POINTS.map(|point| (kind, point))) {
        let (tree, engine) = Subject::full(kind);
        let dropped = point.begin((engine.wait_async)());
        let other = Task::pending((engine.wait_async)());
        point.drop(dropped, &engine.hold);
        other.finish().unwrap();
        engine.assert_ran(&tree, []);
    }
}

#[test]
fn an_accepted_request_is_handled_though_its_future_is_dropped() {
    for (point, replies) in POINTS.into_iter().zip([&[][..], &[false], &[true]]) {
        let (dispatcher, hold, log) = (AsyncDispatcher::new("events"), Hold::new(), Log::new());
        let (events, held, replied) = (dispatcher.handle(), hold.clone(), log.clone());
        events.on(move |request: &Request<(), u8>, _| {
            held.here();
            replied.save(request.reply(1))
        });
        let tree = started(dispatcher);
        point.drop(point.begin(events.request_async::<_, u8>(())), &hold);
        tree.stop().unwrap();
        let seen: Vec<bool> = log.entries();
        assert_eq!(seen, replies);
    }
}

#[test]
fn a_jobs_result_stays_in_its_handle_when_a_wait_is_dropped() {
    for point in POINTS {
        let (scheduler, hold) = (Scheduler::builder("jobs").build(), Hold::new());
        let (jobs, held, _tree) = (scheduler.handle(), hold.clone(), started(scheduler));
        let work = move |_: &_| {
            held.here();
            Ok(7)
        };
        let job = jobs.submit("group", work).unwrap();
        point.drop(point.begin(job.wait_async()), &hold);
        assert_eq!(block_on(job.wait_async()).unwrap(), 7);
    }
}

#[test]
fn a_stop_goes_on_when_its_future_is_dropped() {
    for point in [Point::Pending, Point::Woken] {
        let (tree, engine): (ServiceHandle, _) = Subject::full(KINDS[0]);
        let end = Task::pending(tree.wait_async());
        point.drop(point.begin(tree.stop_async()), &engine.hold);
        end.finish().unwrap();
        assert_eq!(tree.state(), ServiceState::Stopped);
    }
}
