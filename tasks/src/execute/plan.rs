//! Which key's tasks run next.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::{Acquire, Relaxed, Release};
use creel_core::sync::{AtomicBool, AtomicU64, CachePadded, Mutex};
use creel_core::{Cause, Time, catch, contain, drop_apart, erase};
use creel_engine::{
    Ages, Clock, EngineStatus, KeyHash, KeyTable, OTHER_CALL, Parts, Plan, Stage, Stats, Times,
    Worker,
};

use crate::key::{Key, KeyName, with_key_name};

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
    /// How many tasks have finished or been set aside.
    pub(super) ended: CachePadded<AtomicU64>,
}

pub(super) struct IntakeQueue<K, T> {
    pub(super) tasks: Vec<(KeyHash, K, T, Cause)>,
    pub(super) accepted: u64,
    /// The last value read from `Intake::ended`.
    pub(super) ended: u64,
    /// When the first of `tasks` came.
    pub(super) since: Time,
}

type Processor<K, T> = Arc<dyn Fn(&K, T) -> anyhow::Result<()> + Send + Sync>;
type OnError<K> = Arc<dyn Fn(&K, anyhow::Error) -> anyhow::Result<()> + Send + Sync>;
type OnUnfinished<K, T> = Arc<dyn Fn(K, T) -> anyhow::Result<()> + Send + Sync>;

pub(super) struct Callbacks<K, T> {
    pub(super) processor: Option<Processor<K, T>>,
    pub(super) on_error: Option<OnError<K>>,
    pub(super) on_unfinished: Option<OnUnfinished<K, T>>,
    pub(super) key_name: Option<KeyName<K>>,
}

impl<K, T> Clone for Callbacks<K, T> {
    fn clone(&self) -> Self {
        let (processor, on_error) = (self.processor.clone(), self.on_error.clone());
        let (on_unfinished, key_name) = (self.on_unfinished.clone(), self.key_name.clone());
        Self { processor, on_error, on_unfinished, key_name }
    }
}

impl<K, T> Drop for Callbacks<K, T> {
    fn drop(&mut self) {
        let Self { processor, on_error, on_unfinished, key_name } = self;
        drop_apart([
            erase(processor.take()),
            erase(on_error.take()),
            erase(on_unfinished.take()),
            erase(key_name.take()),
        ]);
    }
}

type Tally = Arc<CachePadded<AtomicU64>>;
type Tasks<T> = VecDeque<(T, Cause)>;

/// One key's tasks that are not in a worker's hands.
struct KeyQueue<T> {
    tasks: Tasks<T>,
    /// Of all the key's pending tasks.
    ages: Ages,
}

pub(super) struct ExecutePlan<K, T> {
    pub(super) intake: Arc<Intake<K, T>>,
    /// The intake's other buffer.
    sorting: Vec<(KeyHash, K, T, Cause)>,
    /// A key is here exactly while it is ready or running.
    keys: KeyTable<K, KeyQueue<T>>,
    ready: VecDeque<u32>,
    /// The turns that are left before the intake is looked at again.
    round: usize,
    spare: Vec<Tasks<T>>,
    /// What each worker has finished in a turn that has not ended.
    in_turns: Vec<Tally>,
    /// Tasks that will not run, until they are handed over.
    unfinished: Vec<(K, Tasks<T>)>,
    stats: Stats,
}

pub(super) struct KeyTurn<K, T> {
    slot: u32,
    key: Option<K>,
    tasks: Tasks<T>,
    /// Shared with the plan, so that a turn that is stuck still shows what it has finished.
    finished: Tally,
    failed: u64,
    /// When the first of `tasks` came.
    since: Option<Time>,
    times: Times,
    old_keys: Vec<K>,
    /// Of keys that could not be compared or cloned.
    panics: Vec<anyhow::Error>,
}

impl<K, T> Default for KeyTurn<K, T> {
    fn default() -> Self {
        let (slot, key, tasks, finished, failed, since, times, old_keys, panics) =
            Default::default();
        Self { slot, key, tasks, finished, failed, since, times, old_keys, panics }
    }
}

impl<K: Key, T> ExecutePlan<K, T> {
    pub(super) fn new() -> Self {
        let queue = IntakeQueue { tasks: Vec::new(), accepted: 0, ended: 0, since: Time::ZERO };
        let (has_tasks, ended) = Default::default();
        Self {
            intake: Arc::new(Intake { queue: Mutex::new(queue).into(), has_tasks, ended }),
            sorting: Vec::new(),
            keys: KeyTable::default(),
            ready: VecDeque::new(),
            round: 0,
            spare: Vec::new(),
            in_turns: Vec::new(),
            unfinished: Vec::new(),
            stats: Stats::default(),
        }
    }

    /// Takes the intake's tasks, and returns when the first of them came.
    fn take_intake(&mut self) -> (Vec<(KeyHash, K, T, Cause)>, Time) {
        let mut queue = self.intake.queue.lock();
        self.intake.has_tasks.store(false, Release);
        (mem::replace(&mut queue.tasks, mem::take(&mut self.sorting)), queue.since)
    }

