use std::fmt;
use std::sync::{Arc, Weak};

use crate::error::WaitError;
use crate::prune::prune_before_growing;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex};
use crate::time::Time;

/// How often the clock may move during one wait that has no deadline.
const MAX_MOVES: u64 = 1_000_000;

/// Logic that a thread runs in production, and that a simulation steps in its place.
pub trait Actor: Send + Sync {
    /// Does one piece of work that is ready; false if there is none. `pick` is a random number
    /// for choosing among pieces whose order is free.
    fn step(&self, pick: u64) -> bool;

    /// When the clock alone will next make work ready, in the tree's time.
    fn next_time(&self) -> Time;
}

/// A manual clock, and a seeded choice of which [`Actor`] goes next.
pub struct Simulator {
    seed: u64,
    now: AtomicU64,
    epoch: AtomicU64,
    /// No actor is called under it.
    actors: Mutex<Actors>,
}

struct Actors {
    all: Arc<Vec<Weak<dyn Actor>>>,
    random: fastrand::Rng,
}

impl Simulator {
    /// A simulator at time zero. The same seed makes the same choices.
    pub fn new(seed: u64) -> Self {
        let actors = Actors { all: Arc::default(), random: fastrand::Rng::with_seed(seed) };
        Self { seed, now: AtomicU64::new(0), epoch: AtomicU64::new(0), actors: Mutex::new(actors) }
    }

    /// The seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The simulated time.
    pub fn now(&self) -> Time {
        Time(self.now.load(Relaxed))
    }

    /// A number that changes whenever the clock moves or the test takes a turn. Work that goes on
    /// and on under one number is an endless cascade.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// Adds an actor, which takes part for as long as it lives.
    pub fn add(&self, actor: Weak<dyn Actor>) {
        let mut actors = self.actors.lock();
        let all = Arc::make_mut(&mut actors.all);
        prune_before_growing(all, |actor| actor.strong_count() > 0);
        all.push(actor);
    }

    /// Lets one actor that has work do one piece of it; false if none has any.
    pub fn step(&self) -> bool {
        let _driver = crate::trace::Cause::leave_spans();
        let (actors, mut random) = {
            let mut actors = self.actors.lock();
            (actors.all.clone(), actors.random.fork())
        };
        // Asked in a random order, so that idle actors give their neighbours no advantage.
        let mut unasked: Vec<_> = actors.iter().collect();
        while !unasked.is_empty() {
            let actor = unasked.swap_remove(random.u64(..unasked.len() as u64) as usize);
            if actor.upgrade().is_some_and(|actor| actor.step(random.u64(..))) {
                return true;
            }
        }
        false
    }

    /// Steps, and moves the clock whenever nothing is ready, until `poll` has an answer or all that
    /// is due by `deadline` is done.
    pub fn drive<T>(
        &self,
        deadline: Time,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        self.epoch.fetch_add(1, Relaxed);
        let mut moves = 0;
        loop {
            if let Some(answer) = poll() {
                return Ok(answer);
            }
            if self.step() {
                continue;
            }
            if self.now() >= deadline {
                return Err(WaitError::TimedOut);
            }
            let actors = self.actors.lock().all.clone();
            let times = actors.iter().filter_map(Weak::upgrade).map(|actor| actor.next_time());
            let next = times.filter(|&time| time > self.now()).fold(deadline, Time::min);
            if next == Time::NEVER {
                return Err(WaitError::Stalled);
            } else if deadline == Time::NEVER && moves == MAX_MOVES {
                return Err(WaitError::Endless);
            }
            moves += 1;
            self.now.store(next.0, Relaxed);
            self.epoch.fetch_add(1, Relaxed);
        }
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("now", &self.now()).finish_non_exhaustive()
    }
}
