//! Which key's tasks run next.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::{Acquire, Relaxed, Release};
use creel_core::sync::{AtomicBool, AtomicU64, CachePadded, Mutex};
use creel_core::{
    Cause, EngineStatus, Gate, InvalidSetting, Limits, Stats, Time, catch, contain, drop_apart,
    drop_each, erase,
};
use creel_service::ServiceContext;

use crate::Key;
use crate::pool::{
    Clock, KeyHash, KeyTable, Plan, give_up, guard, hand_over, stuck_keys, try_guard,
};

/// The most tasks that a key runs before it goes to the back of the line.
const TURN: usize = 64;
/// The size of each buffer that an idle engine keeps.
const KEEP_BYTES: usize = 256 << 10;

/// Submitters only append here, under a lock of their own. Workers sort a whole batch by key when
/// they have gone once round the keys, so the two sides seldom meet.
pub(super) struct Intake<K, T> {
    /// Taken after the pool's lock. No user code runs under it.
    pub(super) queue: CachePadded<Mutex<IntakeQueue<K, T>>>,
    /// Changed under `queue`'s lock.
    pub(super) has_tasks: CachePadded<AtomicBool>,
    pub(super) finished: CachePadded<AtomicU64>,
}

pub(super) struct IntakeQueue<K, T> {
    pub(super) tasks: Vec<(KeyHash, K, T, Cause)>,
    pub(super) accepted: u64,
    /// The last value read from `finished`.
    pub(super) finished: u64,
    /// When the first of `tasks` came.
    pub(super) since: Time,
    pub(super) limits: Limits,
}

type Processor<K, T> = Box<dyn Fn(&K, T) -> anyhow::Result<()> + Send + Sync>;
type OnError<K> = Box<dyn Fn(&K, anyhow::Error) -> anyhow::Result<()> + Send + Sync>;

pub(super) struct Callbacks<K, T> {
    pub(super) processor: Option<Processor<K, T>>,
    pub(super) on_error: Option<OnError<K>>,
    pub(super) on_unfinished: Option<Box<dyn Fn(K, T) + Send + Sync>>,
}

impl<K, T> Default for Callbacks<K, T> {
    fn default() -> Self {
        Self { processor: None, on_error: None, on_unfinished: None }
    }
}

impl<K, T> Drop for Callbacks<K, T> {
    fn drop(&mut self) {
        let Self { processor, on_error, on_unfinished } = self;
        drop_apart([erase(processor.take()), erase(on_error.take()), erase(on_unfinished.take())]);
    }
}

type Tally = Arc<CachePadded<AtomicU64>>;
type Tasks<T> = VecDeque<(T, Cause)>;

/// A time for each task would cost a tenth of the speed, so a line knows two generations of them.
struct Line<T> {
    tasks: Tasks<T>,
    /// When the older generation began to come. Some of it may be out in a turn.
    since: Time,
    /// How many of `tasks` are of that one.
    older: usize,
    /// When the others began to come.
    newer_since: Time,
}

pub(super) struct ExecutePlan<K, T> {
    pub(super) intake: Arc<Intake<K, T>>,
    /// The intake's other buffer.
    sorting: Vec<(KeyHash, K, T, Cause)>,
    /// A key is here exactly while it is ready or running.
    keys: KeyTable<K, Line<T>>,
    ready: VecDeque<u32>,
    /// The turns that are left before the intake is looked at again.
    round: usize,
    spare: Vec<Tasks<T>>,
    /// What each worker has finished in a turn that is not booked yet.
    unbooked: Vec<Tally>,
    stats: Stats,
}

pub(super) struct Turn<K, T> {
    slot: u32,
    key: Option<K>,
    tasks: Tasks<T>,
    /// Shared with the plan, so that a turn that is stuck still shows what it has finished.
    finished: Tally,
    failed: u64,
    /// When it began, if it is timed.
    began: Option<Time>,
    spent_keys: Vec<K>,
    /// Tasks whose key could not be compared or cloned, with the panic.
    doomed: Vec<(T, anyhow::Error)>,
}

impl<K, T> Default for Turn<K, T> {
    fn default() -> Self {
        Self {
            slot: 0,
            key: None,
            tasks: Tasks::new(),
            finished: Tally::default(),
            failed: 0,
            began: None,
            spent_keys: Vec::new(),
            doomed: Vec::new(),
        }
    }
}

impl<K: Key, T> ExecutePlan<K, T> {
    pub(super) fn new() -> Self {
        let limits = Limits { capacity: 1 << 16, headroom: 1 << 22 };
        let queue =
            IntakeQueue { tasks: Vec::new(), accepted: 0, finished: 0, since: Time::ZERO, limits };
        Self {
            intake: Arc::new(Intake {
                queue: Mutex::new(queue).into(),
                has_tasks: Default::default(),
                finished: Default::default(),
            }),
            sorting: Vec::new(),
            keys: KeyTable::default(),
            ready: VecDeque::new(),
            round: 0,
            spare: Vec::new(),
            unbooked: Vec::new(),
            stats: Stats::default(),
        }
    }

