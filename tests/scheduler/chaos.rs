//! Everything at once, on real threads.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::bail;
use creel::{
    Cancellation, GroupLimits, Job, JobContext, JobControl, JobError, JobState, JobUpdate, Reason,
    RetryPolicy, SchedulerHandle, Unfinished,
};
use fastrand::Rng;

use crate::common::{OnDrop, PATIENCE};
use crate::support::*;

const GROUPS: usize = 12;
const SUBMITTERS: u64 = 2;

/// The limits of a group change at random, up to this.
fn most_running(group: usize) -> usize {
    1 + group % 3
}

fn limits(group: usize) -> GroupLimits {
    GroupLimits::default().max_running(most_running(group)).max_queued(64)
}

/// What the jobs of one group see of each other.
#[derive(Default)]
struct Crowd {
    now: AtomicUsize,
    most: AtomicUsize,
}

/// What became of one job.
#[derive(Default)]
struct Fate {
    runs: AtomicU32,
    retries: AtomicBool,
    left_undone: AtomicBool,
    outcomes: Mutex<Vec<JobState>>,
}

struct Submitted {
    control: JobControl,
    fate: Arc<Fate>,
    /// How often it had run when a cancel won.
    prevented_after: Option<u32>,
}

fn random_job(random: &mut Rng, crowd: Arc<Crowd>, fate: Arc<Fate>) -> Job<()> {
    let (mut own, kind) = (random.fork(), random.u8(..4));
    fate.retries.store(kind == 0, SeqCst);
    let mut work = move |cx: &JobContext| {
        fate.runs.fetch_add(1, SeqCst);
        crowd.most.fetch_max(crowd.now.fetch_add(1, SeqCst) + 1, SeqCst);
        let _leave = OnDrop(|| _ = crowd.now.fetch_sub(1, SeqCst));
        match own.u8(..100) {
            // Unlike `panic!`, this prints nothing.
            0..3 => resume_unwind(Box::new("injected")),
            3..25 => bail!("injected"),
            25 => cx.sleep(Duration::from_micros(50))?,
            _ => cx.set_progress(0.5),
        }
        Ok(())
    };
    let brief = Duration::from_micros(random.u64(..300));
    let job = match kind {
        0 => Job::retrying(RetryPolicy::backoff(brief, brief).max_retries(3), work),
        1 => Job::detached(move |completion| {
            let result = work(completion.context());
            completion.complete(result);
            Ok(())
        }),
        _ => Job::new(work),
    };
    match random.u8(..10) {
        0 => job.queue_timeout(brief),
        1 => job.run_timeout(brief / 10),
        2 => job.priority(random.i32(-2..3)),
        _ => job,
    }
}

fn meddle(random: &mut Rng, jobs: &SchedulerHandle, recent: &mut Submitted) {
    let group = random.usize(..GROUPS);
    let name = group.to_string();
    match random.u16(..1000) {
        0..100 if recent.control.cancel() == Cancellation::Prevented => {
            recent.prevented_after = Some(recent.fate.runs.load(SeqCst));
        }
        100..120 => {
            recent.control.pause();
            recent.control.resume();
        }
        120..140 => {
            let changed = limits(group).max_running(random.usize(1..=most_running(group)));
            jobs.set_group_limits(&name, changed.weight(random.u32(1..9))).unwrap();
        }
        140..145 => {
            jobs.pause_group(&name).unwrap();
            jobs.resume_group(&name);
        }
        145..148 => _ = jobs.destroy_group(&name),
        148 => _ = totals(jobs),
        _ => {}
    }
}

/// Submits and meddles until the scheduler stops. `counted` hears of each accepted job.
fn submit_all(
    mut random: Rng,
    jobs: &SchedulerHandle,
    crowds: &[Arc<Crowd>],
    counted: impl Fn(),
) -> Vec<Submitted> {
    let mut all = Vec::new();
    loop {
        let (group, fate) = (random.usize(..GROUPS), Arc::<Fate>::default());
        let job = random_job(&mut random, crowds[group].clone(), fate.clone());
        let job = match jobs.submit_job_timeout(job.group(group.to_string()), PATIENCE) {
            Ok(job) => job,
            Err(refused) => {
                assert_eq!(refused.reason(), Reason::Stopped);
                return all;
            }
        };
        let told = fate.clone();
        let control = job.on_complete(move |outcome| {
            told.left_undone.store(matches!(outcome, Err(JobError::Stopped)), SeqCst);
            told.outcomes.lock().unwrap().push(match outcome {
                Ok(()) => JobState::Succeeded,
                Err(JobError::Cancelled | JobError::Stopped) => JobState::Cancelled,
                Err(JobError::TimedOut) => JobState::TimedOut,
                Err(_) => JobState::Failed,
            });
            Ok(())
        });
        all.push(Submitted { control, fate, prevented_after: None });
        let recent = random.usize(all.len().saturating_sub(50)..all.len());
        meddle(&mut random, jobs, &mut all[recent]);
        counted();
    }
}

