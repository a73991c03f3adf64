use std::time::Duration;

use creel::{DelayEngine, ExecuteBuilder, ExecuteEngine};

use crate::harness::{Log, assert_finished, check, spawn, start, until_stopped};

/// Logs each task's number as it begins and again as it ends, so that an overlap shows.
fn logging(log: &Log<(char, u32)>) -> ExecuteBuilder<char, u32> {
    let log = log.clone();
    ExecuteEngine::builder("tasks").workers(2).processor(move |&key, n| {
        log.push((key, n));
        log.push((key, n));
        Ok(())
    })
}

fn twice(tasks: &[u32]) -> Vec<u32> {
    tasks.iter().flat_map(|&n| [n, n]).collect()
}

#[test]
fn a_task_wakes_a_parked_worker() {
    check(|| {
        let log = Log::new();
        let engine = logging(&log).build();
        let tasks = engine.handle();
        let tree = start(engine)?;
        let submitters = ['a', 'b'].map(|key| {
            let (tasks, log) = (tasks.clone(), log.clone());
            spawn(move || {
                for n in 0..3 {
                    tasks.submit(key, n).unwrap();
                    log.wait_for((key, n));
                }
            })
        });
        submitters.into_iter().for_each(|join| join());
        tasks.wait_idle()?;
        assert_eq!([log.of('a'), log.of('b')], [[0, 0, 1, 1, 2, 2]; 2]);
        assert_finished(tasks.status(), 6);
        Ok(tree.stop()?)
    });
}

#[test]
fn a_blocked_key_delays_no_other_while_a_worker_is_free() {
    check(|| {
        let log = Log::new();
        let seen = log.clone();
        let engine = ExecuteEngine::builder("tasks").workers(2).processor(move |&key, n: u32| {
            if key == 'a' {
                seen.wait_for(('b', 1));
            }
            seen.push((key, n));
            Ok(())
        });
        let tasks = engine.handle();
        let tree = start(engine.build())?;
        for (key, n) in [('a', 0), ('b', 0), ('a', 1), ('b', 1)] {
            tasks.submit(key, n)?;
        }
        tasks.wait_idle()?;
        assert_eq!(log.all(), [('b', 0), ('b', 1), ('a', 0), ('a', 1)]);
        Ok(tree.stop()?)
    });
}

#[test]
fn room_wakes_the_submitters_that_a_full_pool_blocks() {
    check(|| {
        let log = Log::new();
        let engine = logging(&log).capacity(1).build();
        let tasks = engine.handle();
        let tree = start(engine)?;
        let submitters = ['a', 'b'].map(|key| {
            let tasks = tasks.clone();
            spawn(move || until_stopped(2, |n| tasks.submit(key, n)))
        });
        submitters.into_iter().for_each(|join| assert_eq!(join(), [0, 1]));
        tree.stop()?;
        assert_eq!([log.of('a'), log.of('b')], [[0, 0, 1, 1]; 2]);
        assert_finished(tasks.status(), 4);
        Ok(())
    });
}

#[test]
fn a_task_that_races_with_stop_is_run_or_refused() {
    check(|| {
        let log = Log::new();
        let engine = logging(&log).capacity(2).build();
        let tasks = engine.handle();
        let tree = start(engine)?;
        let submitters = ['a', 'b'].map(|key| {
            let tasks = tasks.clone();
            spawn(move || until_stopped(3, |n| tasks.submit(key, n)))
        });
        tree.stop()?;
        let run = [log.of('a'), log.of('b')];
        assert_eq!(submitters.map(|join| twice(&join())), run);
        assert_finished(tasks.status(), run.concat().len() / 2);
        Ok(())
    });
}

#[test]
fn a_due_task_wakes_a_worker_that_waits_for_a_later_one() {
    check(|| {
        let log = Log::new();
        let seen = log.clone();
        let engine =
            DelayEngine::builder("delays").workers(2).processor(move |&key: &char, n: &mut u32| {
                seen.push((key, *n));
                Ok(())
            });
        let tasks = engine.handle();
        let tree = start(engine.build())?;
        tasks.add('l', 0, Duration::from_secs(1))?;
        for n in 0..2 {
            tasks.add('d', n, Duration::ZERO)?;
            log.wait_for(('d', n));
        }
        tree.stop()?;
        assert_eq!(log.all(), [('d', 0), ('d', 1), ('l', 0)]);
        assert_finished(tasks.status(), 3);
        Ok(())
    });
}