    fn sort_intake(&mut self, turn: &mut Turn<K, T>) {
        let since = {
            let mut queue = self.intake.queue.lock();
            mem::swap(&mut queue.tasks, &mut self.sorting);
            self.intake.has_tasks.store(false, Release);
            queue.since
        };
        for (hash, key, task, cause) in self.sorting.drain(..) {
            match contain(|| self.keys.find(hash, |other| *other == key)) {
                Ok(Some(slot)) => {
                    let line = &mut self.keys[slot];
                    if line.tasks.len() == line.older {
                        line.newer_since = since;
                    }
                    line.tasks.push_back((task, cause));
                }
                Ok(None) => {
                    let mut tasks = self.spare.pop().unwrap_or_default();
                    tasks.push_back((task, cause));
                    let line = Line { tasks, since, older: 0, newer_since: since };
                    self.ready.push_back(self.keys.insert(hash, key, line));
                    continue;
                }
                Err(panic) => turn.doomed.push((task, panic)),
            }
            if mem::needs_drop::<K>() {
                turn.spent_keys.push(key);
            }
        }
        self.book(turn.doomed.len() as u64, turn.doomed.len() as u64);
        self.round = self.ready.len();
    }

    /// Fails the first task of a key that has left the line and could not be cloned.
    #[cold]
    fn fail_first(&mut self, slot: u32, panic: anyhow::Error, turn: &mut Turn<K, T>) {
        turn.doomed.extend(self.keys[slot].tasks.pop_front().map(|(task, _)| (task, panic)));
        self.keys[slot].older = self.keys[slot].older.saturating_sub(1);
        self.book(1, 1);
        if self.keys[slot].tasks.is_empty() {
            turn.spent_keys.push(self.keys.remove(slot).0);
        } else {
            self.ready.push_back(slot);
        }
    }

    fn book(&mut self, finished: u64, failed: u64) {
        self.stats.finished += finished;
        self.stats.failed += failed;
        self.intake.finished.store(self.stats.finished, Release);
    }

    fn recycle(&mut self, tasks: Tasks<T>) {
        let is_small = tasks.capacity() <= 2 * TURN;
        if is_small && self.spare.len() * 2 * TURN * size_of::<(T, Cause)>() < 16 * KEEP_BYTES {
            self.spare.push(tasks);
        }
    }
}

