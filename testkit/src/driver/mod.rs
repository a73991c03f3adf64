//! The simulator: a manual clock, and one turn that goes from participant to participant.
//!
//! The test's thread *drives*: it picks who is next, and runs actors' steps itself, each on a stack that can be
//! suspended. A spawned thread is a real one, which waits until the driver gives it the turn.

mod baton;
mod cast;
mod choice;
mod lookout;
mod stack;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;
use std::{io, mem, panic};

use baton::{Baton, SimulatedThread, TurnEnd};
use cast::{Body, Cast, Participant, Wait};
use creel_core::sync::BriefMutex;
use creel_core::{Actor, ArcName, Cause, Role, Runtime, Signal, Simulator, Time, WaitError};
use lookout::Lookout;
use parking_lot::Mutex;

/// How often the clock may move during one wait that has no deadline.
const MAX_MOVES: u64 = 1_000_000;
/// How many turns threads and waiting callbacks may take without the clock moving or the test taking a turn.
const MAX_TURNS: u64 = 1_000_000;

/// A look that finds nothing to do may still wake a waiter, and that waiter's look may give an actor work. Nothing
/// is ready only after so many rounds of such looks.
const IDLE_ROUNDS: usize = 3;

thread_local! {
    static THREAD: ThreadId = thread::current().id();
    static IS_IN_INVARIANT: Cell<bool> = const { Cell::new(false) };
}

type Invariant = Box<dyn FnMut() -> anyhow::Result<()> + Send>;

pub(crate) struct Driver {
    seed: u64,
    now: AtomicU64,
    epoch: AtomicU64,
    runtime: OnceLock<Weak<Runtime>>,
    own: Weak<Driver>,
    /// Nobody runs under this lock.
    state: BriefMutex<State>,
    /// The numbers of the participants whose signals have been notified.
    woken: Arc<BriefMutex<Vec<u64>>>,
    /// Held for a step, by the thread that drives.
    driving: Mutex<Driving>,
    is_over: AtomicBool,
    /// Whether each arc has been taken, if that is wanted.
    pub(crate) arcs: Option<Mutex<BTreeMap<ArcName, bool>>>,
}

struct State {
    cast: Cast,
    turn: Option<Turn>,
    steps: u64,
    /// A hash of who has taken each step, and when.
    fingerprint: u64,
    patience: Duration,
    lookout: Option<Lookout>,
}

#[derive(Default)]
struct Driving {
    order: Vec<(u64, u64)>,
    invariants: Vec<Invariant>,
    /// An epoch, and the turns of threads and waiting callbacks in it.
    turns: (u64, u64),
}

/// Who is running.
struct Turn {
    /// `None` for an actor, whose name stays in the cast. Most of its steps find no work, and need no copy.
    name: Option<Arc<str>>,
    actor: u64,
    thread: ThreadId,
    /// `None` for an actor's step.
    baton: Option<Arc<Baton>>,
    /// The number that the participant has while it waits. A step gets one at its first wait.
    number: Option<u64>,
    /// Set just before the turn is given up.
    wait: Option<Wait>,
}

impl State {
    fn name_of(&self, turn: &Turn) -> Arc<str> {
        let actor = || self.cast.ready.iter().find(|one| one.number == turn.actor);
        turn.name.as_ref().or_else(|| Some(&actor()?.name)).cloned().unwrap_or_default()
    }
}

struct WakeParticipant(Arc<BriefMutex<Vec<u64>>>, u64);

impl Wake for WakeParticipant {
    fn wake(self: Arc<Self>) {
        self.0.lock().push(self.1);
    }
}

impl Driver {
    /// A driver at time zero, and the runtime of its tree.
    pub(crate) fn new(seed: u64, counts_arcs: bool) -> (Arc<Self>, Arc<Runtime>) {
        let patience = Duration::from_secs(10);
        let state = State {
            cast: Cast::new(seed),
            turn: None,
            steps: 0,
            fingerprint: 0,
            patience,
            lookout: None,
        };
        let (now, epoch, runtime, woken, driving, is_over) = Default::default();
        let (state, arcs) = (BriefMutex::new(state), counts_arcs.then(Mutex::default));
        let driver = Arc::new_cyclic(|own| Self {
            seed,
            now,
            epoch,
            runtime,
            own: own.clone(),
            state,
            woken,
            driving,
            is_over,
            arcs,
        });
        let runtime = Runtime::new(Some(driver.clone()));
        driver.runtime.get_or_init(|| Arc::downgrade(&runtime));
        (driver, runtime)
    }

