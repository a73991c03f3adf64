//! Publishes the engines' counters through the [`metrics`](https://docs.rs/metrics) crate.
//!
//! Nothing is pushed and no thread runs: call [`Publisher::publish`] when a scrape arrives, so an
//! idle tree stays asleep. The labels are an engine's path, an event's type and a group's name;
//! keys and ids never become labels.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, gauge};

use crate::{EngineStatus, Stats, Status};

/// How many engines get a label. A recorder keeps a series for ever, so names must not be endless.
const MAX_ENGINES: usize = 1_000;

/// A metric's name, its help text, and where its value is.
type Metric<S, T> = (&'static str, &'static str, fn(&S) -> T);

const COUNTS: [Metric<Stats, u64>; 9] = [
    ("accepted_total", "Items taken in.", |s| s.accepted),
    ("finished_total", "Items that have run, well or not.", |s| s.finished),
    ("merged_total", "Items that became part of another.", |s| s.merged),
    ("cancelled_total", "Items that were cancelled.", |s| s.cancelled),
    ("reported_total", "Items that were accepted and not run.", |s| s.reported),
    ("failed_total", "Calls that returned an error or panicked.", |s| s.failed),
    ("refused_total", "Submissions that were refused.", |s| s.refused),
    ("waiting_samples_total", "Waits that were timed.", |s| s.waiting.samples),
    ("handling_samples_total", "Runs that were timed.", |s| s.handling.samples),
];

/// They only grow, but a counter of the `metrics` crate cannot hold a fraction of a second.
const SUMS: [Metric<Stats, Duration>; 2] = [
    ("waiting_sampled_seconds", "The sum of the waits that were timed.", |s| s.waiting.total),
    ("handling_sampled_seconds", "The sum of the runs that were timed.", |s| s.handling.total),
];

const LEVELS: [Metric<Stats, f64>; 4] = [
    ("pending", "Items that wait or are running.", |s| s.pending as f64),
    ("oldest_seconds", "The age of the oldest item that is due.", |s| {
        s.oldest.unwrap_or_default().as_secs_f64()
    }),
    ("waiting_max_seconds", "The longest wait that was timed.", |s| s.waiting.max.as_secs_f64()),
    ("handling_max_seconds", "The longest run that was timed.", |s| s.handling.max.as_secs_f64()),
];

const ENGINE_COUNTS: [Metric<EngineStatus, u64>; 2] = [
    ("missed_total", "Events that a failed or removed handler did not get.", |e| e.missed),
    ("late_total", "Events that found no machine, or no arc.", |e| e.late),
];

const ENGINE_LEVELS: [Metric<EngineStatus, f64>; 2] = [
    ("timers", "Timers that are set.", |e| e.timers as f64),
    ("groups", "Groups that exist, with a label or without.", |e| e.groups.len() as f64),
];

/// Writes snapshots of one tree to the current recorder of the `metrics` crate.
///
/// Keep it from scrape to scrape. It remembers what it has published, so that a counter goes on
/// growing when a rebuilt engine or a forgotten group starts again from zero, and the gauges of one
/// that is gone fall to zero.
///
/// The first 1,000 engines that it sees get a label, and the first 100 groups of each. Other groups
/// count only toward their engine. Passing a limit is logged once.
pub struct Publisher {
    max_groups: usize,
    wants_group: Box<dyn Fn(&str) -> bool + Send>,
    engines: BTreeMap<String, Engine>,
    doubles_backslashes: bool,
    warned: bool,
}

#[derive(Default)]
struct Engine {
    totals: Series,
    counts: [Total; ENGINE_COUNTS.len()],
    event_types: BTreeMap<String, Series>,
    groups: BTreeMap<String, Series>,
    warned: bool,
}

#[derive(Default)]
struct Series {
    /// The generations of the engine and of the source itself, at the last scrape.
    generations: (u64, u64),
    counts: [Total; COUNTS.len()],
    nanos: [Total; SUMS.len()],
}

/// The sum of a count over all the lives of its source.
#[derive(Clone, Copy, Default)]
struct Total {
    last: u64,
    sum: u64,
}

impl Total {
    fn update(&mut self, count: u64, restarted: bool) -> u64 {
        let growth = count.checked_sub(self.last).filter(|_| !restarted).unwrap_or(count);
        *self = Total { last: count, sum: self.sum.saturating_add(growth) };
        self.sum
    }
}

impl Publisher {
    /// A publisher that has seen nothing.
    pub fn new() -> Self {
        let wants_group = Box::new(|_: &str| true);
        Self {
            max_groups: 100,
            wants_group,
            engines: BTreeMap::new(),
            doubles_backslashes: false,
            warned: false,
        }
    }

    /// How many groups of each scheduler ever get a label. The default is 100.
    #[must_use]
    pub fn max_groups(mut self, groups: usize) -> Self {
        self.max_groups = groups;
        self
    }

    /// Gives labels only to groups whose names `wanted` accepts, so that short-lived groups do not
    /// use them up.
    #[must_use]
    pub fn only_groups(mut self, wanted: impl Fn(&str) -> bool + Send + 'static) -> Self {
        self.wants_group = Box::new(wanted);
        self
    }

    /// Doubles each backslash in a label, for `metrics-exporter-prometheus`. That exporter takes `\\`
    /// and `\"` for escapes that are already there, and would give two such names one label.
    #[must_use]
    pub fn double_backslashes(mut self) -> Self {
        self.doubles_backslashes = true;
        self
    }

