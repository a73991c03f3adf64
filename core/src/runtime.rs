use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use std::{fmt, ptr};

use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, Instant};
use crate::{LogQueue, ManualClock, Role, Signal, Simulator, Time, Tracer, WaitError};

/// What the services of one tree share: its clock, and the means to wake its two threads.
pub struct Runtime {
    born: Instant,
    born_on_wall: SystemTime,
    simulator: Option<Simulator>,
    deadline_clock: OnceLock<ManualClock>,
    tracer: OnceLock<Arc<dyn Tracer>>,
    /// Whether the keeper samples the engines. It leaves off once they are all idle.
    sampling: AtomicBool,
    /// Wakes the thread that walks the tree.
    pub runner: Signal,
    /// Wakes the thread that keeps deadlines and takes samples.
    pub keeper: Signal,
    /// What those two threads log, and the threads of services that are stopping.
    pub log_queue: Arc<LogQueue>,
}

impl Runtime {
    /// A runtime on real threads and real time, or a simulated one.
    pub fn new(simulator: Option<Simulator>) -> Arc<Self> {
        Arc::new(Self {
            born: Instant::now(),
            born_on_wall: SystemTime::now(),
            simulator,
            deadline_clock: OnceLock::new(),
            tracer: OnceLock::new(),
            sampling: AtomicBool::new(false),
            runner: Signal::default(),
            keeper: Signal::default(),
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
        self.keeper.notify();
    }

    /// A time of the tree, for people to read.
    pub fn wall_time(&self, time: Time) -> SystemTime {
        self.born_on_wall + time.elapsed()
    }

    /// The simulator, if the tree is simulated.
    pub fn simulator(&self) -> Option<&Simulator> {
        self.simulator.as_ref()
    }

    /// The tracer, if there is one.
    pub fn tracer(&self) -> Option<&Arc<dyn Tracer>> {
        self.tracer.get()
    }

    /// Sets the tracer for engines that start from now on. False if there already is one.
    pub fn set_tracer(&self, tracer: Arc<dyn Tracer>) -> bool {
        self.tracer.set(tracer).is_ok()
    }

    /// Whether the calling thread is one of this tree's threads.
    pub fn is_current(&self) -> bool {
        Role::with(|role| ptr::eq(&*role.runtime, self)) == Some(true)
    }

    /// Tells the keeper that an engine has work, so that it takes samples.
    #[inline]
    pub fn note_busy(&self) {
        if !self.sampling.load(SeqCst) {
            self.sampling.store(true, SeqCst);
            self.keeper.notify();
        }
    }

    /// Whether an engine has had work since the last call of [`sample`](Self::sample).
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

    /// Waits until `poll` has an answer, looking again whenever `signal` is notified. In a
    /// simulation, the wait drives the tree.
    pub fn wait<T>(
        runtime: Option<&Runtime>,
        signal: &Signal,
        timeout: Duration,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        if let Some((runtime, simulator)) = runtime.and_then(|rt| Some((rt, rt.simulator()?))) {
            return match runtime.is_current() {
                true => poll().ok_or(WaitError::WouldBlock),
                false => simulator.drive(simulator.now() + timeout, poll),
            };
        }
        let deadline = Instant::now().checked_add(timeout);
        let mut watch = signal.watch();
        loop {
            if let Some(answer) = poll() {
                return Ok(answer);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(WaitError::TimedOut);
            }
            watch.spin_then_sleep(deadline);
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("now", &self.now()).finish_non_exhaustive()
    }
}