    fn sort_intake(&mut self, turn: &mut KeyTurn<K, T>) {
        let (mut taken, since) = self.take_intake();
        for (hash, key, task, cause) in taken.drain(..) {
            let slot = match contain(|| self.keys.find(hash, |other| *other == key)) {
                Ok(Some(slot)) => {
                    turn.old_keys.extend(mem::needs_drop::<K>().then_some(key));
                    slot
                }
                Ok(None) => {
                    let tasks = self.spare.pop().unwrap_or_default();
                    let slot =
                        self.keys.insert(hash, key, KeyQueue { tasks, ages: Ages::default() });
                    self.ready.push_back(slot);
                    slot
                }
                Err(panic) => {
                    turn.panics.push(panic);
                    self.set_aside(key, [(task, cause)].into());
                    continue;
                }
            };
            let queue = &mut self.keys[slot];
            queue.tasks.push_back((task, cause));
            queue.ages.add(since, 1);
        }
        self.sorting = taken;
        self.round = self.ready.len();
    }

    /// Counts tasks as unfinished, and keeps them for the hand-over.
    #[cold]
    fn set_aside(&mut self, key: K, tasks: Tasks<T>) {
        self.stats.reported += tasks.len() as u64;
        self.unfinished.push((key, tasks));
        self.publish_ended();
    }

    fn publish_ended(&self) {
        self.intake.ended.store(self.stats.finished + self.stats.reported, Release);
    }

    fn recycle(&mut self, tasks: Tasks<T>) {
        let is_small = tasks.capacity() <= 2 * TURN;
        if is_small && self.spare.len() * 2 * TURN * size_of::<(T, Cause)>() < 16 * KEEP_BYTES {
            self.spare.push(tasks);
        }
    }
}

