//! Which key's tasks run next.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::{Acquire, Relaxed, Release};
use creel_core::sync::{AtomicBool, AtomicU64, BriefMutex, CachePadded, Mutex};
use creel_core::{Cause, InvalidSetting, Time, catch_panic};
use creel_engine::{Ages, EngineStatus, KeyHash, KeyTable, Plan, PlanContext, Stage, Worker};
use derive_where::derive_where;

use crate::context::{KeyState, TaskContext};
use crate::key::{Key, KeyName};

/// The most tasks that a key runs before it goes to the back of the line.
const TURN: usize = 64;
/// The size of each buffer that an idle engine keeps.
const KEEP_BYTES: usize = 256 << 10;

/// Submitters only append here, under a lock of their own. Workers sort a whole batch by key when
/// they have gone once round the keys, so the two sides seldom meet.
#[derive_where(Default)]
pub(super) struct Intake<K, T> {
    /// Taken after the pool's lock. No user code runs under it, but for a key's `Eq` in `key_state`.
    pub(super) queue: CachePadded<BriefMutex<IntakeQueue<K, T>>>,
    /// Changed under `queue`'s lock.
    pub(super) has_tasks: CachePadded<AtomicBool>,
    /// How many tasks have finished or been set aside.
    pub(super) ended: CachePadded<AtomicU64>,
}

#[derive_where(Default)]
pub(super) struct IntakeQueue<K, T> {
    pub(super) tasks: Vec<(KeyHash, K, T, RareCause)>,
    pub(super) accepted: u64,
    /// The last value read from `Intake::ended`.
    pub(super) ended: u64,
    /// When the first of `tasks` came.
    pub(super) since: Time,
}

