//! Real threads against each other.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use creel::{DelayEngine, ExecuteEngine, LivelinessMonitor, Reason, RetryPolicy, ServiceHandle};
use crossbeam_channel::unbounded;

use crate::common::{PATIENCE, background, eventually, started};
use crate::support::{HOUR, counts};

/// Stops the tree once two threads have had `after` items accepted, and counts all that were.
fn stop_under_load(
    tree: ServiceHandle,
    after: u64,
    give: impl Fn(u64) -> Result<(), Reason> + Clone + Send + 'static,
) -> u64 {
    let accepted = Arc::new(AtomicU64::new(0));
    let threads = [0, 1].map(|_| {
        let (give, accepted) = (give.clone(), accepted.clone());
        let give = move |n| give(n).map(|()| accepted.fetch_add(1, SeqCst)).err();
        background(move || (0..).find_map(give))
    });
    eventually(|| (accepted.load(SeqCst) >= after).then_some(()));
    tree.stop().unwrap();
    assert_eq!(threads.map(|thread| thread.join()), [Some(Reason::Stopped); 2]);
    accepted.load(SeqCst)
}

fn tally() -> (Arc<AtomicU64>, impl Fn(u64) + Clone) {
    let total = Arc::new(AtomicU64::new(0));
    (total.clone(), move |more| _ = total.fetch_add(more, SeqCst))
}

#[test]
fn each_task_accepted_while_submits_race_with_stop_is_run_or_handed_over() {
    for round in 0..40 {
        let ((ran, run), (left, leave)) = (tally(), tally());
        let engine = ExecuteEngine::builder("execute")
            .capacity(1 + round as usize * 3)
            .on_unfinished(move |_, task| {
                leave(task);
                Ok(())
            })
            .processor(move |_: &u64, task| {
                run(task);
                Ok(())
            });
        let engine = if round % 2 == 1 { engine.discard_on_stop() } else { engine };
        let (tasks, giver) = (engine.handle(), engine.handle());
        let give = move |n| giver.submit(n % 7, 1).map_err(|refused| refused.reason());
        let accepted = stop_under_load(started(engine.build()), round * 10, give);
        let (ran, left) = (ran.load(SeqCst), left.load(SeqCst));
        assert_eq!((accepted, counts(tasks.status())), (ran + left, [ran, 0, 0, 0, left]));
        assert!(round % 2 == 1 || left == 0);
    }
}

#[test]
fn no_item_is_lost_or_doubled_when_adds_cancels_and_failures_race_with_stop() {
    for round in 0..40 {
        let (settled, settle) = tally();
        let (run, leave, give_up) = (settle.clone(), settle.clone(), settle.clone());
        let (running, runs) = (<[AtomicBool; 7]>::default(), AtomicU64::new(0));
        let engine = DelayEngine::builder("delay")
            .capacity(1 + round as usize % 8)
            .merge(|older: &mut u64, newer| *older += newer)
            .retry(RetryPolicy::backoff(Duration::from_micros(20), HOUR).max_retries(1))
            .on_give_up(move |_, items, _| {
                give_up(items);
                Ok(())
            })
            .on_unfinished(move |_, items, _| {
                leave(items);
                Ok(())
            })
            .processor(move |&key: &u64, items| {
                assert!(!running[key as usize].swap(true, SeqCst), "two runs at once");
                // A cancel drops a run that fails, so the keys that are cancelled never do.
                let fails = key > 1 && runs.fetch_add(1, SeqCst) % 3 == 0;
                running[key as usize].store(false, SeqCst);
                anyhow::ensure!(!fails, "down");
                run(*items);
                Ok(())
            });
        let (tasks, giver) = (engine.handle(), engine.handle());
        let give = move |n: u64| {
            match n % 11 {
                0 => settle(giver.cancel(&(n % 2)).unwrap_or(0)),
                1 => giver.flush_all(),
                2 => (giver.pause(), giver.resume()).1,
                _ => {}
            }
            giver.add(n % 7, 1, Duration::from_micros(n % 50)).map_err(|refused| refused.reason())
        };
        let accepted = stop_under_load(started(engine.build()), round * 10, give);
        assert_eq!(counts(tasks.status()).iter().sum::<u64>(), accepted);
        assert_eq!((settled.load(SeqCst), tasks.len()), (accepted, 0));
    }
}

#[test]
fn a_lone_task_always_wakes_a_worker() {
    for workers in [1, 3] {
        let (done, answers) = unbounded();
        let execute = ExecuteEngine::builder("execute").workers(workers);
        let delay = DelayEngine::builder("delay").workers(workers);
        let (now, later, pass) = (execute.handle(), delay.handle(), execute.handle());
        let _trees = [
            started(execute.processor(move |_: &u64, n: u64| Ok(done.send(n)?)).build()),
            started(delay.processor(move |&key: &u64, n| Ok(pass.submit(key, *n)?)).build()),
        ];
        for n in 0..500 {
            later.add(n % 2, n, Duration::from_micros(n % 5 * n % 200)).unwrap();
            assert_eq!(answers.recv_timeout(PATIENCE), Ok(n));
            if n % 3 == 0 {
                later.wait_idle_timeout(PATIENCE).and(now.wait_idle_timeout(PATIENCE)).unwrap();
            }
        }
    }
}

#[test]
fn a_key_either_expires_or_is_unregistered() {
    let (expired, expire) = tally();
    let monitor = LivelinessMonitor::builder("monitor", Duration::from_micros(20));
    let keys = monitor.handle();
    let monitor = monitor.on_expire(move |_: &u32| {
        expire(1);
        Ok(())
    });
    let tree = started(monitor.build());
    let mut unregistered = 0;
    for key in 0..5000 {
        keys.register(key).unwrap();
        unregistered += u64::from(key % 2 == 0 && keys.unregister(&(key - key % 32)));
    }
    eventually(|| (keys.status().totals.pending == 0).then_some(()));
    tree.stop().unwrap();
    assert_eq!(expired.load(SeqCst) + unregistered, 5000);
}
