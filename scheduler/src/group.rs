//! Groups: their limits, their queues, and whose turn it is.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use creel_core::{DeadlineKey, DeadlineQueue, InvalidSetting, Limiter, Rate, Time};
use creel_engine::{KeyHasher, KeyTable, Stats};
use smol_str::SmolStr;

use crate::mode::Mode;
use crate::small_set::SmallSet;

const MAX_WEIGHT: u32 = 10_000;
/// The virtual time between two starts of a group of weight 1.
const STRIDE: Duration = Duration::from_nanos(720_720);

/// How much of a scheduler one group may use.
///
/// With the `serde` feature it is read from fields of the same names. What is left out has the default,
/// and limits that make no sense are refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupLimits {
    /// The most jobs that run at once. By default only the workers limit that. With 1, a job that waits
    /// for a retry keeps later ones waiting too.
    pub max_running: usize,
    /// The most jobs that wait to start, before submitters wait. The default is 65,536.
    pub max_queued: usize,
    /// Groups with jobs to start get starts in proportion to this: 1, the default, to 10,000.
    pub weight: u32,
    /// How often an attempt may start. By default there is no limit.
    pub rate: Option<Rate>,
}

impl Default for GroupLimits {
    fn default() -> Self {
        Self { max_running: usize::MAX, max_queued: 1 << 16, weight: 1, rate: None }
    }
}

impl GroupLimits {
    /// Sets [`max_running`](#structfield.max_running), which must be at least 1.
    #[must_use]
    pub fn max_running(self, max_running: usize) -> Self {
        Self { max_running, ..self }
    }

    /// Sets [`max_queued`](#structfield.max_queued), which must be at least 1.
    #[must_use]
    pub fn max_queued(self, max_queued: usize) -> Self {
        Self { max_queued, ..self }
    }

    /// Sets [`weight`](#structfield.weight).
    #[must_use]
    pub fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// Sets [`rate`](#structfield.rate). Jobs that wait for their turn hold no worker.
    #[must_use]
    pub fn rate(self, rate: Rate) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// These limits, unless one makes no sense.
    pub fn check(self) -> Result<Self, InvalidSetting> {
        Limiter::check(self.rate)?;
        InvalidSetting::unless(self.max_running > 0, "max_running", "at least 1")?;
        InvalidSetting::unless(self.max_queued > 0, "max_queued", "at least 1")?;
        let has_weight = (1..=MAX_WEIGHT).contains(&self.weight);
        InvalidSetting::unless(has_weight, "weight", "from 1 to 10,000")?;
        Ok(self)
    }
}

#[cfg(feature = "serde")]
#[derive(serde::Deserialize)]
#[serde(remote = "GroupLimits", default = "GroupLimits::default", deny_unknown_fields)]
struct GroupLimitsFields {
    max_running: usize,
    max_queued: usize,
    weight: u32,
    rate: Option<Rate>,
}

#[cfg(feature = "serde")]
creel_core::deserialize_checked!(GroupLimits, GroupLimitsFields);

/// A snapshot of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// Its limits.
    pub limits: GroupLimits,
    /// Whether it is paused.
    pub paused: bool,
    /// Jobs that wait to start, for the first time or again.
    pub queued: usize,
    /// Slots that are held, also by attempts that are cancelled and have not returned.
    pub running: usize,
    /// Its counters, since it last appeared.
    pub stats: Stats,
}

/// What a group's listener hears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupChange {
    /// The group has appeared.
    Created,
    /// It has been destroyed, or forgotten for being idle.
    Removed,
}

/// A job's place in its group.
pub(crate) type Rank = (Reverse<i32>, u64);

#[derive(Clone, Copy, Default)]
enum Standing {
    #[default]
    None,
    /// It may start a job, and has this place among those that may.
    Ready(DeadlineKey),
    /// It may start a job once its rate allows, and has this place among those that wait for that.
    Throttled(DeadlineKey),
    /// It has no jobs, and has this place among those that may be forgotten.
    Idle(DeadlineKey),
}

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) limits: GroupLimits,
    /// The jobs that could start.
    pub(crate) queue: SmallSet<Rank>,
    /// The numbers of all its other jobs: running, backing off or paused.
    pub(crate) others: SmallSet<u64>,
    pub(crate) running: usize,
    pub(crate) backing_off: usize,
    limiter: Limiter,
    pub(crate) paused: bool,
    /// Its limits were set on it, so it is not forgotten.
    pub(crate) pinned: bool,
    /// It has been destroyed, and goes once its last attempt has returned.
    pub(crate) destroyed: bool,
    pub(crate) stats: Stats,
    standing: Standing,
}

impl Group {
    pub(crate) fn is_full(&self) -> bool {
        self.queued() >= self.limits.max_queued
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len() + self.others.len() - self.running
    }
}

#[derive(Default)]
pub(crate) struct Groups {
    pub(crate) mode: Mode,
    pub(crate) table: KeyTable<SmolStr, Group>,
    /// By virtual time, which advances with each start: a group rejoins one stride after the last
    /// start, so it neither saves turns up nor can be put off for ever.
    ready: DeadlineQueue<u32>,
    virtual_now: Time,
    /// By the time of their next start.
    pub(crate) throttled: DeadlineQueue<u32>,
    hasher: KeyHasher,
    /// The longest idle first.
    idle: DeadlineQueue<u32>,
    pub(crate) keep_idle: usize,
    /// The limiters of forgotten groups, which would otherwise come back with a whole burst.
    forgotten: BTreeMap<SmolStr, Limiter>,
    forgotten_after_pruning: usize,
    /// When a group with a rate last started a job.
    last_rated_start: Time,
    ever_opened: u64,
    /// Changes for the listener, if there is one.
    pub(crate) changes: Option<Vec<(SmolStr, GroupChange)>>,
}

