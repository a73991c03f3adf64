//! Publishes a tree's states and counters through the [`metrics`](https://docs.rs/metrics) crate.
//!
//! Nothing is pushed and no thread runs: call [`Publisher::publish`] when a scrape arrives, so an
//! idle tree stays asleep. The labels are a service's path, an event's type, a group's name and a
//! machine's state; keys and ids never become labels.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, gauge};

use crate::{EngineStatus, ServiceState, Stats, Status};

/// How many engines get a label. A recorder keeps a series for ever, so names must not be endless.
const MAX_ENGINES: usize = 1_000;

/// How many services get a label.
const MAX_SERVICES: usize = 1_000;
const STATES: [&str; 5] = ["not_inited", "inited", "started", "stopping", "stopped"];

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
    /// Each with its restarts, if it has been a supervisor.
    services: BTreeMap<String, Option<Total>>,
    doubles_backslashes: bool,
    warned: bool,
    has_warned_of_services: bool,
}

#[derive(Default)]
struct Engine {
    totals: Series,
    counts: [Total; ENGINE_COUNTS.len()],
    busy_nanos: Total,
    /// Each table and state that has been seen.
    machines: BTreeSet<(String, String)>,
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

    /// As [`update`](Self::update), for a total of nanoseconds.
    fn update_seconds(&mut self, time: Duration, restarted: bool) -> f64 {
        let nanos = self.update(time.as_nanos().try_into().unwrap_or(u64::MAX), restarted);
        Duration::from_nanos(nanos).as_secs_f64()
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
            services: BTreeMap::new(),
            has_warned_of_services: false,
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

    /// Sets the metrics of all services and engines in `status`.
    pub fn publish(&mut self, status: &Status) {
        let doubles_backslashes = self.doubles_backslashes;
        let label = move |key, value: &str| match doubles_backslashes {
            true => Label::new(key, value.replace('\\', "\\\\")),
            false => Label::new(key, value.to_owned()),
        };
        self.publish_services(status, label);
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
            engine.publish(path, status, generation, label);
        }
    }

    fn publish_services(&mut self, root: &Status, label: impl Fn(&'static str, &str) -> Label) {
        // Level by level, so that the limit leaves out the deepest.
        let mut live = vec![root];
        for index in 0.. {
            let Some(service) = live.get(index).copied() else { break };
            live.extend(&service.children);
        }
        if !admit(&mut self.services, live.iter().map(|own| &*own.path), MAX_SERVICES)
            && !std::mem::replace(&mut self.has_warned_of_services, true)
        {
            log::warn!("only the first {MAX_SERVICES} services of `{}` have metrics", root.path);
        }
        let live: BTreeMap<_, _> = live.into_iter().map(|own| (&own.path, own)).collect();
        for (path, restarts) in &mut self.services {
            let (service, name) = (live.get(path), label("service", path));
            let current = service.map_or("stopped", |service| match service.state {
                _ if service.stopping => "stopping",
                ServiceState::NotInited => "not_inited",
                ServiceState::Inited => "inited",
                ServiceState::Started => "started",
                ServiceState::Stopped => "stopped",
            });
            for state in STATES {
                let scope =
                    Scope { name: "service", labels: vec![name.clone(), label("state", state)] };
                scope.gauge(
                    "state",
                    "1 for the state that the service is in.",
                    f64::from(state == current),
                );
            }
            if let Some(supervisor) = service.and_then(|service| service.supervisor.as_ref()) {
                let total = restarts.get_or_insert_default().update(supervisor.restarts, false);
                let scope = Scope { name: "service", labels: vec![name] };
                scope.counter("restarts_total", "Children that a supervisor has rebuilt.", total);
            }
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
        sum.routers = engine.routers.clone();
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
        let help =
            "The time that the average worker has spent in callbacks. Its rate is the busy share.";
        scope.gauge("busy_seconds", help, self.busy_nanos.update_seconds(status.busy, restarted));
        for (table, router) in &status.routers {
            self.machines
                .extend(router.machines.keys().map(|state| (table.clone(), state.clone())));
        }
        for (table, state) in &self.machines {
            let count = status.routers.get(table).and_then(|router| router.machines.get(state));
            let labels = vec![engine.clone(), label("table", table), label("state", state)];
            Scope { name: "router", labels }.gauge(
                "machines",
                "Machines in this state.",
                count.map_or(0.0, |&n| n as f64),
            );
        }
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
            scope.gauge(name, help, total.update_seconds(sum(stats), restarted));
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
