//! Work that a service does on threads of its own, counted as an engine's is.

use std::collections::BTreeMap;
use std::sync::Arc;

use creel_core::sync::Mutex;
use creel_core::{Refused, Time};

use crate::executor::{Executor, Load};
use crate::life_cycle::{LifeCycle, Owned};
use crate::parts::Parts;
use crate::settings::Settings;
use crate::stats::{EngineStatus, Stats};

/// Counts work that a service does by itself, from `ServiceContext::work_tracker`. It is cheap to
/// clone.
///
/// The status shows the work, and a stop waits for it with all the engines, before any `stop` hook.
/// Work that outlasts the stop's budget fails the stop as [`Unfinished`](crate::Unfinished).
#[derive(Clone, Debug)]
pub struct WorkTracker(Arc<Tickets>);

/// A tracker, and the engine with this name that is its service.
pub fn track_work(name: &str) -> (WorkTracker, Owned<impl Executor + use<>>) {
    let tickets = Owned::new(Tickets { parts: Parts::new(name), open: Mutex::default() });
    tickets.parts.configure(Settings::new(usize::MAX, 0));
    (WorkTracker(tickets.clone()), tickets)
}

impl WorkTracker {
    /// Counts one piece of work, until the ticket is dropped. It never blocks. It is refused once the
    /// stop's `drain` hooks have run, except on the threads of the services that stop with it.
    pub fn begin(&self) -> Result<Ticket, Refused<()>> {
        let (Parts { gate, life, .. }, mut open) = (&self.0.parts, self.0.open.lock());
        gate.check_stage().map_err(|reason| gate.refuse("work", reason, ()))?;
        open.stats.accepted += 1;
        let number = open.stats.accepted;
        open.began.insert(number, life.now());
        Ok(Ticket { tickets: self.0.clone(), number })
    }

    /// The counters of the work.
    pub fn status(&self) -> EngineStatus {
        LifeCycle::of(&self.0).status()
    }
}

/// One piece of work that a [`WorkTracker`] counts. Dropping the ticket finishes it.
#[derive(Debug)]
#[must_use = "the work counts as finished when this is dropped"]
pub struct Ticket {
    tickets: Arc<Tickets>,
    number: u64,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (Parts { life, meter, .. }, mut open) = (&self.tickets.parts, self.tickets.open.lock());
        let began = open.began.remove(&self.number).unwrap_or_default();
        open.stats.handling.record(life.now() - began);
        open.stats.finished += 1;
        meter.count_spell();
        drop(open);
        life.notify_idle();
    }
}

#[derive(Debug)]
struct Tickets {
    parts: Parts,
    /// No user code runs under this lock.
    open: Mutex<Open>,
}

#[derive(Debug, Default)]
struct Open {
    /// By the ticket's number.
    began: BTreeMap<u64, Time>,
    stats: Stats,
}

impl Executor for Tickets {
    fn parts(&self) -> &Parts {
        &self.parts
    }

    fn with_load(&self, decide: &mut dyn FnMut(Load)) {
        let open = self.open.lock();
        // Creel cannot hand this work over, so even a halted tracker is waited for.
        decide(if open.began.is_empty() { Load::None } else { Load::Upkeep });
    }

    fn status(&self) -> EngineStatus {
        let open = self.open.lock();
        let oldest = open.began.values().next().map(|&began| self.parts.life.now() - began);
        let totals = Stats { pending: open.began.len() as u64, oldest, ..open.stats.clone() };
        EngineStatus { totals, ..EngineStatus::default() }
    }

    fn holdups(&self) -> (Vec<String>, u64) {
        (vec![format!("tickets that have not been dropped: {}", self.open.lock().began.len())], 0)
    }
}
