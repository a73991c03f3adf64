use std::any::type_name;
use std::time::Instant;

use creel::testkit::Simulation;
use creel::{AsyncDispatcher, DelayEngine, ExecuteEngine, Stats};

use crate::common::{BRIEF, Hold, Log, eventually, started};
use crate::{HOUR, SECOND, Say, engines_with, recorded, say, saying};

fn counts(stats: &Stats) -> [u64; 5] {
    [stats.accepted, stats.finished, stats.failed, stats.refused, stats.pending]
}

#[test]
fn counts_are_kept_for_the_engine_and_for_each_event_type() {
    let (sim, events, _) = recorded(saying());
    events.logging_failures().on(|n: &u8, _| if *n == 0 { anyhow::bail!("zero") } else { Ok(()) });
    events.post_all([0u8, 1, 2]).unwrap();
    sim.run_until_idle();
    events.post(say("waits")).unwrap();
    events.post('?').unwrap_err();

    let status = sim.status().find("app/events").unwrap().engine.clone().unwrap();
    assert_eq!(counts(&status.totals), [4, 3, 1, 1, 1]);
    assert_eq!(counts(&status.event_types["u8"]), [3, 3, 1, 0, 0]);
    assert_eq!(counts(&status.event_types[type_name::<Say>()]), [1, 0, 0, 0, 1]);
    assert_eq!(counts(&status.event_types["char"]), [0, 0, 0, 1, 0]);
}

#[test]
fn a_backlog_shows_in_the_age_of_the_oldest_and_then_in_the_sampled_times() {
    let dispatcher = AsyncDispatcher::new("events");
    let (events, hold) = (dispatcher.handle(), Hold::new());
    events.on(|hold: &Hold, _| {
        hold.here();
        Ok(())
    });
    events.on(|_: &u32, _| Ok(()));
    events.post(hold.clone()).unwrap();
    let tree = started(dispatcher);
    hold.reached();
    (0..10_000u32).for_each(|n| events.post(n).unwrap());
    let posted = Instant::now();
    let oldest = || events.status().event_types["u32"].oldest;
    let at_first = oldest().unwrap();
    eventually(|| oldest().filter(|&age| age > at_first + BRIEF));
    let age = posted.elapsed();
    hold.release();
    tree.stop().unwrap();

    let status = events.status();
    let stats = &status.event_types["u32"];
    assert_eq!((stats.finished, stats.oldest), (10_000, None));
    assert!((1..100).contains(&stats.waiting.samples), "{stats:?}");
    assert!(stats.waiting.max >= age, "{stats:?}");
    assert!(status.event_types[type_name::<Hold>()].handling.max >= age, "{status:?}");
}

#[test]
fn engines_with_workers_and_their_groups_time_their_runs() {
    let (hold, begun) = (Hold::new(), Log::<()>::new());
    let (held, log) = (hold.clone(), begun.clone());
    let tree = started(engines_with(move || {
        log.push(());
        held.here();
    }));
    begun.wait_until(|runs| runs.len() == 3);
    tree.wait_timeout(BRIEF).unwrap_err();
    hold.release();
    tree.stop().unwrap();
    for child in tree.status().children {
        let engine = child.engine.unwrap();
        for stats in engine.groups.values().chain([&engine.totals]) {
            assert!(stats.handling.samples == 1 && stats.handling.max >= BRIEF, "{}", child.path);
        }
    }
}

#[test]
fn a_task_that_finds_no_worker_shows_in_the_age_of_the_oldest_and_then_in_the_waiting_time() {
    let engine = ExecuteEngine::builder("execute").workers(1).processor(|_: &char, hold: Hold| {
        hold.here();
        Ok(())
    });
    let (tasks, hold) = (engine.handle(), Hold::new());
    let tree = started(engine.build());
    tasks.submit('a', hold.clone()).unwrap();
    hold.reached();
    tasks.submit('b', hold.clone()).unwrap();
    tree.wait_timeout(BRIEF).unwrap_err();
    assert!(tasks.status().totals.oldest >= Some(BRIEF));
    hold.release();
    tree.stop().unwrap();
    let totals = tasks.status().totals;
    assert!(totals.oldest.is_none() && totals.waiting.max >= BRIEF, "{totals:?}");
}

#[test]
fn a_backlog_behind_its_own_key_keeps_its_age_from_turn_to_turn() {
    let engine = ExecuteEngine::builder("execute").processor(|_: &char, hold: Hold| {
        hold.here();
        Ok(())
    });
    let (tasks, first, last) = (engine.handle(), Hold::new(), Hold::new());
    (0..100).for_each(|_| tasks.submit('a', first.clone()).unwrap());
    tasks.submit('a', last.clone()).unwrap();
    let tree = started(engine.build());
    first.reached();
    let age = eventually(|| tasks.status().totals.oldest.filter(|&age| age > BRIEF));
    first.release();
    last.reached();
    let totals = tasks.status().totals;
    last.release();
    assert!(totals.oldest >= Some(age), "{totals:?}");
    tree.stop().unwrap();
}

#[test]
fn a_delayed_tasks_age_counts_from_when_it_is_due() {
    let engine = DelayEngine::builder("delay").processor(|(), ()| Ok(())).build();
    let tasks = engine.handle();
    let sim = Simulation::new(engine).started().unwrap();
    tasks.pause();
    tasks.add((), (), HOUR).unwrap();
    assert_eq!(tasks.status().totals.oldest, None);
    sim.advance(HOUR + SECOND);
    assert_eq!(tasks.status().totals.oldest, Some(SECOND));
}