impl Groups {
    /// The name of the group that `name` stands for.
    pub(crate) fn name_for<'a>(&self, name: &'a str) -> &'a str {
        if self.mode == Mode::Fifo { "FIFO" } else { name }
    }

    pub(crate) fn find(&self, name: &str) -> Option<u32> {
        let name = self.name_for(name);
        self.table.find(self.hasher.hash(name), |other| other == name)
    }

    /// The group, made with these limits if it is new or has been destroyed. `found` is the answer of [`find`](Self::find).
    pub(crate) fn open(&mut self, name: &str, found: Option<u32>, limits: GroupLimits) -> u32 {
        if let Some(slot) = found {
            let group = &mut self.table[slot];
            if std::mem::take(&mut group.destroyed) {
                group.limits = limits;
            }
            return slot;
        }
        let name = SmolStr::from(self.name_for(name));
        self.changes.iter_mut().for_each(|all| all.push((name.clone(), GroupChange::Created)));
        let limiter = self.forgotten.remove(&name).unwrap_or_default();
        let mut group = Group { limits, limiter, ..Group::default() };
        self.ever_opened += 1;
        group.stats.generation = self.ever_opened;
        self.table.insert(self.hasher.hash(&*name), name, group)
    }

    /// Puts a group in the line that it belongs in after a change. That may remove it, or another.
    #[inline]
    pub(crate) fn place(&mut self, slot: u32) {
        self.place_at(slot, Time::ZERO);
    }

    /// Makes the groups ready whose rate allows a start.
    #[inline]
    pub(crate) fn end_throttles(&mut self, mut has_come: impl FnMut(Time) -> bool) {
        while let Some((place, &slot)) =
            self.throttled.first().filter(|(place, _)| has_come(place.time()))
        {
            self.place_at(slot, place.time());
        }
    }

    /// The clock has reached `time`.
    fn place_at(&mut self, slot: u32, time: Time) {
        let group = &mut self.table[slot];
        let keeps_order = group.limits.max_running == 1 && group.backing_off > 0;
        let is_ready = !group.paused
            && !group.queue.is_empty()
            && group.running < group.limits.max_running
            && !keeps_order;
        let is_idle =
            group.queue.is_empty() && group.others.is_empty() && !group.paused && !group.pinned;
        match group.standing {
            Standing::Ready(_) if is_ready => return,
            Standing::Ready(place) => _ = self.ready.remove(place),
            Standing::Throttled(place) => _ = self.throttled.remove(place),
            Standing::Idle(place) => _ = self.idle.remove(place),
            Standing::None => {}
        }
        group.standing = Standing::None;
        let next_start = group.limiter.next_time(group.limits.rate);
        if is_ready && next_start > time {
            group.standing = Standing::Throttled(self.throttled.insert(next_start, slot));
        } else if is_ready {
            let turn = self.virtual_now + STRIDE / group.limits.weight;
            group.standing = Standing::Ready(self.ready.insert(turn, slot));
        } else if is_idle && group.destroyed {
            self.remove(slot);
        } else if is_idle {
            group.standing = Standing::Idle(self.idle.insert(Time::ZERO, slot));
            if self.idle.len() > self.keep_idle
                && let Some((_, oldest)) = self.idle.pop_due(Time::NEVER)
            {
                self.forget(oldest);
            }
        }
    }

    fn forget(&mut self, slot: u32) {
        let (limiter, now) = (self.table[slot].limiter, self.last_rated_start);
        if limiter.is_in_use(now) {
            self.forgotten.insert(self.table.key(slot).clone(), limiter);
        }
        if self.forgotten.len() > 2 * self.forgotten_after_pruning {
            self.forgotten.retain(|_, limiter| limiter.is_in_use(now));
            self.forgotten_after_pruning = self.forgotten.len();
        }
        self.remove(slot);
    }

    fn remove(&mut self, slot: u32) {
        let (name, _) = self.table.remove(slot);
        self.changes.iter_mut().for_each(|all| all.push((name.clone(), GroupChange::Removed)));
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes the job whose turn it is out of its queue, and gives it a slot. Up to `skip` groups
    /// are passed over, and keep their places.
    pub(crate) fn start_next(&mut self, skip: usize, now: impl FnOnce() -> Time) -> Option<u64> {
        let (place, slot) = self.ready.remove_nth(skip.min(self.ready.len().checked_sub(1)?))?;
        self.virtual_now = self.virtual_now.max(place.time().min(self.ready.next_time()));
        let group = &mut self.table[slot];
        group.standing = Standing::None;
        let (_, number) = group.queue.pop_first()?;
        group.others.insert(number);
        group.running += 1;
        if let Some(rate) = group.limits.rate {
            self.last_rated_start = now();
            group.limiter.start(rate, self.last_rated_start);
        }
        self.place(slot);
        Some(number)
    }

    pub(crate) fn info(&self, slot: u32) -> GroupInfo {
        let group = &self.table[slot];
        GroupInfo {
            name: self.table.key(slot).to_string(),
            limits: group.limits,
            paused: group.paused,
            queued: group.queued(),
            running: group.running,
            stats: group.stats.clone(),
        }
    }
}
