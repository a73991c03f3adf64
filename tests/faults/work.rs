//! The work that flows between a tree's engines.

use std::hash::{Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use creel::Stats;

use crate::case::{Case, Stage};
use crate::ledger::{Id, Ledger};
use crate::plan::{Kind, Site};
use crate::tracked::Tracked;

/// An event or a task. Handling it sends others on, until its hops are used up.
#[derive(Debug)]
pub(crate) struct Item {
    pub(crate) id: Id,
    pub(crate) hops: u8,
    _tracked: Tracked,
}

/// Keys are equal by their number. The id tells a monitor's registrations apart.
#[derive(Debug)]
pub(crate) struct Key(usize, Tracked, Id);

impl Key {
    /// There are few, so that they meet.
    pub(crate) fn any(case: &Arc<Case>) -> Self {
        Self::numbered(case, case.pick(3))
    }

    pub(crate) fn numbered(case: &Arc<Case>, number: usize) -> Self {
        Self(number, case.track(Site::DropKey), Id::new())
    }

    pub(crate) fn id(&self) -> Id {
        self.2
    }

    /// Lends the key, and drops it after a panic and not during one.
    pub(crate) fn lend<T>(self, borrow: impl FnOnce(&Self) -> T) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| drop(borrow(&self))));
        let case = self.1.case().clone();
        case.catch(|| drop(self));
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.1.case().pass(Site::KeyHash);
        self.0.hash(hasher);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.1.case().pass(Site::KeyEq);
        self.0 == other.0
    }
}

impl Eq for Key {}

impl Clone for Key {
    fn clone(&self) -> Self {
        self.1.case().pass(Site::KeyClone);
        Self(self.0, self.1.case().track(Site::DropKey), self.2)
    }
}

/// A delay that no budget covers.
pub(crate) const FAR: Duration = Duration::from_secs(3600);

/// What an engine is sent.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    /// A random call, with work that has this many hops left.
    Any(u8),
    /// The item with this place in the backlog. It does not wait for room.
    Backlog(usize),
}

impl Call {
    pub(crate) fn hops_and_patience(self, case: &Case) -> (u8, Option<Duration>) {
        match self {
            Call::Any(hops) => (hops, case.patience()),
            Call::Backlog(_) => (0, None),
        }
    }
}

/// The way into one engine.
pub(crate) struct Port {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) ledger: Ledger,
    /// The engine has an `on_unfinished` callback.
    pub(crate) saves: bool,
    pub(crate) built: Stage,
    pub(crate) send: Box<dyn Fn(Call) + Send + Sync>,
    pub(crate) stats: Box<dyn Fn() -> Vec<Stats> + Send + Sync>,
}

impl Port {
    pub(crate) fn new(
        (name, kind): (String, Kind),
        (ledger, saves): (Ledger, bool),
        send: impl Fn(Call) + Send + Sync + 'static,
        stats: impl Fn() -> Vec<Stats> + Send + Sync + 'static,
    ) -> Self {
        let (built, send, stats) = (ledger.stage(), Box::new(send), Box::new(stats));
        Self { name, kind, ledger, saves, built, send, stats }
    }
}

impl Case {
    /// Sends work to a random engine.
    pub(crate) fn send(&self, hops: u8) {
        let ports = self.record().ports.clone();
        let Some(port) = ports.get(self.pick(ports.len().max(1))) else { return };
        self.call(port, Call::Any(hops));
    }

    fn call(&self, port: &Port, call: Call) {
        if self.catch(|| (port.send)(call)).is_none() {
            port.ledger.add(|counts| &mut counts.unsure);
        }
    }

    /// How many items an engine of this kind has room for, besides its few.
    pub(crate) fn backlog(&self, kind: Kind) -> usize {
        if kind != Kind::Monitor && self.plan.kinds.contains(&kind) { self.plan.backlog } else { 0 }
    }

    pub(crate) fn send_backlogs(&self) {
        for port in self.read(|record| record.ports.clone()) {
            (0..self.backlog(port.kind)).for_each(|place| self.call(&port, Call::Backlog(place)));
        }
    }

    pub(crate) fn send_on(&self, hops: u8) {
        hops.checked_sub(1).into_iter().for_each(|left| self.send(left));
    }

    pub(crate) fn item(self: &Arc<Self>, site: Site, hops: u8) -> Item {
        Item { id: Id::new(), hops, _tracked: self.track(site) }
    }

    /// A delay or a timeout that a run outlasts as often as not.
    pub(crate) fn moment(&self) -> Duration {
        Duration::from_micros([0, 100, 2000][self.pick(3)])
    }

    /// How long a submission waits for room; `None` for the `try_` form.
    pub(crate) fn patience(&self) -> Option<Duration> {
        [None, Some(self.moment()), Some(Duration::MAX), Some(Duration::MAX)][self.pick(4)]
    }

    /// The errors that are part of the work, and no fault: they lead to retries and to callbacks.
    pub(crate) fn fail_at_times(self: &Arc<Self>) -> anyhow::Result<()> {
        if self.one_in(3) { Err(self.error("a routine failure".to_owned())) } else { Ok(()) }
    }
}