impl<K: Key, T: Send + 'static> Plan for ExecutePlan<K, T> {
    type Turn = KeyTurn<K, T>;
    type Callbacks = Callbacks<K, T>;
    /// The tasks, and the panics of keys.
    type Unfinished = (Vec<(K, Tasks<T>)>, Vec<anyhow::Error>);

    #[inline]
    fn begin(
        &mut self,
        turn: &mut KeyTurn<K, T>,
        _: &mut Clock,
        skip: Option<usize>,
    ) -> Option<u64> {
        let round_is_over = self.round == 0 || self.ready.is_empty() || skip.is_some();
        let sorts = round_is_over && self.intake.has_tasks.load(Acquire);
        if sorts {
            self.sort_intake(turn);
        }
        let place = skip.unwrap_or(0) % self.ready.len().max(1);
        let Some(slot) = self.ready.remove(place) else {
            // A turn without a key, to drop what sorting has left outside the lock.
            return sorts.then_some(OTHER_CALL);
        };
        self.round = self.round.saturating_sub(1);
        match contain(|| self.keys.key(slot).clone()) {
            Ok(key) => (turn.slot, turn.key) = (slot, Some(key)),
            Err(panic) => {
                turn.panics.push(panic);
                let (key, queue) = self.keys.remove(slot);
                self.set_aside(key, queue.tasks);
                return Some(OTHER_CALL);
            }
        }
        let queue = &mut self.keys[slot];
        match skip.map_or(TURN, |_| 1) {
            most if queue.tasks.len() <= most => mem::swap(&mut queue.tasks, &mut turn.tasks),
            most => turn.tasks.extend(queue.tasks.drain(..most)),
        }
        if Arc::strong_count(&turn.finished) == 1 {
            self.in_turns.retain(|tally| Arc::strong_count(tally) > 1);
            self.in_turns.push(turn.finished.clone());
        }
        turn.since = queue.ages.oldest();
        Some(1)
    }

    #[inline]
    fn run(turn: &mut KeyTurn<K, T>, callbacks: &Callbacks<K, T>, worker: &mut Worker<'_>) {
        let (Some(key), Some(processor)) = (&turn.key, &callbacks.processor) else { return };
        let Parts { identity, life, .. } = worker.parts();
        with_key_name(worker, &callbacks.key_name, key, |worker| {
            while let Some((task, cause)) = turn.tasks.pop_front() {
                let _span = identity.trace(key, cause);
                let outcome = worker
                    .time(turn.since.take(), &mut turn.times, || catch(|| processor(key, task)));
                if let Err(error) = outcome {
                    turn.failed += 1;
                    match &callbacks.on_error {
                        Some(on_error) => {
                            identity.guard("the error callback", || on_error(key, error))
                        }
                        None => identity.fail(error.context("a task")),
                    }
                }
                turn.finished.store(turn.finished.load(Relaxed) + 1, Release);
                if life.needs_attention() {
                    break;
                }
            }
        });
    }

    #[inline]
    fn end(&mut self, turn: &mut KeyTurn<K, T>, _: &mut Clock) {
        let Some(key) = turn.key.take() else { return };
        turn.old_keys.extend(mem::needs_drop::<K>().then_some(key));
        let finished = turn.finished.swap(0, Relaxed);
        mem::take(&mut turn.times).add_to(&mut self.stats);
        self.stats.finished += finished;
        self.stats.failed += mem::take(&mut turn.failed);
        self.publish_ended();
        // The last turn of a burst takes the key's buffer with it.
        turn.tasks.shrink_to(KEEP_BYTES / size_of::<(T, Cause)>());
        let queue = &mut self.keys[turn.slot];
        if turn.tasks.is_empty() && queue.tasks.is_empty() {
            let (key, queue) = self.keys.remove(turn.slot);
            turn.old_keys.extend(mem::needs_drop::<K>().then_some(key));
            return self.recycle(queue.tasks);
        }
        queue.ages.remove(finished);
        turn.tasks.drain(..).rev().for_each(|task| queue.tasks.push_front(task));
        self.ready.push_back(turn.slot);
    }

    #[inline]
    fn tidy(turn: &mut KeyTurn<K, T>, Parts { identity, .. }: &Parts) {
        if turn.old_keys.is_empty() && turn.panics.is_empty() {
            return;
        }
        turn.panics.drain(..).for_each(|panic| identity.fail(panic.context("a key")));
        turn.old_keys.drain(..).for_each(|key| identity.dispose(key));
        turn.old_keys.shrink_to(KEEP_BYTES / size_of::<K>().max(1));
    }

    #[inline]
    fn next_time(&self) -> Time {
        let has_ready = !self.ready.is_empty() || self.intake.has_tasks.load(Acquire);
        if has_ready { Time::ZERO } else { Time::NEVER }
    }

    fn has_work(&self) -> bool {
        !self.keys.is_empty() || self.intake.has_tasks.load(Acquire)
    }

    fn lock_intake(&self) -> impl Sized {
        self.intake.queue.lock()
    }

    fn take_unfinished(&mut self, force: bool, clock: &mut Clock) -> Self::Unfinished {
        let mut panics = Vec::new();
        let is_running = self.keys.len() > self.ready.len();
        if clock.stage() >= Stage::Halted && (force || !is_running) {
            while let Some(slot) = self.ready.pop_front() {
                let (key, queue) = self.keys.remove(slot);
                self.set_aside(key, queue.tasks);
            }
            let behind_run = self.keys.iter().filter(|(_, _, queue)| !queue.tasks.is_empty());
            for slot in behind_run.map(|(slot, ..)| slot).collect::<Vec<_>>() {
                match contain(|| self.keys.key(slot).clone()) {
                    Ok(key) => {
                        let tasks = mem::take(&mut self.keys[slot].tasks);
                        self.set_aside(key, tasks);
                    }
                    Err(panic) => panics.push(panic),
                }
            }
            for (_, key, task, cause) in self.take_intake().0 {
                self.set_aside(key, [(task, cause)].into());
            }
        }
        (mem::take(&mut self.unfinished), panics)
    }

    fn hand_over(
        (queues, panics): Self::Unfinished,
        callbacks: Option<&Callbacks<K, T>>,
        Parts { identity, handover, .. }: &Parts,
    ) {
        let callback = callbacks.and_then(|callbacks| callbacks.on_unfinished.as_ref());
        for (key, mut tasks) in queues {
            let mut key = Some(key);
            while let Some((task, _)) = tasks.pop_front() {
                // The last task takes the key itself, which works for a key whose `Clone` panics too.
                let own_key = callback.and_then(|callback| {
                    let copy = contain(|| if tasks.is_empty() { key.take() } else { key.clone() });
                    Some((
                        callback,
                        copy.map_err(|panic| identity.fail(panic.context("a key"))).ok()??,
                    ))
                });
                handover.give(task, own_key.map(|(callback, key)| |task| callback(key, task)));
            }
            identity.dispose(key);
        }
        panics.into_iter().for_each(|panic| identity.fail(panic.context("a key")));
    }

    fn status(&self, now: Time) -> EngineStatus {
        let mut status = EngineStatus::default();
        let (queue, totals) = (self.intake.queue.lock(), &mut status.totals);
        *totals = self.stats.clone();
        totals.accepted = queue.accepted;
        totals.finished += self.in_turns.iter().map(|tally| tally.load(Acquire)).sum::<u64>();
        totals.pending = queue.accepted - totals.finished - totals.reported;
        let unsorted = (!queue.tasks.is_empty()).then_some(queue.since);
        drop(queue);
        let sorted = self.keys.iter().filter_map(|(_, _, queue)| queue.ages.oldest());
        totals.oldest = sorted.chain(unsorted).min().map(|since| now - since);
        status
    }

    fn shrink(&mut self) {
        let keep = KEEP_BYTES / size_of::<(KeyHash, K, T, Cause)>();
        self.sorting.shrink_to(keep);
        self.intake.queue.lock().tasks.shrink_to(keep);
        self.ready.shrink_to(keep);
        self.spare.truncate(16);
    }
}