type Processor<K, T> = Arc<dyn Fn(&K, T, &TaskContext<'_>) -> anyhow::Result<()> + Send + Sync>;
type OnError<K> = Arc<dyn Fn(&K, anyhow::Error) -> anyhow::Result<()> + Send + Sync>;
type Context<K, T> = PlanContext<(SharedKey<K>, T)>;

#[derive_where(Clone, Default)]
pub(super) struct Callbacks<K, T> {
    pub(super) processor: Option<Processor<K, T>>,
    pub(super) on_error: Option<OnError<K>>,
    pub(super) key_name: Option<KeyName<K>>,
}

/// The key of several unfinished tasks, which is cloned only for a callback, outside the lock.
pub(super) struct SharedKey<K>(Arc<Mutex<K>>);

impl<K: Clone> SharedKey<K> {
    pub(super) fn into_key(self) -> K {
        Arc::try_unwrap(self.0).map_or_else(|shared| shared.lock().clone(), Mutex::into_inner)
    }
}

/// Few tasks have a cause, so a task keeps one word for it.
pub(super) type RareCause = Option<Box<Cause>>;

type Tally = Arc<CachePadded<AtomicU64>>;
type Tasks<T> = VecDeque<(T, RareCause)>;

/// One key's tasks that are not in a worker's hands.
struct KeyQueue<T> {
    tasks: Tasks<T>,
    /// Of all the key's pending tasks.
    ages: Ages,
    is_running: bool,
}

#[derive_where(Default)]
pub(super) struct ExecutePlan<K, T> {
    pub(super) intake: Arc<Intake<K, T>>,
    /// The intake's other buffer.
    sorting: Vec<(KeyHash, K, T, RareCause)>,
    /// A key is here exactly while it is ready or running.
    keys: KeyTable<K, KeyQueue<T>>,
    ready: VecDeque<u32>,
    /// The turns that are left before the intake is looked at again.
    round: usize,
    spare: Vec<Tasks<T>>,
    /// What each worker has finished in a turn that has not ended.
    in_turns: Vec<Tally>,
}

#[derive_where(Default)]
pub(super) struct KeyTurn<K, T> {
    slot: u32,
    key: Option<K>,
    tasks: Tasks<T>,
    /// Shared with the plan, so that a turn that is stuck still shows what it has finished.
    finished: Tally,
    /// When the first of `tasks` came.
    since: Option<Time>,
    old_keys: Vec<K>,
}

impl<K: Key, T: Send + 'static> ExecutePlan<K, T> {
    /// Takes the intake's tasks, and returns when the first of them came.
    fn take_intake(&mut self, cx: &mut Context<K, T>) -> (Vec<(KeyHash, K, T, RareCause)>, Time) {
        let mut queue = self.intake.queue.lock();
        self.intake.has_tasks.store(false, Release);
        cx.count_accepted(queue.tasks.len() as u64);
        (mem::replace(&mut queue.tasks, mem::take(&mut self.sorting)), queue.since)
    }

    fn sort_intake(&mut self, turn: &mut KeyTurn<K, T>, cx: &mut Context<K, T>) {
        let (mut taken, since) = self.take_intake(cx);
        for (hash, key, task, cause) in taken.drain(..) {
            let slot = match catch_panic(|| self.keys.find(hash, |other| *other == key)) {
                Ok(Some(slot)) => {
                    turn.old_keys.extend(mem::needs_drop::<K>().then_some(key));
                    slot
                }
                Ok(None) => {
                    let tasks = self.spare.pop().unwrap_or_default();
                    let slot = self.keys.insert(
                        hash,
                        key,
                        KeyQueue { tasks, ages: Ages::default(), is_running: false },
                    );
                    self.ready.push_back(slot);
                    slot
                }
                Err(panic) => {
                    cx.later(|| Err(panic.context("a key")));
                    self.leave_unfinished(key, [(task, cause)].into(), cx);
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

    #[cold]
    fn leave_unfinished(&self, key: K, tasks: Tasks<T>, cx: &mut Context<K, T>) {
        let key = Arc::new(Mutex::new(key));
        tasks.into_iter().for_each(|(task, _)| cx.leave_unfinished((SharedKey(key.clone()), task)));
        self.intake.ended.store(cx.ended(), Release);
    }

    fn clone_key(&self, slot: u32, cx: &mut Context<K, T>) -> Option<K> {
        let key = catch_panic(|| self.keys.key(slot).clone());
        key.map_err(|panic| cx.later(|| Err(panic.context("a key")))).ok()
    }

    /// Whether a task of this key would start at once, on a worker that has nothing to do.
    pub(super) fn has_idle_worker_for(&self, hash: KeyHash, key: &K, cx: &Context<K, T>) -> bool {
        let has_idle_worker = self.keys.len() < cx.settings().workers + cx.stuck_workers();
        has_idle_worker
            && cx.stage() < Stage::Halted
            && !self.intake.has_tasks.load(Acquire)
            && self.keys.find(hash, |other| other == key).is_none()
    }

    /// The tasks in a worker's hands count as its running, not as pending.
    pub(super) fn key_state(&self, hash: KeyHash, is_key: impl Fn(&K) -> bool) -> Option<KeyState> {
        let slot = self.keys.find(hash, &is_key);
        let unsorted = self
            .intake
            .queue
            .lock()
            .tasks
            .iter()
            .filter(|(other, key, ..)| *other == hash && is_key(key))
            .count();
        let pending = unsorted + slot.map_or(0, |slot| self.keys[slot].tasks.len());
        let is_running = slot.is_some_and(|slot| self.keys[slot].is_running);
        (pending > 0 || is_running).then(|| KeyState { pending, is_running, ..KeyState::default() })
    }

    fn recycle(&mut self, tasks: Tasks<T>) {
        let is_small = tasks.capacity() <= 2 * TURN;
        if is_small && self.spare.len() * 2 * TURN * size_of::<(T, RareCause)>() < 16 * KEEP_BYTES {
            self.spare.push(tasks);
        }
    }
}

impl<K: Key, T: Send + 'static> Plan for ExecutePlan<K, T> {
    type Item = (SharedKey<K>, T);
    type Turn = KeyTurn<K, T>;
    type Callbacks = Callbacks<K, T>;

    fn check(&self, callbacks: &Callbacks<K, T>) -> Result<(), InvalidSetting> {
        InvalidSetting::unless(callbacks.processor.is_some(), "processor", "given")
    }

    #[inline]
    fn begin(&mut self, turn: &mut KeyTurn<K, T>, cx: &mut Context<K, T>) -> bool {
        let skip = cx.may_overtake();
        let round_is_over = self.round == 0 || self.ready.is_empty() || skip.is_some();
        if round_is_over && self.intake.has_tasks.load(Acquire) {
            self.sort_intake(turn, cx);
        }
        let place = skip.unwrap_or(0) % self.ready.len().max(1);
        let Some(slot) = self.ready.remove(place) else { return false };
        self.round = self.round.saturating_sub(1);
        (turn.slot, turn.key) = (slot, self.clone_key(slot, cx));
        if turn.key.is_none() {
            let (key, queue) = self.keys.remove(slot);
            self.leave_unfinished(key, queue.tasks, cx);
            return true;
        }
        let queue = &mut self.keys[slot];
        match if skip.is_some() || cx.settings().rate.is_some() { 1 } else { TURN } {
            most if queue.tasks.len() <= most => mem::swap(&mut queue.tasks, &mut turn.tasks),
            most => turn.tasks.extend(queue.tasks.drain(..most)),
        }
        if Arc::strong_count(&turn.finished) == 1 {
            self.in_turns.retain(|tally| Arc::strong_count(tally) > 1);
            self.in_turns.push(turn.finished.clone());
        }
        (turn.since, queue.is_running) = (queue.ages.oldest(), true);
        true
    }

    #[inline]
    fn run(turn: &mut KeyTurn<K, T>, callbacks: &Callbacks<K, T>, worker: &mut Worker<'_>) {
        let (Some(key), Some(processor)) = (&turn.key, &callbacks.processor) else { return };
        callbacks.key_name.iter().for_each(|name| worker.set_key_name(|| name(key)));
        let (cx, no_cause) = (worker.call_context(), Cause::default());
        while let Some((task, cause)) = turn.tasks.pop_front() {
            let _span = worker.trace(key, cause.as_deref().unwrap_or(&no_cause));
            if let Err(error) = worker.call(turn.since.take(), || processor(key, task, &cx)) {
                match &callbacks.on_error {
                    Some(on_error) => worker.guard("the error callback", || on_error(key, error)),
                    None => worker.guard("a task", || Err(error)),
                }
            }
            turn.finished.store(turn.finished.load(Relaxed) + 1, Release);
            if worker.should_yield() {
                break;
            }
        }
    }

    #[inline]
    fn end(&mut self, turn: &mut KeyTurn<K, T>, cx: &mut Context<K, T>) {
        let Some(key) = turn.key.take() else { return };
        turn.old_keys.extend(mem::needs_drop::<K>().then_some(key));
        let finished = turn.finished.swap(0, Relaxed);
        cx.count_finished(finished);
        self.intake.ended.store(cx.ended(), Release);
        // The last turn of a burst takes the key's buffer with it.
        turn.tasks.shrink_to(KEEP_BYTES / size_of::<(T, RareCause)>());
        let queue = &mut self.keys[turn.slot];
        if turn.tasks.is_empty() && queue.tasks.is_empty() {
            let (key, queue) = self.keys.remove(turn.slot);
            turn.old_keys.extend(mem::needs_drop::<K>().then_some(key));
            return self.recycle(queue.tasks);
        }
        queue.ages.remove(finished);
        queue.is_running = false;
        turn.tasks.drain(..).rev().for_each(|task| queue.tasks.push_front(task));
        self.ready.push_back(turn.slot);
    }

    #[inline]
    fn tidy(turn: &mut KeyTurn<K, T>, worker: &Worker<'_>) {
        turn.old_keys.drain(..).for_each(|key| worker.dispose(key));
        turn.old_keys.shrink_to(KEEP_BYTES / size_of::<K>().max(1));
    }

    #[inline]
    fn next_time(&self) -> Time {
        let has_ready = !self.ready.is_empty() || self.intake.has_tasks.load(Acquire);
        if has_ready { Time::ZERO } else { Time::NEVER }
    }

    fn has_work(&self, _: &Context<K, T>) -> bool {
        !self.keys.is_empty() || self.intake.has_tasks.load(Acquire)
    }

    fn lock_intake(&self) -> impl Sized {
        self.intake.queue.lock()
    }

    fn take_unfinished(&mut self, cx: &mut Context<K, T>) {
        while let Some(slot) = self.ready.pop_front() {
            let (key, queue) = self.keys.remove(slot);
            self.leave_unfinished(key, queue.tasks, cx);
        }
        let behind_run = self.keys.iter().filter(|(_, _, queue)| !queue.tasks.is_empty());
        for slot in behind_run.map(|(slot, ..)| slot).collect::<Vec<_>>() {
            if let Some(key) = self.clone_key(slot, cx) {
                let tasks = mem::take(&mut self.keys[slot].tasks);
                self.leave_unfinished(key, tasks, cx);
            }
        }
        for (_, key, task, cause) in self.take_intake(cx).0 {
            self.leave_unfinished(key, [(task, cause)].into(), cx);
        }
    }

    fn complete_status(&self, EngineStatus { totals, .. }: &mut EngineStatus, now: Time) {
        let queue = self.intake.queue.lock();
        totals.accepted = queue.accepted;
        totals.finished += self.in_turns.iter().map(|tally| tally.load(Acquire)).sum::<u64>();
        totals.pending = queue.accepted - totals.finished - totals.reported;
        totals.oldest = (!queue.tasks.is_empty()).then(|| now - queue.since);
    }

    fn scan_for_status(
        &self,
        EngineStatus { totals, .. }: &mut EngineStatus,
        now: Time,
        first: u32,
    ) -> Option<u32> {
        self.keys.visit_some(first, 1024, |_, _, queue| {
            totals.oldest = totals.oldest.max(queue.ages.oldest().map(|since| now - since));
        })
    }

    fn shrink(&mut self) {
        let keep = KEEP_BYTES / size_of::<(KeyHash, K, T, RareCause)>();
        self.sorting.shrink_to(keep);
        self.intake.queue.lock().tasks.shrink_to(keep);
        self.ready.shrink_to(keep);
        self.spare.truncate(16);
    }
}
