use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use derive_where::derive_where;

use crate::log_queue::LogQueue;
use crate::manual_clock::ManualClock;
use crate::pauses::Pauses;
use crate::signal::Signal;
use crate::simulator::Simulator;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, Instant, Mutex};
use crate::time::Time;
use crate::trace::{Cause, Span, Tracer, enter_entry};

/// Any value whose destructor is a notification.
pub type DropGuard = Arc<dyn Send + Sync>;

/// A queue of events, among which there may be signs of life.
pub trait EventQueue: Send + Sync {
    /// Keeps `guard` until the events that have been accepted or are waiting for room, and their
    /// follow-ups, have been handled.
    fn keep_until_caught_up(self: Arc<Self>, guard: DropGuard);
}

/// What the services of one tree share: its clock, and the means to wake its runners and its watchdog.
#[derive_where(Debug)]
#[derive_where(skip_inner)]
pub struct Runtime {
    born: Instant,
    born_on_wall: SystemTime,
    simulator: Option<Arc<dyn Simulator>>,
    deadline_clock: OnceLock<ManualClock>,
    tracer: OnceLock<Arc<dyn Tracer>>,
    /// Whether the watchdog samples the engines. It leaves off once they are all idle.
    sampling: AtomicBool,
    generations: std::sync::atomic::AtomicU64,
    random: Mutex<fastrand::Rng>,
    /// The dispatchers that have started, by their engines' numbers.
    pub queues: Mutex<BTreeMap<u64, Weak<dyn EventQueue>>>,
    /// How long the tree's threads have not been allowed to run.
    pub pauses: Pauses,
    /// Wakes the threads that take the tree's steps.
    pub runner: Signal,
    /// Wakes the thread that keeps deadlines and takes samples.
    pub watchdog: Signal,
    /// What the runners and the watchdog log.
    pub log_queue: Arc<LogQueue>,
}

impl Runtime {
    /// A runtime on real threads and real time, or a simulated one.
    pub fn new(simulator: Option<Arc<dyn Simulator>>) -> Arc<Self> {
        let seed =
            simulator.as_ref().map_or_else(|| RandomState::new().hash_one(()), |own| own.seed());
        Arc::new(Self {
            born: Instant::now(),
            born_on_wall: SystemTime::now(),
            simulator,
            deadline_clock: OnceLock::new(),
            tracer: OnceLock::new(),
            sampling: AtomicBool::new(false),
            generations: Default::default(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            queues: Mutex::default(),
            pauses: Pauses::new(),
            runner: Signal::default(),
            watchdog: Signal::default(),
            log_queue: Arc::default(),
        })
    }

    /// The tree's time.
    #[inline]
    pub fn now(&self) -> Time {
        match &self.simulator {
            None => Time::ZERO + self.born.elapsed(),
            Some(simulator) => simulator.now(),
        }
    }

    /// A time of the tree, for the operating system to sleep until.
    pub fn instant(&self, time: Time) -> Option<Instant> {
        self.born.checked_add(time.elapsed()).filter(|_| time != Time::NEVER)
    }

    /// The time on the clock of the tree's deadlines, which is [`now`](Self::now) outside tests.
    #[inline]
    pub fn deadline_now(&self) -> Time {
        self.deadline_clock.get().map_or_else(|| self.now(), ManualClock::now)
    }

    /// A deadline, for the operating system to sleep until.
    pub fn deadline_instant(&self, deadline: Time) -> Option<Instant> {
        match self.deadline_clock.get() {
            None => self.instant(deadline),
            Some(clock) => (!clock.set_alarm(deadline)).then(Instant::now),
        }
    }

    /// Puts the deadlines of a tree on real threads on a manual clock, for creel's own tests.
    pub fn manual_deadlines(&self) -> &ManualClock {
        self.deadline_clock.get_or_init(ManualClock::default)
    }

    /// Moves the clock of [`manual_deadlines`](Self::manual_deadlines) forward.
    pub fn advance_deadlines(&self, to: Time) {
        self.manual_deadlines().advance(to);
        self.runner.notify();
        self.watchdog.notify();
    }

    /// A time of the tree, for people to read.
    pub fn wall_time(&self, time: Time) -> SystemTime {
        self.born_on_wall + time.elapsed()
    }

    /// A random number from 0 to 1, which a simulation's seed fixes.
    pub fn random(&self) -> f64 {
        self.random.lock().f64()
    }

    /// A number from 1 that this tree has not given out before.
    pub fn next_generation(&self) -> u64 {
        self.generations.fetch_add(1, SeqCst) + 1
    }

    /// The simulator, if the tree is simulated.
    pub fn simulator(&self) -> Option<&dyn Simulator> {
        self.simulator.as_deref()
    }

    /// The tracer, if there is one.
    #[inline]
    pub fn tracer(&self) -> Option<&Arc<dyn Tracer>> {
        self.tracer.get()
    }

    /// Sets the tracer for engines that start from now on. False if there already is one.
    pub fn set_tracer(&self, tracer: Arc<dyn Tracer>) -> bool {
        self.tracer.set(tracer).is_ok()
    }

    /// Begins a span if the tree has a tracer. What the thread submits until the guard is dropped
    /// has this span as its cause.
    #[inline]
    pub fn trace<T: Any>(
        &self,
        engine: &str,
        value: &T,
        cause: &Cause,
    ) -> Option<impl Sized + use<'_, T>> {
        let (tracer, kind) = (self.tracer()?, type_name::<T>());
        let id = tracer.begin(Span { engine, kind, value, cause: cause.entry(), now: self.now() });
        Some((enter_entry(Some(id)), scopeguard::guard(id, |id| tracer.end(id, self.now()))))
    }

    /// Tells the watchdog of a deadline that is so much time `ahead`. For a distant one, its next round is soon enough.
    pub fn note_deadline(&self, ahead: Duration) {
        match ahead >= Duration::from_secs(1) && self.deadline_clock.get().is_none() {
            true => self.note_busy(),
            false => self.watchdog.notify(),
        }
    }

    /// Tells the watchdog that the tree has work. The watchdog then goes its rounds, and samples the engines, until the work has ended.
    #[inline]
    pub fn note_busy(&self) {
        if !self.sampling.load(SeqCst) {
            self.sampling.store(true, SeqCst);
            self.watchdog.notify();
        }
    }

    /// Whether the tree has had work since the last call of [`sample`](Self::sample).
    pub fn is_busy(&self) -> bool {
        self.sampling.load(SeqCst)
    }

    /// Takes a round of samples; `any_busy` says whether another round is needed.
    pub fn sample(&self, any_busy: impl FnOnce() -> bool) {
        // Cleared first: work that arrives after the look sets it again.
        self.sampling.store(false, SeqCst);
        if any_busy() {
            self.sampling.store(true, SeqCst);
        }
    }
}
