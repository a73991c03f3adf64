//! The delay engine against a model that has no queue, no workers and no lock.

use creel::RetryPolicy;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Rig, Run, Task, appending, counts, ms};

const KEYS: [char; 3] = ['a', 'b', 'c'];
const FIRST_BACKOFF: u64 = 4;
const LONGEST_BACKOFF: u64 = 20;

#[derive(Clone, Copy, Debug)]
struct Settings {
    merge: bool,
    max_wait: Option<u64>,
    max_retries: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Add { delay: u64 },
    AddInNextRun { delay: u64 },
    Cancel,
    CancelInNextRun,
    Flush,
    FlushAll,
    Pause(bool),
    Fail { times: u32 },
    Advance(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (0..25u64).prop_map(|delay| Step::Add { delay }),
        2 => (0..25u64).prop_map(|delay| Step::AddInNextRun { delay }),
        1 => Just(Step::Cancel),
        1 => Just(Step::CancelInNextRun),
        1 => Just(Step::Flush),
        1 => Just(Step::FlushAll),
        2 => prop::bool::weighted(0.3).prop_map(Step::Pause),
        3 => (0..5u32).prop_map(|times| Step::Fail { times }),
        8 => (0..15u64).prop_map(Step::Advance),
    ]
}

/// One key. Keys do not affect each other, so the model of the engine is three of these.
#[derive(Default)]
struct Key {
    task: Option<Task>,
    due: u64,
    latest: u64,
    failures: u32,
    fails: u32,
    in_next_run: Option<(Step, u32)>,
    runs: Vec<(u64, Task)>,
    given_up: Vec<Task>,
    /// Finished, merged and cancelled.
    counts: [u64; 3],
}

impl Key {
    fn merge(&mut self, older: Task, newer: Task, settings: Settings) {
        self.counts[1] += 1;
        self.task = Some(if settings.merge { [older, newer].concat() } else { newer });
    }

    fn add(&mut self, item: u32, now: u64, delay: u64, settings: Settings) {
        let Some(older) = self.task.take() else {
            self.latest = now + delay.max(settings.max_wait.unwrap_or(0));
            (self.task, self.due) = (Some(vec![item]), now + delay);
            return;
        };
        self.merge(older, vec![item], settings);
        let wanted = (now + delay).min(settings.max_wait.map_or(self.due, |_| self.latest));
        self.due = if self.failures > 0 { wanted.max(self.due) } else { wanted };
    }

    fn cancel(&mut self) -> Option<Task> {
        self.failures = 0;
        self.counts[2] += u64::from(self.task.is_some());
        self.task.take()
    }

    fn flush(&mut self, now: u64) -> bool {
        (self.due, self.latest) = (self.due.min(now), self.latest.min(now));
        self.task.is_some()
    }

    fn run(&mut self, now: u64, settings: Settings) {
        let task = self.task.take().unwrap();
        self.runs.push((now, task.clone()));
        let failures = std::mem::take(&mut self.failures) + 1;
        let meanwhile = self.in_next_run.take();
        if let Some((Step::AddInNextRun { delay }, item)) = meanwhile {
            self.add(item, now, delay, settings);
        }
        let failed = self.fails > 0;
        self.fails -= u32::from(failed);
        if !failed || settings.max_retries.is_some_and(|most| failures > most) {
            self.given_up.extend(failed.then_some(task));
            self.counts[0] += 1;
        } else if let Some((Step::CancelInNextRun, _)) = meanwhile {
            self.counts[2] += 1;
        } else {
            let debounced = self.task.as_ref().and(settings.max_wait).map_or(0, |_| self.due);
            let backoff = (FIRST_BACKOFF << (failures - 1).min(8)).min(LONGEST_BACKOFF);
            (self.failures, self.due) = (failures, debounced.max(now + backoff));
            match self.task.take() {
                Some(newer) => self.merge(task, newer, settings),
                None => self.task = Some(task),
            }
        }
    }

    fn advance(&mut self, from: u64, to: u64, settings: Settings) {
        for now in from..=to {
            while self.task.is_some() && self.due <= now {
                self.run(now, settings);
            }
        }
    }
}

