use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use creel_core::{Role, Runtime, Simulator, WaitError};
use creel_service::{Service, ServiceError, ServiceHandle, TreeRuntime};

/// A whole tree on the calling thread and a manual clock, with every engine's production logic.
///
/// It dereferences to the root's [`ServiceHandle`], and dropping it stops the tree. Nothing runs
/// until the test drives it: with the methods here, or with any of its own waits (`flush`, `wait`,
/// `stop`, a reply, a post to a full queue), which also move the clock when they need to.
///
/// In a simulation, spawning a thread and waiting inside a callback are errors. A failure stops the
/// tree without a panic, so end a test with `stop()?`, before any assertion on a recording.
///
/// ```
/// use std::time::Duration;
///
/// use creel::testkit::Simulation;
/// use creel::AsyncDispatcher;
///
/// struct Tick;
///
/// let dispatcher = AsyncDispatcher::new("events");
/// let events = dispatcher.handle();
/// events.on(|_: &Tick, _| Ok(()));
/// events.post_every(Duration::from_secs(1), || Tick)?;
///
/// let sim = Simulation::new(dispatcher).started()?;
/// sim.advance(Duration::from_secs(3600));
/// sim.stop()?;
/// assert_eq!(events.status().totals.finished, 3600);
/// # anyhow::Ok(())
/// ```
#[must_use = "dropping a simulation stops its tree"]
pub struct Simulation {
    root: ServiceHandle,
    seed: u64,
}

impl Simulation {
    /// Makes `service` the root of a simulated tree, with seed 0.
    pub fn new(service: impl Service) -> Self {
        Self::with_seed(service, 0)
    }

    /// As [`new`](Self::new). The seed picks among the orders that are allowed between engines and
    /// between keys, and the same seed picks the same order.
    pub fn with_seed(service: impl Service, seed: u64) -> Self {
        let runtime = Runtime::new(Some(Simulator::new(seed)));
        Self { root: ServiceHandle::with_runtime(service, runtime), seed }
    }

    /// Inits and starts the tree.
    pub fn started(self) -> Result<Self, ServiceError> {
        self.root.init()?;
        self.root.start()?;
        Ok(self)
    }

    /// The seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The simulated time since the simulation was made.
    pub fn now(&self) -> Duration {
        self.root.runtime().now().elapsed()
    }

    /// Does one piece of work that is ready, such as an event, a task or a hook; false if there is
    /// none. The clock stands still.
    ///
    /// # Panics
    ///
    /// In one of the simulation's own callbacks.
    #[track_caller]
    pub fn step(&self) -> bool {
        let simulator = self.simulator();
        simulator.drive(simulator.now(), || Some(simulator.step())) == Ok(true)
    }

    /// Does all work that is ready, and its follow-ups. The clock stands still.
    ///
    /// # Panics
    ///
    /// In one of the simulation's own callbacks.
    #[track_caller]
    pub fn run_until_idle(&self) {
        self.advance(Duration::ZERO);
    }

    /// Moves the clock forward, and does each piece of work at the time it falls due, including
    /// what is due at the very end.
    ///
    /// The clock ends after 584 years. A duration that would pass that, such as `Duration::MAX`,
    /// runs until no work and no timer is left, and leaves the clock at the last of them.
    ///
    /// # Panics
    ///
    /// In one of the simulation's own callbacks; and on the way to the end of the clock, if timers
    /// are still left after it has moved a million times, as they are with a periodic one.
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        let simulator = self.simulator();
        assert!(
            simulator.drive(simulator.now() + duration, || None::<()>) != Err(WaitError::Endless),
            "the clock moves on and on; with a periodic timer, advance by a finite duration"
        );
    }

    #[track_caller]
    fn simulator(&self) -> &Simulator {
        let runtime = self.root.runtime();
        assert!(!Role::is_in(runtime), "a callback cannot drive the simulation that runs it");
        runtime.simulator().expect("`with_seed` made the runtime with a simulator")
    }
}

impl Deref for Simulation {
    type Target = ServiceHandle;

    fn deref(&self) -> &ServiceHandle {
        &self.root
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("root", &self.root)
            .field("seed", &self.seed)
            .field("now", &self.now())
            .finish()
    }
}