    pub(crate) fn allow_stalls(&self, longest: Duration) {
        self.state.lock().cast.choice.longest_stall = longest;
    }

    pub(crate) fn set_patience(&self, patience: Duration) {
        self.state.lock().patience = patience;
    }

    pub(crate) fn add_invariant(&self, invariant: Invariant) {
        self.driving.lock().invariants.push(invariant);
    }

    pub(crate) fn waits(&self) -> Vec<String> {
        self.state.lock().cast.waits()
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        self.state.lock().fingerprint
    }

    /// Moves the clock while nobody runs.
    pub(crate) fn freeze(&self, duration: Duration) {
        let end = (self.now() + duration).min(Time(Time::NEVER.0 - 1));
        let cast = &mut self.state.lock().cast;
        cast.frozen_until = cast.frozen_until.max(end);
        self.move_clock(end, true);
    }

    fn move_clock(&self, to: Time, is_frozen: bool) {
        if let Some(runtime) = self.runtime.get().filter(|_| is_frozen).and_then(Weak::upgrade) {
            runtime.pauses.add(self.now(), to);
        }
        self.now.store(to.0, Relaxed);
        self.epoch.fetch_add(1, Relaxed);
    }

    /// Steps, and moves the clock whenever nothing is ready, until `is_over` or all that is due by `deadline` is done.
    pub(crate) fn drive(
        &self,
        deadline: Time,
        is_over: &mut dyn FnMut() -> bool,
    ) -> Result<(), WaitError> {
        self.epoch.fetch_add(1, Relaxed);
        let (mut moves, mut actors) = (0, Vec::new());
        while !is_over() {
            if self.step() {
                continue;
            }
            let now = self.now();
            if now >= deadline {
                return Err(WaitError::TimedOut);
            }
            let state = self.state.lock();
            let (mut next, frozen_until) =
                (state.cast.next_time(now).min(deadline), state.cast.frozen_until);
            actors.extend(state.cast.ready.iter().filter_map(Participant::actor));
            drop(state);
            next = actors
                .drain(..)
                .map(|actor| actor.next_time())
                .filter(|&time| time > now)
                .fold(next, Time::min);
            if next == Time::NEVER {
                return Err(WaitError::Stalled);
            } else if deadline == Time::NEVER && moves == MAX_MOVES {
                return Err(WaitError::Endless);
            }
            moves += 1;
            self.move_clock(next, next <= frozen_until);
        }
        Ok(())
    }

    /// Lets one participant that has work do one piece of it; false if none has any.
    pub(crate) fn step(&self) -> bool {
        let (mut driving, now) = (self.driving.lock(), self.now());
        let Driving { order, invariants, turns } = &mut *driving;
        let mut stepped = false;
        for _ in 0..IDLE_ROUNDS {
            let mut state = self.state.lock();
            let anybody_waits = state.cast.has_waiting();
            if anybody_waits {
                self.woken.lock().drain(..).for_each(|number| state.cast.wake(number));
            }
            state.cast.wake_due(now);
            let has_waiters = state.cast.line_up(now, order);
            drop(state);
            stepped = as_nobody(|| order.iter().any(|&(_, number)| self.run(number, turns)));
            if stepped || !(has_waiters || anybody_waits && !self.woken.lock().is_empty()) {
                break;
            }
        }
        if stepped
            && !thread::panicking()
            && let Some(error) = invariants.iter_mut().find_map(|invariant| check(invariant).err())
        {
            invariants.clear();
            panic!("an invariant does not hold at {:?}: {error:#}", now.elapsed());
        }
        stepped
    }

