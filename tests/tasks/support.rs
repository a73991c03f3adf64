use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use creel::testkit::Simulation;
use creel::{
    CompositeService, DelayBuilder, DelayEngine, DelayHandle, EngineStatus, Service,
    ServiceContext, ServiceError, Unfinished,
};

use crate::common::{Hold, Log};

pub(crate) const NOW: Duration = Duration::ZERO;
/// A delay that no test waits out, and that is within the default budget of a stop.
pub(crate) const SOON: Duration = Duration::from_secs(12);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn simulated(service: impl Service) -> Simulation {
    Simulation::new(service).started().unwrap()
}

/// A composite of two children, in the given order or the other.
pub(crate) fn pair(a: impl Service, b: impl Service, swapped: bool) -> CompositeService {
    let tree = CompositeService::new("tree");
    if swapped { tree.with(b).with(a) } else { tree.with(a).with(b) }
}

/// Finished, merged, cancelled, pending and reported, which must add up to what was accepted.
#[track_caller]
pub(crate) fn counts(status: EngineStatus) -> [u64; 5] {
    let all = status.totals;
    let parts = [all.finished, all.merged, all.cancelled, all.pending, all.reported];
    assert_eq!(all.accepted, parts.iter().sum::<u64>(), "{all:?}");
    parts
}

#[track_caller]
pub(crate) fn unfinished(stop: Result<(), ServiceError>) -> u64 {
    let error = stop.unwrap_err();
    error.failure().and_then(|failure| failure.find::<Unfinished>()).expect("unfinished").count
}

#[track_caller]
pub(crate) fn assert_fails_with(result: Result<(), ServiceError>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "{message}");
}

/// A processor's body that waits for the test.
pub(crate) fn held(hold: &Hold) -> anyhow::Result<()> {
    hold.here();
    Ok(())
}

/// A service that runs a closure in its `start` hook, and another in `drain`.
pub(crate) struct Hooks<S, D>(pub(crate) S, pub(crate) D);

impl<S, D> Service for Hooks<S, D>
where
    S: FnMut(&ServiceContext) + Send + 'static,
    D: FnMut() + Send + 'static,
{
    fn name(&self) -> &str {
        "hooks"
    }

    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.0(cx);
        Ok(())
    }

    fn drain(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.1();
        Ok(())
    }
}

pub(crate) type Task = Vec<u32>;
pub(crate) type Builder = DelayBuilder<char, Task>;
pub(crate) type Handle = DelayHandle<char, Task>;
/// The millisecond, the key, and the task as the processor got it.
pub(crate) type Run = (u64, char, Task);
type Action = Box<dyn FnOnce(&Handle, &mut Task) + Send>;

#[derive(Default)]
struct Script {
    failures: u32,
    during: Option<Action>,
}

/// A simulated delay engine whose processor records its runs and follows a script.
pub(crate) struct Rig {
    pub(crate) sim: Simulation,
    handle: Handle,
    runs: Log<Run>,
    pub(crate) given_up: Log<(char, Task)>,
    pub(crate) left: Log<(char, Task)>,
    scripts: Arc<Mutex<HashMap<char, Script>>>,
}

pub(crate) fn appending(builder: Builder) -> Builder {
    builder.merge(|older, newer| older.extend(newer))
}

impl Rig {
    /// With one worker, so that keys run in the order of their deadlines.
    pub(crate) fn new(configure: impl FnOnce(Builder) -> Builder) -> Self {
        Self::with_seed(0, |builder| configure(builder.workers(1).retry(exact_backoff())))
    }

    pub(crate) fn with_seed(seed: u64, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let (runs, given_up, left) = (Log::new(), Log::new(), Log::new());
        let scripts = Arc::<Mutex<HashMap<char, Script>>>::default();
        let clock = Arc::new(OnceLock::<ServiceContext>::new());
        let builder = DelayEngine::builder("delay");
        let handle = builder.handle();
        let processor = {
            let (runs, scripts, clock, handle) =
                (runs.clone(), scripts.clone(), clock.clone(), handle.clone());
            move |&key: &char, task: &mut Task| {
                runs.push((clock.get().unwrap().now().as_millis() as u64, key, task.clone()));
                let mut scripts = scripts.lock().unwrap();
                let script = scripts.entry(key).or_default();
                script.during.take().into_iter().for_each(|action| action(&handle, task));
                let fails = script.failures > 0;
                script.failures -= u32::from(fails);
                anyhow::ensure!(!fails, "scripted failure");
                Ok(())
            }
        };
        let (on_give_up, on_unfinished) = (given_up.clone(), left.clone());
        let builder = builder
            .processor(processor)
            .on_give_up(move |key, task, _| {
                on_give_up.push((key, task));
                Ok(())
            })
            .on_unfinished(move |key, task, _| on_unfinished.save((key, task)));
        let hooks = Hooks(move |cx: &ServiceContext| clock.set(cx.clone()).unwrap(), || ());
        let tree = pair(hooks, configure(builder).build(), false);
        let sim = Simulation::with_seed(tree, seed).started().unwrap();
        Self { sim, handle, runs, given_up, left, scripts }
    }

    #[track_caller]
    pub(crate) fn put(&self, key: char, item: u32, delay: u64) {
        self.add(key, vec![item], ms(delay)).unwrap();
    }

    /// Makes the key's next runs fail.
    pub(crate) fn fail(&self, key: char, times: u32) {
        self.scripts.lock().unwrap().entry(key).or_default().failures = times;
    }

    /// Acts in the middle of the key's next run.
    pub(crate) fn during(&self, key: char, act: impl FnOnce(&Handle, &mut Task) + Send + 'static) {
        self.scripts.lock().unwrap().entry(key).or_default().during = Some(Box::new(act));
    }

    /// Advances by some milliseconds, and returns the runs since the last look.
    pub(crate) fn after(&self, millis: u64) -> Vec<Run> {
        self.sim.advance(ms(millis));
        self.runs()
    }

    /// As `after`, for the times of the runs alone.
    pub(crate) fn times_after(&self, millis: u64) -> Vec<u64> {
        self.after(millis).iter().map(|run| run.0).collect()
    }

    pub(crate) fn runs(&self) -> Vec<Run> {
        self.runs.take()
    }
}

impl Deref for Rig {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

/// The default policy, without its jitter.
pub(crate) fn exact_backoff() -> creel::RetryPolicy {
    creel::RetryPolicy::backoff(ms(100), ms(30_000))
}
