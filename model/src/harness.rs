//! Explores a scenario's schedules, and records what happens in them.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use creel::{
    CompositeService, EngineStatus, Phase, Reason, Refused, Service, ServiceContext, ServiceHandle,
};
use creel_core::sync::{Condvar, Mutex};
use shuttle::scheduler::{
    PctScheduler, RandomScheduler, Scheduler, UncontrolledNondeterminismCheckScheduler,
};
use shuttle::{Config, FailurePersistence, MaxSteps, Runner};

pub type Outcome = anyhow::Result<()>;

/// Fails if the scenario fails, deadlocks, never ends or leaves a thread blocked in any schedule
/// tried, or if it takes another course when a schedule is replayed.
pub fn check(scenario: impl Fn() -> Outcome + Copy + Send + Sync + 'static) {
    let (schedules, seed) = (setting("SCHEDULES", 1000), setting("SEED", 1) as u64);
    let random = |schedules| RandomScheduler::new_from_seed(seed, schedules);
    explore("random", random(schedules), scenario);
    for depth in [2, 3, 6] {
        let pct = PctScheduler::new_from_seed(seed + depth as u64, depth, schedules);
        explore(&format!("PCT depth {depth}"), pct, scenario);
    }
    explore("replay", UncontrolledNondeterminismCheckScheduler::new(random(20)), scenario);
}

fn setting(name: &str, default: usize) -> usize {
    let Ok(text) = std::env::var(name) else { return default };
    let number = text.parse().ok().filter(|&number| number > 0);
    number.unwrap_or_else(|| panic!("{name} must be a positive number, not `{text}`"))
}

fn explore(
    strategy: &str,
    scheduler: impl Scheduler + 'static,
    scenario: impl Fn() -> Outcome + Send + Sync + 'static,
) {
    let mut config = Config::new();
    config.max_steps = MaxSteps::FailAfter(100_000);
    config.failure_persistence = FailurePersistence::None;
    config.silence_warnings = true;
    // Unwinding would run on into the destructor that stops the tree.
    config.ungraceful_shutdown_config.immediately_return_on_panic = true;
    let begun = Arc::new(AtomicUsize::new(0));
    let counter = begun.clone();
    let run = move || {
        counter.fetch_add(1, Relaxed);
        scenario().expect("the scenario failed");
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| Runner::new(scheduler, config).run(run)));
    if let Err(panic) = outcome {
        eprintln!("failed in schedule {} of {strategy}", begun.load(Relaxed));
        resume_unwind(panic);
    }
}

/// A started tree.
pub fn start(service: impl Service) -> anyhow::Result<ServiceHandle> {
    let tree = ServiceHandle::new(service);
    tree.init()?;
    tree.start()?;
    Ok(tree)
}

/// Runs `body` on a thread of its own. Calling the result joins it.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> impl FnOnce() -> T {
    let thread = shuttle::thread::spawn(body);
    || thread.join().expect("a panic ends the schedule")
}

/// Submits 0, 1 and so on below `most`, until a stop refuses one. Gives those accepted.
pub fn until_stopped<T>(most: u32, submit: impl Fn(u32) -> Result<(), Refused<T>>) -> Vec<u32> {
    let is_accepted = |&n: &u32| {
        submit(n).inspect_err(|refused| assert_eq!(refused.reason(), Reason::Stopped)).is_ok()
    };
    (0..most).take_while(is_accepted).collect()
}

/// Asserts that the engine has accepted and finished `count` items, and holds none.
#[track_caller]
pub fn assert_finished(status: EngineStatus, count: usize) {
    let (totals, count) = (status.totals, count as u64);
    assert_eq!(
        (totals.accepted, totals.finished, totals.pending, totals.reported),
        (count, count, 0, 0)
    );
}

/// What has happened, in order. Waiting on it wakes no engine, as a flush or a stop would.
#[derive(Clone)]
pub struct Log<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T: Clone + PartialEq> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.0.lock().push(entry);
        self.0.1.notify_all();
    }

    pub fn wait_for(&self, entry: T) {
        let mut entries = self.0.0.lock();
        while !entries.contains(&entry) {
            self.0.1.wait(&mut entries);
        }
    }

    pub fn all(&self) -> Vec<T> {
        self.0.0.lock().clone()
    }
}

impl<T: Clone + PartialEq> Log<(char, T)> {
    /// The entries of one source.
    pub fn of(&self, source: char) -> Vec<T> {
        self.all().into_iter().filter(|entry| entry.0 == source).map(|entry| entry.1).collect()
    }
}

/// Checks the scenario for each of `cases`, and names the one that fails.
pub fn check_each<C: Copy + Debug + Send + Sync + 'static>(
    cases: impl IntoIterator<Item = C>,
    scenario: fn(C) -> Outcome,
) {
    for case in cases {
        eprintln!("checking {case:?}");
        check(move || scenario(case));
    }
}

pub fn root() -> CompositeService {
    CompositeService::new("root")
}

/// A service that runs some code in one of its hooks.
pub struct Hook<F>(pub Phase, pub F);

impl<F: FnMut() -> Outcome> Hook<F> {
    fn run(&mut self, phase: Phase) -> Outcome {
        if phase == self.0 { self.1() } else { Ok(()) }
    }
}

impl<F: FnMut() -> Outcome + Send + 'static> Service for Hook<F> {
    fn name(&self) -> &str {
        "hook"
    }

    fn start(&mut self, _: &ServiceContext) -> Outcome {
        self.run(Phase::Start)
    }

    fn drain(&mut self, _: &ServiceContext) -> Outcome {
        self.run(Phase::Drain)
    }

    fn stop(&mut self, _: &ServiceContext) -> Outcome {
        self.run(Phase::Stop)
    }
}
