use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use creel_core::Time;

/// The counters and sampled times of an engine, an event type or a group.
///
/// `accepted` is the sum of `finished`, `merged`, `cancelled`, `pending` and `reported`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Items taken in.
    pub accepted: u64,
    /// Items that have run, well or not.
    pub finished: u64,
    /// Items that became part of another.
    pub merged: u64,
    /// Items that were cancelled, and the timers that were not due at a stop.
    pub cancelled: u64,
    /// Items that wait or are running: the depth.
    pub pending: u64,
    /// Items that are unfinished: accepted, and not run.
    pub reported: u64,
    /// Calls of user code that returned an error or panicked.
    pub failed: u64,
    /// Submissions that were refused.
    pub refused: u64,
    /// About how long the oldest item that is due has been pending.
    pub oldest: Option<Duration>,
    /// From being due to being run.
    pub waiting: Timing,
    /// From the start of a run to its end.
    pub handling: Timing,
    /// Tells an engine or a group from an earlier one with the same name, whose counters it does not
    /// continue.
    pub generation: u64,
}

impl Stats {
    /// Adds `part`'s counters and times to these.
    pub fn absorb(&mut self, part: &Stats) {
        self.accepted += part.accepted;
        self.finished += part.finished;
        self.merged += part.merged;
        self.cancelled += part.cancelled;
        self.pending += part.pending;
        self.reported += part.reported;
        self.failed += part.failed;
        self.refused += part.refused;
        self.oldest = self.oldest.max(part.oldest);
        self.waiting.absorb(part.waiting);
        self.handling.absorb(part.handling);
    }
}

/// The times of some calls, on their way into [`Stats`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// From being due to being run.
    pub waiting: Timing,
    /// From the start of a run to its end.
    pub handling: Timing,
}

impl Times {
    /// Records a call, and its wait if it is known when the work was `due` and when the call `began`.
    pub fn record(&mut self, due: Option<Time>, began: Option<Time>, took: Duration) {
        self.handling.record(took);
        due.zip(began).inspect(|&(due, began)| self.waiting.record(began - due));
    }

    /// Adds these times to `stats`.
    #[inline]
    pub fn add_to(&self, stats: &mut Stats) {
        if self.handling.samples > 0 {
            stats.waiting.absorb(self.waiting);
            stats.handling.absorb(self.handling);
        }
    }
}

/// A summary of sampled durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Timing {
    /// The number of samples.
    pub samples: u64,
    /// Their sum.
    pub total: Duration,
    /// The longest.
    pub max: Duration,
}

impl Timing {
    /// The mean, if there are samples.
    pub fn mean(&self) -> Option<Duration> {
        (self.samples > 0).then(|| self.total.div_f64(self.samples as f64))
    }

    /// Adds a sample.
    pub fn record(&mut self, sample: Duration) {
        self.absorb(Timing { samples: 1, total: sample, max: sample });
    }

    fn absorb(&mut self, other: Timing) {
        self.samples += other.samples;
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
    }
}

/// A hook or a callback that is running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Activity {
    /// What it is. For a handler: its event type, and where it was registered.
    pub what: String,
    /// The name of its thread.
    pub thread: String,
    /// How long it has run, at least. An engine's callbacks are sampled every 25 ms.
    pub elapsed: Duration,
    /// What it is blocked on, if that is one of creel's own waits.
    pub waits_for: Option<String>,
}

impl Activity {
    /// An activity that waits for none of creel's own waits.
    pub fn new(what: String, thread: String, elapsed: Duration) -> Self {
        Self { what, thread, elapsed, waits_for: None }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, for {:.1?} on thread `{}`", self.what, self.elapsed, self.thread)?;
        self.waits_for.iter().try_for_each(|what| write!(f, ", waiting for {what}"))
    }
}

/// The machines of a router.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RouterStatus {
    /// How many machines are in each state, by its name. Finished ones that linger are not counted.
    pub machines: BTreeMap<String, u64>,
    /// How many events of each kind have come, by its name.
    pub events: BTreeMap<String, u64>,
}

/// What an engine has done and is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct EngineStatus {
    /// The engine as a whole.
    pub totals: Stats,
    /// A dispatcher's event types, by their full names.
    pub event_types: BTreeMap<String, Stats>,
    /// A scheduler's groups, by name.
    pub groups: BTreeMap<String, Stats>,
    /// A dispatcher's routers, by the full name of their type of states.
    pub routers: BTreeMap<String, RouterStatus>,
    /// The callbacks that are running.
    pub running: Vec<Activity>,
    /// The time that the average worker has spent in callbacks, from a sample every 25 ms. Its growth in a second
    /// is the engine's busy share. It stays zero in a simulation.
    pub busy: Duration,
    /// A dispatcher's timers that are set. A timer's event counts as accepted when it is delivered.
    pub timers: u64,
    /// Events that a dispatcher's handlers did not get because they had failed or were gone.
    pub missed: u64,
    /// Events that found no machine, or no arc in their machine's state.
    pub late: u64,
    /// Machines that were not in a final state when their router ended.
    pub unfinished_machines: u64,
    /// User code is stuck under the engine's lock, so the counters could not be read, and are zero.
    pub lacks_counters: bool,
}

impl EngineStatus {
    /// Adds the counters of a later engine at the same path, but for its groups. The first engine's
    /// generation stays.
    pub fn absorb(&mut self, later: &EngineStatus) {
        if self.totals.generation == 0 {
            self.totals.generation = later.totals.generation;
        }
        self.totals.absorb(&later.totals);
        for (name, stats) in &later.event_types {
            self.event_types.entry(name.clone()).or_default().absorb(stats);
        }
        self.busy += later.busy;
        self.missed += later.missed;
        self.late += later.late;
        self.unfinished_machines += later.unfinished_machines;
    }
}