    /// Gives the turn to a participant that is ready. False if that is an actor without work, or was woken in vain.
    fn run(&self, number: u64, turns: &mut (u64, u64)) -> bool {
        let find = |state: &State| state.cast.ready.iter().position(|one| one.number == number);
        let mut state = self.state.lock();
        let Some(index) = find(&state) else { return false };
        let (pick, patience) = (state.cast.choice.pick(), state.patience);
        let actor = state.cast.ready[index].actor();
        drop(state);
        if actor.as_ref().is_some_and(|actor| !actor.may_have_work()) {
            return false;
        }
        let mut state = self.state.lock();
        let Some(index) = find(&state) else { return false };
        let Participant { rank, stalled_until, ref body, .. } = state.cast.ready[index];
        let mut turn = Turn {
            name: None,
            actor: number,
            thread: THREAD.with(|id| *id),
            baton: None,
            number: None,
            wait: None,
        };
        let body = (!matches!(body, Body::Actor(_))).then(|| {
            let Participant { name, body, .. } = state.cast.ready.swap_remove(index);
            (turn.name, turn.number) = (Some(name), Some(number));
            body
        });
        if let Some(Body::Thread(own)) = &body {
            (turn.thread, turn.baton) = (own.thread().id(), Some(own.baton.clone()));
        }
        let is_actor = turn.number.is_none();
        state.turn = Some(turn);
        drop(state);

        let (mut stepped, mut is_blocked) = (true, false);
        let waiting = match body {
            None | Some(Body::Actor(_)) => actor
                .map_or(Ok(false), |actor| stack::begin(actor, pick))
                .map(|own| stepped = own)
                .err()
                .map(Body::Step),
            Some(Body::Step(step)) => step.resume().err().map(Body::Step),
            Some(Body::Thread(thread)) => match thread.give_turn(patience) {
                TurnEnd::Waits(thread) => Some(Body::Thread(thread)),
                end => {
                    is_blocked = matches!(end, TurnEnd::Blocked);
                    None
                }
            },
        };

        let mut state = self.state.lock();
        let turn = state.turn.take().expect("only the driver ends a turn");
        if !stepped {
            return false;
        }
        let (name, Turn { number: own_number, wait, .. }) = (state.name_of(&turn), turn);
        if let (Some(body), Some(number), Some(wait)) = (waiting, own_number, wait) {
            stepped = !wait.goes_on;
            state
                .cast
                .park(Participant { number, name: name.clone(), rank, stalled_until, body }, wait);
            self.post_lookout(&mut state);
        }
        if !stepped {
            return false;
        }
        state.steps += 1;
        state.fingerprint = (state.fingerprint ^ number ^ self.now().0.rotate_left(20))
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .rotate_left(29);
        state.cast.after_step(own_number.unwrap_or(number), self.now());
        drop(state);
        *turns = if turns.0 == self.epoch() {
            (turns.0, turns.1 + u64::from(!is_actor))
        } else {
            (self.epoch(), 0)
        };
        // A panic during the stop of a simulation that is being dropped would abort the process.
        if !thread::panicking() {
            assert!(!is_blocked, "{}", lookout::blocked(&name, patience));
            assert!(
                turns.1 < MAX_TURNS,
                "{name} and others have taken {MAX_TURNS} turns in no time: is this a loop that never sleeps?"
            );
        }
        true
    }

    /// Once somebody can wait with a lock in hand, a callback can block on that lock.
    fn post_lookout(&self, state: &mut State) {
        let own = self.own.clone();
        let running = move || {
            let driver = own.upgrade()?;
            let state = driver.state.lock();
            state
                .turn
                .as_ref()
                .filter(|turn| turn.baton.is_none())
                .map(|turn| (state.steps, state.name_of(turn)))
        };
        state.lookout.get_or_insert_with(|| Lookout::spawn(state.patience, running));
    }

    /// On the participant that has the turn, the number that wakes it.
    fn own_number(&self) -> Option<u64> {
        let State { turn, cast, .. } = &mut *self.state.lock();
        let turn = turn.as_mut().filter(|turn| turn.thread == THREAD.with(|id| *id))?;
        Some(*turn.number.get_or_insert_with(|| cast.next_number()))
    }

    /// Gives up the caller's turn until it is woken or its deadline has come.
    fn pass(&self, wait: Wait) -> Result<(), WaitError> {
        if !self.is_over.load(Relaxed) {
            let mut state = self.state.lock();
            let turn = state.turn.as_mut().ok_or(WaitError::WouldBlock)?;
            turn.wait = Some(wait);
            let baton = turn.baton.clone();
            drop(state);
            baton.map_or_else(|| as_nobody(stack::suspend), |baton| baton.pass());
        }
        match self.is_over.load(Relaxed) {
            false => Ok(()),
            true if thread::panicking() => Err(WaitError::TimedOut),
            true => panic::resume_unwind(Box::new("the simulation has ended")),
        }
    }