    /// Sets the metrics of all engines in `status`.
    pub fn publish(&mut self, status: &Status) {
        let mut live = BTreeMap::new();
        collect(status, &mut live);
        if !admit(&mut self.engines, live.keys().map(|path| &**path), MAX_ENGINES) && !self.warned {
            log::warn!("only the first {MAX_ENGINES} engines of `{}` have metrics", status.path);
            self.warned = true;
        }
        let gone = EngineStatus::default();
        for (path, engine) in &mut self.engines {
            let (status, generation) = live.get(path).map_or((&gone, 0), |(sum, own)| (sum, *own));
            if status.lacks_counters {
                continue;
            }
            admit(&mut engine.event_types, status.event_types.keys().map(|n| &**n), usize::MAX);
            let groups = status.groups.keys().map(|n| &**n).filter(|name| (self.wants_group)(name));
            if !admit(&mut engine.groups, groups, self.max_groups) && !engine.warned {
                log::warn!("only the first {} groups of `{path}` have metrics", self.max_groups);
                engine.warned = true;
            }
            let label = |key, value: &str| match self.doubles_backslashes {
                true => Label::new(key, value.replace('\\', "\\\\")),
                false => Label::new(key, value.to_owned()),
            };
            engine.publish(path, status, generation, label);
        }
    }
}

/// Each path's engine, with the counters of those that it has replaced, and with its own generation.
fn collect(status: &Status, engines: &mut BTreeMap<String, (EngineStatus, u64)>) {
    for (path, replaced) in status.supervisor.iter().flat_map(|own| &own.replaced_engines) {
        engines.entry(path.clone()).or_default().0.absorb(replaced);
    }
    if let Some(engine) = &status.engine {
        let (sum, generation) = engines.entry(status.path.clone()).or_default();
        sum.absorb(engine);
        (sum.groups, sum.timers, sum.lacks_counters) =
            (engine.groups.clone(), engine.timers, engine.lacks_counters);
        *generation = engine.totals.generation;
    }
    status.children.iter().for_each(|child| collect(child, engines));
}

/// Adds the names that are new; false if one found no room.
fn admit<'a, T: Default>(
    known: &mut BTreeMap<String, T>,
    names: impl Iterator<Item = &'a str>,
    limit: usize,
) -> bool {
    for name in names {
        if !known.contains_key(name) {
            if known.len() >= limit {
                return false;
            }
            known.insert(name.to_owned(), T::default());
        }
    }
    true
}

impl Engine {
    /// Groups belong to the engine of this `generation`. The other counters are sums over all that a
    /// supervisor has replaced.
    fn publish(
        &mut self,
        path: &str,
        status: &EngineStatus,
        generation: u64,
        label: impl Fn(&'static str, &str) -> Label,
    ) {
        let engine = label("engine", path);
        let scope = Scope { name: "engine", labels: vec![engine.clone()] };
        let restarted = self.totals.publish(&scope, &status.totals, 0);
        for (&(name, help, count), total) in ENGINE_COUNTS.iter().zip(&mut self.counts) {
            scope.counter(name, help, total.update(count(status), restarted));
        }
        ENGINE_LEVELS
            .iter()
            .for_each(|&(name, help, level)| scope.gauge(name, help, level(status)));
        let parts = [
            ("event", &mut self.event_types, &status.event_types, status.totals.generation),
            ("group", &mut self.groups, &status.groups, generation),
        ];
        for (kind, known, live, generation) in parts {
            for (name, series) in known {
                let scope = Scope { name: kind, labels: vec![engine.clone(), label(kind, name)] };
                series.publish(&scope, live.get(name).unwrap_or(&Stats::default()), generation);
            }
        }
    }
}

impl Series {
    /// True if the source is another than at the last scrape, and so counts from zero.
    fn publish(&mut self, scope: &Scope, stats: &Stats, engine_generation: u64) -> bool {
        let generations = (engine_generation, stats.generation);
        let restarted = std::mem::replace(&mut self.generations, generations) != generations;
        for (&(name, help, count), total) in COUNTS.iter().zip(&mut self.counts) {
            scope.counter(name, help, total.update(count(stats), restarted));
        }
        for (&(name, help, sum), total) in SUMS.iter().zip(&mut self.nanos) {
            let nanos =
                total.update(sum(stats).as_nanos().try_into().unwrap_or(u64::MAX), restarted);
            scope.gauge(name, help, Duration::from_nanos(nanos).as_secs_f64());
        }
        LEVELS.iter().for_each(|&(name, help, level)| scope.gauge(name, help, level(stats)));
        restarted
    }
}

/// What some metrics are about: the middle of their names, and their labels.
struct Scope {
    name: &'static str,
    labels: Vec<Label>,
}

impl Scope {
    fn counter(&self, name: &str, help: &'static str, value: u64) {
        let name = format!("creel_{}_{name}", self.name);
        describe_counter!(name.clone(), Unit::Count, help);
        counter!(name, self.labels.clone()).absolute(value);
    }

    fn gauge(&self, name: &str, help: &'static str, value: f64) {
        let name = format!("creel_{}_{name}", self.name);
        let unit = if name.ends_with("_seconds") { Unit::Seconds } else { Unit::Count };
        describe_gauge!(name.clone(), unit, help);
        gauge!(name, self.labels.clone()).set(value);
    }
}

impl Default for Publisher {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("engines", &self.engines.keys()).finish_non_exhaustive()
    }
}
