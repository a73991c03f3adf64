//! Delayed tasks that fail.

use std::time::Duration;

use creel::{Panic, RetryPolicy};

use crate::support::{Rig, appending, counts, exact_backoff, ms};

#[test]
fn by_default_the_backoff_doubles_up_to_a_cap_and_never_gives_up() {
    let rig = Rig::with_seed(0, appending);
    rig.fail('a', 500);
    rig.put('a', 1, 0);
    let times = rig.times_after(500 * 30_000);
    let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let longest =
        [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600].into_iter().chain([30_000; 491]);
    assert!(gaps.iter().zip(longest).all(|(gap, longest)| (longest / 2..=longest).contains(gap)));
    assert_eq!(gaps.len(), 500);
    assert_eq!((counts(rig.status()), rig.status().totals.failed), ([1, 0, 0, 0, 0], 500));
}

#[test]
fn a_task_is_retried_as_its_processor_left_it() {
    let rig = Rig::new(appending);
    rig.add('a', vec![1, 2, 3], ms(0)).unwrap();
    rig.during('a', |_, task| task.retain(|&item| item == 2));
    rig.fail('a', 1);
    assert_eq!(rig.after(1000), [(0, 'a', vec![1, 2, 3]), (100, 'a', vec![2])]);
}

fn runs_when_7_fails_while_8_waits(rig: Rig) -> Vec<Vec<u32>> {
    rig.put('a', 7, 0);
    rig.during('a', |tasks, _| tasks.add('a', vec![8], ms(0)).unwrap());
    rig.fail('a', 1);
    let runs = rig.after(1000);
    assert_eq!(counts(rig.status()), [1, 1, 0, 0, 0]);
    runs.into_iter().map(|run| run.2).collect()
}

#[test]
fn version_7_failing_while_version_8_waits_ends_on_8() {
    assert_eq!(runs_when_7_fails_while_8_waits(Rig::new(|builder| builder)), [[7], [8]]);
}

#[test]
fn a_failed_task_merges_as_the_older_side() {
    assert_eq!(runs_when_7_fails_while_8_waits(Rig::new(appending)), [vec![7], vec![7, 8]]);
}

#[test]
fn merging_neither_shortens_nor_resets_a_backoff() {
    for rig in [Rig::new(appending), Rig::new(|builder| builder.debounce(ms(1000)))] {
        rig.fail('a', 2);
        rig.put('a', 1, 0);
        rig.sim.advance(ms(10));
        rig.put('a', 2, 0);
        assert_eq!(rig.times_after(1000), [0, 100, 300]);
    }
}

#[test]
fn success_resets_the_backoff() {
    let rig = Rig::new(appending);
    rig.fail('a', 2);
    rig.put('a', 1, 0);
    assert_eq!(rig.times_after(299), [0, 100]);
    // The next task comes during the run, so the key is not forgotten in between.
    rig.during('a', |tasks, _| tasks.add('a', vec![2], ms(50)).unwrap());
    assert_eq!(rig.times_after(1), [300]);
    rig.fail('a', 1);
    assert_eq!(rig.times_after(1000), [350, 450]);
}

#[test]
fn at_the_limit_the_callback_gets_the_task_and_a_newer_one_still_runs() {
    let rig = Rig::new(|builder| builder.retry(exact_backoff().max_retries(2)));
    rig.fail('a', 3);
    rig.put('a', 1, 0);
    assert_eq!(rig.times_after(299), [0, 100]);
    rig.during('a', |tasks, _| tasks.add('a', vec![2], ms(5)).unwrap());
    assert_eq!(rig.after(1000), [(300, 'a', vec![1]), (305, 'a', vec![2])]);
    assert_eq!(rig.given_up.entries(), [('a', vec![1])]);
    rig.sim.stop().unwrap();
}

#[test]
fn the_longest_backoff_waits_for_a_flush() {
    let policy = RetryPolicy::backoff(Duration::MAX, Duration::MAX);
    let rig = Rig::new(|builder| builder.retry(policy));
    rig.fail('a', 1);
    rig.put('a', 1, 5);
    rig.sim.advance(Duration::MAX);
    assert!(rig.flush(&'a'));
    assert_eq!(rig.times_after(0), [5, 5]);
}

#[test]
fn a_panic_is_not_retried_and_fails_the_service() {
    let rig = Rig::new(|builder| builder.processor(|_, _| panic!("no such client")));
    rig.put('a', 1, 10);
    let error = rig.sim.wait().unwrap_err();
    assert_eq!(error.failure().unwrap().find::<Panic>().unwrap().message, "no such client");
    assert_eq!((counts(rig.status()), rig.status().totals.failed), ([1, 0, 0, 0, 0], 1));
}