    /// The tree has stopped. Unwinds the callbacks and threads that the stop has left behind, so that none is leaked.
    pub(crate) fn end(&self) {
        self.is_over.store(true, Relaxed);
        let mut state = self.state.lock();
        state.cast.wake_due(Time::NEVER);
        let _lookout = state.lookout.take();
        // An unwinding inside another would abort the process.
        state.cast.ready.retain(|one| match &one.body {
            Body::Actor(_) => false,
            Body::Step(step) => step.is_on_this_thread() && !thread::panicking(),
            Body::Thread(_) => true,
        });
        drop(state);
        while self.step() {}
    }
}

fn check(invariant: &mut Invariant) -> anyhow::Result<()> {
    let _outer = scopeguard::guard(IS_IN_INVARIANT.replace(true), |was| IS_IN_INVARIANT.set(was));
    invariant()
}

/// Runs `work` without the calling thread's role, spans and entry, which belong to one stack.
fn as_nobody<T>(work: impl FnOnce() -> T) -> T {
    let (_role, _cause) = (Role::enter_any(None), Cause::leave());
    work()
}

impl Simulator for Driver {
    fn seed(&self) -> u64 {
        self.seed
    }

    fn now(&self) -> Time {
        Time(self.now.load(Relaxed))
    }

    fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    fn add(&self, actor: Weak<dyn Actor>) {
        let path = actor.upgrade().and_then(|actor| actor.engine_path().map(str::to_owned));
        let name =
            path.as_ref().map_or("a hook".to_owned(), |path| format!("a callback of `{path}`"));
        self.state.lock().cast.add(name, path.is_some(), Body::Actor(actor));
    }

    fn spawn(&self, name: String, body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        let (thread, mut state) = (SimulatedThread::spawn(&name, body)?, self.state.lock());
        state.cast.add(format!("thread `{name}`"), true, Body::Thread(thread));
        self.post_lookout(&mut state);
        Ok(())
    }

    fn wait(
        &self,
        what: &'static str,
        signal: &Signal,
        timeout: Duration,
        is_over: &mut dyn FnMut() -> bool,
    ) -> Result<(), WaitError> {
        let deadline = self.now() + timeout;
        let Some(number) = self.own_number() else {
            if self.is_in_invariant()
                || self
                    .runtime
                    .get()
                    .and_then(Weak::upgrade)
                    .is_some_and(|runtime| Role::is_in(&runtime))
            {
                return is_over().then_some(()).ok_or(WaitError::WouldBlock);
            }
            return self.drive(deadline, is_over).inspect_err(|&error| {
                let waits = if error == WaitError::Stalled { self.waits() } else { Vec::new() };
                waits.iter().for_each(|wait| eprintln!("the simulation has stalled: {wait}"));
            });
        };
        let (waker, mut watch) =
            (Waker::from(Arc::new(WakeParticipant(self.woken.clone(), number))), signal.watch());
        // Even a wait of no time lets others run, or a loop that polls would never end.
        let mut has_passed = false;
        loop {
            if watch.poll_until(&mut Context::from_waker(&waker), || is_over().then_some(()))
                == Poll::Ready(())
            {
                return Ok(());
            } else if has_passed && self.now() >= deadline {
                return Err(WaitError::TimedOut);
            }
            self.pass(Wait {
                what,
                party: Role::party(),
                deadline,
                goes_on: mem::replace(&mut has_passed, true),
            })?;
        }
    }

    fn end_stalls(&self) {
        self.state.lock().cast.end_stalls();
    }

    fn is_in_invariant(&self) -> bool {
        IS_IN_INVARIANT.get()
    }

    fn counts_arcs(&self) -> bool {
        self.arcs.is_some()
    }

    fn note_arc(&self, arc: ArcName, is_taken: bool) {
        self.arcs.iter().for_each(|arcs| *arcs.lock().entry(arc).or_default() |= is_taken);
    }
}