fn compare(rig: &Rig, keys: &mut [Key; 3]) {
    let (runs, given_up): (Vec<Run>, _) = (rig.runs(), rig.given_up.take());
    for (name, key) in KEYS.into_iter().zip(&mut *keys) {
        let runs = runs.iter().filter(|run| run.1 == name).map(|run| (run.0, run.2.clone()));
        assert_eq!(runs.collect::<Vec<_>>(), std::mem::take(&mut key.runs), "runs of {name}");
        let given_up = given_up.iter().filter(|task| task.0 == name).map(|task| task.1.clone());
        assert_eq!(given_up.collect::<Vec<_>>(), std::mem::take(&mut key.given_up));
    }
    let expected = [0, 1, 2].map(|kind| keys.iter().map(|key| key.counts[kind]).sum::<u64>());
    assert_eq!(counts(rig.status())[..3], expected);
}

fn check(settings: Settings, seed: u64, steps: Vec<(usize, Step)>) {
    let rig = Rig::with_seed(seed, |builder| {
        let policy = RetryPolicy::backoff(ms(FIRST_BACKOFF), ms(LONGEST_BACKOFF));
        let builder = builder.retry(settings.max_retries.map_or(policy, |n| policy.max_retries(n)));
        let builder = if settings.merge { appending(builder) } else { builder };
        settings.max_wait.into_iter().fold(builder, |builder, wait| builder.debounce(ms(wait)))
    });
    let (mut keys, mut now, mut paused) = (<[Key; 3]>::default(), 0, false);
    for (item, (index, step)) in (0..).zip(steps) {
        let (name, key) = (KEYS[index], &mut keys[index]);
        match step {
            Step::Add { delay } => {
                rig.put(name, item, delay);
                key.add(item, now, delay, settings);
            }
            Step::AddInNextRun { delay } => {
                rig.during(name, move |tasks, _| tasks.add(name, vec![item], ms(delay)).unwrap());
                key.in_next_run = Some((step, item));
            }
            Step::CancelInNextRun => {
                rig.during(name, move |tasks, _| assert_eq!(tasks.cancel(&name), None));
                key.in_next_run = Some((step, item));
            }
            Step::Cancel => assert_eq!(rig.cancel(&name), key.cancel()),
            Step::Flush => assert_eq!(rig.flush(&name), key.flush(now)),
            Step::FlushAll => {
                rig.flush_all();
                keys.iter_mut().for_each(|key| _ = key.flush(now));
            }
            Step::Pause(pause) => {
                paused = pause;
                if pause { rig.pause() } else { rig.resume() }
            }
            Step::Fail { times } => {
                rig.fail(name, times);
                key.fails = times;
            }
            Step::Advance(by) => {
                rig.sim.advance(ms(by));
                keys.iter_mut()
                    .filter(|_| !paused)
                    .for_each(|k| k.advance(now, now + by, settings));
                now += by;
            }
        }
        compare(&rig, &mut keys);
        assert_eq!(rig.len(), keys.iter().filter(|key| key.task.is_some()).count());
    }

    // A stop gives each task one run, and what is pending after that is reported. The pause keeps
    // tasks that are due already from getting another before the stop comes to the engine.
    rig.pause();
    let mut expected = Vec::new();
    for (name, key) in KEYS.into_iter().zip(&mut keys).filter(|(_, key)| key.task.is_some()) {
        rig.during(name, |_, _| ());
        key.in_next_run = None;
        key.run(now, settings);
        expected.extend(key.task.take().map(|task| (name, task)));
    }
    rig.sim.stop().unwrap();
    compare(&rig, &mut keys);
    let mut left = rig.left.take();
    left.sort();
    assert_eq!(left, expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_engine_agrees_with_a_simple_model(
        merge: bool,
        max_wait in prop::option::of(0..40u64),
        max_retries in prop::option::of(0..3u32),
        seed: u64,
        steps in prop::collection::vec((0..KEYS.len(), step()), 0..120),
    ) {
        check(Settings { merge, max_wait, max_retries }, seed, steps);
    }
}