/// Returns how many jobs ended in each state.
fn run(seed: u64, stop_after: usize, discard: bool) -> HashMap<JobState, u64> {
    println!("seed {seed}");
    let heard = Arc::new(Mutex::new(HashMap::<u64, Vec<(JobState, JobState)>>::new()));
    let listener = heard.clone();
    let builder = scheduler().group_limits(|name| limits(name.parse().unwrap())).idle_groups(2);
    let builder = builder.on_job(move |id, update| {
        if let JobUpdate::State { from, to } = update {
            listener.lock().unwrap().entry(id.number()).or_default().push((from, to));
        }
    });
    let (tree, jobs) = real(if discard { builder.discard_on_stop() } else { builder });
    let (crowds, accepted) = ([0; GROUPS].map(|_| Arc::<Crowd>::default()), AtomicUsize::new(0));
    let counted = || {
        if accepted.fetch_add(1, SeqCst) == stop_after {
            tree.request_stop();
        }
    };
    let all: Vec<_> = thread::scope(|scope| {
        let (jobs, crowds) = (&jobs, &crowds);
        let submit = |n| {
            let random = Rng::with_seed(seed * SUBMITTERS + n);
            scope.spawn(move || submit_all(random, jobs, crowds, counted))
        };
        let threads: Vec<_> = (0..SUBMITTERS).map(submit).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let reported = tree.wait_timeout(PATIENCE).map_or_else(
        |error| error.failure().unwrap().find::<Unfinished>().expect("only work is left").count,
        |()| 0,
    );

    let (heard, mut ends) = (heard.lock().unwrap(), HashMap::new());
    let is_cut_short = |Submitted { fate, .. }: &&Submitted| {
        fate.left_undone.load(SeqCst) && fate.retries.load(SeqCst) && fate.runs.load(SeqCst) > 0
    };
    let cut_short: Vec<_> =
        all.iter().filter(is_cut_short).map(|job| job.control.id().group()).collect();
    for Submitted { control, fate, prevented_after } in &all {
        let (state, path) = (control.state(), &heard[&control.id().number()]);
        assert!(state.is_final(), "{control:?}");
        assert_eq!(*fate.outcomes.lock().unwrap(), [state], "{control:?}");
        assert!(path.windows(2).all(|w| w[0].1 == w[1].0 && !w[0].1.is_final()), "{path:?}");
        assert_eq!((path[0].0, path[path.len() - 1].1), (JobState::Inited, state));
        assert!(prevented_after.is_none_or(|runs| runs == fate.runs.load(SeqCst)), "{control:?}");
        assert_eq!(Arc::strong_count(fate), 1, "the closures of {control:?} are still alive");
        // A group that runs one job at a time does not go on past one that is cut short.
        let may_be_undone = discard || cut_short.contains(&control.id().group());
        assert!(!fate.left_undone.load(SeqCst) || may_be_undone, "{control:?}");
        *ends.entry(state).or_default() += 1;
    }
    for (group, crowd) in crowds.iter().enumerate() {
        assert!(crowd.most.load(SeqCst) <= most_running(group), "group {group}");
    }
    let totals = totals(&jobs);
    assert_eq!((totals.accepted, totals.pending), (all.len() as u64, 0));
    assert_eq!(totals.cancelled + reported, ends.get(&JobState::Cancelled).copied().unwrap_or(0));
    let undone = all.iter().filter(|job| job.fate.left_undone.load(SeqCst)).count() as u64;
    assert_eq!([totals.reported, undone], [reported; 2]);
    assert!(jobs.groups().iter().all(|group| group.running + group.queued == 0));
    ends
}

#[test]
fn each_of_a_hundred_thousand_jobs_ends_exactly_once_and_within_its_limits() {
    let ends = run(0, 100_000 + Rng::with_seed(0).usize(..1000), false);
    assert_eq!(ends.len(), 4, "each final state occurs: {ends:?}");
}

#[test]
fn a_stop_at_any_moment_loses_no_job() {
    for seed in 1..=60 {
        run(seed, Rng::with_seed(seed).usize(..500), seed % 2 == 0);
    }
}