impl<K: Key, T: Send + 'static> Plan for ExecutePlan<K, T> {
    type Turn = Turn<K, T>;
    type Callbacks = Callbacks<K, T>;
    type Leftovers = (Vec<(K, Tasks<T>)>, Vec<(KeyHash, K, T, Cause)>, Vec<anyhow::Error>);

    fn check(&self, callbacks: &Callbacks<K, T>) -> anyhow::Result<()> {
        InvalidSetting::unless(callbacks.processor.is_some(), "processor", "given")?;
        Ok(self.intake.queue.lock().limits.check()?)
    }

    #[inline]
    fn begin(
        &mut self,
        turn: &mut Turn<K, T>,
        clock: &mut Clock,
        skip: Option<usize>,
    ) -> Option<u64> {
        let round_is_over = self.round == 0 || self.ready.is_empty() || skip.is_some();
        let sorts = round_is_over && self.intake.has_tasks.load(Acquire);
        if sorts {
            self.sort_intake(turn);
        }
        let place = skip.unwrap_or(0) % self.ready.len().max(1);
        let Some(&slot) = self.ready.get(place) else {
            // A turn without a key, to drop what sorting has left outside the lock.
            return sorts.then_some(0);
        };
        self.ready.remove(place);
        self.round = self.round.saturating_sub(1);
        match contain(|| self.keys.key(slot).clone()) {
            Ok(key) => turn.key = Some(key),
            Err(panic) => {
                self.fail_first(slot, panic, turn);
                return Some(0);
            }
        }
        let line = &mut self.keys[slot];
        match skip.map_or(TURN, |_| 1) {
            most if line.tasks.len() <= most => mem::swap(&mut line.tasks, &mut turn.tasks),
            most => turn.tasks.extend(line.tasks.drain(..most)),
        }
        line.older = line.older.saturating_sub(turn.tasks.len());
        if Arc::strong_count(&turn.finished) == 1 {
            self.unbooked.retain(|tally| Arc::strong_count(tally) > 1);
            self.unbooked.push(turn.finished.clone());
        }
        turn.slot = slot;
        turn.began = clock.now_if_timed();
        if let Some(began) = turn.began {
            self.stats.waiting.record(began - line.since);
        }
        Some(slot.into())
    }

    #[inline]
    fn run(turn: &mut Turn<K, T>, callbacks: &Callbacks<K, T>, gate: &Gate, cx: &ServiceContext) {
        let (Some(key), Some(processor)) = (&turn.key, &callbacks.processor) else { return };
        while let Some((task, cause)) = turn.tasks.pop_front() {
            let _span = gate.trace(key, cause);
            if let Err(error) = catch(|| processor(key, task)) {
                turn.failed += 1;
                match &callbacks.on_error {
                    Some(on_error) => try_guard(cx, "the error callback", || on_error(key, error)),
                    None => cx.fail(error.context("a task")),
                }
            }
            turn.finished.store(turn.finished.load(Relaxed) + 1, Release);
            if gate.needs_attention() {
                break;
            }
        }
    }

    #[inline]
    fn end(&mut self, turn: &mut Turn<K, T>, clock: &mut Clock) {
        let Some(key) = turn.key.take() else { return };
        turn.spent_keys.extend(mem::needs_drop::<K>().then_some(key));
        let finished = turn.finished.swap(0, Relaxed);
        if let Some(began) = turn.began {
            self.stats.handling.record((clock.now() - began) / finished.max(1) as u32);
        }
        self.book(finished, mem::take(&mut turn.failed));
        // The last turn of a burst takes the line's buffer with it.
        turn.tasks.shrink_to(KEEP_BYTES / size_of::<(T, Cause)>());
        let line = &mut self.keys[turn.slot];
        if turn.tasks.is_empty() && line.tasks.is_empty() {
            let (key, line) = self.keys.remove(turn.slot);
            turn.spent_keys.extend(mem::needs_drop::<K>().then_some(key));
            self.recycle(line.tasks);
            return;
        }
        line.older += turn.tasks.len();
        turn.tasks.drain(..).rev().for_each(|task| line.tasks.push_front(task));
        if line.older == 0 {
            (line.since, line.older) = (line.newer_since, line.tasks.len());
        }
        self.ready.push_back(turn.slot);
    }

    #[inline]
    fn tidy(turn: &mut Turn<K, T>, cx: &ServiceContext) {
        if turn.spent_keys.is_empty() && turn.doomed.is_empty() {
            return;
        }
        for (task, panic) in turn.doomed.drain(..) {
            cx.fail(panic.context("a key"));
            guard(cx, "a task's destructor", || drop(task));
        }
        drop_each(turn.spent_keys.drain(..))
            .for_each(|panic| cx.fail(panic.context("a destructor")));
        turn.spent_keys.shrink_to(KEEP_BYTES / size_of::<K>().max(1));
    }

    fn give_back(&mut self) {
        let keep = KEEP_BYTES / size_of::<(KeyHash, K, T, Cause)>();
        self.sorting.shrink_to(keep);
        self.intake.queue.lock().tasks.shrink_to(keep);
        self.ready.shrink_to(keep);
        self.spare.truncate(16);
    }

    #[inline]
    fn next_time(&self) -> Time {
        let has_work = !self.ready.is_empty() || self.intake.has_tasks.load(Acquire);
        if has_work { Time::ZERO } else { Time::NEVER }
    }

    fn drain(&mut self, _: &mut Clock) {}

    fn settle<R>(&self, decide: impl FnOnce(u64, bool) -> R) -> R {
        let queue = self.intake.queue.lock();
        decide(queue.accepted, queue.accepted > self.stats.finished)
    }

    fn take_leftovers(&mut self) -> Self::Leftovers {
        let ready = self.ready.drain(..).map(|slot| self.keys.remove(slot));
        let mut lines: Vec<_> = ready.map(|(key, line)| (key, line.tasks)).collect();
        let mut panics = Vec::new();
        for (slot, key) in stuck_keys(&self.keys, |line| !line.tasks.is_empty(), &mut panics) {
            lines.push((key, mem::take(&mut self.keys[slot].tasks)));
        }
        (lines, mem::take(&mut self.intake.queue.lock().tasks), panics)
    }

    fn hand_over(
        (lines, unsorted, panics): Self::Leftovers,
        callbacks: &Callbacks<K, T>,
        gate: &Gate,
    ) {
        let callback = callbacks.on_unfinished.as_deref();
        for (key, tasks) in lines {
            for (task, _) in tasks {
                let mut copy = None;
                give_up(gate, || copy = callback.map(|_| key.clone()));
                give_up(gate, || callback.zip(copy).map_or((), |(give, key)| give(key, task)));
            }
            give_up(gate, || drop(key));
        }
        hand_over(
            unsorted.into_iter().map(|(_, key, task, _)| (key, task)),
            panics,
            callback,
            gate,
        );
    }

    fn status(&self, clock: &mut Clock) -> EngineStatus {
        let mut status = EngineStatus::default();
        let queue = self.intake.queue.lock();
        status.totals = self.stats.clone();
        status.totals.accepted = queue.accepted;
        status.totals.finished +=
            self.unbooked.iter().map(|tally| tally.load(Acquire)).sum::<u64>();
        status.totals.pending = queue.accepted - status.totals.finished;
        let unsorted = (!queue.tasks.is_empty()).then_some(queue.since);
        drop(queue);
        let sorted = self.keys.iter().map(|(_, _, line)| line.since);
        status.totals.oldest = sorted.chain(unsorted).min().map(|at| clock.now() - at);
        status
    }
}
