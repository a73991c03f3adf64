use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use creel_core::{Time, dispose};
use derive_where::derive_where;

use crate::life::{Life, Stage};
use crate::settings::Settings;
use crate::silence::Moment;
use crate::stats::Stats;

/// Of work that comes thick and fast, one item in this many gets an exact time.
const STAMP_EVERY: u64 = 32;
/// Work that comes this long after the last exact time gets one too.
const PAUSE: Duration = Duration::from_millis(1);

/// The number of a call that its plan has given none.
const UNNUMBERED: u64 = u64::MAX / 2;

pub(super) type Later = Box<dyn FnOnce() -> anyhow::Result<()> + Send>;

/// What a [`Plan`](crate::Plan) has under the engine's lock: the engine's time, its counters, and
/// the way out for unfinished items.
///
/// Time is counted from the engine's start, and is zero before that. Reading the clock costs as
/// much as a small task, so there are cheaper forms than [`now`](Self::now).
#[derive_where(Debug)]
pub struct PlanContext<Item> {
    life: Arc<Life>,
    latest: Time,
    /// The clock has been read since the last sample.
    pub(super) is_fresh: bool,
    items: u64,
    pause_from: Time,
    pub(super) stats: Stats,
    pub(super) call: u64,
    /// What the engine is configured with.
    pub(super) settings: Settings,
    /// The workers that are stuck past a timeout.
    pub(super) stuck: Vec<usize>,
    pub(super) may_overtake: Option<usize>,
    pub(super) is_room_wanted: bool,
    #[derive_where(skip)]
    pub(super) unfinished: Vec<Item>,
    #[derive_where(skip)]
    pub(super) later: Vec<Later>,
}

impl<Item> PlanContext<Item> {
    pub(super) fn new(life: Arc<Life>) -> Self {
        Self {
            life,
            latest: Time::ZERO,
            is_fresh: false,
            items: 0,
            pause_from: Time::ZERO,
            stats: Stats::default(),
            call: UNNUMBERED,
            settings: Settings::new(0, 0),
            stuck: Vec::new(),
            may_overtake: None,
            is_room_wanted: false,
            unfinished: Vec::new(),
            later: Vec::new(),
        }
    }

    /// So many items have been taken in. [`submit`](crate::EngineHandle::submit) counts its own.
    #[inline]
    pub fn count_accepted(&mut self, items: u64) {
        self.stats.accepted += items;
    }

    /// So many items have run, well or not.
    #[inline]
    pub fn count_finished(&mut self, items: u64) {
        self.stats.finished += items;
    }

    /// So many accepted items have become part of others.
    #[inline]
    pub fn count_merged(&mut self, items: u64) {
        self.stats.merged += items;
    }

    /// So many accepted items have been cancelled.
    #[inline]
    pub fn count_cancelled(&mut self, items: u64) {
        self.stats.cancelled += items;
    }

    /// Counts an accepted item as unfinished. It goes to `on_unfinished` before `stop` returns.
    pub fn leave_unfinished(&mut self, item: Item) {
        self.stats.reported += 1;
        self.unfinished.push(item);
    }

    /// How many accepted items wait or are running.
    #[inline]
    pub fn pending(&self) -> u64 {
        self.stats.accepted.saturating_sub(self.ended())
    }

    /// How many accepted items are no longer pending.
    #[inline]
    pub fn ended(&self) -> u64 {
        let Stats { finished, merged, cancelled, reported, .. } = self.stats;
        finished + merged + cancelled + reported
    }

    /// How many unfinished items have yet to be handed over. Until then they take up room.
    #[inline]
    pub fn awaiting_hand_over(&self) -> usize {
        self.unfinished.len()
    }

    pub(super) fn depth(&self) -> usize {
        self.pending() as usize + self.awaiting_hand_over()
    }

    /// Runs user code as soon as the lock is released. Its error or panic fails the service.
    pub fn later(&mut self, code: impl FnOnce() -> anyhow::Result<()> + Send + 'static) {
        self.later.push(Box::new(code));
    }

    /// Drops a user's value as soon as the lock is released.
    pub fn drop_later(&mut self, value: impl Send + 'static) {
        self.later(|| dispose(value).context("a destructor"));
    }

    /// In [`begin`](crate::Plan::begin): gives the turn a number other than 0, for
    /// [`describe`](crate::Plan::describe).
    #[inline]
    pub fn set_call(&mut self, call: u64) {
        self.call = call;
    }

    /// In a simulation's [`begin`](crate::Plan::begin): how many keys may be passed over, as other
    /// workers could be holding them. The seed picks this number. On real threads it is `None`.
    #[inline]
    pub fn may_overtake(&self) -> Option<usize> {
        self.may_overtake
    }

    /// In [`take_unfinished`](crate::Plan::take_unfinished): whether a thread waits for the engine,
    /// so that entries which are no work should give up their room too.
    pub fn is_room_wanted(&self) -> bool {
        self.is_room_wanted
    }

    /// Reads the clock.
    #[inline]
    pub fn now(&mut self) -> Time {
        (self.latest, self.is_fresh) = (self.life.now(), true);
        self.latest
    }

    /// Reads the clock, for deadlines of [`Silence`](crate::Silence).
    #[inline]
    pub fn moment(&self) -> Moment {
        self.life.moment()
    }

    /// A random number from 0 to 1, which a simulation's seed fixes.
    pub fn random(&self) -> f64 {
        self.life.identity.runtime().map_or(0.0, |runtime| runtime.random())
    }

    /// The engine's settings.
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// How many workers are stuck past a timeout. Others have taken their places.
    #[inline]
    pub fn stuck_workers(&self) -> usize {
        self.stuck.len()
    }

    /// The last reading, however old.
    #[inline]
    pub fn latest(&self) -> Time {
        self.latest
    }

    /// A reading that is no older than the period of samples. A simulation takes no samples.
    #[inline]
    pub fn recent(&mut self) -> Time {
        let Some(runtime) = self.life.identity.runtime() else { return self.latest };
        if self.is_fresh && runtime.is_busy() && runtime.simulator().is_none() {
            return self.latest;
        }
        // Only a sample clears `is_fresh`, and an engine whose work cannot start gets no samples.
        runtime.note_busy();
        self.now()
    }

    /// Reads the clock if the next item is one of those whose wait is timed.
    #[inline]
    pub fn now_if_sampled(&mut self) -> Option<Time> {
        self.items += 1;
        let after_pause = !self.is_fresh || self.latest >= self.pause_from;
        (after_pause || self.items.is_multiple_of(STAMP_EVERY)).then(|| {
            self.pause_from = self.now() + PAUSE;
            self.latest
        })
    }

    /// Whether `time` has come.
    #[inline]
    pub fn has_reached(&mut self, time: Time) -> bool {
        time <= self.latest || (time != Time::NEVER && time <= self.now())
    }

    /// The engine's path.
    pub fn path(&self) -> &str {
        self.life.identity.path()
    }

    /// Whether the engine's service has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.life.is_stopping()
    }

    /// How far the engine's stop has come.
    #[inline]
    pub fn stage(&self) -> Stage {
        self.life.stage()
    }
}
