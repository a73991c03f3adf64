//! Cost follows the work. Memory is counted for the whole process, so a test of it has its own.

use creel::engine::{Config, Engine, Plan, PlanContext, Settings, Time, Worker};
use creel::{AsyncDispatcher, DelayEngine, ExecuteEngine, LivelinessMonitor, Scheduler};

use crate::common::{eventually, in_own_process, started};
use crate::heap::live_bytes;
use crate::support::{HOUR, simulated};

const MANY: u32 = 50_000;

/// A burst takes megabytes, of which less than a quarter stays after its end.
#[track_caller]
fn assert_gives_back(burst: impl FnOnce(), end: impl FnOnce()) {
    let before = live_bytes();
    burst();
    let taken = live_bytes() - before;
    assert!(taken > 1 << 20, "{taken}");
    end();
    eventually(|| (live_bytes() - before < taken / 4).then_some(()));
}

#[test]
fn one_delayed_key_does_not_keep_the_memory_of_many() {
    in_own_process(&[], || {
        let engine = DelayEngine::builder("tasks").processor(|_: &u32, _: &mut u64| Ok(())).build();
        let (tasks, _tree) = (engine.handle(), started(engine));
        assert_gives_back(
            || (0..MANY).for_each(|key| tasks.add(key, 0, HOUR).unwrap()),
            || (0..MANY - 1).for_each(|key| _ = tasks.cancel(&key)),
        );
        tasks.cancel(&(MANY - 1));
    });
}

#[test]
fn one_monitored_key_does_not_keep_the_memory_of_many() {
    in_own_process(&[], || {
        let monitor = LivelinessMonitor::builder("nodes", HOUR).on_expire(|_: &u32| Ok(())).build();
        let (nodes, _tree) = (monitor.handle(), started(monitor));
        assert_gives_back(
            || (0..MANY).for_each(|key| nodes.register(key).unwrap()),
            || (1..MANY).for_each(|key| _ = nodes.unregister(&key)),
        );
    });
}

#[test]
fn idle_groups_do_not_keep_the_memory_of_many() {
    in_own_process(&[], || {
        let scheduler = Scheduler::builder("jobs").build();
        let (jobs, _tree) = (scheduler.handle(), started(scheduler));
        assert_gives_back(
            || (0..MANY).for_each(|group| jobs.pause_group(&group.to_string()).unwrap()),
            || (0..MANY).for_each(|group| jobs.resume_group(&group.to_string())),
        );
    });
}

#[test]
fn removed_locals_give_back_their_memory() {
    in_own_process(&[], || {
        let dispatcher = AsyncDispatcher::new("events");
        let (events, _tree) = (dispatcher.handle(), started(dispatcher));
        let before = live_bytes();
        let locals: Vec<_> = (0..MANY).map(|_| events.local([0_u8; 100])).collect();
        locals.into_iter().for_each(|local| assert!(events.remove_local(local)));
        events.flush().unwrap();
        eventually(|| (live_bytes() - before < 1 << 20).then_some(()));
    });
}

#[test]
fn the_default_capacity_bounds_the_inline_bytes_of_large_items() {
    type Frame = [u8; 1 << 14];
    const FRAME: Frame = [0; _];
    #[track_caller]
    fn assert_bounded(accepts: impl Fn(u32) -> bool) {
        let accepted = (0..20_000).take_while(|&key| accepts(key)).count();
        assert!((4000..=16_384).contains(&accepted), "{accepted} frames");
    }
    {
        let dispatcher = AsyncDispatcher::new("events");
        dispatcher.handle().on(|_: &Frame, _| Ok(()));
        assert_bounded(|_| dispatcher.handle().try_post(FRAME).is_ok());
    }
    {
        let engine = ExecuteEngine::builder("tasks").processor(|_: &u32, _: Frame| Ok(())).build();
        assert_bounded(|_| engine.handle().try_submit(0, FRAME).is_ok());
    }
    let engine = DelayEngine::builder("tasks").processor(|_: &u32, _: &mut Frame| Ok(())).build();
    assert_bounded(|key| engine.handle().try_add(key, FRAME, HOUR).is_ok());
}

#[test]
fn a_status_that_is_read_in_parts_misses_no_group() {
    let scheduler = Scheduler::builder("jobs").build();
    let jobs = scheduler.handle();
    let _sim = simulated(scheduler);
    (0..1000).for_each(|group| drop(jobs.submit(&group.to_string(), |_| Ok(())).unwrap()));
    assert_eq!((jobs.status().groups.len(), jobs.groups().len()), (1000, 1000));
}

#[test]
fn each_engine_hashes_keys_with_a_seed_of_its_own() {
    struct Idle;
    impl Plan for Idle {
        type Item = ();
        type Turn = ();
        type Callbacks = ();

        fn next_time(&self) -> Time {
            Time::NEVER
        }
        fn begin(&mut self, (): &mut (), _: &mut PlanContext<()>) -> bool {
            false
        }
        fn run((): &mut (), (): &(), _: &mut Worker<'_>) {}
        fn end(&mut self, (): &mut (), _: &mut PlanContext<()>) {}
        fn take_unfinished(&mut self, _: &mut PlanContext<()>) {}
    }
    let hashes = || {
        let engine = Engine::new("idle", Idle, Config::new(Settings::new(1, 1), ()));
        format!("{:?}", [1, 2, 3].map(|key| engine.handle().hash(&key)))
    };
    assert_ne!(hashes(), hashes());
}
